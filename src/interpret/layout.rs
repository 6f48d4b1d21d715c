//! Ops that move elements, all by walking strided views.

use crate::common::*;
use crate::ir::*;
use crate::tensor::{View, Writer, row_major_strides, take};
use tracelo_runtime::reference::{Elementwise, kernel};
use tracelo_runtime::tensor::{Bits, tabulate};

pub(super) fn iota(ty: TensorType, dimension: usize) -> Result<Tensor> {
    let convert = kernel(Elementwise::Convert(ty.dtype), DType::U64);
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
