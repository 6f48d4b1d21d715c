//! A client's queue, and how its caller waits for what is in it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tracelo::pjrt::server::{Abandon, Event, Lane, MOST_QUEUED, Queue, Submitted};
use tracelo::{ErrorKind, Result};
use tracelo_runtime::error::guarded;
use tracelo_runtime::system::PerProcess;
use tracelo_runtime::system::cancellation::cancelled;

use crate::python::Python;

/// At exit, a callback may be waiting for an interpreter that is gone. The process waits no longer than this for it.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

static ALL: PerProcess<Mutex<Vec<Weak<Calls>>>> = PerProcess::new();

/// How many calls and transfers are queued, in all clients. The wheel reads this to skip its waits when there are none.
#[unsafe(export_name = "tracelo_queued")]
static QUEUED: AtomicUsize = AtomicUsize::new(0);

pub struct Calls {
    queue: Queue,
    python: Option<&'static Python>,
    /// Whether a call may return before it has run.
    pub is_asynchronous: bool,
}

impl Calls {
    pub fn new(python: Option<&'static Python>, is_asynchronous: bool) -> Arc<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| _ = shutdown_hooks::add_shutdown_hook(stop_all));
        let (calls, mut all) = (Arc::new(Self { queue: Queue::new(), python, is_asynchronous }), ALL.lock());
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Arc::downgrade(&calls));
        calls
    }

    /// Queues work that gives `count` results.
    pub fn submit<T: Send + Sync + 'static>(
        &self,
        abandon: Abandon,
        count: usize,
        work: impl FnOnce() -> Result<Vec<T>> + Send + 'static,
    ) -> Result<Submitted<T>> {
        QUEUED.fetch_add(1, Relaxed);
        let counted = scopeguard::guard((), |()| _ = QUEUED.fetch_sub(1, Relaxed));
        self.queue.submit(Lane::Compiled, abandon, count, |promise| {
            let _counted = counted;
            promise.keep(guarded(ErrorKind::Internal, format_args!("a call"), work))
        })
    }

    /// Whether the caller is JAX in this process, which says so with the option `python`.
    pub fn are_from_python(&self) -> bool {
        self.python.is_some()
    }

    /// Waits for the event's outcome. If Python is interrupted first, this thread's calls are suspended, and the wait fails.
    pub fn wait(&self, event: &Event) -> Result<Result<()>> {
        let Some(python) = self.python.filter(|_| !event.has_happened()) else {
            return event.wait_unless(|| Ok(()));
        };
        python.unlocked(|| {
            event.wait_unless(|| {
                require!(!python.is_interrupted(), {
                    self.queue.suspend(Lane::Compiled);
                    cancelled()
                });
                Ok(())
            })
        })
    }

    /// Waits while this thread has too many calls queued. An interruption only ends the wait, since Python raises it.
    pub fn keep_pace(&self) {
        self.queue.backlog(Lane::Compiled, MOST_QUEUED).inspect(|event| drop(self.wait(event)));
    }
}

/// Stops what is still queued, before the libraries that it uses are torn down. Nothing is lost by that: a call with effects
/// ends before it returns, and no code is left that could read the results of any other.
extern "C" fn stop_all() {
    let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
    all.iter().for_each(|calls| calls.queue.stop(EXIT_PATIENCE));
}
