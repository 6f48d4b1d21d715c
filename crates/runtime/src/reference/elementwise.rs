//! Ops that work element by element. Each becomes a [`Kernel`] once, outside the loop over elements.

use std::cmp::Ordering;

use num_complex::Complex64;

use super::complex::{complex_binary, complex_unary, lexicographic};
use super::{BinaryOp, CompareType, Direction, Elementwise, UnaryOp, special};
use crate::common::*;
use crate::tensor::{Bits, Codec, DType, Kind, Reader, Tensor, TensorType, tabulate};

/// An elementwise op for one dtype. Operands that the op does not have are ignored.
pub type Kernel = Box<dyn Fn([Bits; 3]) -> Bits>;

pub fn apply(op: Elementwise, operands: &[&Tensor], ty: TensorType) -> Result<Tensor> {
    let kernel = kernel(op, operands[0].dtype());
    // A scalar operand of `select` or `clamp` stands for every index.
    let inputs: Vec<_> = operands.iter().map(|x| (Reader::new(x), x.shape().len().min(1))).collect();
    tabulate(ty, |position| {
        let mut elements = [0; 3];
        for (element, (input, step)) in elements.iter_mut().zip(&inputs) {
            *element = input.get(position * step);
        }
        kernel(elements)
    })
}

/// Returns the kernel of an elementwise op whose first operand has `dtype`.
pub fn kernel(op: Elementwise, dtype: DType) -> Kernel {
    let codec = Codec::new(dtype);
    match op {
        Elementwise::Unary(op) => unary(op, codec),
        Elementwise::Binary(op) => binary(op, codec),
        Elementwise::Compare { direction, compare_type } => compare(direction, compare_type, codec),
        Elementwise::Select => {
            Box::new(|[pred, on_true, on_false]| if pred != 0 { on_true } else { on_false })
        }
        Elementwise::Clamp => {
            let (max, min) = (binary(BinaryOp::Max, codec), binary(BinaryOp::Min, codec));
            Box::new(move |[low, x, high]| min([max([x, low, 0]), high, 0]))
        }
        Elementwise::Fma if dtype == DType::F32 => Box::new(move |operands| {
            let [a, b, c] = operands.map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        }),
        Elementwise::Fma => Box::new(move |operands| {
            let [a, b, c] = operands.map(|bits| codec.real(bits));
            codec.encode_real(a.mul_add(b, c))
        }),
        Elementwise::Convert(to) => conversion(codec, Codec::new(to)),
        Elementwise::ReducePrecision { exponent_bits, mantissa_bits } => {
            Box::new(move |[x, ..]| reduce_precision(codec, x, exponent_bits, mantissa_bits))
        }
    }
}

fn unary(op: UnaryOp, codec: Codec) -> Kernel {
    let test = |holds: fn(f64) -> bool| -> Kernel { Box::new(move |[x, ..]| holds(codec.real(x)).into()) };
    match (codec.kind, op) {
        (_, UnaryOp::IsFinite) => test(f64::is_finite),
        (_, UnaryOp::IsInf) => test(f64::is_infinite),
        (_, UnaryOp::IsNegInf) => test(|x| x == f64::NEG_INFINITY),
        (_, UnaryOp::IsPosInf) => test(|x| x == f64::INFINITY),
        (Kind::Float, _) => {
            let function = real_unary(op).expect("an op on floats");
            Box::new(move |[x, ..]| codec.encode_real(function(codec.real(x))))
        }
        (Kind::Complex, _) => {
            // The results that are real have no imaginary part, so their bits are those of the real type.
            let function = complex_unary(op).expect("an op on complex numbers");
            Box::new(move |[x, ..]| codec.encode_complex(function(codec.complex(x))))
        }
        _ => Box::new(move |[x, ..]| codec.encode_integer(integer_unary(op, codec, x))),
    }
}

fn integer_unary(op: UnaryOp, codec: Codec, bits: Bits) -> i128 {
    let x = codec.integer(bits);
    match op {
        UnaryOp::Abs => x.abs(),
        UnaryOp::CountLeadingZeros => (codec.unsigned(bits).leading_zeros() + codec.width - 128).into(),
        UnaryOp::Neg => -x,
        UnaryOp::Not => !x,
        UnaryOp::Popcnt => codec.unsigned(bits).count_ones().into(),
        UnaryOp::Sign => x.signum(),
        UnaryOp::Square => x.wrapping_mul(x),
        _ => unreachable!("{op:?} is not defined for integers"),
    }
}

/// Returns the op's function on real numbers, if it takes and returns them.
pub(crate) fn real_unary(op: UnaryOp) -> Option<fn(f64) -> f64> {
    Some(match op {
        UnaryOp::Abs => f64::abs,
        UnaryOp::Cbrt => f64::cbrt,
        UnaryOp::Ceil => f64::ceil,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Exp2 => f64::exp2,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Floor => f64::floor,
        UnaryOp::Imag => |_| 0.0,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Log2 => f64::log2,
        UnaryOp::Logistic => |x| x.min(0.0).exp() / (1.0 + (-x.abs()).exp()),
        UnaryOp::Neg => |x| -x,
        UnaryOp::Real | UnaryOp::Conj => |x| x,
        UnaryOp::RoundAway => f64::round,
        UnaryOp::RoundEven => f64::round_ties_even,
        UnaryOp::Rsqrt => |x| 1.0 / x.sqrt(),
        UnaryOp::Sign => |x| if x == 0.0 { x } else { x.signum() },
        UnaryOp::Sin => f64::sin,
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Tan => f64::tan,
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::Acos => f64::acos,
        UnaryOp::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        UnaryOp::Asin => f64::asin,
        UnaryOp::Asinh => libm::asinh,
        UnaryOp::Atan => f64::atan,
        UnaryOp::Atanh => libm::atanh,
        UnaryOp::BesselI1e => |x| special::unary(UnaryOp::BesselI1e, x).expect("a special function"),
        UnaryOp::Cosh => f64::cosh,
        UnaryOp::Digamma => |x| special::unary(UnaryOp::Digamma, x).expect("a special function"),
        UnaryOp::Erf => libm::erf,
        UnaryOp::Erfc => libm::erfc,
        UnaryOp::ErfInv => |x| special::unary(UnaryOp::ErfInv, x).expect("a special function"),
        UnaryOp::Lgamma => libm::lgamma,
        UnaryOp::Sinh => f64::sinh,
        UnaryOp::Square => |x| x * x,
        UnaryOp::CountLeadingZeros | UnaryOp::Not | UnaryOp::Popcnt => return None,
        UnaryOp::IsFinite | UnaryOp::IsInf | UnaryOp::IsNegInf | UnaryOp::IsPosInf => return None,
    })
}

fn binary(op: BinaryOp, codec: Codec) -> Kernel {
    match (codec.kind, op) {
        (_, BinaryOp::Complex) => Box::new(move |[re, im, _]| codec.unsigned(re) | im << codec.width),
        (_, BinaryOp::NextAfter) => Box::new(move |[x, y, _]| next_after(codec, x, y)),
        (Kind::Bool, BinaryOp::Add) => Box::new(|[x, y, _]| x | y),
        (Kind::Float, _) => {
            let function = real_binary(op).expect("an op on floats");
            Box::new(move |[x, y, _]| codec.encode_real(function(codec.real(x), codec.real(y))))
        }
        (Kind::Complex, BinaryOp::Mul) if codec.dtype == DType::C64 => Box::new(move |[x, y, _]| {
            let narrow = |z: Complex64| num_complex::Complex32::new(z.re as f32, z.im as f32);
            let product = narrow(codec.complex(x)) * narrow(codec.complex(y));
            codec.encode_complex(Complex64::new(product.re.into(), product.im.into()))
        }),
        (Kind::Complex, _) => {
            let function = complex_binary(op).expect("an op on complex numbers");
            Box::new(move |[x, y, _]| codec.encode_complex(function(codec.complex(x), codec.complex(y))))
        }
        _ => Box::new(move |[x, y, _]| codec.encode_integer(integer_binary(op, codec, x, y))),
    }
}

fn integer_binary(op: BinaryOp, codec: Codec, left: Bits, right: Bits) -> i128 {
    let (x, y) = (codec.integer(left), codec.integer(right));
    // Shifting by the width or more moves every bit out.
    let shift = codec.unsigned(right).min(codec.width.into());
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::And => x & y,
        BinaryOp::Div => x.checked_div(y).unwrap_or(-1),
        BinaryOp::Max => x.max(y),
        BinaryOp::Min => x.min(y),
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::Or => x | y,
        BinaryOp::Pow if y < 0 && x.abs() != 1 => 0,
        BinaryOp::Pow => (0..64).rev().fold(1i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if (y.abs() >> bit) & 1 == 1 { x } else { 1 })
        }),
        BinaryOp::Rem => x.checked_rem(y).unwrap_or(x),
        BinaryOp::ShiftLeft => x << shift,
        BinaryOp::ShiftRightArithmetic => codec.signed(left) >> shift,
        BinaryOp::ShiftRightLogical => (codec.unsigned(left) >> shift) as i128,
        BinaryOp::Sub => x - y,
        BinaryOp::Xor => x ^ y,
        _ => unreachable!("{op:?} is not defined for integers"),
    }
}

/// Returns the op's function on real numbers, if it takes and returns them and does not depend on their format.
pub(crate) fn real_binary(op: BinaryOp) -> Option<fn(f64, f64) -> f64> {
    Some(match op {
        BinaryOp::Add => |x, y| x + y,
        BinaryOp::Atan2 => f64::atan2,
        BinaryOp::Div => |x, y| x / y,
        BinaryOp::Max => |x, y| if x.is_nan() || (!y.is_nan() && x.total_cmp(&y).is_gt()) { x } else { y },
        BinaryOp::Min => |x, y| if x.is_nan() || (!y.is_nan() && x.total_cmp(&y).is_lt()) { x } else { y },
        BinaryOp::Mul => |x, y| x * y,
        BinaryOp::Pow => f64::powf,
        BinaryOp::Rem => |x, y| x % y,
        BinaryOp::Sub => |x, y| x - y,
        BinaryOp::Polygamma => |x, y| special::binary(BinaryOp::Polygamma, x, y).expect("a special function"),
        BinaryOp::Zeta => |x, y| special::binary(BinaryOp::Zeta, x, y).expect("a special function"),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Complex | BinaryOp::NextAfter => {
            return None;
        }
        BinaryOp::ShiftLeft | BinaryOp::ShiftRightArithmetic | BinaryOp::ShiftRightLogical => return None,
    })
}

fn next_after(codec: Codec, from: Bits, toward: Bits) -> Bits {
    let (x, y) = (codec.real(from), codec.real(toward));
    match x.partial_cmp(&y) {
        None => codec.encode_real(f64::NAN),
        Some(Ordering::Equal) => toward,
        Some(_) if x == 0.0 => codec.encode_real(codec.real(1).copysign(y)),
        Some(order) if order.is_lt() == (x > 0.0) => from + 1,
        // Some formats have NaN where the negative zero would be.
        Some(_) if codec.real(from - 1).is_nan() && x < 0.0 => 0,
        Some(_) => codec.encode_real(codec.real(from - 1)),
    }
}

fn compare(direction: Direction, compare_type: CompareType, codec: Codec) -> Kernel {
    Box::new(move |[x, y, _]| {
        let order = match codec.kind {
            Kind::Complex => lexicographic(codec.complex(x), codec.complex(y)),
            _ if compare_type == CompareType::Float => codec.real(x).partial_cmp(&codec.real(y)),
            _ => Some(codec.total_order(x).cmp(&codec.total_order(y))),
        };
        Bits::from(match direction {
            Direction::Eq => order.is_some_and(Ordering::is_eq),
            Direction::Ne => order.is_none_or(Ordering::is_ne),
            Direction::Lt => order.is_some_and(Ordering::is_lt),
            Direction::Le => order.is_some_and(Ordering::is_le),
            Direction::Gt => order.is_some_and(Ordering::is_gt),
            Direction::Ge => order.is_some_and(Ordering::is_ge),
        })
    })
}

fn conversion(from: Codec, to: Codec) -> Kernel {
    let inexact = |codec: Codec| matches!(codec.kind, Kind::Float | Kind::Complex);
    match (inexact(from), inexact(to)) {
        _ if to.kind == Kind::Bool => Box::new(move |[x, ..]| (from.complex(x).re != 0.0).into()),
        (false, false) => Box::new(move |[x, ..]| to.encode_integer(from.integer(x))),
        (false, true) if to.dtype.real() == DType::F64 => {
            Box::new(move |[x, ..]| to.encode_real(from.integer(x) as f64))
        }
        (false, true) => Box::new(move |[x, ..]| to.encode_real(round_to_odd(from.integer(x)))),
        (true, false) => {
            let lowest = if to.kind == Kind::Signed { -1 << (to.width - 1) } else { 0 };
            let highest = lowest + (1i128 << to.width) - 1;
            Box::new(move |[x, ..]| to.encode_integer((from.real(x) as i128).clamp(lowest, highest)))
        }
        (true, true) => Box::new(move |[x, ..]| to.encode_complex(from.complex(x))),
    }
}

/// Returns an `f64` that a narrower float rounds as it would the integer itself: any dropped bit sets the last one.
fn round_to_odd(value: i128) -> f64 {
    let magnitude = value.unsigned_abs();
    let dropped = (128 - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let kept = (magnitude >> dropped) | u128::from(magnitude.trailing_zeros() < dropped);
    (kept << dropped) as f64 * value.signum() as f64
}

fn reduce_precision(codec: Codec, x: Bits, exponent_bits: u32, mantissa_bits: u32) -> Bits {
    let format = codec.format();
    if codec.real(x).is_nan() {
        // A format with no mantissa has no NaN.
        return if mantissa_bits == 0 { codec.encode_real(f64::INFINITY) } else { x };
    }
    let mut rounded = x;
    if mantissa_bits < format.mantissa_bits {
        let dropped = format.mantissa_bits - mantissa_bits;
        rounded = (x + (1 << (dropped - 1)) - 1 + ((x >> dropped) & 1)) >> dropped << dropped;
    }
    if exponent_bits < format.exponent_bits {
        let (value, bias) = (codec.real(rounded), (1 << (exponent_bits - 1)) - 1);
        if value.abs() >= libm::scalbn(1.0, bias + 1) {
            return codec.encode_real(f64::INFINITY.copysign(value));
        } else if value.abs() < libm::scalbn(1.0, 1 - bias) {
            return codec.encode_real(0f64.copysign(value));
        }
    }
    codec.unsigned(rounded)
}

/// Wide elements split into narrow ones from their low bits up.
pub fn bitcast_convert(x: &Tensor, ty: TensorType) -> Result<Tensor> {
    let (from, to, input) = (Codec::new(x.dtype()), Codec::new(ty.dtype), Reader::new(x));
    let (from_width, to_width) = (from.width as usize, to.width as usize);
    tabulate(ty, |position| {
        let first = position * to_width;
        let parts = (0..to_width.div_ceil(from_width)).map(|part| {
            from.unsigned(input.get(first / from_width + part)) >> (first % from_width) << (part * from_width)
        });
        to.encode_integer(parts.fold(0, |bits, part| bits | part) as i128)
    })
}
