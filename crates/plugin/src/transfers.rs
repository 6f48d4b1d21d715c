//! The caller's ends of a program's host channels.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use tracelo::Result;
use tracelo::pjrt::abi::{self as api, Chunk, MakeError, RecvInfo, SendInfo, Shared, Span};
use tracelo::pjrt::server::Host;

use crate::table::{Functions, destroy, get, owned};
use crate::{error, event};

/// The address of one list for each device, and the length that all the lists have.
type Lists<T> = Shared<(*const *const T, usize)>;

pub struct Callbacks {
    sends: Lists<SendInfo>,
    recvs: Lists<RecvInfo>,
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
    /// # Safety
    /// The options' lists outlive every use of the result.
    pub unsafe fn of(options: &api::ExecuteOptions) -> Self {
        Self {
            sends: Shared((options.send_callbacks, options.num_send_ops)),
            recvs: Shared((options.recv_callbacks, options.num_recv_ops)),
        }
    }
}

fn find<T>(lists: &Lists<T>, device: usize, channel: i64, id: fn(&T) -> i64) -> Result<&T> {
    let (lists, len) = lists.0;
    // SAFETY: the caller of `Callbacks::of` has promised that the lists are alive.
    let list = if len == 0 { &[] } else { unsafe { Span { start: lists.add(device).read(), len }.get() } };
    list.iter()
        .find(|&entry| id(entry) == channel)
        .ok_or_else(|| invalid!("no callback is bound to channel {channel}"))
}

impl Host for Callbacks {
    fn send(&self, device: usize, channel: i64, bytes: Vec<u8>) -> Result<()> {
        let (info, size) = (find(&self.sends, device, channel, |it| it.channel_id)?, bytes.len());
        let (chunk, make_error) = (&mut Chunk::new(bytes), &(error::make as MakeError));
        // SAFETY: the callback takes over the chunk, and returns null or an error from `make`.
        unsafe { error::of_callback((info.send_callback)(chunk, make_error, size, true, info.user_arg)) }
    }

    fn recv(&self, device: usize, channel: i64, size: usize) -> Result<Vec<u8>> {
        let info = find(&self.recvs, device, channel, |it| it.channel_id)?;
        let transfer = Arc::new(Transfer { size, progress: Mutex::default(), ended: Condvar::new() });
        // SAFETY: the callback takes over the stream.
        unsafe { (info.recv_callback)(owned(Stream(transfer.clone())), info.user_arg) };
        let mut progress = transfer.progress.lock();
        transfer.ended.wait_while(&mut progress, |progress| !progress.1);
        let given = progress.0.len();
        require!(
            given == size,
            error!(Callback, "the host gave {given} bytes on channel {channel}, and not {size}")
        );
        Ok(std::mem::take(&mut progress.0))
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
