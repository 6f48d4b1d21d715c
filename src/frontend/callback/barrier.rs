//! Waiting for work that has been dispatched, and the failures of work that had no `Result` to carry them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::Write;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{ThreadId, current};
use std::time::Duration;

use parking_lot::Condvar;

use crate::common::*;
use crate::frontend::queue::drain_to;
use crate::runtime::queue::Lane;
use tracelo_runtime::execute::is_in_callback;
use tracelo_runtime::system::PerProcess;

/// The number of unseen failures that are kept. Older ones are only counted, so that they cannot fill the memory.
const MOST_REMEMBERED: usize = 1024;
/// When host code exits the process, other queued work may be waiting for that code. The exit stops waiting if no call
/// ends for this long.
const PATIENCE: Duration = Duration::from_secs(5);

static UNSEEN: PerProcess<Mutex<Unseen>> = PerProcess::new();
static RUNNING: PerProcess<(Mutex<Running>, Condvar)> = PerProcess::new();

/// Failures, each with the thread that dispatched its work.
#[derive(Default)]
struct Unseen {
    latest: VecDeque<(ThreadId, Error)>,
    counted: FxHashMap<ThreadId, usize>,
}

#[derive(Default)]
struct Running {
    next_number: u64,
    unfinished: Vec<Work>,
}

#[derive(Clone, Copy, PartialEq)]
struct Work {
    /// The order of dispatch. Work that other work dispatches inherits its number, so a barrier waits for both or for
    /// neither.
    number: u64,
    /// Whether it is queued, so that its call returns before it has run.
    is_queued: bool,
    /// The thread that runs it, if it is neither queued nor a part of other work.
    runner: Option<ThreadId>,
}

thread_local! {
    /// The number of the queued work that this thread is running.
    static SERVING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Whether this thread is running a callback or a colocated function, which cannot wait for itself.
fn is_in_host_code() -> bool {
    is_in_callback() || SERVING.get().is_some()
}

/// Returns once all that any thread has dispatched before this call is finished: callbacks,
/// [asynchronous](crate::Jit::asynchronous) calls and [colocated](crate::colocated) ones. It gives the oldest of their
/// failures that nobody has seen yet, and the next call gives the next.
///
/// A failure is unseen if its call did not return it, and no result of that call has been read or checked. Those that are
/// still unseen when the process exits are printed to standard error. The last 1,024 are kept, and one error gives the count
/// of any before them.
///
/// Inside a callback or a colocated function, it covers only what that thread has dispatched.
pub fn effects_barrier() -> Result<()> {
    if !is_in_host_code() {
        wait_for_earlier(|_| true);
        return oldest_unseen(|_| true);
    }
    [Lane::Colocated, Lane::Compiled].into_iter().try_for_each(|lane| drain_to(lane, 0))?;
    let own = current().id();
    oldest_unseen(|thread| thread == own)
}

fn wait_for_earlier(is_awaited: impl Fn(&Work) -> bool) {
    let (mut running, finished) = (RUNNING.0.lock(), &RUNNING.1);
    let first_later = running.next_number;
    finished.wait_while(&mut running, |it| {
        it.unfinished.iter().any(|work| work.number < first_later && is_awaited(work))
    });
}

fn oldest_unseen(is_wanted: impl Fn(ThreadId) -> bool) -> Result<()> {
    let mut unseen = UNSEEN.lock();
    let count: usize = unseen.counted.extract_if(|&thread, _| is_wanted(thread)).map(|entry| entry.1).sum();
    if count > 0 {
        return Err(error!(
            Callback,
            "{count} earlier call(s) failed, whose errors are gone: only the last {MOST_REMEMBERED} unseen ones are kept"
        ));
    }
    let found = unseen.latest.iter().position(|entry| is_wanted(entry.0));
    found.and_then(|position| unseen.latest.remove(position)).map_or(Ok(()), |entry| Err(entry.1))
}

/// Waits for the queued work that can end while this thread is exiting, and returns how many calls are left.
fn finish_queued() -> usize {
    let (is_own, own) = (usize::from(SERVING.get().is_some()), Some(current().id()));
    // Waiting is safe inside a synchronous call too: it has given no results yet, so no queued work depends on it.
    if !is_in_host_code() || RUNNING.0.lock().unfinished.iter().any(|work| work.runner == own) {
        wait_for_earlier(|work| work.is_queued);
        return 0;
    }
    let (mut running, finished) = (RUNNING.0.lock(), &RUNNING.1);
    let first_later = running.next_number;
    let left = |it: &Running| {
        let earlier = it.unfinished.iter().filter(|work| work.is_queued && work.number < first_later);
        earlier.count().saturating_sub(is_own)
    };
    loop {
        let before = left(&running);
        if before == 0 || finished.wait_while_for(&mut running, |it| left(it) == before, PATIENCE).timed_out()
        {
            return before;
        }
    }
}

/// Has the process finish its queued work when it exits, and report the failures that nobody has seen.
fn arrange_for_exit() {
    extern "C" fn finish() {
        // This may run twice, and what could not end the first time is not waited for again.
        static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
        let left = if HAS_GIVEN_UP.load(Ordering::Relaxed) { 0 } else { finish_queued() };
        if left > 0 {
            HAS_GIVEN_UP.store(true, Ordering::Relaxed);
            let why = "since a callback or a colocated function has ended the process";
            let _ = writeln!(std::io::stderr(), "tracelo: {left} queued call(s) did not finish, {why}");
        }
        while let Err(error) = oldest_unseen(|_| true) {
            let _ =
                writeln!(std::io::stderr(), "tracelo: a call failed, and nothing read its error: {error}");
        }
    }
    struct Finish;
    impl Drop for Finish {
        fn drop(&mut self) {
            finish()
        }
    }
    thread_local! {
        static AT_END_OF_MAIN: Finish = const { Finish };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| _ = shutdown_hooks::add_shutdown_hook(finish));
    // Exit hooks run in reverse order, and a later one may shut down MPI or a library that the work still needs. The
    // main thread's thread-locals are dropped before any hook runs, so one of those finishes the work first.
    if current().name() == Some("main") {
        let _ = AT_END_OF_MAIN.try_with(|_| ());
    }
}

/// A call that barriers wait for, from its dispatch to its end.
pub(in crate::frontend) struct Dispatched {
    work: Work,
    thread: ThreadId,
}

impl Dispatched {
    fn new(is_queued: bool) -> Self {
        let running = &mut *RUNNING.0.lock();
        // A callback may run on a device's thread, which does not know the number of its call.
        let oldest = || running.unfinished.iter().map(|work| work.number).min().filter(|_| is_in_callback());
        let number = SERVING.get().or_else(oldest).unwrap_or(running.next_number);
        let work =
            Work { number, is_queued, runner: (!is_queued && !is_in_host_code()).then(|| current().id()) };
        running.next_number += 1;
        running.unfinished.push(work);
        Self { work, thread: current().id() }
    }

    /// Registers a call with effects that runs at once, after waiting for this thread's earlier asynchronous calls.
    pub fn in_order() -> Result<Self> {
        drain_to(Lane::Compiled, 0)?;
        Ok(Self::new(false))
    }

    /// Registers a call that another thread is going to [serve](Self::serve).
    pub fn queued() -> Self {
        arrange_for_exit();
        Self::new(true)
    }

    pub fn serve(self, job: impl FnOnce(&Self)) {
        SERVING.set(Some(self.work.number));
        scopeguard::defer!(SERVING.set(None));
        job(&self)
    }

    pub fn fail(&self, error: &Error) {
        remember(self.thread, error);
    }
}

impl Drop for Dispatched {
    fn drop(&mut self) {
        let unfinished = &mut RUNNING.0.lock().unfinished;
        unfinished.iter().position(|work| *work == self.work).map(|own| unfinished.swap_remove(own));
        RUNNING.1.notify_all();
    }
}

pub(in crate::frontend) fn remember_failure(error: &Error) {
    arrange_for_exit();
    remember(current().id(), error);
}

fn remember(thread: ThreadId, error: &Error) {
    // Whoever has cancelled a call knows that it fails.
    if error.kind() == ErrorKind::Cancelled {
        return;
    }
    let mut unseen = UNSEEN.lock();
    // The calls that depend on a failed one fail with its error, which is reported once.
    if !unseen.latest.iter().any(|entry| entry.1.is(error)) {
        unseen.latest.push_back((thread, error.clone()));
    }
    let oldest = if unseen.latest.len() > MOST_REMEMBERED { unseen.latest.pop_front() } else { None };
    if let Some((thread, _)) = oldest {
        *unseen.counted.entry(thread).or_default() += 1;
    }
    // Dropping a user's error may run any code, so the lock is released first.
    drop((unseen, oldest));
}

/// Notes that the user is about to get `error`.
pub(in crate::frontend) fn forget_failure(error: Error) -> Error {
    UNSEEN.lock().latest.retain(|entry| !entry.1.is(&error));
    error
}
