//! Transcendental functions on vectors of `f32` or `f64`. `docs/numerics.md` states their accuracy.
//!
//! Each reduces its argument to a short interval, where a Taylor series, or a shorter polynomial made of one, converges to the
//! last bit.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use super::division::remainder;
use super::formula::Term;
use super::huge_angles::quarter_turns;
use super::instructions::Operand;
use super::kernel::{Cast, FloatTest, I32, Scalar};
use super::writer::{Reg, Writer};
use crate::ir::*;
use tracelo_runtime::reference::special::{self, Arithmetic};

/// What π/2 exceeds its `f64` by.
pub(super) const HALF_PI_REST: f64 = 6.123233995736766e-17;
/// The largest `f64` angle that needs no more than three parts of π/2.
pub(super) const LARGEST_ANGLE: f64 = 1e13;
/// These bound the squares of the reduced arguments: `s` of [`log_parts`], and an angle of little more than π/4.
const LARGEST_LOG_SQUARE: f64 = 0.0295;
const LARGEST_ANGLE_SQUARE: f64 = 0.63;

/// The constants that depend on the width of a float.
struct Format {
    mantissa_bits: i64,
    bias: i64,
    least_normal: f64,
    /// How many terms each series needs.
    exp_terms: usize,
    log_terms: usize,
    sin_terms: usize,
    cos_terms: usize,
    /// Each constant as a sum of floats of this format.
    ln_2: [f64; 2],
    log2_e: [f64; 2],
    half_pi: [f64; 3],
    /// The largest angle that the three parts of π/2 reduce accurately.
    largest_angle: f64,
}

fn format(x: Term) -> Format {
    if !x.is_single() {
        return Format {
            mantissa_bits: 52,
            bias: 1023,
            least_normal: f64::MIN_POSITIVE,
            exp_terms: 12,
            log_terms: 7,
            sin_terms: 6,
            cos_terms: 7,
            ln_2: [LN_2, 2.3190468138462996e-17],
            log2_e: [LOG2_E, 2.0355273740931033e-17],
            half_pi: [FRAC_PI_2, HALF_PI_REST, -1.4973849048591698e-33],
            largest_angle: LARGEST_ANGLE,
        };
    }
    let single = |value: f64| f64::from(value as f32);
    let rest = FRAC_PI_2 - single(FRAC_PI_2);
    Format {
        mantissa_bits: 23,
        bias: 127,
        least_normal: f32::MIN_POSITIVE.into(),
        exp_terms: 6,
        log_terms: 3,
        sin_terms: 4,
        cos_terms: 4,
        ln_2: [single(LN_2), LN_2 - single(LN_2)],
        log2_e: [single(LOG2_E), LOG2_E - single(LOG2_E)],
        half_pi: [single(FRAC_PI_2), single(rest), rest - single(rest) + HALF_PI_REST],
        largest_angle: 1e5,
    }
}

fn inverse_factorial(n: usize) -> f64 {
    1.0 / (1..=n).map(|factor| factor as f64).product::<f64>()
}

impl Writer {
    /// Computes a function of two floats that has no instruction.
    pub fn binary_function(&mut self, op: BinaryOp, x: Reg, y: Reg) -> Reg {
        let is_first = x.known.is_some() && x.known == self.of_terms([x], |[x]| x.constant(1.0)).known;
        let operands = if op == BinaryOp::Pow { [x, y] } else { self.matched([x, y]) };
        self.of_terms(operands, |[x, y]| match op {
            BinaryOp::Pow => pow(x, y),
            BinaryOp::Rem => remainder(x, y),
            BinaryOp::Atan2 => special::binary(op, x, y).expect("a special function"),
            BinaryOp::Polygamma if is_first => special::trigamma(y),
            // These series cancel, and their terms overflow early, so they are taken in `f64`.
            _ => {
                let [first, second] = [x, y].map(|it| it.cast(Cast::FpExt, Scalar::F64));
                let result = special::binary(op, first, second).expect("a special function");
                result.cast(Cast::FpTrunc, x.reg.ty.scalar)
            }
        })
    }
}

/// Computes a function of one float that has no instruction.
pub(super) fn unary_function(op: UnaryOp, x: Term) -> Term {
    match op {
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Cbrt => cbrt(x),
        UnaryOp::Exp => exp(x),
        UnaryOp::Exp2 => exp2(x),
        UnaryOp::Expm1 => expm1(x),
        UnaryOp::Log => log_plus(x, None),
        UnaryOp::Log1p => log1p(x),
        UnaryOp::Log2 => log2(x),
        UnaryOp::Logistic => logistic(x),
        UnaryOp::Tanh => tanh(x),
        UnaryOp::Sin | UnaryOp::Cos => sin_or_cos(op, x),
        UnaryOp::Tan => sin_or_cos(UnaryOp::Sin, x) / sin_or_cos(UnaryOp::Cos, x),
        _ => special::unary(op, x).expect("a special function"),
    }
}

/// Returns `(e^r - 1 - r) / r²`.
fn exp_tail(r: Term) -> Term {
    special::polynomial(r, &(2..).take(format(r).exp_terms).map(inverse_factorial).collect::<Vec<_>>())
}

/// Evaluates a series at an `x` from 0 to `end`, in fewer `terms` than it would need as it is. Each further term is
/// traded for the lower ones of a Chebyshev polynomial, which differ from it the least over that interval.
fn economized(x: Term, end: f64, terms: usize, coefficient: impl Fn(usize) -> f64) -> Term {
    let mut coefficients: Vec<f64> = (0..terms + 5).map(coefficient).collect();
    for degree in (terms..coefficients.len()).rev() {
        let mut traded = coefficients[degree];
        for k in (1..=degree).rev() {
            traded *= -end * (k * (2 * k - 1)) as f64 / (2 * (degree - k + 1) * (degree + k - 1)) as f64;
            coefficients[k - 1] -= traded;
        }
    }
    special::polynomial(x, &coefficients[..terms])
}

/// Returns the rounded sum, and what the rounding has lost.
pub(super) fn exact_sum<'a>(a: Term<'a>, b: Term<'a>) -> [Term<'a>; 2] {
    let (sum, kept) = (a + b, a + b - a);
    [sum, (a - (sum - kept)) + (b - kept)]
}

/// [`exact_sum`], if `large` is zero or the larger in magnitude.
fn exact_ordered_sum<'a>(large: Term<'a>, small: Term<'a>) -> [Term<'a>; 2] {
    [large + small, small - (large + small - large)]
}

pub(super) fn exact_product<'a>(a: Term<'a>, b: Term<'a>) -> [Term<'a>; 2] {
    [a * b, a.fma(b, -(a * b))]
}

/// Returns the integer nearest `x * scale`: as a float, and plus `offset` in the low bits of an integer.
fn nearest(x: Term, scale: f64, offset: i64) -> (Term, Term) {
    // At this magnitude the last bit of a float counts units.
    let shifter = 1.5 * 2f64.powi(format(x).mantissa_bits as i32) + offset as f64;
    let shifted = x.fma(scale, shifter);
    (shifted - shifter, shifted.bits())
}

/// The power of two whose biased exponent is in the low bits of `biased`.
fn power_of_two<'a>(biased: Term<'a>, like: Term) -> Term<'a> {
    (biased << format(like).mantissa_bits).bitcast(like)
}

/// Returns `(n, e^r - 1)` such that `x = n ln 2 + r`, with `n + offset` in the low bits of an integer.
fn exp_parts(x: Term, offset: i64) -> (Term, Term) {
    let (n, exponent) = nearest(x, LOG2_E, offset);
    let r = format(x).ln_2.into_iter().fold(x, |rest, part| n.fma(-part, rest));
    (exponent, expm1_series(r))
}

fn expm1_series(r: Term) -> Term {
    (r * r).fma(exp_tail(r), r)
}

fn exp(x: Term) -> Term {
    let (exponent, fraction) = exp_parts(within_reach(x, LN_2), 2 * format(x).bias);
    scaled(fraction, exponent)
}

/// A multiplication that gives a subnormal number is slow. So the result is first made larger, and one that is to be
/// subnormal is then read from the low bits of a sum, which has rounded it to the right step.
pub(super) fn times_exp<'a>(factor: Term<'a>, x: Term<'a>) -> Term<'a> {
    const BOOST: i32 = 80;
    let (exponent, fraction) = exp_parts(x, format(x).bias + i64::from(BOOST));
    let boosted = fraction.fma(factor, factor) * power_of_two(exponent, x);
    let least = x.constant(format(x).least_normal * 2f64.powi(BOOST));
    let subnormal = ((boosted + least).bits() - least.bits()).bitcast(x);
    (boosted.at_least(least) * 2f64.powi(-BOOST)).unless(boosted.lt(least), subnormal)
}

fn exp2(x: Term) -> Term {
    let x = within_reach(x, 1.0);
    let (n, exponent) = nearest(x, 1.0, 2 * format(x).bias);
    let (rest, [high, low]) = (x - n, format(x).ln_2);
    scaled(expm1_series(rest.fma(high, rest * low)), exponent)
}

/// Limits an argument to where the result, which doubles every `unit`, has overflowed or vanished. At the lower limit
/// both halves of the scale are zero, so a masked score costs no slow underflow.
fn within_reach(x: Term, unit: f64) -> Term {
    let reach = 2.0 * format(x).bias as f64 * unit;
    x.at_most(reach).at_least(-reach)
}

/// Returns `(1 + fraction) * 2^exponent`, where `exponent` has twice the bias added. Scaling in two halves reaches both
/// infinity and the subnormals.
fn scaled<'a>(fraction: Term<'a>, exponent: Term<'a>) -> Term<'a> {
    let [first, second] = halved_scale(exponent, fraction);
    fraction.fma(first, first) * second
}

fn halved_scale<'a>(exponent: Term<'a>, like: Term) -> [Term<'a>; 2] {
    [exponent >> 1, exponent - (exponent >> 1)].map(|part| power_of_two(part, like))
}

fn expm1(x: Term) -> Term {
    let Format { bias, mantissa_bits, .. } = format(x);
    let limited = x.at_most((bias + 1) as f64 * LN_2 + 0.01).at_least(-(mantissa_bits + 3) as f64 * LN_2);
    // Half of the result is computed first, so that the scale does not overflow before the result does.
    let (exponent, fraction) = exp_parts(limited, bias - 1);
    let scale = power_of_two(exponent, x);
    let half = fraction.fma(scale, scale - 0.5);
    (half + half).unless(x.abs().lt(1e-18), x)
}

pub(super) fn expm1_of_moderate(x: Term) -> Term {
    let (exponent, fraction) = exp_parts(x, format(x).bias);
    let scale = power_of_two(exponent, x);
    fraction.fma(scale, scale - 1.0)
}

fn tanh(x: Term) -> Term {
    let (exponent, fraction) = exp_parts((x.abs() + x.abs()).at_most(40.0), format(x).bias);
    let scale = power_of_two(exponent, x);
    let (less, more) = (scale - 1.0, scale + 1.0);
    (fraction.fma(scale, less) / fraction.fma(scale, more)).copysign(x)
}

fn logistic(x: Term) -> Term {
    let small = exp(-x.abs());
    small.unless(x.ge(0.0), 1.0) / (small + 1.0)
}

fn log1p(x: Term) -> Term {
    // The sum is rounded; the slope of the logarithm there puts back what was lost.
    let sum = x + 1.0;
    let lost = x - (sum - 1.0);
    log_plus(sum, Some(lost / sum)).unless(sum.equals(1.0), x)
}

/// The result is exact for a power of two, whose `f` and `s` are zero.
fn log2(x: Term) -> Term {
    let ([n, f, s, factor], [high, low]) = (log_parts(x), format(x).log2_e);
    let small = (s * factor).fma(high, f * low);
    log_at_edges(x, n + f.fma(high, small))
}

pub(super) fn log_plus<'a>(x: Term<'a>, correction: Option<Term<'a>>) -> Term<'a> {
    let ([n, f, s, factor], [high, low]) = (log_parts(x), format(x).ln_2);
    let small = correction.map_or_else(|| n * low, |correction| n.fma(low, correction));
    log_at_edges(x, n.fma(high, s.fma(factor, small) + f))
}

/// Returns `[n, f, s, factor]` such that `log(x) = n ln 2 + f + s * factor`.
fn log_parts(x: Term) -> [Term; 4] {
    let Format { mantissa_bits, bias, least_normal, log_terms, .. } = format(x);
    let (boost, is_subnormal) = (mantissa_bits + 1, x.lt(least_normal));
    let normal = x.unless(is_subnormal, x * 2f64.powi(boost as i32));

    // x = 2^n * (1 + f), with 1 + f between √½ and √2.
    let least = x.with(|writer, x| FRAC_1_SQRT_2.like(writer, x.ty.scalar)).known().expect("a constant");
    let (raised, fraction_mask) =
        (normal.bits() + ((bias << mantissa_bits) - least), (1 << mantissa_bits) - 1);
    let f = ((raised & fraction_mask) + least).bitcast(x) - 1.0;
    // The biased exponent becomes a float as the low bits of one whose last bit counts units.
    let shifter = 2f64.powi(mantissa_bits as i32) + bias as f64;
    let shifted = ((raised >> mantissa_bits) | ((bias + mantissa_bits) << mantissa_bits)).bitcast(x);
    let n = shifted - x.constant(shifter).unless(is_subnormal, shifter + boost as f64);

    // log(1 + f) = 2 atanh(s) = f - s * (f - 2s²/3 - 2s⁴/5 - ...), with s = f / (2 + f).
    let s = f / (f + 2.0);
    let series = economized(s * s, LARGEST_LOG_SQUARE, log_terms, |term| 2.0 / (2 * term + 3) as f64);
    [n, f, s, series.fma(s * s, -f)]
}

fn log_at_edges<'a>(x: Term<'a>, result: Term<'a>) -> Term<'a> {
    let result = result.unless(x.equals(f64::INFINITY), x).unless(x.equals(0.0), f64::NEG_INFINITY);
    result.unless(x.with(|writer, x| writer.fcmp(FloatTest::Ult, x, 0.0)), f64::NAN)
}

fn pow<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let [base, exponent] = [x.abs(), y].map(|it| it.cast(Cast::FpExt, Scalar::F64));
    // The exponential magnifies the rounding of the logarithm, so that needs more bits than the result has.
    let power = if x.is_single() {
        exp(log_plus(base, None) * exponent).cast(Cast::FpTrunc, Scalar::F32)
    } else {
        let [high, low] = long_log(base);
        let [product, lost] = exact_product(high, exponent);
        long_exp(product, low.fma(exponent, lost))
    };
    let power = power.unless(x.abs().equals(1.0), 1.0);

    let (floor, half_floor) = (y.unary(UnaryOp::Floor), (y * 0.5).unary(UnaryOp::Floor));
    let is_whole = floor.equals(y);
    let signed = power.unless(is_whole & half_floor.differs(y * 0.5), power.copysign(x));
    let is_undefined = x.lt(0.0) & x.gt(f64::NEG_INFINITY) & !is_whole;
    signed.unless(is_undefined, f64::NAN).unless(y.equals(0.0), 1.0)
}

/// Returns the logarithm of an `f64` to about 64 bits, as a sum.
fn long_log(x: Term) -> [Term; 2] {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];
    let ([n, f, ..], [ln_2, ln_2_rest]) = (log_parts(x), format(x).ln_2);
    let [divisor, divisor_lost] = exact_ordered_sum(f.constant(2.0), f);
    let s = f * (1.0 / divisor);
    let s_lost = s.fma(-divisor_lost, s.fma(-divisor, f)) * (1.0 / divisor);

    // log(1 + f) = 2s + 2s³/3 + 2s⁵/5 + ..., of which the first two terms need their rounding errors.
    let [square, square_lost] = exact_product(s, s);
    let [cube, cube_lost] = exact_product(square, s);
    let [second, second_lost] = exact_product(cube, cube.constant(TWO_THIRDS[0]));
    let second_lost = square_lost.fma(s, cube_lost).fma(TWO_THIRDS[0], cube.fma(TWO_THIRDS[1], second_lost));
    let series = economized(square, LARGEST_LOG_SQUARE, 8, |term| 2.0 / (2 * term + 5) as f64);
    let slope = square.fma(square, square).fma(2.0, 2.0);

    let [whole, whole_lost] = exact_product(n, n.constant(ln_2));
    let [fraction, fraction_lost] = exact_ordered_sum(s + s, second);
    let [sum, sum_lost] = exact_ordered_sum(whole, fraction);
    let lost = s_lost.fma(slope, second_lost) + n.fma(ln_2_rest, whole_lost) + (fraction_lost + sum_lost);
    let [high, low] = exact_ordered_sum(sum, (cube * square).fma(series, lost));
    [log_at_edges(x, high), low]
}

/// Returns `e^(high + low)`. Nearly all of its error is the last rounding, so a result that a float holds is exact.
fn long_exp<'a>(high: Term<'a>, low: Term<'a>) -> Term<'a> {
    let (x, [ln_2, ln_2_rest]) = (within_reach(high, LN_2), format(high).ln_2);
    let (n, exponent) = nearest(x, LOG2_E, 2 * format(x).bias);
    let (r, r_lost) = (n.fma(-ln_2, x), n.fma(-ln_2_rest, low.unless(x.differs(high), 0.0)));
    let curve = r * r * exp_tail(r);
    let [line, line_lost] = exact_ordered_sum(r.constant(1.0), r);
    let [first, second] = halved_scale(exponent, x);
    (line + (curve + r_lost.fma(line + curve, line_lost))) * first * second
}

/// One step of Newton's method makes up for what the exponential magnifies.
fn cbrt(x: Term) -> Term {
    let guess = exp(log_plus(x.abs(), None) * (1.0 / 3.0));
    let root = (x.abs() / (guess * guess) - guess).fma(1.0 / 3.0, guess);
    root.copysign(x).unless(x.equals(0.0) | x.abs().equals(f64::INFINITY), x)
}

fn sin_or_cos(op: UnaryOp, x: Term) -> Term {
    let general = || {
        let x = x.anchored();
        let reduced = x.shared("reduced_angle", || reduced_angle(x));
        sin_or_cos_of_reduced(op, x, [reduced[0], reduced[1]])
    };
    if x.reg.ty.lanes > 1 {
        return general();
    }
    // Scalar code is bound by latency, so a branch that skips the reduction of a small angle pays off.
    let small = if op == UnaryOp::Sin { sin_series(x) } else { cos_series(x) };
    let needs_reduction = x.abs().with(|writer, it| writer.fcmp(FloatTest::Ugt, it, 0.78));
    needs_reduction.then(&[small], || vec![general()])[0]
}

/// Returns `[n, r]` such that `x = n π/2 + r`, with `n` in the low bits of an integer.
fn reduced_moderate_angle(x: Term) -> [Term; 2] {
    let (n, quadrant) = nearest(x, FRAC_2_PI, 0);
    [quadrant, format(x).half_pi.into_iter().fold(x, |rest, part| n.fma(-part, rest))]
}

/// [`reduced_moderate_angle`] for any angle. A large `f32` is first tried as an `f64`.
fn reduced_angle(x: Term) -> Vec<Term> {
    fn beyond<'a>(x: Term<'a>, far: impl FnOnce(Term<'a>) -> Vec<Term<'a>>) -> Vec<Term<'a>> {
        let (near, is_far) = (reduced_moderate_angle(x), x.abs().gt(format(x).largest_angle));
        is_far.rarely(&near, || {
            near.iter().zip(far(x.anchored())).map(|(near, far)| near.unless(is_far, far)).collect()
        })
    }
    let was_single = x.is_single();
    let of_double = |x| {
        beyond(x, |x| {
            // An infinite lane would keep the loop going.
            let is_finite = x.abs().lt(f64::INFINITY);
            let [n, r] = quarter_turns(x.unless(!is_finite, 0.0), was_single);
            vec![nearest(n, 1.0, 0).1, r.unless(!is_finite, f64::NAN)]
        })
    };
    if !was_single {
        return of_double(x);
    }
    beyond(x, |x| {
        let wide = of_double(x.cast(Cast::FpExt, Scalar::F64));
        vec![wide[0].cast(Cast::Trunc, I32), wide[1].cast(Cast::FpTrunc, Scalar::F32)]
    })
}

pub(super) fn sin_or_cos_of_moderate(op: UnaryOp, x: Term) -> Term {
    sin_or_cos_of_reduced(op, x, reduced_moderate_angle(x))
}

fn sin_or_cos_of_reduced<'a>(op: UnaryOp, x: Term<'a>, [quadrant, r]: [Term<'a>; 2]) -> Term<'a> {
    let quadrant = quadrant + i64::from(op == UnaryOp::Cos);
    let (sin, cos) = (sin_series(r), cos_series(r));
    let unsigned = sin.unless((quadrant & 1).differs(0), cos);
    let sign = (quadrant & 2) << (x.reg.ty.scalar.bits() as i64 - 2);
    let result = (unsigned.bits() ^ sign).bitcast(x);
    if op == UnaryOp::Sin { result.unless(x.equals(0.0), x) } else { result }
}

fn alternating(square: Term, first: usize, terms: usize) -> Term {
    let term = |term: usize| (-1f64).powi(term as i32 + 1) * inverse_factorial(first + 2 * term);
    economized(square, LARGEST_ANGLE_SQUARE, terms, term)
}

fn sin_series(r: Term) -> Term {
    let series = alternating(r * r, 3, format(r).sin_terms);
    // Adding zero makes the cube of -0 positive, so that the sum keeps the sign of `r`.
    (r * r).fma(r, 0.0).fma(series, r)
}

fn cos_series(r: Term) -> Term {
    (r * r).fma(alternating(r * r, 2, format(r).cos_terms), 1.0)
}
