//! Lets Ctrl-C stop a call that runs on Python's main thread.
//!
//! Python handles a signal only between two of its own instructions, so during such a call it would not notice one. For that
//! time, a handler of ours comes before Python's. It wakes a thread, which cancels the call if Ctrl-C means
//! `KeyboardInterrupt` to the program. With a handler of the program's own, the call runs on, as it would on XLA.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::Thread;

use libc::{SA_SIGINFO, SIG_DFL, SIG_IGN, SIGINT, sigaction, siginfo_t};
use parking_lot::Mutex;
use tracelo::Result;
use tracelo_runtime::Cancellation;
use tracelo_runtime::system::PerProcess;

use crate::python::Python;

/// The calls that are running. There are several if a callback has made one.
static WATCHED: PerProcess<Mutex<Vec<Cancellation>>> = PerProcess::new();
static WATCHER: PerProcess<OnceLock<Option<Thread>>> = PerProcess::new();
static IS_PRESSED: AtomicBool = AtomicBool::new(false);
/// The address of the handler that ours stands before.
static NEXT_HANDLER: AtomicUsize = AtomicUsize::new(0);

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// Runs `call`. If Ctrl-C has stopped it, there is no outcome, and Python raises `KeyboardInterrupt` as soon as it runs.
pub fn watched<T>(python: &'static Python, call: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
    WATCHER.get_or_init(|| start_watcher(python));
    let (stop, installed) = (Cancellation::new(), Installed::new());
    WATCHED.lock().push(stop.clone());
    let outcome = {
        scopeguard::defer!(drop(WATCHED.lock().pop()));
        stop.scope(call)
    };
    drop(installed);
    if outcome.is_err() && IS_PRESSED.load(SeqCst) && python.ctrl_c_raises() {
        // A callback may have got the exception, which has then become the call's error.
        python.press_ctrl_c();
        return None;
    }
    Some(outcome)
}

fn start_watcher(python: &'static Python) -> Option<Thread> {
    let watch = move || {
        loop {
            std::thread::park();
            let calls = WATCHED.lock().clone();
            if IS_PRESSED.load(SeqCst) && !calls.is_empty() && python.ctrl_c_raises() {
                calls.iter().for_each(Cancellation::cancel);
            }
        }
    };
    Some(std::thread::Builder::new().name("tracelo-ctrl-c".into()).spawn(watch).ok()?.thread().clone())
}

/// The handler, which only uses atomics and wakes a thread.
unsafe extern "C" fn on_ctrl_c(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    IS_PRESSED.store(true, SeqCst);
    // SAFETY: this was the signal's handler. If it takes only the number, C's calling convention lets it ignore the rest.
    unsafe { std::mem::transmute::<usize, Handler>(NEXT_HANDLER.load(SeqCst))(signal, info, context) };
    WATCHER.get().into_iter().flatten().for_each(Thread::unpark);
}

/// Our handler is in place for as long as this lives. It holds the one that was.
struct Installed(sigaction);

impl Installed {
    /// Does nothing if ours is in place already, or if the signal has no handler.
    fn new() -> Option<Self> {
        let before = current_action();
        if [SIG_DFL, SIG_IGN, own_address()].contains(&before.sa_sigaction) {
            return None;
        }
        IS_PRESSED.store(false, SeqCst);
        NEXT_HANDLER.store(before.sa_sigaction, SeqCst);
        let ours =
            sigaction { sa_sigaction: own_address(), sa_flags: before.sa_flags | SA_SIGINFO, ..before };
        // SAFETY: the action is valid, and its function is safe to run in a signal's handler.
        unsafe { sigaction(SIGINT, &ours, std::ptr::null_mut()) };
        Some(Self(before))
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        // A callback may have set another handler meanwhile.
        if current_action().sa_sigaction == own_address() {
            // SAFETY: the action is one that the system has given us.
            unsafe { sigaction(SIGINT, &self.0, std::ptr::null_mut()) };
        }
    }
}

fn own_address() -> usize {
    on_ctrl_c as Handler as usize
}

fn current_action() -> sigaction {
    // SAFETY: zeros are a valid action, and without a new one the call only reads.
    unsafe {
        let mut action = std::mem::zeroed();
        sigaction(SIGINT, std::ptr::null(), &mut action);
        action
    }
}
