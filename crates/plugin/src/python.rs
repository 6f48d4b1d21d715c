//! The Python interpreter of the process, for a client that JAX has made.
//!
//! A thread that waits in the plugin must let other threads have the interpreter, so that they can go on loading data. The
//! main thread must also run the handlers of signals, or Ctrl-C would do nothing.

use std::ffi::{c_char, c_int, c_void};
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
    set_interrupt = PyErr_SetInterrupt: fn();
    module = PyImport_AddModule: fn(*const c_char) -> Object;
    attribute = PyObject_GetAttrString: fn(Object, *const c_char) -> Object;
    integer = PyLong_FromLong: fn(std::ffi::c_long) -> Object;
    tuple = PyTuple_New: fn(isize) -> Object;
    set_item = PyTuple_SetItem: fn(Object, isize, Object) -> c_int;
    call = PyObject_CallObject: fn(Object, Object) -> Object;
    release = Py_DecRef: fn(Object);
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

    /// Whether the handler of Ctrl-C is Python's own, which raises `KeyboardInterrupt`. Asking runs no Python code, and so
    /// no handler.
    pub fn ctrl_c_raises(&self) -> bool {
        // SAFETY: the lock is held. The module is built in and always loaded, so none of the objects is null. The tuple takes
        // over the integer, and the module is borrowed.
        unsafe {
            if (self.is_initialized)() == 0 {
                return false;
            }
            let state = (self.lock)();
            let (module, arguments) = ((self.module)(c"_signal".as_ptr()), (self.tuple)(1));
            (self.set_item)(arguments, 0, (self.integer)(libc::SIGINT.into()));
            let [get, default] =
                [c"getsignal", c"default_int_handler"].map(|it| (self.attribute)(module, it.as_ptr()));
            let handler = (self.call)(get, arguments);
            [arguments, get, default, handler].into_iter().for_each(|object| (self.release)(object));
            (self.unlock)(state);
            handler == default
        }
    }

    /// Has Python act as if Ctrl-C had just been pressed.
    pub fn press_ctrl_c(&self) {
        // SAFETY: this may be called from any thread, without the lock.
        unsafe { (self.set_interrupt)() }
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
        // SAFETY: the interpreter is running, and its lock is held for the calls that need it.
        unsafe {
            if !is_main_thread() || (self.is_initialized)() == 0 {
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

/// Whether this is the thread that Python runs signals' handlers on.
pub fn is_main_thread() -> bool {
    // SAFETY: both calls only return a number.
    unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) }
}
