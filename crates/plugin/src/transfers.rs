//! The caller's ends of a program's host channels.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;
use tracelo::Result;
use tracelo::pjrt::abi::{
    self as api, Chunk, Handle, MakeError, RecvCallback, RecvInfo, SendCallback, SendInfo, Shared, Span,
};
use tracelo::pjrt::server::{Host, UserData};

use crate::table::{Functions, destroy, get, owned};
use crate::{error, event, ffi};

/// For each device, the caller's function on each channel, with its argument.
type Lists<Function> = Shared<Vec<Vec<(i64, Function, Handle)>>>;

pub struct Callbacks {
    sends: Lists<SendCallback>,
    recvs: Lists<RecvCallback>,
    device_ids: SmallVec<[usize; 1]>,
    user_data: UserData,
}

/// The data that a `recv` is waiting for.
struct Transfer {
    size: usize,
    /// The bytes received so far, and whether the stream has ended.
    progress: Mutex<(Vec<u8>, bool)>,
    ended: Condvar,
}

/// The caller's handle to a transfer.
struct Stream(Arc<Transfer>);

impl Callbacks {
    /// Copies the options' lists, which need not last as long as the call.
    ///
    /// # Safety
    /// There is a list for each of the devices, and their functions and the user data outlive every use of the result.
    pub unsafe fn of(
        options: &api::ExecuteOptions,
        devices: usize,
        device_ids: SmallVec<[usize; 1]>,
    ) -> Self {
        let send = |it: &SendInfo| (it.channel_id, it.send_callback, it.user_arg);
        let recv = |it: &RecvInfo| (it.channel_id, it.recv_callback, it.user_arg);
        // SAFETY: passed on from the caller.
        unsafe {
            Self {
                sends: copied(options.send_callbacks, [devices, options.num_send_ops], send),
                recvs: copied(options.recv_callbacks, [devices, options.num_recv_ops], recv),
                user_data: ffi::user_data(options.context),
                device_ids,
            }
        }
    }
}

/// # Safety
/// Unless `len` is zero, there are `devices` lists of that length.
unsafe fn copied<Info, Function>(
    lists: *const *const Info,
    [devices, len]: [usize; 2],
    entry: fn(&Info) -> (i64, Function, Handle),
) -> Lists<Function> {
    // SAFETY: passed on from the caller.
    let list =
        |device| unsafe { Span { start: lists.add(device).read(), len }.get() }.iter().map(entry).collect();
    Shared((0..if len == 0 { 0 } else { devices }).map(list).collect())
}

fn find<Function: Copy>(lists: &Lists<Function>, device: usize, channel: i64) -> Result<(Function, Handle)> {
    let found = lists.0.get(device).into_iter().flatten().find(|entry| entry.0 == channel);
    found.map(|entry| (entry.1, entry.2)).ok_or_else(|| invalid!("no callback is bound to channel {channel}"))
}

impl Host for Callbacks {
    fn send(&self, device: usize, channel: i64, bytes: Vec<u8>) -> Result<()> {
        let ((callback, argument), size) = (find(&self.sends, device, channel)?, bytes.len());
        let (chunk, make_error) = (&mut Chunk::new(bytes), &(error::make as MakeError));
        // SAFETY: the callback takes over the chunk, and returns null or an error from `make`.
        unsafe { error::of_callback(callback(chunk, make_error, size, true, argument)) }
    }

    fn recv(&self, device: usize, channel: i64, size: usize) -> Result<Vec<u8>> {
        let (callback, argument) = find(&self.recvs, device, channel)?;
        let transfer = Arc::new(Transfer { size, progress: Mutex::default(), ended: Condvar::new() });
        // SAFETY: the callback takes over the stream.
        unsafe { callback(owned(Stream(transfer.clone())), argument) };
        let mut progress = transfer.progress.lock();
        transfer.ended.wait_while(&mut progress, |progress| !progress.1);
        let given = progress.0.len();
        require!(
            given == size,
            error!(Callback, "the host gave {given} bytes on channel {channel}, and not {size}")
        );
        Ok(std::mem::take(&mut progress.0))
    }

    fn device_id(&self, device: usize) -> usize {
        self.device_ids[device]
    }

    fn user_data(&self) -> UserData {
        self.user_data.clone()
    }
}

impl Stream {
    fn add(&self, chunk: Vec<u8>) {
        let (bytes, has_ended) = &mut *self.0.progress.lock();
        if bytes.is_empty() {
            *bytes = chunk
        } else {
            bytes.extend(chunk)
        }
        *has_ended |= bytes.len() >= self.0.size;
        self.0.ended.notify_all();
    }

    fn bytes_so_far(&self) -> usize {
        let (bytes, has_ended) = &*self.0.progress.lock();
        if *has_ended { self.0.size } else { bytes.len() }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0.progress.lock().1 = true;
        self.0.ended.notify_all();
    }
}

pub fn serve(table: &mut Functions) {
    table.set(|it: &mut api::StreamGranule| it.granule_size_in_bytes = 1);
    // SAFETY: each function is given a live stream, and a chunk is handed over.
    unsafe {
        table.set(|it: &mut api::StreamDestroy| destroy::<Stream>(it.stream));
        table.set(|it: &mut api::StreamSize| it.total_bytes = get::<Stream>(it.stream).0.size as i64);
        table.set(|it: &mut api::StreamProgress| {
            it.current_bytes = get::<Stream>(it.stream).bytes_so_far() as i64
        });
        table.set(|it: &mut api::AddChunk| {
            get::<Stream>(it.stream).add(it.chunk.read().into_vec());
            it.transfer_complete = event::ready();
        });
    }
}
