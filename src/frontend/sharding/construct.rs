//! Sharded arrays from their pieces.

use std::ops::Range;

use super::Sharding;
use crate::devices::Device;
use crate::frontend::common::*;
use crate::runtime::device::{Placed, first_equals, first_repeat};
use crate::tensor::{assemble, whole};
use tracelo_runtime::tensor::addressable;

/// An array of `shape` that shares the memory of `pieces`: one array on each addressable device, in any order.
///
/// `dtype` is needed only if there are no pieces. An array that is not `committed` follows those that it is combined with.
#[track_caller]
pub fn make_array_from_pieces(
    shape: impl Shape,
    dtype: Option<DType>,
    sharding: &Sharding,
    pieces: &[Array],
    committed: bool,
) -> Result<Array> {
    let (mut given, mut buffers) = (Vec::new(), Vec::new());
    for piece in pieces {
        let piece = piece.placed()?;
        let [device] = piece.sharding.devices() else {
            return Err(invalid!("each piece must be on one device, not on {:?}", piece.sharding.devices()));
        };
        given.push(device.clone());
        buffers.push(piece.gather()?);
    }
    let wanted: Vec<&Device> = sharding.devices().iter().filter(|device| device.is_addressable()).collect();
    let order: Option<Vec<usize>> =
        wanted.iter().map(|&device| given.iter().position(|it| it == device)).collect();
    if let Some(device) = first_repeat(&given) {
        return Err(invalid!("two pieces are on {device}"));
    }
    let Some(order) = order.filter(|order| order.len() == given.len()) else {
        let missing: Vec<_> = wanted.iter().filter(|device| !given.contains(device)).collect();
        let extra: Vec<_> = given.iter().filter(|device| !wanted.contains(device)).collect();
        let (needed, count) = (wanted.len(), given.len());
        return Err(invalid!(
            "expected {needed} piece(s) and got {count}: missing {missing:?}, extra {extra:?}"
        ));
    };
    let buffers = order.into_iter().map(|position| buffers[position].clone()).collect();
    Ok(checked(&shape.extents()?, dtype, sharding, buffers)?.committed_if(committed).into())
}

/// A committed array of `shape`, whose parts `piece` makes. `piece` is called once for each distinct index of an
/// addressable device. `dtype` is needed only if there is no such device.
#[track_caller]
pub fn make_array_from_callback(
    shape: impl Shape,
    dtype: Option<DType>,
    sharding: &Sharding,
    mut piece: impl FnMut(&[Range<usize>]) -> Result<Array>,
) -> Result<Array> {
    let (shape, mut buffers) = (shape.extents()?, Vec::<Tensor>::new());
    let blocks = sharding.local_blocks(&shape)?;
    for (block, first) in blocks.iter().zip(first_equals(&blocks)) {
        buffers.push(match buffers.get(first) {
            Some(same) => same.clone(),
            None => piece(block)?.placed()?.gather()?,
        });
    }
    Ok(checked(&shape, dtype, sharding, buffers)?.into())
}

/// A committed array of `shape`, from the part of it that this process holds. With one process that is all of it.
#[track_caller]
pub fn make_array_from_process_local_data(
    shape: impl Shape,
    sharding: &Sharding,
    local: &Array,
) -> Result<Array> {
    let (shape, local) = (shape.extents()?, local.placed()?);
    let mut blocks = sharding.local_blocks(&shape)?;
    // Along each axis, the local data is the ranges of this process, one after the other.
    let mut expected = Vec::new();
    for axis in 0..shape.len() {
        let mut ranges: Vec<_> = blocks.iter().map(|block| block[axis].clone()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup();
        for range in blocks.iter_mut().map(|block| &mut block[axis]) {
            let start = ranges.iter().take_while(|earlier| *earlier != range).map(Range::len).sum();
            *range = start..start + range.len();
        }
        expected.push(ranges.iter().map(Range::len).sum::<usize>());
    }
    let misfit =
        |ty| invalid!("this process holds {expected:?} of an array of {shape:?}, but its data is a {ty}");
    require!(local.ty.shape[..] == expected, misfit(&local.ty));
    let source = [(whole(&expected), local.gather()?)];
    let buffers = blocks.iter().map(|block| assemble(local.ty.dtype, block, &source));
    Ok(checked(&shape, Some(local.ty.dtype), sharding, buffers.collect::<Result<_>>()?)?.into())
}

fn checked(
    shape: &[usize],
    dtype: Option<DType>,
    sharding: &Sharding,
    buffers: Vec<Tensor>,
) -> Result<Placed> {
    let dtype = dtype.or(buffers.first().map(Tensor::dtype));
    let dtype = dtype.ok_or_else(|| invalid!("no device is addressable, so the dtype must be given"))?;
    if let Some(other) = buffers.iter().find(|buffer| buffer.dtype() != dtype) {
        return Err(type_error!("the array's dtype is {dtype}, but a piece is a {}", other.ty()));
    }
    let ty = addressable(TensorType::new(dtype, shape))?;
    let blocks = if sharding.has_indices(shape) { sharding.local_blocks(shape)? } else { Vec::new() };
    for (block, buffer) in blocks.iter().zip(&buffers) {
        let (expected, ty) = (block.iter().map(Range::len).collect_vec(), buffer.ty());
        let misfit = || type_error!("the piece at {block:?} must have the shape {expected:?}, but is a {ty}");
        require!(expected == buffer.shape(), misfit());
    }
    Ok(Placed::new(ty, sharding.clone(), Ok(buffers)))
}
