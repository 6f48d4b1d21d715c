//! Ops that work element by element.

use super::{Checked, scalar, signature};
use crate::ir::*;

pub(super) fn unary(op: UnaryOp, [x]: [&TensorType; 1]) -> Checked<TensorType> {
    require!(op.domain().contains(&x.dtype.kind()), "(I1) is not defined for {}", x.dtype);
    Ok(x.with_dtype(match op {
        UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag => x.dtype.real(),
        UnaryOp::IsFinite | UnaryOp::IsInf | UnaryOp::IsNegInf | UnaryOp::IsPosInf => DType::Bool,
        _ => x.dtype,
    }))
}

pub(super) fn binary(op: BinaryOp, [x, y]: [&TensorType; 2]) -> Checked<TensorType> {
    require!(x == y, "(C1) the operands must have the same type");
    require!(op.domain().contains(&x.dtype.kind()), "(I1) is not defined for {}", x.dtype);
    match (op, x.dtype) {
        (BinaryOp::Complex, DType::F32) => Ok(x.with_dtype(DType::C64)),
        (BinaryOp::Complex, DType::F64) => Ok(x.with_dtype(DType::C128)),
        (BinaryOp::Complex, _) => Err("(I1) the parts must be f32 or f64".into()),
        _ => Ok(x.clone()),
    }
}

pub(super) fn fma([a, b, c]: [&TensorType; 3]) -> Checked<TensorType> {
    require!(a == b && a == c, "(C1) the operands must have the same type");
    require!(a.dtype.is_float(), "(I1) is not defined for {}", a.dtype);
    Ok(a.clone())
}

pub(super) fn compare(compare_type: CompareType, [x, y]: [&TensorType; 2]) -> Checked<TensorType> {
    require!(x.dtype == y.dtype, "(C1) the operands must have the same element type");
    require!(x.shape == y.shape, "(C2) the operands must have the same shape");
    let total = compare_type == CompareType::TotalOrder && x.dtype.is_float();
    let applies = total || compare_type == CompareType::natural(x.dtype);
    require!(applies, "(C3) compare_type {} does not apply to {}", compare_type.name(), x.dtype);
    Ok(x.with_dtype(DType::Bool))
}

pub(super) fn select([pred, on_true, on_false]: [&TensorType; 3]) -> Checked<TensorType> {
    require!(pred.dtype == DType::Bool, "(I1) the predicate must be bool");
    require!(
        pred.rank() == 0 || pred.shape == on_true.shape,
        "(C1) the predicate must be a scalar or have the shape of the choices"
    );
    require!(on_true == on_false, "(C2) the choices must have the same type");
    Ok(on_true.clone())
}

pub(super) fn clamp([min, x, max]: [&TensorType; 3]) -> Checked<TensorType> {
    let fits = |bound: &TensorType| bound.rank() == 0 || bound.shape == x.shape;
    require!(fits(min), "(C1) min must be a scalar or have the operand's shape");
    require!(fits(max), "(C2) max must be a scalar or have the operand's shape");
    require!(min.dtype == x.dtype && max.dtype == x.dtype, "(C3) the element types must be the same");
    Ok(x.clone())
}

pub(super) fn bitcast_convert(dtype: DType, [x]: [&TensorType; 1]) -> Checked<TensorType> {
    require!(x.dtype.is_complex() == dtype.is_complex(), "(C2) cannot cast between real and complex types");
    let (from, to) = (x.dtype.bits(), dtype.bits());
    require!(from % to == 0 || to % from == 0, "(C1) {from} bits do not regroup into {dtype}");
    let mut result = x.with_dtype(dtype);
    if to < from {
        result.shape.push(from / to);
    } else if to > from {
        let parts = to / from;
        require!(result.shape.pop() == Some(parts), "(C1) the last extent must be {parts} for {dtype}");
    }
    Ok(result)
}

pub(super) fn reduce_precision(exponent_bits: u32, [x]: [&TensorType; 1]) -> Checked<TensorType> {
    require!(x.dtype.is_float(), "(I1) the operand must be of a float type");
    require!(exponent_bits >= 1, "(C2) exponent_bits must be at least 1");
    Ok(x.clone())
}

pub(super) fn map(dimensions: &[usize], inputs: &[&TensorType], region: &Region) -> Checked<TensorType> {
    let first = inputs.first().ok_or("(C2) needs at least one input")?;
    require!(inputs.iter().all(|x| x.shape == first.shape), "(C1) the inputs must have the same shape");
    require!(
        dimensions.iter().copied().eq(0..first.rank()),
        "(C3) dimensions must list every axis in order, but is {dimensions:?}"
    );
    let returned = region.body.results.first().and_then(|&result| region.body.ty(result).as_tensor());
    let dtype = returned.ok_or("(C4) the computation must return a scalar")?.dtype;
    let arguments: Vec<Type> = inputs.iter().map(|x| scalar(x.dtype)).collect();
    signature("(C4) the computation", region, &arguments, &[scalar(dtype)])?;
    Ok(first.with_dtype(dtype))
}

pub(super) fn rng(
    distribution: RngDistribution,
    shape: &[usize],
    [a, b, extents]: [&TensorType; 3],
) -> Checked<TensorType> {
    require!(a.rank() == 0 && !a.dtype.is_complex(), "(I1) the bounds must be real scalars");
    require!(a == b, "(C1) the bounds must have the same type");
    require!(
        distribution == RngDistribution::Uniform || a.dtype.is_float(),
        "(C2) a normal distribution needs a float type"
    );
    require!(
        extents.dtype.is_integer() && extents.shape[..] == [shape.len()],
        "(C3) the shape operand must hold {} integers",
        shape.len()
    );
    Ok(TensorType::new(a.dtype, shape))
}

pub(super) fn rng_bit_generator(
    algorithm: RngAlgorithm,
    output: &TensorType,
    [state]: [&TensorType; 1],
) -> Checked<Types> {
    require!(state.dtype == DType::U64 && state.rank() == 1, "(I2) the state must be a vector of u64");
    let longest = if algorithm == RngAlgorithm::ThreeFry { 2 } else { 3 };
    require!(
        (2..=longest).contains(&state.shape[0]),
        "(C2) the state has the wrong size for {}",
        algorithm.name()
    );
    require!(
        !matches!(output.dtype.kind(), Kind::Bool | Kind::Complex),
        "the output must be of an integer or float type, not {output}"
    );
    Ok(Types::from_iter([state.clone().into(), output.clone().into()]))
}
