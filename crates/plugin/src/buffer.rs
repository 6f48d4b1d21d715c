//! An array or a token on one device.

use std::ffi::c_int;

use parking_lot::Mutex;
use tracelo::pjrt::abi::{self as api, Span, buffer_type};
use tracelo::{DType, Result};
use tracelo_runtime::tensor::Tensor;

use crate::device::{Claim, Device, Memory};
use crate::event;
use crate::layout::Layout;
use crate::table::{Functions, borrowed, destroy, get, owned};

/// The inverse of [`buffer_type`].
pub fn dtype(number: c_int) -> Result<Option<DType>> {
    match api::DTYPES.get(number as usize).zip(api::BUFFER_TYPES.get(number as usize)) {
        Some((Some(dtype), _)) => Ok(Some(*dtype)),
        Some((_, &"token")) => Ok(None),
        Some((_, name)) => Err(unsupported!("Tracelo has no arrays of {name}")),
        None => Err(unsupported!("Tracelo has no arrays of PJRT's type {number}")),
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
    contents: Option<(Tensor, Claim)>,
    is_deleted: bool,
    /// The number of external references to its memory, such as NumPy arrays. They keep the memory alive.
    references: usize,
}

impl Buffer {
    /// Makes a buffer that holds `shard`, or a token if there is none.
    pub fn new(shard: Option<Tensor>, memory: &'static Memory, layout: Layout) -> Self {
        let dtype = shard.as_ref().map(Tensor::dtype);
        let dims = shard.iter().flat_map(Tensor::shape).map(|&extent| extent as i64).collect();
        let claim = shard.as_ref().map(|shard| memory.device.claim(shard.bytes().len()));
        let state = State { contents: shard.zip(claim), is_deleted: false, references: 0 };
        Self { dtype, dims, memory, layout, state: state.into() }
    }

    /// Returns the array, or `None` for a token. Fails if the buffer has been deleted.
    pub fn shard(&self) -> Result<Option<Tensor>> {
        let state = self.state.lock();
        if state.is_deleted {
            return Err(invalid!("Buffer has been deleted or donated."));
        }
        Ok(state.contents.as_ref().map(|contents| contents.0.clone()))
    }

    pub fn array(&self) -> Result<Tensor> {
        self.shard()?.ok_or_else(|| invalid!("a token has no elements"))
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
            return Err(unsupported!("the memory of an array with a layout of its own cannot be shared"));
        }
        Ok(self.array()?.bytes().as_ptr())
    }

    fn copy_to(&self, memory: &'static Memory) -> Result<api::Handle> {
        Ok(owned(Self::new(self.shard()?.map(Tensor::unshared).transpose()?, memory, self.layout.clone())))
    }
}

pub fn serve(table: &mut Functions) {
    table.set(|it: &mut api::DynamicDimensions| it.dynamic_dim_indices = Span::of(&[]));
    table.set(|it: &mut api::ReadyEvent| it.event = event::ready());
    // SAFETY: each function is given a live buffer, and devices and memories live for ever.
    unsafe {
        table.set(|it: &mut api::BufferDestroy| destroy::<Buffer>(it.buffer));
        table.set(|it: &mut api::BufferType| it.r#type = buffer_type(get::<Buffer>(it.buffer).dtype));
        table.set(|it: &mut api::Dimensions| it.dims = Span::of(&get::<Buffer>(it.buffer).dims));
        table.set(|it: &mut api::UnpaddedDimensions| {
            it.unpadded_dims = Span::of(&get::<Buffer>(it.buffer).dims)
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
            let memory = get::<Device>(it.dst_device).memories()[0];
            get::<Buffer>(it.buffer).copy_to(memory).map(|copy| it.dst_buffer = copy)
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
