//! Conversions of the floats narrower than `f32`, which registers hold as bits.

use super::elementwise::register_type;
use super::formula::Term;
use super::kernel::{Cast, FloatTest, I32, Intrinsic, Scalar};
use super::writer::{Reg, Writer};
use crate::common::*;
use tracelo_runtime::tensor::{FloatFormat, Specials};

const MANTISSA_BITS: i64 = 23;
const SIGN: i64 = 1 << 31;
const INFINITY: i64 = 0xFF << MANTISSA_BITS;

impl Writer {
    /// Returns a narrow float as the `f32` that equals it, and any other type as it is.
    pub fn widen(&mut self, x: Reg, dtype: DType) -> Reg {
        if dtype.widened() == dtype {
            return x;
        } else if dtype == DType::F16 {
            let half = self.bitcast(x, Scalar::F16);
            return self.cast(Cast::FpExt, half, Scalar::F32);
        }
        let code = self.resize(x, I32, true);
        self.of_terms([code], |[code]| match dtype {
            DType::BF16 => single(code << 16),
            DType::F8E8M0FNU => decode_power_of_two(code & 0xFF),
            _ => decode(code, format(dtype)),
        })
    }

    /// Rounds an `f32` or an `f64` to any float type.
    pub fn narrow(&mut self, x: Reg, dtype: DType) -> Reg {
        match (dtype, x.ty.scalar) {
            (DType::F64, _) => self.cast(Cast::FpExt, x, Scalar::F64),
            (DType::F32, _) => self.cast(Cast::FpTrunc, x, Scalar::F32),
            (_, Scalar::F64) => {
                let single = self.of_terms([x], |[x]| round_to_odd(x));
                self.narrow(single, dtype)
            }
            (DType::F16, _) => {
                let half = self.cast(Cast::FpTrunc, x, Scalar::F16);
                self.bits(half)
            }
            _ => {
                let code = self.of_terms([x], |[x]| match dtype {
                    DType::BF16 => round_to_bf16(x),
                    DType::F8E8M0FNU => round_to_power_of_two(x),
                    _ => encode(x, format(dtype)),
                });
                self.resize(code, register_type(dtype), false)
            }
        }
    }
}

pub(super) fn format(dtype: DType) -> FloatFormat {
    FloatFormat::of(dtype).expect("it is a float")
}

fn single(bits: Term) -> Term {
    bits.cast(Cast::Bitcast, Scalar::F32)
}

fn bits_of(value: f64) -> i64 {
    (value as f32).to_bits().into()
}

/// Returns the pattern of the largest finite number, the position of the sign, and how many bits of an `f32` are lost.
fn layout(format: FloatFormat) -> [i64; 3] {
    let (largest, kept) = (format.encode(format.max()) as i64, i64::from(format.mantissa_bits));
    [largest, i64::from(format.exponent_bits) + kept, MANTISSA_BITS - kept]
}

/// Decodes a signed format of at most 8 bits, whose `code` has been sign-extended. No step has a subnormal `f32`, which
/// would be slow.
fn decode<'a>(code: Term<'a>, format: FloatFormat) -> Term<'a> {
    let [largest, sign_position, dropped] = layout(format);
    let magnitude = code & ((1 << sign_position) - 1);
    let as_normal = single((magnitude << dropped) + bits_of(format.tiny() / 2.0));
    // A subnormal number has twice that scale and no leading one. For a normal number, this is the larger of the two.
    let finite = (as_normal + (as_normal - format.tiny())).at_most(as_normal);
    let signed = |value: Term<'a>| single(value.bits() | (code & SIGN));
    match format.specials {
        Specials::Ieee => {
            let special = finite.constant(f64::NAN).unless(magnitude.equals(largest + 1), f64::INFINITY);
            signed(finite.unless(magnitude.gt(largest), special))
        }
        Specials::TopIsNan => signed(finite.unless(magnitude.gt(largest), f64::NAN)),
        Specials::NegativeZeroIsNan => signed(finite).unless(code.equals(-1 << sign_position), f64::NAN),
        Specials::None | Specials::PowersOfTwo => signed(finite),
    }
}

/// Rounds an `f32` to a signed format of at most 8 bits, which it returns in the low bits of an integer.
fn encode(x: Term, format: FloatFormat) -> Term {
    let [largest, sign_position, dropped] = layout(format);
    // Whatever is too large, NaN too, becomes the number that the pattern for an overflow would stand for.
    let overflow = largest + i64::from(format.specials != Specials::None);
    let (unsigned, limit) = (x.bits() & (SIGN - 1), (overflow << dropped) + bits_of(format.tiny() / 2.0));
    let limited = unsigned.with(|writer, it| writer.intrinsic_with(Intrinsic::SMin, it, limit));
    let lowest = bits_of(format.tiny());
    let binade = (limited & INFINITY).with(|writer, it| writer.intrinsic_with(Intrinsic::SMax, it, lowest));
    // The last bit of `shifter` is worth one step of the format, so the sum rounds to a count of steps.
    let shifter = binade + (dropped << MANTISSA_BITS);
    let steps = (single(limited) + single(shifter)).bits() - shifter;
    let magnitude = steps + ((binade - lowest) >> dropped);

    let (sign, is_nan) = ((x.bits() >> 31) << sign_position, unsigned.gt(INFINITY));
    match format.specials {
        Specials::Ieee => magnitude.unless(is_nan, format.encode(f64::NAN) as i64) | sign,
        // The pattern for an overflow is the sign bit alone, which is this format's NaN.
        Specials::NegativeZeroIsNan => (magnitude | sign).unless(magnitude.equals(0), 0),
        Specials::None => magnitude.unless(is_nan, 1 << sign_position) ^ sign,
        Specials::TopIsNan | Specials::PowersOfTwo => magnitude | sign,
    }
}

fn decode_power_of_two(code: Term) -> Term {
    let lowest = format(DType::F8E8M0FNU).tiny();
    single(code << MANTISSA_BITS).unless(code.equals(0), lowest).unless(code.equals(0xFF), f64::NAN)
}

/// Ties go up. Only positive numbers have a pattern other than NaN's.
fn round_to_power_of_two(x: Term) -> Term {
    let lowest = format(DType::F8E8M0FNU).tiny();
    let rounded = ((x.bits() + (1 << (MANTISSA_BITS - 1))) >> MANTISSA_BITS).unless(x.lt(1.5 * lowest), 0);
    rounded.unless(!x.gt(0.0), 0xFF)
}

/// Rounds an `f32` to a `bf16`, which it returns in the low bits of an integer.
fn round_to_bf16(x: Term) -> Term {
    let kept = x.bits() >> 16;
    let rounded = (x.bits() + ((kept & 1) + 0x7FFF)) >> 16;
    let quiet = kept | 0x40;
    rounded.unless(x.with(|writer, x| writer.fcmp(FloatTest::Uno, x, x)), quiet)
}

/// Returns an `f32` that rounds to a narrow float as the `f64` itself would.
fn round_to_odd(x: Term) -> Term {
    let nearest = x.cast(Cast::FpTrunc, Scalar::F32);
    let (back, bits) = (nearest.cast(Cast::FpExt, Scalar::F64), nearest.bits());
    let magnitude = x.abs();
    let (went_up, inexact) = (back.abs().gt(magnitude), back.differs(x));
    let (step_back, sticky) = (went_up.cast(Cast::SExt, I32), inexact.cast(Cast::ZExt, I32));
    ((bits + step_back) | sticky).bitcast(nearest)
}
