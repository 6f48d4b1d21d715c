//! Turns closures into C functions, and objects into handles.

use tracelo::Result;
use tracelo::pjrt::abi::{Deleter, Function, Handle, NamedValue, SLOTS, arguments};
use tracelo::pjrt::server::guarded;

use crate::error;

type Entry = unsafe extern "C" fn(Handle) -> Handle;

/// The number of null entries after a table, since a newer caller may look for its functions past the end.
const SPARE_SLOTS: usize = 128;

pub struct Functions<const N: usize = SLOTS>([Entry; N]);

/// Wraps pointers to data that never changes, or that any thread may use, so that threads can share them.
#[derive(Clone, Copy)]
pub struct Shared<T>(pub T);

// SAFETY: `Shared` wraps only data that any thread may use.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

impl<const N: usize> Functions<N> {
    pub fn new() -> Self {
        extern "C" fn missing(_: Handle) -> Handle {
            error::handle(error!(Unsupported, "Tracelo does not have this function of PJRT"))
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
            let outcome = guarded(F::NAME, || unsafe {
                if arguments.cast::<usize>().read() < F::SIZE {
                    return Err(error!(
                        InvalidArgument,
                        "{} was called by a version of PJRT that is too old",
                        F::NAME
                    ));
                }
                std::mem::zeroed::<C>()(&mut *arguments.cast())
            });
            outcome.map_or_else(error::handle, |()| std::ptr::null_mut())
        }
        self.0[F::SLOT] = entry::<F, C>;
    }

    /// Lays out the table after a header, which `header` makes from their total size, and leaks both.
    pub fn after<Header>(self, header: impl FnOnce(usize) -> Header) -> *mut Header {
        #[repr(C)]
        struct Whole<Header, const N: usize>(Header, [Entry; N], [Option<Entry>; SPARE_SLOTS]);
        Box::into_raw(Box::new(Whole(
            header(size_of::<Header>() + size_of::<Self>()),
            self.0,
            [None; SPARE_SLOTS],
        )))
        .cast()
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

/// The address and length of a string or list.
pub fn parts<T>(items: &(impl AsRef<[T]> + ?Sized)) -> (*const T, usize) {
    (items.as_ref().as_ptr(), items.as_ref().len())
}

/// [`parts`] for a list of references, which are handles.
pub fn handles<T>(objects: &[&T]) -> (*const Handle, usize) {
    (objects.as_ptr().cast(), objects.len())
}

/// Hands bytes to the caller: their address, their length, their owner and the function that frees it.
pub fn given(bytes: Vec<u8>) -> (*const u8, usize, Handle, Deleter) {
    (bytes.as_ptr(), bytes.len(), owned(bytes), Some(destroy::<Vec<u8>>))
}

/// Makes a `NamedValue`. `bits` is the value itself, or the address of a list of `count` values.
pub fn named(name: &'static str, r#type: i32, bits: u64, count: usize) -> NamedValue {
    arguments!(NamedValue {
        name: name.as_ptr(),
        name_size: name.len(),
        r#type,
        int64_value: bits,
        value_size: count
    })
}
