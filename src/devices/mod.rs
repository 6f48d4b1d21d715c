//! Runs one job on each of several devices at once, and lets the jobs exchange arrays.
//!
//! A device may block in a collective, so each has a thread of its own, and never uses one of rayon's.

mod binding;
mod exchange;
mod monitor;
pub(crate) mod processes;
mod topology;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use exchange::{Exchange, Process, Queue, RunId};
pub(crate) use monitor::Monitor;
pub use topology::{Device, DeviceDescription, Topology};

use crate::common::*;
use tracelo_runtime::Cancellation;
use tracelo_runtime::system::PerProcess;

/// The stack of a thread that runs calls. It is as large as a main thread's, since the interpreter recurses.
pub(crate) const STACK_BYTES: usize = 8 << 20;

/// The mailbox in which a device's thread finds its next job.
type Worker = Arc<Monitor<Option<Box<dyn FnOnce() + Send>>>>;

/// The idle threads. A call takes its threads out of this list, so overlapping or nested calls never wait for each
/// other.
static IDLE: PerProcess<Mutex<Vec<Worker>>> = PerProcess::new();

/// Runs a job for each member of `exchange` that is in this process, the first on the calling thread. If any job fails,
/// returns the first failure.
pub(crate) fn run<T, F>(exchange: Exchange, jobs: Vec<F>) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: FnOnce(Process) -> Result<T> + Send + 'static,
{
    let (count, exchange) = (jobs.len(), Arc::new(exchange));
    let workers = take_workers(count.saturating_sub(1))?;
    let finished = Arc::new(Monitor::new(Vec::with_capacity(count)));
    let mut tasks = exchange.own_ids().zip(jobs).map(|(id, job)| {
        let (exchange, finished, cancellation) =
            (exchange.clone(), finished.clone(), Cancellation::current());
        move || {
            let process = Process { id, exchange: exchange.clone() };
            let outcome = catch_unwind(AssertUnwindSafe(|| cancellation.scope(|| job(process))))
                .unwrap_or_else(|_| Err(internal!("device {id} panicked")));
            exchange.leave(id, outcome.as_ref().err());
            finished.update(|finished| finished.push((id, outcome)));
        }
    });
    let own = tasks.next();
    workers.iter().zip(tasks).for_each(|(worker, task)| worker.update(|next| *next = Some(Box::new(task))));
    own.into_iter().for_each(|task| task());
    let mut outcomes = finished.wait(|finished| (finished.len() == count).then(|| std::mem::take(finished)));
    IDLE.lock().extend(workers);
    outcomes.sort_unstable_by_key(|outcome| outcome.0);
    exchange.failure().map_or_else(|| outcomes.into_iter().map(|outcome| outcome.1).collect(), Err)
}

fn take_workers(count: usize) -> Result<Vec<Worker>> {
    let mut idle = IDLE.lock();
    while idle.len() < count {
        let worker = Worker::new(Monitor::new(None));
        let inbox = worker.clone();
        let serve = move || loop {
            inbox.wait(Option::take)();
        };
        std::thread::Builder::new()
            .name("tracelo-device".into())
            .stack_size(STACK_BYTES)
            .spawn(serve)
            .map_err(|error| error!(Io, "cannot start a device's thread: {error}").caused_by(error))?;
        idle.push(worker);
    }
    let first = idle.len() - count;
    Ok(idle.split_off(first))
}
