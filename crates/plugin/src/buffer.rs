//! An array or a token on one device.

use std::ffi::c_int;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tracelo::pjrt::abi as api;
use tracelo::pjrt::server::{DTYPES, Shard};
use tracelo::{DType, Result};

use crate::device::{Claim, Device, Memory};
use crate::event;
use crate::layout::Layout;
use crate::table::{Functions, borrowed, destroy, get, owned, parts};

/// The dtype of each `PJRT_Buffer_Type`.
static BY_TYPE: LazyLock<Vec<Option<DType>>> = LazyLock::new(|| {
    api::BUFFER_TYPES
        .iter()
        .map(|&name| DTYPES.iter().copied().find(|dtype| dtype.to_string() == name))
        .collect()
});

/// Returns the `PJRT_Buffer_Type` of a dtype, or for `None` that of a token.
pub fn buffer_type(dtype: Option<DType>) -> c_int {
    let token = || api::BUFFER_TYPES.iter().position(|&name| name == "token");
    let found = dtype.map_or_else(token, |_| BY_TYPE.iter().position(|&known| known == dtype));
    found.expect("PJRT has every dtype") as c_int
}

/// The inverse of [`buffer_type`].
pub fn dtype(number: c_int) -> Result<Option<DType>> {
    match BY_TYPE.get(number as usize).zip(api::BUFFER_TYPES.get(number as usize)) {
        Some((Some(dtype), _)) => Ok(Some(*dtype)),
        Some((_, &"token")) => Ok(None),
        Some((_, name)) => Err(error!(Unsupported, "Tracelo has no arrays of {name}")),
        None => Err(error!(Unsupported, "Tracelo has no arrays of PJRT's type {number}")),
    }
}

pub struct Buffer {
    pub dtype: Option<DType>,
    pub dims: Vec<i64>,
    pub memory: &'static Memory,
    pub layout: Layout,
    state: Mutex<State>,
}

struct State {
    contents: Option<(Shard, Claim)>,
    is_deleted: bool,
    /// The number of external references to its memory, such as NumPy arrays. They keep the memory alive.
    references: usize,
}

impl Buffer {
    /// Makes a buffer that holds `shard`, or a token if there is none.
    pub fn new(shard: Option<Shard>, memory: &'static Memory, layout: Layout) -> Self {
        let claimed = |shard: Shard| (memory.device.claim(shard.bytes().len()), shard);
        Self {
            dtype: shard.as_ref().map(Shard::dtype),
            dims: shard.iter().flat_map(Shard::shape).map(|&extent| extent as i64).collect(),
            memory,
            layout,
            state: State {
                contents: shard.map(claimed).map(|it| (it.1, it.0)),
                is_deleted: false,
                references: 0,
            }
            .into(),
        }
    }

    /// Returns the array, or `None` for a token. Fails if the buffer has been deleted.
    pub fn shard(&self) -> Result<Option<Shard>> {
        let state = self.state.lock();
        if state.is_deleted {
            return Err(error!(InvalidArgument, "Buffer has been deleted or donated."));
        }
        Ok(state.contents.as_ref().map(|contents| contents.0.clone()))
    }

    pub fn array(&self) -> Result<Shard> {
        self.shard()?.ok_or_else(|| error!(InvalidArgument, "a token has no elements"))
    }

    /// Releases the buffer's memory, unless there are external references to it.
    pub fn donate(&self) {
        self.update(|state| state.is_deleted |= state.references == 0);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let is_free = state.is_deleted && state.references == 0;
        let freed = state.contents.take_if(|_| is_free);
        // The lock is released first, because the end of a loan calls back into the host, which may use this buffer.
        drop(state);
        drop(freed);
    }

    fn address(&self) -> Result<*const u8> {
        if !self.layout.is_default() {
            return Err(error!(
                Unsupported,
                "the memory of an array with a layout of its own cannot be shared"
            ));
        }
        Ok(self.array()?.bytes().as_ptr())
    }

    fn copy_to(&self, memory: &'static Memory) -> Result<api::Handle> {
        Ok(owned(Self::new(self.shard()?.map(Shard::unshared).transpose()?, memory, self.layout.clone())))
    }
}

pub fn serve(table: &mut Functions) {
    table.set(|it: &mut api::DynamicDimensions| (it.dynamic_dim_indices, it.num_dynamic_dims) = parts(&[]));
    table.set(|it: &mut api::ReadyEvent| it.event = event::ready());
    // SAFETY: each function is given a live buffer, and devices and memories live for ever.
    unsafe {
        table.set(|it: &mut api::BufferDestroy| destroy::<Buffer>(it.buffer));
        table.set(|it: &mut api::BufferType| it.r#type = buffer_type(get::<Buffer>(it.buffer).dtype));
        table.set(|it: &mut api::Dimensions| (it.dims, it.num_dims) = parts(&get::<Buffer>(it.buffer).dims));
        table.set(|it: &mut api::UnpaddedDimensions| {
            (it.unpadded_dims, it.num_dims) = parts(&get::<Buffer>(it.buffer).dims)
        });
        table.set(|it: &mut api::BufferSize| {
            let Buffer { dtype, dims, .. } = get(it.buffer);
            it.on_device_size_in_bytes = dims.iter().product::<i64>() as usize * dtype.map_or(0, DType::size);
        });
        table.set(|it: &mut api::BufferDevice| it.device = borrowed(get::<Buffer>(it.buffer).memory.device));
        table.set(|it: &mut api::BufferMemory| it.memory = borrowed(get::<Buffer>(it.buffer).memory));
        table.set(|it: &mut api::IsOnCpu| it.is_on_cpu = get::<Buffer>(it.buffer).layout.is_default());
        table.set(|it: &mut api::BufferDelete| {
            get::<Buffer>(it.buffer).update(|state| state.is_deleted = true)
        });
        table.set(|it: &mut api::BufferIsDeleted| {
            it.is_deleted = get::<Buffer>(it.buffer).state.lock().is_deleted
        });
        table.try_set(|it: &mut api::CopyToDevice| {
            get::<Buffer>(it.buffer)
                .copy_to(get::<Device>(it.dst_device).memories()[0])
                .map(|copy| it.dst_buffer = copy)
        });
        table.try_set(|it: &mut api::CopyToMemory| {
            get::<Buffer>(it.buffer).copy_to(get(it.dst_memory)).map(|copy| it.dst_buffer = copy)
        });
        table.try_set(|it: &mut api::UnsafePointer| {
            get::<Buffer>(it.buffer).address().map(|at| it.buffer_pointer = at.expose_provenance())
        });
        table.try_set(|it: &mut api::DataPointer| {
            get::<Buffer>(it.buffer).address().map(|at| it.device_memory_ptr = at)
        });
        table.try_set(|it: &mut api::AddReference| {
            let buffer = get::<Buffer>(it.buffer);
            buffer.address().map(|_| buffer.update(|state| state.references += 1))
        });
        table.set(|it: &mut api::DropReference| {
            get::<Buffer>(it.buffer).update(|state| state.references = state.references.saturating_sub(1))
        });
    }
}
