//! Turns closures into C functions, and objects into handles.

use tracelo::pjrt::abi::{Deleter, Function, Handle, SLOTS, Span};
use tracelo_runtime::error::{ErrorKind, Result, guarded};

use crate::error;

type Entry = unsafe extern "C" fn(Handle) -> Handle;

/// The number of null entries after a table, since a newer caller may look for its functions past the end.
const SPARE_SLOTS: usize = 128;

pub struct Functions<const N: usize = SLOTS>([Entry; N]);

impl<const N: usize> Functions<N> {
    pub fn new() -> Self {
        extern "C" fn missing(_: Handle) -> Handle {
            error::handle(unsupported!("Tracelo does not have this function of PJRT"))
        }
        Self([missing; N])
    }

    /// Like [`Self::try_set`], for a function that cannot fail.
    pub fn set<F: Function, C: Fn(&mut F) + Copy + 'static>(&mut self, serve: C) {
        self.try_set(move |arguments| {
            serve(arguments);
            Ok(())
        });
    }

    pub fn try_set<F: Function, C: Fn(&mut F) -> Result<()> + Copy + 'static>(&mut self, _serve: C) {
        unsafe extern "C" fn entry<F: Function, C: Fn(&mut F) -> Result<()>>(arguments: Handle) -> Handle {
            const { assert!(size_of::<C>() == 0, "the closure captures something") };
            // SAFETY: the closure is `Copy` and has no state, and the arguments start with their size.
            let outcome = guarded(ErrorKind::Internal, format_args!("{}", F::NAME), || unsafe {
                let is_whole = arguments.cast::<usize>().read() >= F::SIZE;
                require!(is_whole, invalid!("{} was called by a version of PJRT that is too old", F::NAME));
                std::mem::zeroed::<C>()(&mut *arguments.cast())
            });
            outcome.map_or_else(error::handle, |()| std::ptr::null_mut())
        }
        self.0[F::SLOT] = entry::<F, C>;
    }

    pub fn get<F: Function>(&self) -> Handle {
        self.0[F::SLOT] as Handle
    }

    /// Lays out the table after a header, which `header` makes from their total size, and leaks both.
    pub fn after<Header>(self, header: impl FnOnce(usize) -> Header) -> *mut Header {
        #[repr(C)]
        struct Whole<Header, const N: usize>(Header, [Entry; N], [Option<Entry>; SPARE_SLOTS]);
        let header = header(size_of::<Header>() + size_of::<Self>());
        owned(Whole(header, self.0, [None; SPARE_SLOTS])).cast()
    }
}

/// Makes a handle that the caller must give back to [`destroy`].
pub fn owned<T>(object: T) -> Handle {
    Box::into_raw(Box::new(object)).cast()
}

pub fn borrowed<T>(object: &T) -> Handle {
    std::ptr::from_ref(object).cast_mut().cast()
}

/// # Safety
/// The handle is that of a `T` which outlives the result.
pub unsafe fn get<'a, T>(handle: Handle) -> &'a T {
    // SAFETY: passed on from the caller.
    unsafe { &*handle.cast() }
}

/// # Safety
/// The handle is null, or an [`owned`] `T` that is not used again.
pub unsafe extern "C" fn destroy<T>(handle: Handle) {
    if !handle.is_null() {
        // SAFETY: passed on from the caller.
        drop(unsafe { Box::from_raw(handle.cast::<T>()) });
    }
}

/// Lists references as the handles that they are.
pub fn handles<T>(objects: &[&T]) -> Span<Handle> {
    Span { start: objects.as_ptr().cast(), len: objects.len() }
}

/// Hands bytes to the caller, with their owner and the function that frees it.
pub fn given(bytes: Vec<u8>) -> (Span<u8>, Handle, Deleter) {
    (Span::of(&bytes), owned(bytes), Some(destroy::<Vec<u8>>))
}
