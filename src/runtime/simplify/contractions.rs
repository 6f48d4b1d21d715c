//! Matrix products and convolutions, in the types and layouts that the product kernels take.

use crate::ir::{
    BinaryOp, Builder, ConvLayout, Convolution, DType, Dims, Dot, Op, Padding, UnaryOp, Value, WindowAxis,
};
use crate::runtime::library::FEW_ROWS;
use crate::runtime::nest::is_native;

/// `invariants` are the values that an enclosing loop never changes.
pub(super) fn dot(b: &mut Builder, dot: &Dot, lhs: Value, rhs: Value, invariants: &[Value]) -> Option<Value> {
    let (mut dot, mut rhs) = (dot.clone(), rhs);
    let rank = b.tensor(rhs).rank();
    let rows: usize = dot.lhs_free(b.tensor(lhs).rank()).iter().map(|&axis| b.shape(lhs)[axis]).product();
    // Packing transposed weights costs more than a product with a few rows. Spelled out as an op,
    // the transposition leaves the loop.
    if invariants.contains(&rhs)
        && (2..=4 * FEW_ROWS).contains(&rows)
        && dot.rhs_contracting.contains(&rank.wrapping_sub(1))
    {
        let (batching, contracting) = (dot.rhs_batching.len(), dot.rhs_contracting.len());
        rhs = b.transpose(rhs, &[&dot.rhs_batching[..], &dot.rhs_contracting, &dot.rhs_free(rank)].concat());
        (dot.rhs_batching, dot.rhs_contracting) =
            ((0..batching).collect(), (batching..batching + contracting).collect());
    }
    in_one_type(b, lhs, rhs, dot.dtype, &|b, lhs, rhs, dtype| {
        b.emit(Op::DotGeneral(Dot { dtype, ..dot.clone() }.into()), &[lhs, rhs])
    })
}

/// Pads the input, so that every window reads it at fixed strides, and puts the features innermost.
pub(super) fn convolution(
    b: &mut Builder,
    conv: &Convolution,
    mut input: Value,
    kernel: Value,
) -> Option<Value> {
    let mut conv = conv.clone();
    let rank = b.tensor(input).rank();
    let features_last = ConvLayout { batch: 0, feature: rank - 1, spatial: (1..rank - 1).collect() };
    let axes = |layout: &ConvLayout| -> Dims {
        [&[layout.batch], &layout.spatial[..], &[layout.feature]].concat().into()
    };
    let out_features =
        b.shape(kernel)[conv.kernel.batch] / (conv.feature_group_count * conv.batch_group_count);

    let mut restore: Dims = (0..rank).collect();
    if out_features >= 8 {
        if conv.input.spatial.contains(&(rank - 1)) {
            input = b.transpose(input, &axes(&conv.input));
            conv.input = features_last.clone();
        }
        axes(&conv.output).into_iter().enumerate().for_each(|(new, old)| restore[old] = new);
        conv.output = features_last;
    }
    let mut padding = vec![Padding::default(); rank];
    for (&axis, window) in conv.input.spatial.iter().zip(&mut conv.window) {
        padding[axis] = window.padding();
        *window = WindowAxis { low: 0, high: 0, base_dilation: 1, ..*window };
    }
    let zero = b.scalar(b.tensor(input).dtype, 0.0);
    let input = b.try_emit(Op::Pad(padding), &[input, zero], Vec::new()).ok()?[0];
    let convolve = |b: &mut Builder, input, kernel, dtype| {
        b.emit(Op::Convolution(Convolution { dtype, ..conv.clone() }.into()), &[input, kernel])
    };
    let result = in_one_type(b, input, kernel, conv.dtype, &convolve)?;
    Some(b.transpose(result, &restore))
}

/// A bilinear `product` whose operands and result share a real type. Narrow floats are summed in `f32`.
fn in_one_type(
    b: &mut Builder,
    lhs: Value,
    rhs: Value,
    dtype: DType,
    product: &dyn Fn(&mut Builder, Value, Value, DType) -> Value,
) -> Option<Value> {
    let operand = b.tensor(lhs).dtype;
    let working = match (operand, dtype) {
        (DType::F64, DType::F32 | DType::F16 | DType::BF16) => DType::F64,
        _ if dtype.is_float() && dtype.bits() < 32 => DType::F32,
        _ => dtype,
    };
    let (lhs, rhs) = (b.convert(lhs, working), b.convert(rhs, working));
    if !is_native(working) {
        return None;
    }
    let result = if working.is_complex() {
        let [x, y] = [lhs, rhs].map(|z| [b.unary(UnaryOp::Real, z), b.unary(UnaryOp::Imag, z)]);
        let [ac, bd, ad, bc] =
            [(0, 0), (1, 1), (0, 1), (1, 0)].map(|(i, j)| product(b, x[i], y[j], working.real()));
        let (real, imaginary) = (b.binary(BinaryOp::Sub, ac, bd), b.binary(BinaryOp::Add, ad, bc));
        b.binary(BinaryOp::Complex, real, imaginary)
    } else {
        product(b, lhs, rhs, working)
    };
    Some(b.convert(result, dtype))
}
