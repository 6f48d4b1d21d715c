//! Everything that Tracelo needs from MPI: ordered messages, each a header and then its arrays.

use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};

use super::message::Message;
use crate::common::*;

/// The MPI tags of headers and data. They are arbitrary, and unlikely to clash with a user's.
const HEADER: i32 = 29_810;
const DATA: i32 = 29_811;

/// The largest chunk of data in one message, since MPI counts in 32 bits.
const MOST_BYTES: usize = 1 << 30;

/// The connection to MPI. Its lock lets only one thread call MPI at a time.
pub(super) struct Link(Mutex<Option<Universe>>);

impl Link {
    /// Starts MPI, and returns the link, this process's rank and the number of processes. `at_exit` runs when the
    /// process ends.
    pub fn start(at_exit: extern "C" fn()) -> Result<(Self, usize, usize)> {
        let started = mpi::initialize_with_threading(mpi::Threading::Serialized);
        let (universe, threading) =
            started.ok_or_else(|| unsupported!("MPI has been started already, and Tracelo must start it"))?;
        require!(
            threading >= mpi::Threading::Serialized,
            unsupported!("this MPI can be called from one thread only")
        );
        require!(shutdown_hooks::add_shutdown_hook(at_exit), internal!("cannot arrange to end MPI"));
        let (rank, count) = (universe.world().rank(), universe.world().size());
        Ok((Self(Mutex::new(Some(universe))), rank as usize, count as usize))
    }

    /// Sends a message, and calls `meanwhile` until the data has left. A large message leaves only as the receiver
    /// takes it.
    pub fn send(&self, to: usize, header: &[u8], tensors: &[Tensor], mut meanwhile: impl FnMut()) {
        mpi::request::scope(|scope| {
            let (lock, world) = (self.0.lock(), SimpleCommunicator::world());
            let data = tensors
                .iter()
                .flat_map(|tensor| tensor.bytes().chunks(MOST_BYTES))
                .map(|chunk| (chunk, DATA));
            let post =
                |(bytes, tag)| world.process_at_rank(to as i32).immediate_send_with_tag(scope, bytes, tag);
            let requests = std::iter::once((header, HEADER)).chain(data).map(post).collect_vec();
            drop(lock);
            for mut request in requests {
                while let Err(unfinished) = self.locked(|| request.test()) {
                    request = unfinished;
                    meanwhile();
                }
            }
        });
    }

    fn locked<T>(&self, call: impl FnOnce() -> T) -> T {
        let _lock = self.0.lock();
        call()
    }

    /// Passes each message that has arrived to `file`.
    pub fn receive(&self, mut file: impl FnMut(usize, Result<Message>)) {
        let (_lock, world) = (self.0.lock(), SimpleCommunicator::world());
        while let Some(found) = world.any_process().immediate_matched_probe_with_tag(HEADER) {
            let (header, status) = mpi::point_to_point::MatchedReceiveVec::matched_receive_vec::<u8>(found);
            let sender = world.process_at_rank(status.source_rank());
            let fill = |bytes: &mut [u8]| {
                bytes.chunks_mut(MOST_BYTES).for_each(|chunk| _ = sender.receive_into_with_tag(chunk, DATA))
            };
            file(status.source_rank() as usize, Message::read(&header, fill));
        }
    }

    /// Finalizes MPI if `is_clean`, and otherwise aborts all the processes. Threads that still want MPI block until
    /// this process is gone.
    pub fn stop(&self, is_clean: bool) {
        let mut universe = self.0.lock();
        if !is_clean {
            SimpleCommunicator::world().abort(1);
        }
        drop(universe.take());
        std::mem::forget(universe);
    }
}
