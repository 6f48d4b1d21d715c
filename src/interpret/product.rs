//! `dot_general` and `convolution`. Floats narrower than `f32` accumulate in `f32` and round once, as in XLA.

use std::num::Wrapping;
use std::ops::{Add, Mul, Range};

use bytemuck::Pod;
use num_complex::{Complex32, Complex64};

use super::reduction::{LONGEST_CHAIN, window_positions};
use crate::common::*;
use crate::ir::*;
use crate::tensor::{convert, reverse, scratch, transpose};
use tracelo_runtime::tensor::unravel;

trait Number: Pod + Send + Sync + Add<Output = Self> + Mul<Output = Self> {}
impl<T: Pod + Send + Sync + Add<Output = T> + Mul<Output = T>> Number for T {}

/// The type in which sums of products are formed.
pub(crate) fn accumulator(operand: DType, result: DType) -> DType {
    let either = |kind: Kind| operand.kind() == kind || result.kind() == kind;
    let double = operand.real() == DType::F64 || result.real() == DType::F64;
    match (either(Kind::Complex), either(Kind::Float), double) {
        (true, _, true) => DType::C128,
        (true, _, false) => DType::C64,
        (false, true, true) => DType::F64,
        (false, true, false) => DType::F32,
        (false, false, _) => DType::I64,
    }
}

macro_rules! with_number {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            DType::F32 => $function::<f32>($($argument),*),
            DType::F64 => $function::<f64>($($argument),*),
            DType::C64 => $function::<Complex32>($($argument),*),
            DType::C128 => $function::<Complex64>($($argument),*),
            _ => $function::<Wrapping<i64>>($($argument),*),
        }
    };
}

/// `sums += factor * row`
fn add_scaled<T: Number>(sums: &mut [T], factor: T, row: &[T]) {
    sums.iter_mut().zip(row).for_each(|(sum, &element)| *sum = *sum + factor * element);
}

/// Accumulates the `terms` into `sums`, a row of zeros, with `add_term`. A long sum is split in halves, recursively.
fn sum_terms<T: Number>(
    sums: &mut [T],
    terms: Range<usize>,
    add_term: &impl Fn(&mut [T], usize),
) -> Result<()> {
    if terms.len() <= LONGEST_CHAIN {
        terms.for_each(|term| add_term(sums, term));
        return Ok(());
    }
    let (middle, mut later) = (terms.start + terms.len() / 2, scratch(sums.len(), |_| T::zeroed())?);
    sum_terms(sums, terms.start..middle, add_term)?;
    sum_terms(&mut later, middle..terms.end, add_term)?;
    sums.iter_mut().zip(later).for_each(|(sum, part)| *sum = *sum + part);
    Ok(())
}

pub(super) fn dot_general(dot: &Dot, x: &Tensor, y: &Tensor, ty: TensorType) -> Result<Tensor> {
    let wide = accumulator(x.dtype(), ty.dtype);
    let matrices = |x: &Tensor, groups: [&Dims; 3]| -> Result<Tensor> {
        let shape = groups.map(|axes| axes.iter().map(|&axis| x.shape()[axis]).product());
        let order: Dims = groups.into_iter().flatten().copied().collect();
        Ok(transpose(&convert(x, wide)?, &order)?.reshaped(&shape))
    };
    let x = matrices(x, [&dot.lhs_batching, &dot.lhs_free(x.shape().len()), &dot.lhs_contracting])?;
    let y = matrices(y, [&dot.rhs_batching, &dot.rhs_contracting, &dot.rhs_free(y.shape().len())])?;
    convert(&with_number!(wide, multiply(&x, &y, ty.with_dtype(wide)))?, ty.dtype)
}

/// Multiplies `[batch, rows, depth]` by `[batch, depth, columns]`.
fn multiply<T: Number>(x: &Tensor, y: &Tensor, ty: TensorType) -> Result<Tensor> {
    let (rows, depth, columns) = (x.shape()[1], x.shape()[2], y.shape()[2]);
    let (x, y, mut out) = (x.elements::<T>(), y.elements::<T>(), scratch(ty.len(), |_| T::zeroed())?);
    for (row, sums) in out.chunks_exact_mut(columns).enumerate() {
        sum_terms(sums, 0..depth, &|sums, k| {
            add_scaled(sums, x[row * depth + k], &y[(row / rows * depth + k) * columns..]);
        })?;
    }
    Ok(Tensor::from_vec(ty, out))
}

pub(super) fn convolution(conv: &Convolution, x: &Tensor, kernel: &Tensor, ty: TensorType) -> Result<Tensor> {
    let wide = accumulator(x.dtype(), ty.dtype);
    let features_last =
        |layout: &ConvLayout| [&[layout.batch], &layout.spatial[..], &[layout.feature]].concat();
    let x = transpose(&convert(x, wide)?, &features_last(&conv.input))?;
    let reversed = conv.kernel.spatial.iter().zip(&conv.window).filter(|(_, axis)| axis.reversed);
    let kernel = reverse(&convert(kernel, wide)?, &reversed.map(|(&axis, _)| axis).collect::<Dims>())?;
    let kernel =
        transpose(&kernel, &[&conv.kernel.spatial[..], &[conv.kernel.feature, conv.kernel.batch]].concat())?;

    let order = features_last(&conv.output);
    let arranged = TensorType { dtype: wide, shape: order.iter().map(|&axis| ty.shape[axis]).collect() };
    let out = with_number!(wide, convolve(conv, &x, &kernel, arranged))?;
    convert(&transpose(&out, &argsort(&order))?, ty.dtype)
}

/// Convolves `[batch, spatial.., features]` with `[spatial.., inputs, outputs]`.
fn convolve<T: Number>(conv: &Convolution, x: &Tensor, kernel: &Tensor, ty: TensorType) -> Result<Tensor> {
    let last = ty.rank() - 1;
    let (spatial, features) = (&x.shape()[1..last], x.shape()[last]);
    let (inputs, outputs) = (kernel.shape()[last - 1], kernel.shape()[last]);
    let (image, groups) =
        (spatial.iter().product::<usize>(), conv.feature_group_count * conv.batch_group_count);
    let (x, kernel, mut out) =
        (x.elements::<T>(), kernel.elements::<T>(), scratch(ty.len(), |_| T::zeroed())?);
    let mut pixels = Vec::new();
    for (place, sums) in out.chunks_exact_mut(outputs).enumerate() {
        let place = unravel(place, &ty.shape[..last]);
        pixels.clear();
        pixels.extend(window_positions(&conv.window, spatial, place[1..].into()));
        for (group, sums) in sums.chunks_exact_mut(outputs / groups).enumerate() {
            let batch = place[0] + group % conv.batch_group_count * ty.shape[0];
            let first = group % conv.feature_group_count * inputs;
            sum_terms(sums, 0..pixels.len() * inputs, &|sums, term| {
                let at = |pixel| (batch * image + pixel) * features + first + term % inputs;
                let value = pixels[term / inputs].map_or(T::zeroed(), |pixel| x[at(pixel)]);
                add_scaled(sums, value, &kernel[term * outputs + group * (outputs / groups)..]);
            })?;
        }
    }
    Ok(Tensor::from_vec(ty, out))
}
