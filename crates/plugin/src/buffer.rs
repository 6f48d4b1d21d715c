//! An array or a token on one device.

use std::ffi::c_int;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tracelo::pjrt::abi::{self as api, Span, buffer_type};
use tracelo::pjrt::server::{Abandon, Event, Eventual};
use tracelo::{DType, Error, Result};
use tracelo_runtime::tensor::{Tensor, TensorType};

use crate::calls::Calls;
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
    /// The type of the array. A token has none.
    ty: Option<TensorType>,
    dims: SmallVec<[i64; 4]>,
    pub memory: &'static Memory,
    pub layout: Layout,
    calls: Arc<Calls>,
    state: Mutex<State>,
}

/// An array that counts towards its device's memory.
pub struct Shard {
    pub tensor: Tensor,
    _claim: Claim,
}

struct State {
    contents: Option<Eventual<Shard>>,
    is_deleted: bool,
    /// The number of external references to its memory, such as NumPy arrays. They keep the memory alive.
    references: usize,
}

impl Shard {
    pub fn new(tensor: Tensor, device: &'static Device) -> Self {
        Self { _claim: device.claim(tensor.bytes().len()), tensor }
    }
}

impl Buffer {
    /// Makes a buffer that holds an array of this type, or a token if there is none.
    pub fn new(
        array: Option<(TensorType, Eventual<Shard>)>,
        memory: &'static Memory,
        layout: Layout,
        calls: &Arc<Calls>,
    ) -> Self {
        let (ty, contents) = array.unzip();
        let dims = ty.iter().flat_map(|ty| &ty.shape).map(|&extent| extent as i64).collect();
        let state = State { contents, is_deleted: false, references: 0 }.into();
        Self { ty, dims, memory, layout, calls: calls.clone(), state }
    }

    pub fn ty(&self) -> Option<&TensorType> {
        self.ty.as_ref()
    }

    pub fn array_type(&self) -> Result<&TensorType> {
        self.ty().ok_or_else(no_elements)
    }

    /// Fails for a token, and if the buffer has been deleted.
    pub fn array(&self) -> Result<Eventual<Shard>> {
        let state = self.state.lock();
        require!(!state.is_deleted, deleted());
        state.contents.clone().ok_or_else(no_elements)
    }

    /// Returns the array if it is there to be used now.
    pub fn ready_tensor(&self) -> Option<Tensor> {
        let state = self.state.lock();
        Some(state.contents.as_ref().filter(|_| !state.is_deleted)?.get()?.tensor.clone())
    }

    /// Gives `read` the array, now if it is ready and else in the queue. Returns what it makes.
    pub fn transfer<T: Send + Sync + 'static>(
        &self,
        abandon: Abandon,
        read: impl FnOnce(&Tensor) -> Result<T> + Send + 'static,
    ) -> Result<Eventual<T>> {
        let shard = self.array()?;
        if let Some(ready) = shard.get() {
            return read(&ready.tensor).map(Eventual::ready);
        }
        let abandon = if abandon != Abandon::Never && shard.is_far_off() { Abandon::AtOnce } else { abandon };
        Ok(self.calls.submit(abandon, 1, move || Ok(vec![read(&shard.wait()?.tensor)?]))?.results.remove(0))
    }

    /// Releases the buffer's memory, unless there are external references to it.
    pub fn donate(&self) {
        self.update(|state| state.is_deleted |= state.references == 0);
    }

    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let is_free = state.is_deleted && state.references == 0;
        let freed = state.contents.take_if(|_| is_free);
        // The lock is released first, because the end of a loan calls back into the host, which may use this buffer.
        drop(state);
        drop(freed);
        result
    }

    fn event(&self) -> api::Handle {
        match &*self.state.lock() {
            State { is_deleted: true, .. } => event::handle(&Event::failed(deleted())),
            State { contents: Some(shard), .. } => event::handle(shard.event()),
            State { contents: None, .. } => event::ready(),
        }
    }

    /// Returns a function that waits for the array, and gives its address. Another thread may destroy the buffer during that
    /// wait, so the function does not borrow it.
    fn address(&self) -> impl FnOnce() -> Result<*const u8> + use<> {
        let (contents, calls) = (self.state.lock().contents.clone(), self.calls.clone());
        let (is_token, is_row_major) = (self.ty.is_none(), self.layout.is_default());
        move || {
            let shard = contents.ok_or_else(if is_token { no_elements } else { deleted })?;
            calls.wait(shard.event())??;
            require!(
                is_row_major,
                unsupported!("the memory of an array with a layout of its own cannot be shared")
            );
            Ok(shard.wait()?.tensor.bytes().as_ptr())
        }
    }

    fn add_reference(&self) -> Result<()> {
        self.update(|state| -> Result<()> {
            require!(!state.is_deleted, deleted());
            state.references += 1;
            Ok(())
        })?;
        self.address()().map(drop).inspect_err(|_| self.drop_reference())
    }

    fn drop_reference(&self) {
        self.update(|state| state.references = state.references.saturating_sub(1));
    }

    fn copy_to(&self, memory: &'static Memory) -> Result<api::Handle> {
        let copy = move |tensor: &Tensor| Ok(Shard::new(tensor.clone().unshared()?, memory.device));
        let array =
            |ty: &TensorType| self.transfer(Abandon::IfSuspended, copy).map(|copy| (ty.clone(), copy));
        Ok(owned(Self::new(self.ty().map(array).transpose()?, memory, self.layout.clone(), &self.calls)))
    }
}

fn deleted() -> Error {
    invalid!("Buffer has been deleted or donated.")
}

fn no_elements() -> Error {
    invalid!("a token has no elements")
}

pub fn serve(table: &mut Functions) {
    table.set(|it: &mut api::DynamicDimensions| it.dynamic_dim_indices = Span::of(&[]));
    // SAFETY: each function is given a live buffer, and devices and memories live for ever.
    unsafe {
        table.set(|it: &mut api::BufferDestroy| destroy::<Buffer>(it.buffer));
        table.set(|it: &mut api::ReadyEvent| it.event = get::<Buffer>(it.buffer).event());
        table.set(|it: &mut api::BufferType| {
            it.r#type = buffer_type(get::<Buffer>(it.buffer).ty().map(|ty| ty.dtype))
        });
        table.set(|it: &mut api::Dimensions| it.dims = Span::of(&get::<Buffer>(it.buffer).dims));
        table.set(|it: &mut api::UnpaddedDimensions| {
            it.unpadded_dims = Span::of(&get::<Buffer>(it.buffer).dims)
        });
        table.set(|it: &mut api::BufferSize| {
            it.on_device_size_in_bytes = get::<Buffer>(it.buffer).ty().map_or(0, TensorType::bytes)
        });
        table.set(|it: &mut api::BufferDevice| it.device = borrowed(get::<Buffer>(it.buffer).memory.device));
        table.set(|it: &mut api::BufferMemory| it.memory = borrowed(get::<Buffer>(it.buffer).memory));
        table.set(|it: &mut api::IsOnCpu| it.is_on_cpu = get::<Buffer>(it.buffer).layout.is_default());
        table.set(|it: &mut api::BufferDelete| {
            get::<Buffer>(it.buffer).update(|state| state.is_deleted = true)
        });
        // jaxlib keeps a buffer's event, so this is the only sign that a program is polling for the array.
        table.set(|it: &mut api::BufferIsDeleted| {
            let state = get::<Buffer>(it.buffer).state.lock();
            state.contents.iter().for_each(|shard| shard.event().demand());
            it.is_deleted = state.is_deleted;
        });
        table.try_set(|it: &mut api::CopyToDevice| {
            let memory = get::<Device>(it.dst_device).memories()[0];
            get::<Buffer>(it.buffer).copy_to(memory).map(|copy| it.dst_buffer = copy)
        });
        table.try_set(|it: &mut api::CopyToMemory| {
            get::<Buffer>(it.buffer).copy_to(get(it.dst_memory)).map(|copy| it.dst_buffer = copy)
        });
        table.try_set(|it: &mut api::UnsafePointer| {
            get::<Buffer>(it.buffer).address()().map(|at| it.buffer_pointer = at.expose_provenance())
        });
        table.try_set(|it: &mut api::DataPointer| {
            get::<Buffer>(it.buffer).address()().map(|at| it.device_memory_ptr = at)
        });
        table.try_set(|it: &mut api::AddReference| get::<Buffer>(it.buffer).add_reference());
        table.set(|it: &mut api::DropReference| get::<Buffer>(it.buffer).drop_reference());
    }
}
