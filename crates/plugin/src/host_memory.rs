//! Moves data between the caller's memory and buffers.

use std::ffi::c_int;

use tracelo::pjrt::abi::{self as api, Handle, Shared, Span};
use tracelo::pjrt::server::{Abandon, Event, Eventual, clear_spare_bits};
use tracelo::{DType, Result};
use tracelo_runtime::tensor::{self, Lent, Tensor, TensorType, addressable};

use crate::buffer::{Buffer, Shard, dtype};
use crate::client::Client;
use crate::device::{Device, Memory};
use crate::event;
use crate::layout::{Layout, order};
use crate::table::{Functions, get, owned};

/// A transposition copies this many columns at a time, so that the lines it touches stay in the cache.
const BLOCK: usize = 32;

/// The alignment that lent memory needs. It is that of XLA's CPU backend, so a program that changes a lent array sees
/// the same effects here as there.
const LENT_ALIGNMENT: usize = 64;

/// The caller's memory, which must stay unchanged until `_end` is dropped. It is never written.
struct Loan<End> {
    bytes: &'static [u8],
    _end: End,
}

impl<End: Send + Sync> Lent for Loan<End> {
    fn bytes(&self) -> &[u8] {
        self.bytes
    }
}

fn can_share(dtype: DType, bytes: &[u8]) -> bool {
    bytes.as_ptr().addr().is_multiple_of(LENT_ALIGNMENT)
        && (dtype.bits() >= 8 || (dtype == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) <= 1))
}

/// Tells the owner of a view, on drop, that its memory is no longer used.
struct OnDelete(Option<unsafe extern "C" fn(*mut u8, Handle)>, Shared<(*mut u8, Handle)>);

impl Drop for OnDelete {
    fn drop(&mut self) {
        // SAFETY: the caller gave the callback and its arguments together, to be called once from any thread.
        self.0.inspect(|callback| unsafe { callback(self.1.0.0, self.1.0.1) });
    }
}

/// Makes a buffer as the caller describes it. `make` gives its array, unless it is a token.
///
/// # Safety
/// The extents and the client are valid. The layout, the device and the memory are each null or valid.
unsafe fn new_buffer(
    (r#type, dims, layout): (c_int, &Span<i64>, *const api::Layout),
    [client, device, memory]: [Handle; 3],
    make: impl FnOnce(TensorType, &Layout) -> Result<Tensor>,
) -> Result<Handle> {
    // SAFETY: passed on from the caller.
    unsafe {
        let (dtype, dims) = (dtype(r#type)?, dims.get());
        let shape: Result<Vec<usize>, _> = dims.iter().map(|&extent| extent.try_into()).collect();
        let shape = shape.map_err(|_| invalid!("{dims:?} is not a shape"))?;
        let ty = dtype.map(|dtype| addressable(TensorType::new(dtype, &shape))).transpose()?;
        let default = || Some(device.cast::<Device>().as_ref()?.memories()[0]);
        let memory = memory.cast::<Memory>().as_ref().or_else(default);
        let memory = memory.ok_or_else(|| invalid!("a buffer needs a device or a memory"))?;
        let layout = Layout::of_order(&order(layout, shape.len())?);
        let array = ty.map(|ty| make(ty, &layout)).transpose()?;
        let array = array.map(|it| (it.ty().clone(), Eventual::ready(Shard::new(it, memory.device))));
        Ok(owned(Buffer::new(array, memory, layout, &get::<Client>(client).calls)))
    }
}

/// Returns the byte strides of a dense array whose axes have this `order`, fastest first.
fn strides(ty: &TensorType, order: impl IntoIterator<Item = usize>) -> Vec<isize> {
    let (mut strides, mut stride) = (vec![0; ty.rank()], ty.dtype.size());
    for axis in order {
        strides[axis] = stride as isize;
        stride *= ty.shape[axis];
    }
    strides
}

/// The loops of a strided copy between two arrays of one shape.
struct Walk {
    /// Each extent, with its strides in the source and in the target. The target's fastest axis is last.
    axes: Vec<(usize, [isize; 2])>,
    /// The number of bytes that are contiguous in both arrays.
    run: usize,
}

impl Walk {
    fn new(ty: &TensorType, from: &[isize], to: &[isize]) -> Self {
        let axes = (0..ty.rank()).map(|axis| (ty.shape[axis], [from[axis], to[axis]]));
        let mut axes: Vec<_> = axes.filter(|axis| axis.0 != 1).collect();
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.1[1]));
        let mut run = ty.dtype.size();
        while let Some((extent, _)) = axes.pop_if(|axis| axis.1 == [run as isize; 2]) {
            run *= extent;
        }
        Self { axes, run }
    }

    /// # Safety
    /// Both addresses are those of first elements, and the arrays do not overlap.
    unsafe fn copy(&self, axes: &[(usize, [isize; 2])], from: *const u8, to: *mut u8) {
        let step = |(from, to): (*const u8, *mut u8), index: usize, [down, along]: [isize; 2]| {
            (from.wrapping_offset(index as isize * down), to.wrapping_offset(index as isize * along))
        };
        // SAFETY: passed on from the caller.
        let element = |(from, to): (*const u8, *mut u8)| unsafe {
            match self.run {
                4 => to.copy_from_nonoverlapping(from, 4),
                8 => to.copy_from_nonoverlapping(from, 8),
                run => to.copy_from_nonoverlapping(from, run),
            }
        };
        match *axes {
            _ if self.run == 0 => {}
            [] => element((from, to)),
            [(rows, down), (columns, along)] => {
                for first in (0..columns).step_by(BLOCK) {
                    for start in (0..rows).map(|row| step((from, to), row, down)) {
                        (first..columns.min(first + BLOCK))
                            .for_each(|column| element(step(start, column, along)));
                    }
                }
            }
            [(extent, strides), ref inner @ ..] => {
                for (from, to) in (0..extent).map(|index| step((from, to), index, strides)) {
                    // SAFETY: passed on from the caller.
                    unsafe { self.copy(inner, from, to) }
                }
            }
        }
    }
}

/// # Safety
/// The arguments keep to the header's contract.
unsafe fn from_host(it: &mut api::FromHost) -> Result<()> {
    // SAFETY: passed on from the caller, who keeps lent memory unchanged until the event.
    unsafe {
        let mut loan_end = None;
        it.buffer = new_buffer(
            (it.r#type, &it.dims, it.device_layout),
            [it.client, it.device, it.memory],
            |ty, _| {
                let (shape, dense) = (&ty.shape, strides(&ty, (0..ty.rank()).rev()));
                let given: Vec<_> = it.byte_strides.get().iter().map(|&it| it as isize).collect();
                let fits = given.is_empty() || given.len() == shape.len();
                require!(fits, invalid!("an array of shape {shape:?} cannot have the strides {given:?}"));
                let walk = Walk::new(&ty, if given.is_empty() { &dense } else { &given }, &dense);
                let may_lend = walk.axes.is_empty() && it.host_buffer_semantics == api::IMMUTABLE_ZERO_COPY;
                let data = Span { start: it.data, len: ty.bytes() };
                if may_lend && data.len > 0 && can_share(ty.dtype, data.get()) {
                    let (event, trigger) = Event::pending();
                    let end = scopeguard::guard(trigger, |trigger| trigger.fire(Ok(())));
                    loan_end = Some(event);
                    return Ok(Tensor::new(ty, tensor::Buffer::lent(Loan { bytes: data.get(), _end: end })));
                }
                let mut buffer = tensor::Buffer::recycled(data.len)?;
                walk.copy(&walk.axes, it.data, buffer.bytes_mut().as_mut_ptr());
                Ok(Tensor::from_raw(ty, buffer))
            },
        )?;
        it.done_with_host_buffer = event::handle(&loan_end.unwrap_or_default());
    }
    Ok(())
}

/// # Safety
/// As for [`from_host`].
unsafe fn to_host(it: &mut api::ToHost) -> Result<()> {
    // SAFETY: passed on from the caller, who keeps the target until the event.
    unsafe {
        let buffer = get::<Buffer>(it.src);
        let size = buffer.ty().map_or(0, TensorType::bytes);
        if it.dst.is_null() {
            (it.dst_size, it.event) = (size, std::ptr::null_mut());
            return Ok(());
        }
        let room = it.dst_size;
        require!(room >= size, invalid!("the array has {size} bytes, but there is room for {room}"));
        let Some(ty) = buffer.ty() else {
            it.event = event::ready();
            return Ok(());
        };
        let order = order(it.host_layout, ty.rank())?;
        let (walk, target) =
            (Walk::new(ty, &strides(ty, (0..ty.rank()).rev()), &strides(ty, order)), Shared(it.dst));
        let copy = move |tensor: &Tensor| {
            let target = target;
            walk.copy(&walk.axes, tensor.bytes().as_ptr(), target.0);
            clear_spare_bits(tensor.dtype(), std::slice::from_raw_parts_mut(target.0, size));
            Ok(())
        };
        it.event = event::handle(buffer.transfer(Abandon::Never, copy)?.event());
    }
    Ok(())
}

pub fn serve(table: &mut Functions) {
    // SAFETY: the caller keeps to the header's contract, and keeps a view's memory until the callback.
    unsafe {
        table.try_set(|it| from_host(it));
        table.try_set(|it| to_host(it));
        table.try_set(|it: &mut api::CreateView| {
            let description = (it.element_type, &it.dims, it.layout);
            it.buffer = new_buffer(description, [it.client, it.device, it.memory], |ty, layout| {
                let bytes = Span { start: it.device_buffer_ptr, len: ty.bytes() }.get();
                let is_shareable = layout.is_default() && can_share(ty.dtype, bytes);
                require!(
                    is_shareable,
                    invalid!("the memory is not row-major, or is not aligned to 64 bytes")
                );
                let arguments = Shared((it.device_buffer_ptr, it.on_delete_callback_arg));
                let loan = Loan { bytes, _end: OnDelete(it.on_delete_callback, arguments) };
                Ok(Tensor::new(ty, tensor::Buffer::lent(loan)))
            })?;
            Ok(())
        });
        table.try_set(|it: &mut api::CreateUninitialized| {
            let description = (it.shape_element_type, &it.shape_dims, it.shape_layout);
            it.buffer = new_buffer(description, [it.client, it.device, it.memory], |ty, _| {
                Ok(Tensor::from_raw(ty.clone(), tensor::Buffer::zeroed(ty.bytes())?))
            })?;
            Ok(())
        });
    }
}
