//! Serves a function's host channels while a plugin runs it. The plugin calls in from any thread, and may ask for a
//! result before it has sent the operands.

use super::api::{self, Chunk, Handle, MakeError, Plugin, RecvInfo, SendInfo, Shared, arguments};
use crate::channels::{Environment, HostOutput, HostType, HostView, LoadedCallback};
use crate::common::*;
use crate::ir::*;
use crate::passes::{self, Pass};
use tracelo_runtime::tensor::Buffer;

/// Checks that every channel of the program has a closure of its type, and returns those closures.
pub(super) fn callbacks(program: &Program) -> Result<Vec<LoadedCallback>> {
    if let Some(inst) = program.find(|inst| matches!(inst.op, Op::Infeed { .. } | Op::Outfeed { .. })) {
        let name = inst.op.name();
        return Err(unsupported!("{name} cannot run on a PJRT plugin; use the jit engine").at(&inst.location));
    }
    passes::check_bound(&passes::run(&[Pass::BindCallbacks], program)?)?;
    let callbacks = LoadedCallback::all(program);
    let types = callbacks.iter().flat_map(|it| it.0.operands.iter().chain(&it.0.results));
    types.filter_map(HostType::dtype).try_for_each(|dtype| api::array_type(dtype).map(drop))?;
    Ok(callbacks)
}

/// The host's side of one device's channels, for one call.
pub(super) struct Host<'a> {
    plugin: Plugin,
    callbacks: &'a [LoadedCallback],
    env: Environment,
    /// The streams that wait for a result, oldest first, each with its callback and the result's position.
    waiting: Mutex<Vec<(Shared, &'a LoadedCallback, usize)>>,
    failure: Mutex<Option<Error>>,
}

/// The host's end of a channel.
pub(super) struct End<'h, 'a> {
    host: &'h Host<'a>,
    callback: &'a LoadedCallback,
    is_send: bool,
    position: usize,
    /// The chunks of an operand that have come so far.
    partial: Mutex<Vec<u8>>,
}

impl<'a> Host<'a> {
    pub fn new(plugin: Plugin, callbacks: &'a [LoadedCallback]) -> Self {
        Self {
            plugin,
            callbacks,
            env: Environment::default(),
            waiting: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    pub fn ends(&self) -> Vec<End<'_, 'a>> {
        let mut ends = Vec::new();
        for callback in self.callbacks {
            for (is_send, channels) in [(true, &callback.0.sends), (false, &callback.0.recvs)] {
                let end =
                    |position| End { host: self, callback, is_send, position, partial: Mutex::default() };
                ends.extend((0..channels.len()).map(end));
            }
        }
        ends
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// Gives each waiting stream its result, if that is ready. After a failure, it closes them all without data.
    fn serve_waiting(&self) {
        self.waiting.lock().retain(|&(Shared(stream), callback, position)| {
            if self.failure().is_none() {
                if !callback.can_recv(&self.env, callback.0.recvs[position]) {
                    return true;
                }
                self.fill(stream, callback, position).unwrap_or_else(|error| self.fail(error));
            }
            // SAFETY: the plugin has handed the stream over.
            unsafe { self.plugin.release(arguments!(api::StreamDestroy { stream })) };
            false
        });
    }

    fn fill(&self, stream: Handle, callback: &LoadedCallback, position: usize) -> Result<()> {
        let ty = HostType::of(callback.0.results[position].ty.clone());
        let mut bytes = vec![0; ty.byte_size()];
        let mut output = HostOutput::new(&ty, position, &mut bytes);
        callback.recv(&self.env, callback.0.recvs[position], Some(&mut output))?;
        // SAFETY: the stream is alive, the plugin takes over the chunk, and the event is ours.
        unsafe {
            let added =
                self.plugin.call(arguments!(api::AddChunk { stream, chunk: &mut Chunk::new(bytes) }))?;
            self.plugin.release(arguments!(api::EventDestroy { event: added.transfer_complete }));
        }
        Ok(())
    }

    fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }
}

impl End<'_, '_> {
    fn take(&self, chunk: &[u8], is_last: bool) -> Result<()> {
        let mut partial = self.partial.lock();
        partial.extend_from_slice(chunk);
        if !is_last {
            return Ok(());
        }
        let (bytes, channel) = (std::mem::take(&mut *partial), self.callback.0.sends[self.position]);
        let ty = HostType::of(self.callback.0.operands[self.position].ty.clone());
        require!(
            bytes.len() == ty.byte_size(),
            error!(Plugin, "the plugin sent {} bytes for a {ty}", bytes.len())
        );
        let copy = |ty: &TensorType| Buffer::copy_of(&bytes).map(|buffer| Tensor::new(ty.clone(), buffer));
        let tensor = ty.ty.as_tensor().map(copy).transpose()?;
        let view =
            tensor.as_ref().map(|tensor| HostView { ty: &ty, bytes: tensor.bytes(), shared: Some(tensor) });
        self.callback.send(&self.host.env, channel, view.as_ref())
    }
}

/// Builds the plugin's lists of send and recv callbacks for one device. They point into `ends`.
pub(super) fn lists(ends: &[End]) -> (Vec<SendInfo>, Vec<RecvInfo>) {
    let (mut sends, mut recvs) = (Vec::new(), Vec::new());
    for end in ends {
        let (user_arg, loaded) = (std::ptr::from_ref(end).cast_mut().cast(), &end.callback.0);
        let channel_id = if end.is_send { &loaded.sends } else { &loaded.recvs }[end.position].into();
        if end.is_send {
            sends.push(SendInfo { channel_id, user_arg, send_callback: on_send });
        } else {
            recvs.push(RecvInfo { channel_id, user_arg, recv_callback: on_recv });
        }
    }
    (sends, recvs)
}

unsafe extern "C" fn on_send(
    chunk: *mut Chunk,
    make_error: *const MakeError,
    _: usize,
    is_last: bool,
    end: Handle,
) -> Handle {
    // SAFETY: the end is from `lists`, and outlives the call. The chunk is handed over.
    let (end, bytes) = unsafe { (&*end.cast::<End>(), chunk.read().into_vec()) };
    let outcome = end.take(&bytes, is_last).inspect_err(|error| end.host.fail(error.clone()));
    end.host.serve_waiting();
    let Err(message) = outcome.map_err(|error| error.to_string()) else { return std::ptr::null_mut() };
    // SAFETY: the plugin copies the message.
    unsafe { (*make_error)(api::INTERNAL, message.as_ptr().cast(), message.len()) }
}

unsafe extern "C" fn on_recv(stream: Handle, end: Handle) {
    // SAFETY: as for a send.
    let end = unsafe { &*end.cast::<End>() };
    end.host.waiting.lock().push((Shared(stream), end.callback, end.position));
    end.host.serve_waiting();
}
