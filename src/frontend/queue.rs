//! Work that runs after its call has returned. Each calling thread has one worker thread for each lane, which runs the
//! jobs in order and ends after the caller does. Barriers and the exit of the process wait for every job.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use parking_lot::Condvar;

use super::callback::Dispatched;
use crate::frontend::common::*;
use crate::runtime::device::{Placed, Sharding, Storage};
use tracelo_runtime::system::PerProcess;

/// Colocated code and compiled code have a queue each, so that loading a batch can overlap training on the last one.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Colocated,
    Compiled,
}

type Job = (Dispatched, Box<dyn FnOnce(&Dispatched) + Send>);

struct Queue {
    jobs: Sender<Job>,
    /// The number of unfinished jobs.
    open: Arc<(Mutex<usize>, Condvar)>,
}

thread_local! {
    static QUEUES: PerProcess<RefCell<[Option<Queue>; 2]>> = const { PerProcess::new() };
}

impl Lane {
    pub fn enqueue(self, job: impl FnOnce(&Dispatched) + Send + 'static) -> Result<()> {
        QUEUES.with(|queues| {
            let mut queues = queues.borrow_mut();
            let queue = match &mut queues[self as usize] {
                Some(queue) => queue,
                none => none.insert(self.start()?),
            };
            *queue.open.0.lock() += 1;
            queue.jobs.send((Dispatched::queued(), Box::new(job))).map_err(|_| ended())
        })
    }

    /// Queues `job`, and returns arrays of these types that become ready when it has run. A result without a sharding
    /// is uncommitted.
    pub fn later(
        self,
        results: &[(TensorType, Option<Sharding>)],
        job: impl FnOnce() -> Result<Vec<Storage>> + Send + 'static,
    ) -> Result<Vec<Array>> {
        let (arrays, promises): (Vec<_>, Vec<_>) =
            results.iter().map(|it| Placed::pending(it.0.clone(), it.1.as_ref())).unzip();
        self.enqueue(move |dispatched| {
            let outcome =
                catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err(internal!("a call panicked")));
            // Reading a result marks its failure as seen, so the failure must be recorded before any result is ready.
            let mut results = outcome.inspect_err(|error| dispatched.fail(error)).map(Vec::into_iter);
            for promise in promises {
                let result = results.as_mut().map_err(|error| error.clone());
                promise.keep(result.and_then(|it| it.next().ok_or_else(ended)));
            }
        })?;
        Ok(arrays.into_iter().map(Array::from).collect())
    }

    /// Waits until at most `most` of this thread's jobs are unfinished.
    pub fn drain_to(self, most: usize) {
        if let Some(open) = self.open() {
            open.1.wait_while(&mut open.0.lock(), |open| *open > most);
        }
    }

    pub fn is_idle(self) -> bool {
        self.open().is_none_or(|open| *open.0.lock() == 0)
    }

    fn open(self) -> Option<Arc<(Mutex<usize>, Condvar)>> {
        QUEUES.try_with(|queues| Some(queues.borrow()[self as usize].as_ref()?.open.clone())).ok()?
    }

    fn start(self) -> Result<Queue> {
        let ((sender, jobs), open) = (channel::<Job>(), Arc::<(Mutex<usize>, Condvar)>::default());
        let counted = open.clone();
        let serve = move || {
            for (dispatched, job) in jobs {
                // A job reports its own failures. What is left to catch here is a panic in a user's `Drop`.
                drop(catch_unwind(AssertUnwindSafe(|| dispatched.serve(job))));
                *counted.0.lock() -= 1;
                counted.1.notify_all();
            }
        };
        let name = ["tracelo-colocated", "tracelo-calls"][self as usize];
        let thread = std::thread::Builder::new().name(name.into()).stack_size(8 << 20).spawn(serve);
        thread.map_err(|error| error!(Io, "cannot start the thread {name}: {error}").caused_by(error))?;
        Ok(Queue { jobs: sender, open })
    }
}

pub(super) fn ended() -> Error {
    internal!("the thread of a queue has ended")
}
