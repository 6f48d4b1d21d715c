//! Functions that rearrange elements.

use std::borrow::Borrow;
use std::convert::identity;

use crate::arguments::sealed::{List, Widen};
use crate::frontend::common::*;
use crate::frontend::{lax, where_};
use crate::ir::*;

/// Joins arrays along an axis that they have.
#[track_caller]
pub fn concatenate(arrays: impl IntoIterator<Item = impl Borrow<Array>>, axis: impl Int) -> Array {
    let mut arrays: Vec<Array> = arrays.into_iter().map(|array| array.borrow().clone()).collect();
    lift(|| {
        promote("concatenate", &mut arrays, identity)?;
        let rank = arrays.first().ok_or_else(|| invalid!("there are no arrays to join"))?.ndim();
        Ok(emit_with(Op::Concatenate { dimension: arguments::axis(axis, rank)? }, &arrays, &[])?.remove(0))
    })
}

/// Joins arrays of one shape along a new axis.
#[track_caller]
pub fn stack(arrays: impl IntoIterator<Item = impl Borrow<Array>>, axis: impl Int) -> Array {
    let arrays: Vec<Array> = arrays.into_iter().map(|array| array.borrow().clone()).collect();
    lift(|| Ok(concatenate(arrays.iter().map(|array| array.expand_dims(axis)), axis)))
}

impl Array {
    /// Applies an op that only moves elements, unless it would leave them where they are.
    fn moved(&self, is_identity: bool, op: Op) -> Result<Array> {
        if is_identity { Ok(self.clone()) } else { Ok(emit(op, [self])?.weak_if(self.weak)) }
    }

    /// The same elements in another shape, in which one extent may be -1.
    #[track_caller]
    pub fn reshape(&self, shape: impl Shape) -> Array {
        lift(|| {
            let ty = self.ty()?;
            let shape = shape
                .fitted_to(Extent::count(&ty.shape))
                .map_err(|error| type_error!("reshape of {ty}: {error}"))?;
            self.moved(ty.shape == shape, Op::Reshape { shape })
        })
    }

    /// The elements as a vector.
    #[track_caller]
    pub fn ravel(&self) -> Array {
        self.reshape(-1)
    }

    /// Inserts axes of extent 1, at these positions of the result.
    #[track_caller]
    pub fn expand_dims(&self, axes: impl Shape) -> Array {
        lift(|| {
            let mut shape = self.ty()?.shape.clone();
            let mut axes = axes.axes(shape.len() + axes.list().len())?;
            axes.sort_unstable();
            axes.into_iter().for_each(|axis| shape.insert(axis, 1));
            Ok(self.reshape(&shape[..]))
        })
    }

    /// Removes axes of extent 1.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Shape) -> Array {
        lift(|| {
            let ty = self.ty()?;
            let axes = axes.axes(ty.rank())?;
            if let Some(axis) = axes.iter().find(|&&axis| ty.shape[axis] != 1) {
                return Err(type_error!("squeeze: axis {axis} of {ty} does not have the extent 1"));
            }
            let kept = (0..ty.rank()).filter(|axis| !axes.contains(axis));
            Ok(self.reshape(kept.map(|axis| ty.shape[axis]).collect_vec()))
        })
    }

    /// Repeats the array to fill `shape`, by NumPy's rules.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl Shape) -> Array {
        lift(|| broadcast(self, &shape.dims()?))
    }

    /// Permutes the axes: axis `i` of the result is axis `axes[i]` of this array.
    #[track_caller]
    pub fn transpose(&self, axes: impl Shape) -> Array {
        lift(|| {
            let permutation = axes.axes(self.ty()?.rank())?;
            self.moved(permutation.iter().copied().eq(0..self.ndim()), Op::Transpose { permutation })
        })
    }

    /// Reverses the order of the axes: NumPy's `.T`.
    #[track_caller]
    pub fn t(&self) -> Array {
        lift(|| Ok(self.transpose((0..self.ty()?.rank()).rev().collect_vec())))
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swapaxes(&self, first: impl Int, second: impl Int) -> Array {
        lift(|| {
            let mut order: Vec<usize> = (0..self.ty()?.rank()).collect();
            order.swap(arguments::axis(first, self.ndim())?, arguments::axis(second, self.ndim())?);
            Ok(self.transpose(order))
        })
    }

    /// Moves one axis, leaving the others in order.
    #[track_caller]
    pub fn moveaxis(&self, from: impl Int, to: impl Int) -> Array {
        lift(|| {
            let mut order: Vec<usize> = (0..self.ty()?.rank()).collect();
            let moved = order.remove(arguments::axis(from, self.ndim())?);
            order.insert(arguments::axis(to, self.ndim())?, moved);
            Ok(self.transpose(order))
        })
    }

    /// Reverses the elements along the axes.
    #[track_caller]
    pub fn flip(&self, axes: impl Axes) -> Array {
        lift(|| {
            let dimensions = axes.select(self.ty()?.rank())?;
            self.moved(dimensions.is_empty(), Op::Reverse { dimensions })
        })
    }

    /// Shifts the elements along an axis; those that leave one end enter at the other.
    #[track_caller]
    pub fn roll(&self, shift: impl Into<Extent>, axis: impl Int) -> Array {
        lift(|| {
            let (axis, shift) = (arguments::axis(axis, self.ty()?.rank())?, shift.into());
            let size = self.extent(axis);
            let cut = match size.known() {
                Ok(count) => size - shift % count.max(1),
                Err(_) if shift.is_at_least(0) && size.is_at_least(shift) => size - shift,
                Err(_) if (-shift).is_at_least(0) && size.is_at_least(-shift) => -shift,
                // The shift may go round any number of times.
                Err(_) => return Ok(self.take(&((super::arange(..size) - shift) % size), axis)),
            };
            let (cut, size) = (cut.stored(), size.stored());
            Ok(concatenate([self.section(axis, cut, size)?, self.section(axis, 0, cut)?], axis))
        })
    }

    /// Repeats each element `count` times along an axis.
    #[track_caller]
    pub fn repeat(&self, count: impl Into<Extent>, axis: impl Int) -> Array {
        lift(|| self.repeated(count.into().dims()?[0], arguments::axis(axis, self.ty()?.rank())?, 1))
    }

    /// Repeats the whole array, `counts[i]` times along each of its last axes.
    #[track_caller]
    pub fn tile(&self, counts: impl Shape) -> Array {
        lift(|| {
            let counts = counts.dims()?;
            let x = self.expand_dims((0..counts.len().saturating_sub(self.ty()?.rank())).collect_vec());
            (x.ndim() - counts.len()..).zip(counts).try_fold(x, |x, (axis, count)| x.repeated(count, axis, 0))
        })
    }

    /// Broadcasts along a new axis before (`side` 0) or after (`side` 1) `axis`, and merges the two.
    fn repeated(&self, count: usize, axis: usize, side: usize) -> Result<Array> {
        let (mut broadcast, mut merged) = (self.ty()?.shape.clone(), self.ty()?.shape.clone());
        broadcast.insert(axis + side, count);
        merged[axis] = Extent::count(&[merged[axis], count]).stored();
        Ok(self.expand_dims(axis + side).broadcast_to(&broadcast[..]).reshape(&merged[..]))
    }

    /// Surrounds the array with `value`: `widths` has the amounts before and after each axis.
    #[track_caller]
    pub fn pad(&self, widths: &[(usize, usize)], value: impl Operand) -> Array {
        let amounts = widths.iter().map(|&(low, high)| (low.wide(), high.wide(), 0));
        lax::pad(self, value, &amounts.collect_vec())
    }

    /// Cuts an axis into `N` equal parts: `let [q, k, v] = x.split(-1);`.
    #[track_caller]
    pub fn split<const N: usize>(&self, axis: impl Int) -> [Array; N] {
        lift(|| {
            let ty = self.ty()?;
            let axis = arguments::axis(axis, ty.rank())?;
            let uneven = || type_error!("split: axis {axis} of {ty} cannot be cut into {N} equal parts");
            require!(N > 0, uneven());
            assume(-(self.extent(axis) % N), uneven)?;
            let parts = self.split_at((1..=N).map(|part| part * (self.extent(axis) / N)).collect_vec(), axis);
            Ok(std::array::from_fn(|part| parts[part].clone()))
        })
    }

    /// Cuts an axis before each of the increasing `positions`.
    #[track_caller]
    pub fn split_at(&self, positions: impl Shape, axis: impl Int) -> Vec<Array> {
        let cut = || {
            let axis = arguments::axis(axis, self.ty()?.rank())?;
            let edges = [&[0], &positions.dims()?[..], &[self.dims()[axis]]].concat();
            edges.windows(2).map(|pair| self.section(axis, pair[0], pair[1])).collect()
        };
        lift_at(Location::caller(), cut, |poisoned| Some(vec![poisoned.clone(); positions.list().len() + 1]))
    }

    pub(in crate::frontend) fn section(&self, axis: usize, start: usize, limit: usize) -> Result<Array> {
        let mut limits = self.ty()?.shape.clone();
        let (mut starts, strides) = (Dims::from_elem(0, limits.len()), Dims::from_elem(1, limits.len()));
        (starts[axis], limits[axis]) = (start, limit);
        self.moved(start == 0 && limit == self.dims()[axis], Op::Slice { starts, limits, strides })
    }

    /// Zeroes what is above a diagonal of the last two axes; the main one is 0.
    #[track_caller]
    pub fn tril(&self, diagonal: i32) -> Array {
        lift(|| Ok(where_(self.diagonal_numbers()?.le(diagonal), self, self.zeros_like())))
    }

    /// Zeroes what is below a diagonal of the last two axes; the main one is 0.
    #[track_caller]
    pub fn triu(&self, diagonal: i32) -> Array {
        lift(|| Ok(where_(self.diagonal_numbers()?.ge(diagonal), self, self.zeros_like())))
    }

    /// The main diagonal of the last two axes.
    #[track_caller]
    pub fn diagonal(&self) -> Array {
        lift(|| {
            let [rows, columns] = self.matrix_shape()?;
            let along = super::arange(..Extent::from(rows).min(columns));
            Ok(self.get((super::Ellipsis, &along, &along)))
        })
    }

    pub(in crate::frontend) fn matrix_shape(&self) -> Result<[usize; 2]> {
        let ty = self.ty()?;
        ty.shape.last_chunk().copied().ok_or_else(|| type_error!("a matrix needs 2 axes, unlike {ty}"))
    }

    fn diagonal_numbers(&self) -> Result<Array> {
        let shape = self.matrix_shape()?;
        Ok(lax::iota(shape, 1, DType::I32) - lax::iota(shape, 0, DType::I32))
    }
}
