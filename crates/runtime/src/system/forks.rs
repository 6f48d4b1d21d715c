//! State that a forked process must not take over from its parent.
//!
//! `fork` copies all memory, but only the calling thread. A child that waited for one of the others would wait for ever.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Returns how many forks lie between the start of the program and this process.
#[inline]
pub fn forks() -> usize {
    FORKS.load(Relaxed)
}

/// The loader runs this, since a program may start rayon's threads and fork before it first calls us.
#[used]
// SAFETY: the section holds pointers to C functions, which may ignore their arguments.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static AT_START: extern "C" fn() = count_forks;

extern "C" fn count_forks() {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(before: Handler, in_parent: Handler, in_child: Handler) -> c_int;
    }
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler takes no lock and allocates nothing, so it may run straight after a fork.
    unsafe { pthread_atfork(None, None, Some(count)) };
}

/// A value that starts again from its default in a forked child. The parent's value is never touched there, so it does not
/// matter if another thread had locked it.
#[derive(Default)]
pub struct PerProcess<T> {
    value: OnceLock<T>,
    in_child: OnceLock<Box<Self>>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self { value: OnceLock::new(), in_child: OnceLock::new() }
    }
}

impl<T: Default> std::ops::Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        let own = (0..forks()).fold(self, |parent, _| parent.in_child.get_or_init(Box::default));
        own.value.get_or_init(T::default)
    }
}
