//! Stops running calls, or holds them still.
//!
//! A thread has a current [`Cancellation`], which it hands on to every thread that works for it. Work that may last asks
//! [`should_stop`] every few milliseconds, and then leaves its results unfinished. A cancellation is never taken back, so
//! whoever started that work finds out from a [`checkpoint`] after it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use parking_lot::Condvar;

use super::PerProcess;
use crate::common::*;

scoped_tls::scoped_thread_local!(static CURRENT: Cancellation);

/// A handle by which any thread can stop the calls that were made in its [`scope`](Self::scope). Its clones are the same
/// handle.
///
/// A call that is cancelled fails with [`ErrorKind::Cancelled`] within milliseconds, also in the middle of a loop. The
/// function stays usable, and arrays that were donated to the call are lost. A callback that is running is not
/// interrupted, but can [`check`](Self::check) for itself.
///
/// ```no_run
/// use tracelo_runtime::{Cancellation, Program};
///
/// let (program, stop) = (Program::load("solver.tracelo")?, Cancellation::new());
/// let timer = stop.clone();
/// std::thread::spawn(move || {
///     std::thread::sleep(std::time::Duration::from_secs(5));
///     timer.cancel();
/// });
/// let results = stop.scope(|| program.call("main", Vec::new()))?;
/// # Ok::<(), tracelo_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cancellation {
    /// The handle's own signal, and then those of the scopes around it.
    signals: SmallVec<[Arc<Signal>; 2]>,
}

/// Marks a failure as caused by a [`Cancellation`], when it is an error or among an error's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("cancelled")]
pub struct Cancelled;

impl std::error::Error for Cancelled {}

/// A set of the flags below.
#[derive(Debug, Default)]
struct Signal(AtomicU8);

/// At least the number of signals that have a flag. While it is zero, a check need not look for the thread's handle.
static RAISED: AtomicUsize = AtomicUsize::new(0);

impl Drop for Signal {
    fn drop(&mut self) {
        if *self.0.get_mut() != 0 {
            RAISED.fetch_sub(1, SeqCst);
        }
    }
}

/// Suspended threads sleep on this until any handle's flags change.
static CHANGED: PerProcess<(Mutex<()>, Condvar)> = PerProcess::new();
/// How many threads do. Only the plugin suspends any, so elsewhere cancelling takes no lock, and suits a signal handler.
static SLEEPERS: AtomicUsize = AtomicUsize::new(0);

const CANCELLED: u8 = 1;
const SUSPENDED: u8 = 2;
const ADVISED: u8 = 4;

impl Default for Cancellation {
    fn default() -> Self {
        Self::new()
    }
}

impl Cancellation {
    /// Makes a handle that has not been cancelled.
    pub fn new() -> Self {
        Self { signals: [Arc::default()].into_iter().collect() }
    }

    /// The handle of the scope that this thread is in, such as that of the call whose callback it runs. Outside any
    /// scope, it is one that is never cancelled.
    pub fn current() -> Self {
        with_current(|current| current.map_or(Self { signals: SmallVec::new() }, Self::clone))
    }

    /// Runs `code`. The calls that it makes stop when this handle is cancelled, or that of a scope around it. That holds for
    /// an asynchronous call after the scope has ended, too.
    pub fn scope<T>(&self, code: impl FnOnce() -> T) -> T {
        CURRENT.set(&self.within(&Self::current()), code)
    }

    /// Stops the calls of this handle's scopes, now and in future. It does not wait for them.
    pub fn cancel(&self) {
        self.set(CANCELLED, true);
    }

    /// Fails once the handle has been cancelled. In a callback of a `thread_map`, it also fails once another thread has.
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.flags() & (CANCELLED | ADVISED) == 0 { Ok(()) } else { Err(Cancelled) }
    }

    fn flags(&self) -> u8 {
        self.signals.iter().fold(0, |all, signal| all | signal.0.load(SeqCst))
    }

    fn set(&self, flag: u8, is_on: bool) {
        let Some(own) = self.signals.first() else { return };
        // The signal is counted before it changes, and what that has counted too much is then taken back.
        RAISED.fetch_add(1, SeqCst);
        let before = if is_on { own.0.fetch_or(flag, SeqCst) } else { own.0.fetch_and(!flag, SeqCst) };
        let is_raised = is_on || before & !flag != 0;
        RAISED.fetch_sub(1 + usize::from(before != 0) - usize::from(is_raised), SeqCst);
        // A thread counts itself before it reads the flags, so either it sees this change or it is woken.
        if SLEEPERS.load(SeqCst) > 0 {
            let _asleep = CHANGED.0.lock();
            CHANGED.1.notify_all();
        }
    }

    #[cold]
    fn sleep_while_suspended(&self) {
        SLEEPERS.fetch_add(1, SeqCst);
        CHANGED.1.wait_while(&mut CHANGED.0.lock(), |()| self.flags() & (CANCELLED | SUSPENDED) == SUSPENDED);
        SLEEPERS.fetch_sub(1, SeqCst);
    }
}

/// How Tracelo's own crates steer a handle. As a trait, it stays out of the public type's methods.
pub trait Steering {
    /// Returns the same handle, which also follows `outer`.
    fn within(&self, outer: &Self) -> Self;
    /// Makes [`Cancellation::check`] fail, but lets calls run on.
    fn advise(&self);
    /// Has the handle's calls sleep at their next check, until they are resumed or it is cancelled.
    fn suspend(&self);
    fn resume(&self);
    fn is_suspended(&self) -> bool;
}

impl Steering for Cancellation {
    fn within(&self, outer: &Self) -> Self {
        Self { signals: self.signals.iter().chain(&outer.signals).cloned().collect() }
    }

    fn advise(&self) {
        self.set(ADVISED, true);
    }

    fn suspend(&self) {
        self.set(SUSPENDED, true);
    }

    fn resume(&self) {
        self.set(SUSPENDED, false);
    }

    fn is_suspended(&self) -> bool {
        self.flags() & SUSPENDED != 0
    }
}

/// Gives `code` this thread's handle, if it is in a scope.
#[inline]
pub(crate) fn with_current<T>(code: impl FnOnce(Option<&Cancellation>) -> T) -> T {
    if CURRENT.is_set() { CURRENT.with(|current| code(Some(current))) } else { code(None) }
}

/// Runs `code` under the handle that [`with_current`] has given to another thread.
pub(crate) fn on_behalf_of<T>(handle: Option<&Cancellation>, code: impl FnOnce() -> T) -> T {
    match handle {
        Some(handle) => CURRENT.set(handle, code),
        None => code(),
    }
}

/// Runs `code` outside every scope. It is for work whose outcome is kept for later calls, such as compiling.
pub fn shielded<T>(code: impl FnOnce() -> T) -> T {
    CURRENT.set(&Cancellation { signals: SmallVec::new() }, code)
}

/// Whether this thread's work has been cancelled. While it is suspended, this sleeps, except on the pool's threads, which
/// other calls need.
#[inline]
pub fn should_stop() -> bool {
    RAISED.load(SeqCst) != 0 && is_cancelled_once_awake()
}

#[cold]
fn is_cancelled_once_awake() -> bool {
    with_current(|current| {
        let Some(current) = current.filter(|it| it.flags() != 0) else { return false };
        if current.is_suspended() && rayon::current_thread_index().is_none() {
            current.sleep_while_suspended();
        }
        current.flags() & CANCELLED != 0
    })
}

/// Fails if this thread [`should_stop`].
#[inline]
pub fn checkpoint() -> Result<()> {
    if should_stop() { Err(cancelled()) } else { Ok(()) }
}

/// The error of a call that was cancelled.
#[cold]
pub fn cancelled() -> Error {
    error!(Cancelled, "the call was cancelled").caused_by(Cancelled)
}
