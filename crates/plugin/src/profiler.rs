//! PJRT's profiler extension, through which `jax.profiler` gets a timeline of our kernels.

use tracelo::ErrorKind;
use tracelo::pjrt::abi::Handle;
use tracelo::pjrt::abi::extensions::{Extension, PROFILER};
use tracelo::pjrt::abi::profiler::{self as api, Collect, Create, Session};
use tracelo::pjrt::server::Recording;
use tracelo_runtime::error::guarded;

use crate::table::{destroy, owned};
use crate::{error, xplane};

#[derive(Default)]
struct Profiler {
    recording: Option<Recording>,
    /// What was recorded, as a serialized `XSpace`.
    space: Vec<u8>,
}

/// Makes the extension, which lives for ever. `errors` are the main table's functions that destroy an error and that give
/// its message and its code, whose arguments have the same layout here.
pub fn extension(errors: [Handle; 3], next: Handle) -> Handle {
    let table = api::Table {
        struct_size: size_of::<api::Table>(),
        private: std::ptr::null_mut(),
        errors,
        create,
        destroy: destroy_profiler,
        start,
        stop,
        collect,
    };
    let header = Extension { struct_size: size_of::<api::Extension>(), r#type: PROFILER, next };
    owned(api::Extension { header, table: owned(table).cast(), context: 0 })
}

/// # Safety
/// The handle is a live profiler's, which no other thread is using.
unsafe fn with(handle: Handle, work: impl FnOnce(&mut Profiler)) -> Handle {
    // SAFETY: passed on from the caller.
    let profiler = unsafe { &mut *handle.cast() };
    let work = || {
        work(profiler);
        Ok(())
    };
    let outcome = guarded(ErrorKind::Internal, format_args!("the profiler"), work);
    outcome.map_or_else(error::handle, |()| std::ptr::null_mut())
}

unsafe extern "C" fn create(it: *mut Create) -> Handle {
    // SAFETY: the arguments last for the call.
    unsafe { (*it).profiler = owned(Profiler::default()) };
    std::ptr::null_mut()
}

unsafe extern "C" fn destroy_profiler(it: *mut Session) -> Handle {
    // SAFETY: the caller gives up a profiler that `create` has made.
    unsafe { destroy::<Profiler>((*it).profiler) };
    std::ptr::null_mut()
}

unsafe extern "C" fn start(it: *mut Session) -> Handle {
    // SAFETY: the caller gives a live profiler, and uses it from one thread at a time.
    unsafe { with((*it).profiler, |profiler| profiler.recording = Some(Recording::start())) }
}

unsafe extern "C" fn stop(it: *mut Session) -> Handle {
    let finish = |profiler: &mut Profiler| {
        if let Some(recording) = profiler.recording.take() {
            profiler.space = xplane::serialize(&recording.finish());
        }
    };
    // SAFETY: as above.
    unsafe { with((*it).profiler, finish) }
}

/// The header has the caller ask for the size and then bring a buffer, while jaxlib asks once and reads the plugin's own.
unsafe extern "C" fn collect(it: *mut Collect) -> Handle {
    // SAFETY: as above. A buffer that the caller brings has the size that it was told.
    unsafe {
        with((*it).profiler, |Profiler { space, .. }| {
            (*it).size = space.len();
            if (*it).buffer.is_null() {
                (*it).buffer = space.as_mut_ptr();
            } else {
                (*it).buffer.copy_from(space.as_ptr(), space.len());
            }
        })
    }
}
