//! Ops that move elements, all by walking strided views.

use smallvec::SmallVec;

use super::element::{Bits, Writer, tabulate};
use super::elementwise::kernel;
use crate::error::Result;
use crate::ir::{DType, Dims, Literal, Op, Padding, Tensor, TensorType, row_major_strides};

/// Some elements of a row-major array. It iterates over their positions, in its own row-major order.
#[derive(Clone)]
pub(super) struct View {
    position: isize,
    axes: SmallVec<[Axis; 4]>,
    done: bool,
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    stride: isize,
    index: usize,
}

impl View {
    /// `axes` are sizes with their strides.
    pub fn new(start: usize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let axes: SmallVec<[Axis; 4]> =
            axes.into_iter().map(|(size, stride)| Axis { size, stride, index: 0 }).collect();
        Self { position: start as isize, done: axes.iter().any(|axis| axis.size == 0), axes }
    }

    /// Runs along the chosen axes of an array, the others staying at zero.
    pub fn along(shape: &[usize], axes: impl IntoIterator<Item = usize>) -> Self {
        let strides = row_major_strides(shape);
        Self::new(0, axes.into_iter().map(|axis| (shape[axis], strides[axis] as isize)))
    }

    /// `sizes` elements on each axis of an array, from `starts` and `steps` apart.
    pub fn block(shape: &[usize], starts: &[usize], steps: Option<&[usize]>, sizes: &[usize]) -> Self {
        let strides = row_major_strides(shape);
        // A step that is never taken may be arbitrarily large.
        let step = |axis: usize| steps.map_or(1, |steps| steps[axis].min(shape[axis]));
        let axes = (0..shape.len()).map(|axis| (sizes[axis], (strides[axis] * step(axis)) as isize));
        Self::new(starts.iter().zip(&strides).map(|(start, stride)| start * stride).sum(), axes)
    }

    pub fn shifted(&self, offset: usize) -> Self {
        Self { position: self.position + offset as isize, ..self.clone() }
    }
}

impl Iterator for View {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if self.done {
            return None;
        }
        let current = self.position as usize;
        for axis in self.axes.iter_mut().rev() {
            if axis.index + 1 < axis.size {
                axis.index += 1;
                self.position += axis.stride;
                return Some(current);
            }
            self.position -= axis.stride * std::mem::take(&mut axis.index) as isize;
        }
        self.done = true;
        Some(current)
    }
}

/// The index of a row-major position.
pub(super) fn unravel(mut position: usize, shape: &[usize]) -> Dims {
    let mut index = Dims::from(shape);
    for entry in index.iter_mut().rev() {
        (*entry, position) = (position % *entry, position / *entry);
    }
    index
}

/// The elements of `x` at `positions`.
pub(super) fn take(x: &Tensor, positions: impl Iterator<Item = usize>, ty: TensorType) -> Result<Tensor> {
    let mut out = Writer::new(ty)?;
    out.copy(x, positions.zip(0..));
    Ok(out.finish())
}

pub(super) fn iota(ty: TensorType, dimension: usize) -> Result<Tensor> {
    let convert = kernel(&Op::Convert(ty.dtype), DType::U64).expect("conversion is elementwise");
    let (stride, size) = (row_major_strides(&ty.shape)[dimension], ty.shape[dimension]);
    tabulate(ty, |position| convert([(position / stride % size) as Bits, 0, 0]))
}

pub(super) fn broadcast_in_dim(x: &Tensor, dimensions: &[usize], ty: TensorType) -> Result<Tensor> {
    let mut axes: Vec<_> = ty.shape.iter().map(|&size| (size, 0)).collect();
    for ((&axis, &size), stride) in dimensions.iter().zip(x.shape()).zip(row_major_strides(x.shape())) {
        axes[axis].1 = if size == 1 { 0 } else { stride as isize };
    }
    take(x, View::new(0, axes), ty)
}

pub(crate) fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    if permutation.is_sorted() {
        return Ok(x.clone());
    }
    let ty =
        TensorType { dtype: x.dtype(), shape: permutation.iter().map(|&axis| x.shape()[axis]).collect() };
    take(x, View::along(x.shape(), permutation.iter().copied()), ty)
}

pub(super) fn reverse(x: &Tensor, dimensions: &[usize]) -> Result<Tensor> {
    let mut view = View::along(x.shape(), 0..x.shape().len());
    for &dimension in dimensions {
        let axis = &mut view.axes[dimension];
        view.position += (axis.size as isize - 1) * axis.stride;
        axis.stride = -axis.stride;
    }
    take(x, view, x.ty().clone())
}

pub(super) fn slice(x: &Tensor, starts: &[usize], strides: &[usize], ty: TensorType) -> Result<Tensor> {
    take(x, View::block(x.shape(), starts, Some(strides), &ty.shape), ty)
}

pub(super) fn pad(x: &Tensor, fill: &Tensor, padding: &[Padding], ty: TensorType) -> Result<Tensor> {
    let mut out = Writer::over(Literal::splat(fill.clone(), &ty.shape).to_tensor()?)?;
    let [mut sources, mut targets, mut steps, mut sizes] = <[Dims; 4]>::default();
    for ((padding, &size), &padded) in padding.iter().zip(x.shape()).zip(&ty.shape) {
        // Element `i` goes to `low + i * step`, which negative padding can put outside the result.
        let step = padding.interior + 1;
        let reaching = |edge: i64| ((edge - padding.low).max(0) as usize).div_ceil(step).min(size);
        let (first, end) = (reaching(0), reaching(padded as i64));
        if first == end {
            return Ok(out.finish());
        }
        sources.push(first);
        targets.push((padding.low + (first * step) as i64) as usize);
        steps.push(step);
        sizes.push(end - first);
    }
    let kept = View::block(x.shape(), &sources, None, &sizes);
    out.copy(x, kept.zip(View::block(&ty.shape, &targets, Some(&steps), &sizes)));
    Ok(out.finish())
}

pub(super) fn concatenate(parts: &[&Tensor], dimension: usize, ty: TensorType) -> Result<Tensor> {
    let (mut out, mut starts) = (Writer::new(ty.clone())?, Dims::from_elem(0, ty.rank()));
    for part in parts {
        out.copy(part, View::block(&ty.shape, &starts, None, part.shape()).enumerate());
        starts[dimension] += part.shape()[dimension];
    }
    Ok(out.finish())
}
