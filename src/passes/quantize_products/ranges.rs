//! Finds the values that are whole numbers, and bounds them. The bounds say how many bits a weight needs.

use tracelo_runtime::tensor::Codec;

use crate::common::*;
use crate::ir::*;

/// Reading a larger constant would take too long.
const MOST_READ_ELEMENTS: usize = 1 << 22;

/// The least and the most that an element can be.
pub(super) type Range = [i64; 2];

/// Returns a range for each value whose elements are sure to be whole numbers of up to 32 bits, whether its type is an integer or
/// a float.
pub(super) fn whole_numbers(body: &Body) -> Vec<Option<Range>> {
    let of_type =
        |value: Value| held_exactly(body.ty(value).as_tensor().filter(|ty| ty.dtype.is_integer())?.dtype);
    let mut ranges = vec![None; body.value_count()];
    body.values().for_each(|value| ranges[value.index()] = of_type(value));
    for inst in &body.insts {
        let &[result] = &inst.results[..] else { continue };
        let Some([least, most]) = body.ty(result).as_tensor().and_then(|ty| held_exactly(ty.dtype)) else {
            continue;
        };
        if let Some(exact) = unbounded(body, inst, &ranges).filter(|it| least <= it[0] && it[1] <= most) {
            ranges[result.index()] = Some(exact);
        }
    }
    ranges
}

/// Returns the range in which a type holds every whole number.
fn held_exactly(dtype: DType) -> Option<Range> {
    Some(match dtype {
        DType::F32 => [-(1 << 24), 1 << 24],
        DType::F16 => [-2048, 2048],
        DType::BF16 => [-256, 256],
        _ if dtype.is_integer() && dtype.bits() <= 32 => Quantization::full_range(dtype),
        _ => return None,
    })
}

/// Returns the range that an op's result would have if its type neither wrapped nor rounded.
pub(super) fn unbounded(body: &Body, inst: &Inst, ranges: &[Option<Range>]) -> Option<Range> {
    use BinaryOp::*;
    let of = |position: usize| ranges[inst.operands[position].index()];
    let op = match &inst.op {
        Op::Constant(literal) => return of_constant(literal),
        Op::Concatenate { .. } => {
            return (1..inst.operands.len())
                .try_fold(of(0)?, |[low, high], at| of(at).map(|it| [low.min(it[0]), high.max(it[1])]));
        }
        op if op.is_view() || matches!(op, Op::Convert(_)) => return of(0),
        Op::Binary(op) => op,
        _ => return None,
    };
    let ([low, high], other) = (of(0)?, of(1)?);
    let bits = body.tensor(inst.result()).dtype.bits() as i64;
    let distance = (other[0] == other[1] && (0..bits).contains(&other[0])).then_some(other[0]);
    // An arithmetic shift takes the highest bit of an unsigned integer for a sign too.
    let is_unsigned_shift = low >= 0 && (*op == ShiftRightLogical || high < 1 << (bits - 1));
    match op {
        Add => Some([low + other[0], high + other[1]]),
        Sub => Some([low - other[1], high - other[0]]),
        And => [[low, high], other].into_iter().filter(|it| it[0] >= 0).map(|it| [0, it[1]]).min(),
        Or if low.min(other[0]) >= 0 => {
            Some([0, (high.max(other[1]) as u64 + 1).next_power_of_two() as i64 - 1])
        }
        ShiftLeft => distance.map(|it| [low << it, high << it]),
        ShiftRightLogical | ShiftRightArithmetic if is_unsigned_shift => {
            Some([0, high >> distance.unwrap_or(0)])
        }
        ShiftRightArithmetic if low < 0 => distance.map(|it| [low >> it, high >> it]),
        _ => None,
    }
}

/// Reads the constants that may be zero points. Those that may be weights are not read, since they may have been let go.
fn of_constant(literal: &Literal) -> Option<Range> {
    let (ty, codec) = (literal.ty(), Codec::new(literal.ty().dtype));
    let is_read = if ty.dtype.is_float() {
        literal.weights().is_none()
    } else {
        ty.dtype.bits() > 8 && ty.len() <= MOST_READ_ELEMENTS
    };
    let elements = (is_read || literal.as_splat().is_some()).then(|| literal.stored().ok())??;
    let whole = |position: usize| {
        let bits = elements.bits_at(position);
        let number = if ty.dtype.is_float() { codec.real(bits) } else { codec.integer(bits) as f64 };
        (number.fract() == 0.0).then_some(number as i64)
    };
    (1..elements.ty().len()).try_fold([(ty.len() > 0).then(|| whole(0))??; 2], |[low, high], at| {
        whole(at).map(|it| [low.min(it), high.max(it)])
    })
}
