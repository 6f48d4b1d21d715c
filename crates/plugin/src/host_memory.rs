//! Moves data between the caller's memory and buffers.

use std::ffi::c_int;

use tracelo::pjrt::abi::{self as api, Handle};
use tracelo::pjrt::server::Shard;
use tracelo::{DType, Result};

use crate::buffer::{Buffer, dtype};
use crate::device::{Device, Memory};
use crate::event;
use crate::layout::{Layout, order};
use crate::table::{Functions, Shared, get, owned};

/// A transposition copies this many columns at a time, so that the lines it touches stay in the cache.
const BLOCK: usize = 32;

/// The caller's memory, which must stay unchanged until `_end` is dropped.
struct Loan<End> {
    bytes: &'static [u8],
    _end: End,
}

impl<End> AsRef<[u8]> for Loan<End> {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

/// Tells the owner of a view, on drop, that its memory is no longer used.
struct OnDelete(Option<unsafe extern "C" fn(*mut u8, Handle)>, Shared<(*mut u8, Handle)>);

impl Drop for OnDelete {
    fn drop(&mut self) {
        // SAFETY: the caller gave the callback and its arguments together, to be called once from any thread.
        self.0.inspect(|callback| unsafe { callback(self.1.0.0, self.1.0.1) });
    }
}

/// The caller's description of a buffer that is to be made.
struct Description {
    dtype: Option<DType>,
    shape: Vec<usize>,
    bytes: usize,
    memory: &'static Memory,
    layout: Layout,
}

impl Description {
    /// # Safety
    /// The layout is null or valid, and so are the device and the memory.
    unsafe fn new(
        r#type: c_int,
        dims: &[i64],
        layout: *const api::Layout,
        [device, memory]: [Handle; 2],
    ) -> Result<Self> {
        let shape: Result<Vec<usize>, _> = dims.iter().map(|&extent| extent.try_into()).collect();
        let (dtype, shape) =
            (dtype(r#type)?, shape.map_err(|_| error!(InvalidArgument, "{dims:?} is not a shape"))?);
        let bytes = dtype.map_or(Ok(0), |dtype| Shard::size(dtype, &shape))?;
        // SAFETY: passed on from the caller.
        unsafe {
            let memory = memory
                .cast::<Memory>()
                .as_ref()
                .or_else(|| Some(device.cast::<Device>().as_ref()?.memories()[0]));
            let memory =
                memory.ok_or_else(|| error!(InvalidArgument, "a buffer needs a device or a memory"))?;
            Ok(Self { dtype, bytes, memory, layout: Layout::of_order(&order(layout, shape.len())?), shape })
        }
    }

    /// Returns the byte strides of a dense array whose axes have this `order`, fastest first.
    fn strides(dtype: DType, shape: &[usize], order: impl IntoIterator<Item = usize>) -> Vec<isize> {
        let (mut strides, mut stride) = (vec![0; shape.len()], dtype.size());
        for axis in order {
            strides[axis] = stride as isize;
            stride *= shape[axis];
        }
        strides
    }

    fn finish(self, make: impl FnOnce(DType, &[usize]) -> Result<Shard>) -> Result<Handle> {
        let shard = self.dtype.map(|dtype| make(dtype, &self.shape)).transpose()?;
        Ok(owned(Buffer::new(shard, self.memory, self.layout)))
    }
}

/// The loops of a strided copy between two arrays of one shape.
struct Walk {
    /// Each extent, with its strides in the source and in the target. The target's fastest axis is last.
    axes: Vec<(usize, [isize; 2])>,
    /// The number of bytes that are contiguous in both arrays.
    run: usize,
}

impl Walk {
    fn new(dtype: DType, shape: &[usize], from: &[isize], to: &[isize]) -> Self {
        let mut axes: Vec<_> = (0..shape.len())
            .map(|axis| (shape[axis], [from[axis], to[axis]]))
            .filter(|axis| axis.0 != 1)
            .collect();
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.1[1]));
        let mut run = dtype.size();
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
        let new = Description::new(
            it.r#type,
            api::slice(it.dims, it.num_dims),
            it.device_layout,
            [it.device, it.memory],
        )?;
        let (size, mut loan_end) = (new.bytes, None);
        it.buffer = new.finish(|dtype, shape| {
            let dense = Description::strides(dtype, shape, (0..shape.len()).rev());
            let given: Vec<_> =
                api::slice(it.byte_strides, it.num_byte_strides).iter().map(|&it| it as isize).collect();
            if !given.is_empty() && given.len() != shape.len() {
                return Err(error!(
                    InvalidArgument,
                    "an array of shape {shape:?} cannot have the strides {given:?}"
                ));
            }
            let walk = Walk::new(dtype, shape, if given.is_empty() { &dense } else { &given }, &dense);
            let may_lend =
                walk.axes.is_empty() && size > 0 && it.host_buffer_semantics == api::IMMUTABLE_ZERO_COPY;
            if may_lend && Shard::can_share(dtype, api::slice(it.data, size)) {
                let (event, trigger) = event::pending();
                loan_end = Some(event);
                return Ok(Shard::lent(
                    dtype,
                    shape,
                    Loan { bytes: api::slice(it.data, size), _end: trigger },
                ));
            }
            Shard::filled(dtype, shape, |bytes| walk.copy(&walk.axes, it.data, bytes.as_mut_ptr()))
        })?;
        it.done_with_host_buffer = loan_end.unwrap_or_else(event::ready);
    }
    Ok(())
}

/// # Safety
/// As for [`from_host`].
unsafe fn to_host(it: &mut api::ToHost) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe {
        let shard = get::<Buffer>(it.src).shard()?;
        let size = shard.as_ref().map_or(0, |shard| shard.bytes().len());
        if it.dst.is_null() {
            (it.dst_size, it.event) = (size, std::ptr::null_mut());
            return Ok(());
        } else if it.dst_size < size {
            return Err(error!(
                InvalidArgument,
                "the array has {size} bytes, but there is room for {}", it.dst_size
            ));
        }
        if let Some(shard) = shard {
            let (dtype, shape) = (shard.dtype(), shard.shape());
            let from = Description::strides(dtype, shape, (0..shape.len()).rev());
            let walk = Walk::new(
                dtype,
                shape,
                &from,
                &Description::strides(dtype, shape, order(it.host_layout, shape.len())?),
            );
            walk.copy(&walk.axes, shard.bytes().as_ptr(), it.dst);
            Shard::clear_spare_bits(dtype, std::slice::from_raw_parts_mut(it.dst, size));
        }
    }
    it.event = event::ready();
    Ok(())
}

/// # Safety
/// As for [`from_host`].
unsafe fn view(it: &mut api::CreateView) -> Result<()> {
    // SAFETY: passed on from the caller, who keeps the memory until the callback.
    unsafe {
        let new = Description::new(
            it.element_type,
            api::slice(it.dims, it.num_dims),
            it.layout,
            [it.device, it.memory],
        )?;
        let (bytes, is_dense) = (api::slice(it.device_buffer_ptr, new.bytes), new.layout.is_default());
        it.buffer = new.finish(|dtype, shape| {
            if !is_dense || !Shard::can_share(dtype, bytes) {
                return Err(error!(
                    InvalidArgument,
                    "the memory is not row-major, or is not aligned to 64 bytes"
                ));
            }
            let end =
                OnDelete(it.on_delete_callback, Shared((it.device_buffer_ptr, it.on_delete_callback_arg)));
            Ok(Shard::lent(dtype, shape, Loan { bytes, _end: end }))
        })?;
    }
    Ok(())
}

pub fn serve(table: &mut Functions) {
    // SAFETY: the caller keeps to the header's contract.
    unsafe {
        table.try_set(|it| from_host(it));
        table.try_set(|it| to_host(it));
        table.try_set(|it| view(it));
        table.try_set(|it: &mut api::CreateUninitialized| {
            let dims = api::slice(it.shape_dims, it.shape_num_dims);
            let new = Description::new(it.shape_element_type, dims, it.shape_layout, [it.device, it.memory])?;
            new.finish(|dtype, shape| Shard::filled(dtype, shape, |bytes| bytes.fill(0)))
                .map(|buffer| it.buffer = buffer)
        });
    }
}
