//! Walks the elements of an array by strides.

use smallvec::SmallVec;
use tracelo_runtime::Result;
use tracelo_runtime::tensor::{Dims, Tensor, TensorType};

use super::Writer;

/// An iterator over the positions of a strided part of a row-major array, in the part's own row-major order.
#[derive(Clone)]
pub(crate) struct View {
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
    /// Each of `axes` is a size and a stride.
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

    /// Takes `sizes` elements along each axis of an array. They begin at `starts` and lie `steps` apart.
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

    #[inline]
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

/// Returns the strides of a dense array, in elements.
pub(crate) fn row_major_strides(shape: &[usize]) -> Dims {
    let mut strides: Dims = shape.iter().map(|_| 1).collect();
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// Gathers the elements of `x` at `positions`.
pub(crate) fn take(x: &Tensor, positions: impl Iterator<Item = usize>, ty: TensorType) -> Result<Tensor> {
    let mut out = Writer::new(ty)?;
    out.copy(x, positions.zip(0..));
    Ok(out.finish())
}

pub(crate) fn transpose(x: &Tensor, permutation: &[usize]) -> Result<Tensor> {
    if permutation.is_sorted() {
        return Ok(x.clone());
    }
    let ty =
        TensorType { dtype: x.dtype(), shape: permutation.iter().map(|&axis| x.shape()[axis]).collect() };
    take(x, View::along(x.shape(), permutation.iter().copied()), ty)
}

pub(crate) fn reverse(x: &Tensor, dimensions: &[usize]) -> Result<Tensor> {
    let mut view = View::along(x.shape(), 0..x.shape().len());
    for &dimension in dimensions {
        let axis = &mut view.axes[dimension];
        view.position += (axis.size as isize - 1) * axis.stride;
        axis.stride = -axis.stride;
    }
    take(x, view, x.ty().clone())
}
