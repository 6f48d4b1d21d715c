//! The Python interpreter of the process, for a client that JAX has made.
//!
//! A thread that waits in the plugin must let other threads have the interpreter, since the call that it waits for may need
//! it. The main thread must also run the handlers of signals, or Ctrl-C would do nothing.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::os::unix::Library;

type Object = *mut c_void;

/// Declares the functions of Python's C API that are used here. They are looked up in the process, which the library does not
/// link against, so that it loads without Python too.
macro_rules! python_api {
    ($($field:ident = $symbol:ident: fn($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Python { $($field: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)* }

        static PYTHON: LazyLock<Option<Python>> = LazyLock::new(|| {
            let process = Library::this();
            // SAFETY: these are the functions' signatures in every version of Python, and the process stays loaded.
            Some(Python { $($field: unsafe { *process.get(stringify!($symbol)).ok()? },)* })
        });
    };
}

python_api! {
    is_initialized = Py_IsInitialized: fn() -> c_int;
    holds_lock = PyGILState_Check: fn() -> c_int;
    lock = PyGILState_Ensure: fn() -> c_int;
    unlock = PyGILState_Release: fn(c_int);
    save_thread = PyEval_SaveThread: fn() -> Object;
    restore_thread = PyEval_RestoreThread: fn(Object);
    check_signals = PyErr_CheckSignals: fn() -> c_int;
    fetch_error = PyErr_Fetch: fn(*mut Object, *mut Object, *mut Object);
    restore_error = PyErr_Restore: fn(Object, Object, Object);
    add_pending_call = Py_AddPendingCall: fn(unsafe extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int;
}

impl Python {
    pub fn find() -> Option<&'static Self> {
        PYTHON.as_ref()
    }

    /// Runs `wait` without the interpreter's lock, if this thread holds that.
    pub fn unlocked<T>(&self, wait: impl FnOnce() -> T) -> T {
        // SAFETY: the lock is released only if it is held, and is taken back with the state that releasing it gave.
        unsafe {
            let is_held = (self.is_initialized)() != 0 && (self.holds_lock)() != 0;
            let _relock = scopeguard::guard(is_held.then(|| (self.save_thread)()), |saved| {
                let Some(saved) = saved else { return };
                // While Python shuts down, it would end a daemon thread here by unwinding, which aborts the process.
                while (self.is_initialized)() == 0 {
                    std::thread::park();
                }
                (self.restore_thread)(saved)
            });
            wait()
        }
    }

    /// Runs the handlers of any signals that have come, and returns whether one of them has raised an exception. No error of
    /// PJRT can carry that, so it is raised again as soon as Python code runs.
    pub fn is_interrupted(&self) -> bool {
        unsafe extern "C" fn raise(exception: *mut c_void) -> c_int {
            // SAFETY: this is the box that was made below, and Python holds its lock during a pending call.
            unsafe {
                let [kind, value, traceback] = *Box::from_raw(exception.cast::<[Object; 3]>());
                Python::find().inspect(|python| (python.restore_error)(kind, value, traceback));
            }
            -1
        }
        let is_main_thread = rustix::thread::gettid() == rustix::process::getpid();
        // SAFETY: the interpreter is running, and its lock is held for the calls that need it.
        unsafe {
            if !is_main_thread || (self.is_initialized)() == 0 {
                return false;
            }
            let state = (self.lock)();
            let has_raised = (self.check_signals)() != 0;
            if has_raised {
                let [mut kind, mut value, mut traceback] = [null_mut(); 3];
                (self.fetch_error)(&mut kind, &mut value, &mut traceback);
                (self.add_pending_call)(raise, Box::into_raw(Box::new([kind, value, traceback])).cast());
            }
            (self.unlock)(state);
            has_raised
        }
    }
}
