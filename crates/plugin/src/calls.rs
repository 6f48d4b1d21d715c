//! A client's queue, and how its caller waits for what is in it.
//!
//! All that comes here is [`shielded`]. What a callback computes may outlive it, so that must not be cancelled with the call
//! that the callback serves.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tracelo::pjrt::server::{Abandon, Event, Lane, MOST_QUEUED, Promise, Queue, Submitted};
use tracelo::{ErrorKind, Result};
use tracelo_runtime::error::guarded;
use tracelo_runtime::system::PerProcess;
use tracelo_runtime::system::cancellation::{cancelled, shielded};

use crate::ctrl_c;
use crate::python::{Python, is_main_thread};

/// At exit, a queued call may be in a handler, which cannot be stopped. The process waits no longer than this for it.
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
        let work = |promise: Promise<T>| {
            let _counted = counted;
            promise.keep(guarded(ErrorKind::Internal, format_args!("a call"), work))
        };
        shielded(|| self.queue.submit(Lane::Compiled, abandon, count, work))
    }

    /// Runs a call on this thread. It has no outcome if Ctrl-C has stopped it, which is looked for unless it `is_quick`.
    pub fn run_here<T>(&self, is_quick: bool, call: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
        shielded(|| match self.python.filter(|_| !is_quick && is_main_thread()) {
            Some(python) => ctrl_c::watched(python, call),
            None => Some(call()),
        })
    }

    /// Whether the caller is JAX in this process, which says so with the option `python`.
    pub fn are_from_python(&self) -> bool {
        self.python.is_some()
    }

    /// Waits for the event's outcome. If Python is interrupted first, this thread's calls are suspended, and the wait fails.
    pub fn wait(&self, event: &Event) -> Result<Result<()>> {
        let Some(python) = self.python.filter(|_| !event.has_happened()) else {
            return shielded(|| event.wait_unless(|| Ok(())));
        };
        python.unlocked(|| shielded(|| event.wait_unless(|| self.check_signals())))
    }

    /// Waits until this thread has room for another call. It fails only if Python is interrupted.
    pub fn make_room(&self) -> Result<()> {
        let Some(event) = self.queue.backlog(Lane::Compiled, MOST_QUEUED - 1) else { return Ok(()) };
        // A loop may spend nearly all its time in waits that are each too short to look for signals.
        self.wait(&event).and_then(|_| self.check_signals())
    }

    fn check_signals(&self) -> Result<()> {
        if self.python.is_some_and(Python::is_interrupted) {
            self.queue.suspend(Lane::Compiled);
            return Err(cancelled());
        }
        Ok(())
    }
}

/// Stops what is still queued, before the libraries that it uses are torn down. Nothing is lost by that: a call with effects
/// is never queued, and no code is left that could read the results of any other.
extern "C" fn stop_all() {
    let all: Vec<_> = ALL.lock().iter().filter_map(Weak::upgrade).collect();
    all.iter().for_each(|calls| calls.queue.stop(EXIT_PATIENCE));
}
