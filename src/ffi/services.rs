//! The table of functions that a handler calls.

use std::alloc::Layout;
use std::mem::offset_of;
use std::sync::LazyLock;

use super::context::Context;
use super::failure::{FfiError, Future, Outcome, refuse_internal_api};
use super::header::{self, *};
use tracelo_runtime::system::threads;

/// This is several times as many functions as any version of XLA's internal API has.
static INTERNAL_API: [extern "C-unwind" fn(); 128] = [refuse_internal_api; 128];

struct Tables {
    api: Api,
    no_options: Attributes,
}

// SAFETY: the tables never change, and point only to functions and to statics.
unsafe impl Send for Tables {}
// SAFETY: as above.
unsafe impl Sync for Tables {}

static TABLES: LazyLock<Tables> =
    LazyLock::new(|| Tables { api: table(), no_options: Attributes::default() });

pub(super) fn api() -> &'static Api {
    &TABLES.api
}

/// Makes a C function of a body that returns an [`Outcome`]. `it` is a raw pointer, since the struct of an older handler
/// may end before ours does.
macro_rules! service {
    (|$it:ident: $arguments:ty| $body:expr) => {{
        unsafe extern "C" fn serve($it: *mut $arguments) -> Pointer {
            #[allow(unused_unsafe, reason = "a refusal does not read its arguments")]
            // SAFETY: the handler keeps to the header, so it passes live objects that we have given it.
            let serve = || -> Outcome { unsafe { $body } };
            serve().map_or_else(FfiError::into_pointer, |()| std::ptr::null_mut())
        }
        Some(serve)
    }};
}

fn refused(why: &str) -> Outcome {
    Err(FfiError::new(header::UNIMPLEMENTED, why))
}

#[allow(clippy::unit_arg, reason = "most of the functions only write their one result")]
fn table() -> Api {
    unsafe extern "C" fn create_error(it: *mut ErrorCreate) -> Pointer {
        // SAFETY: the handler passes a C string.
        unsafe { FfiError::from_c((*it).errc, (*it).message) }.into_pointer()
    }
    Api {
        api_version: Version {
            major_version: MAJOR_VERSION,
            minor_version: MINOR_VERSION,
            ..Version::default()
        },
        internal_api: INTERNAL_API.as_ptr().cast(),
        error_create: Some(create_error),
        error_get_details: service!(|it: ErrorDetails| {
            let error = FfiError::behind((*it).error);
            (*it).message = error.message.as_ptr();
            if (*it).struct_size > offset_of!(ErrorDetails, errc) {
                (*it).errc = error.code();
            }
            Ok(())
        }),
        error_destroy: service!(|it: ErrorDestroy| FfiError::take((*it).error).or(Ok(()))),
        handler_register: service!(|_it: HandlerRegister| refused("a handler cannot register others")),
        stream_get: service!(|_it: StreamGet| refused("Tracelo runs on the CPU, which has no stream")),
        type_register: service!(|_it: TypeRegister| refused("a handler cannot register types")),
        invoke_context_get: service!(|it: UserDataGet| {
            let found = Context::of((*it).ctx)?.run()?.user_data.iter().find(|data| data.0 == *(*it).type_id);
            let missing = || FfiError::new(NOT_FOUND, "the caller has passed no data of that type");
            Ok((*it).data = std::ptr::with_exposed_provenance_mut(found.ok_or_else(missing)?.1))
        }),
        state_set: service!(|it: StateSet| {
            let (context, old) = (Context::of((*it).ctx)?, it.cast::<StagelessState>());
            match context.version {
                ..=1 => context.state(INSTANTIATE)?.set(*(*old).type_id, (*old).state, (*old).deleter),
                2 => context.state(INSTANTIATE)?.set(*(*old).type_id, (*old).state, None),
                _ => context.state((*it).stage)?.set(*(*it).type_id, (*it).state, None),
            }
        }),
        state_get: service!(|it: StateGet| {
            let (context, old) = (Context::of((*it).ctx)?, it.cast::<StagelessState>());
            match context.version {
                ..=2 => Ok((*old).state = context.state(INSTANTIATE)?.get(*(*old).type_id)?),
                _ => Ok((*it).state = context.state((*it).stage)?.get(*(*it).type_id)?),
            }
        }),
        device_memory_allocate: service!(|it: Allocate| Ok(
            (*it).data = allocate((*it).size, (*it).alignment)?
        )),
        device_memory_free: service!(|it: Free| Ok(free((*it).data))),
        thread_pool_schedule: service!(|it: Schedule| {
            let task = (*it).task.ok_or_else(|| FfiError::new(INVALID_ARGUMENT, "the task is null"))?;
            let data = (*it).data.expose_provenance();
            let run = move || task(std::ptr::with_exposed_provenance_mut(data));
            Ok(if Context::of((*it).ctx)?.is_in_pool { run() } else { threads::hand_over(run) })
        }),
        thread_pool_num_threads: service!(|it: ThreadCount| {
            let count = if Context::of((*it).ctx)?.is_in_pool { 1 } else { rayon::current_num_threads() };
            Ok(*(*it).num_threads = count as i64)
        }),
        future_create: service!(|it: FutureCreate| Ok((*it).future = Future::create())),
        future_set_available: service!(|it: FutureSucceed| Ok(Future::complete((*it).future, Ok(())))),
        future_set_error: service!(|it: FutureFail| Ok(Future::complete(
            (*it).future,
            FfiError::take((*it).error)
        ))),
        run_id_get: service!(|it: RunIdGet| Ok((*it).run_id = Context::of((*it).ctx)?.run()?.id.0)),
        device_ordinal_get: service!(|it: DeviceGet| {
            Ok((*it).device_ordinal = Context::of((*it).ctx)?.run()?.device as i32)
        }),
        invoke_context_find_extension: service!(|it: FindExtension| Ok(
            (*it).extension = std::ptr::null_mut()
        )),
        custom_options_get: service!(|it: OptionsGet| Ok((*it).attrs = &raw const TABLES.no_options)),
        logical_device_info_get: service!(|it: GridGet| {
            let place = Context::of((*it).ctx)?.run()?.process.map_or([0, 0, 1, 1], |process| {
                [
                    process.replica(),
                    process.partition(),
                    process.exchange.replicas,
                    process.exchange.partitions,
                ]
            });
            [(*it).replica_id, (*it).partition_id, (*it).replica_count, (*it).partition_count] =
                place.map(|number| number as i32);
            Ok(())
        }),
        ..Api::default()
    }
}

/// Allocates scratch memory. Its layout is stored just before it, since [`free`] is not told the alignment.
fn allocate(size: usize, alignment: usize) -> Outcome<*mut u8> {
    let offset = alignment.max(super::buffers::ALIGNMENT);
    let layout = size.checked_add(offset).and_then(|size| Layout::from_size_align(size, offset).ok());
    // SAFETY: the layout is not empty, and the offset leaves aligned room for a `Layout`.
    let allocated = layout.and_then(|layout| unsafe {
        let data = std::ptr::NonNull::new(std::alloc::alloc(layout))?.add(offset);
        data.cast::<Layout>().sub(1).write(layout);
        Some(data.as_ptr())
    });
    let why = || format!("cannot allocate {size} bytes that are aligned to {alignment}");
    allocated.ok_or_else(|| FfiError::new(RESOURCE_EXHAUSTED, why()))
}

/// # Safety
/// `data` is from [`allocate`], and is not used again.
unsafe fn free(data: *mut u8) {
    // SAFETY: passed on from the caller.
    unsafe {
        let layout = data.cast::<Layout>().sub(1).read();
        std::alloc::dealloc(data.sub(layout.align()), layout);
    }
}
