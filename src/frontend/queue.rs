//! The library's queue. Barriers and the exit of the process wait for all that is in it.

use tracelo_runtime::error::guarded;

use super::callback::Dispatched;
use crate::frontend::common::*;
use crate::runtime::device::{Placed, Sharding, Storage};
use crate::runtime::queue::{Abandon, Eventual, Lane, Promise, Queue};

static QUEUE: Queue = Queue::new();

/// Queues `job`, and returns arrays of these types that become ready when it has run. A result without a sharding is
/// uncommitted.
pub(super) fn later(
    lane: Lane,
    results: &[(TensorType, Option<Sharding>)],
    job: impl FnOnce() -> Result<Vec<Storage>> + Send + 'static,
) -> Result<Vec<Array>> {
    let contents = submit(lane, results.len(), move |dispatched| {
        let outcome = guarded(ErrorKind::Internal, format_args!("a call"), || {
            job()?.into_iter().map(|result| result.into_placed().contents()).collect()
        });
        // Reading a result marks its failure as seen, so the failure must be recorded before any result is ready.
        outcome.inspect_err(|error| dispatched.fail(error))
    })?;
    let array = |((ty, sharding), contents): (&(TensorType, Option<Sharding>), _)| {
        Placed::eventual(ty.clone(), sharding.as_ref(), contents).into()
    };
    Ok(results.iter().zip(contents).map(array).collect())
}

/// Runs `job` after this thread's earlier ones in the lane, and waits for it.
pub(super) fn in_turn<T: Send + Sync + 'static>(
    lane: Lane,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    submit(lane, 1, |_| Ok(vec![job()?]))?.remove(0).into_inner()
}

fn submit<T: Send + Sync + 'static>(
    lane: Lane,
    count: usize,
    job: impl FnOnce(&Dispatched) -> Result<Vec<T>> + Send + 'static,
) -> Result<Vec<Eventual<T>>> {
    let dispatched = Dispatched::queued();
    let work = |promise: Promise<T>| dispatched.serve(|dispatched| promise.keep(job(dispatched)));
    Ok(QUEUE.submit(lane, Abandon::Never, count, work)?.results)
}

/// Waits until at most `most` of this thread's jobs in the lane are unfinished. It fails only if it is cancelled.
pub(super) fn drain_to(lane: Lane, most: usize) -> Result<()> {
    QUEUE.backlog(lane, most).map_or(Ok(()), |event| event.wait_unless(|| Ok(())).map(drop))
}

pub(super) fn is_idle(lane: Lane) -> bool {
    QUEUE.backlog(lane, 0).is_none()
}
