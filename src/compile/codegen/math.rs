//! Transcendental functions on vectors of `f32` or `f64`. `docs/numerics.md` states their accuracy.
//!
//! Each reduces its argument to a short interval, where a Taylor series converges to the last bit.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use super::instructions::Operand;
use super::kernel::{Cast, FloatTest, IntTest, Intrinsic, Opcode, Scalar};
use super::writer::{Reg, Writer};
use crate::ir::*;
use tracelo_runtime::reference::{ScalarFunction, special};

/// A writer that can also call back into the runtime, for functions that have no vector form.
#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(super) struct Math<'a> {
    #[deref]
    #[deref_mut]
    pub writer: &'a mut Writer,
    /// A pointer to [`ScalarFunction::entry`].
    pub entry: Reg,
}

/// The constants that depend on the width of a float.
struct Format {
    mantissa_bits: i64,
    bias: i64,
    least_normal: f64,
    /// How many terms each series needs.
    exp_terms: usize,
    log_terms: usize,
    sin_terms: usize,
    /// Each constant as a sum of floats of this format.
    ln_2: [f64; 2],
    log2_e: [f64; 2],
    half_pi: [f64; 3],
    /// The largest angle that the three parts of π/2 reduce accurately.
    largest_angle: f64,
}

fn format(x: Reg) -> Format {
    const HALF_PI_REST: f64 = 6.123233995736766e-17;
    if x.ty.scalar == Scalar::F64 {
        return Format {
            mantissa_bits: 52,
            bias: 1023,
            least_normal: f64::MIN_POSITIVE,
            exp_terms: 12,
            log_terms: 10,
            sin_terms: 8,
            ln_2: [LN_2, 2.3190468138462996e-17],
            log2_e: [LOG2_E, 2.0355273740931033e-17],
            half_pi: [FRAC_PI_2, HALF_PI_REST, -1.4973849048591698e-33],
            largest_angle: 1e9,
        };
    }
    let single = |value: f64| f64::from(value as f32);
    let rest = FRAC_PI_2 - single(FRAC_PI_2);
    Format {
        mantissa_bits: 23,
        bias: 127,
        least_normal: f32::MIN_POSITIVE.into(),
        exp_terms: 6,
        log_terms: 4,
        sin_terms: 4,
        ln_2: [single(LN_2), LN_2 - single(LN_2)],
        log2_e: [single(LOG2_E), LOG2_E - single(LOG2_E)],
        half_pi: [single(FRAC_PI_2), single(rest), rest - single(rest) + HALF_PI_REST],
        largest_angle: 1e5,
    }
}

fn inverse_factorial(n: usize) -> f64 {
    1.0 / (1..=n).map(|factor| factor as f64).product::<f64>()
}

impl Math<'_> {
    /// Evaluates a function lane by lane, in `f64`. A complex function has two results.
    pub fn call(&mut self, function: ScalarFunction, arguments: &[Reg]) -> Vec<Reg> {
        let lanes = arguments.iter().map(|argument| argument.ty.lanes).max().expect("an argument");
        let slots = self.stack(8 * lanes * arguments.len());
        let mut addresses = Vec::new();
        for (position, &argument) in arguments.iter().enumerate() {
            let (wide, offset) =
                (self.cast(Cast::FpExt, argument, Scalar::F64), self.int((position * lanes) as i64));
            let (wide, address) = (self.splat(wide, lanes), self.address(slots, offset, Scalar::F64));
            self.store(wide, address, None);
            addresses.push(address);
        }
        let (entry, code, count) = (self.entry, self.int(function.code()), self.int(lanes as i64));
        self.effect(Opcode::Call, &[entry, code, slots, count]);
        let read = |&address: &Reg| {
            let result = self.load(Scalar::F64.times(lanes), address, None, false);
            self.cast(Cast::FpTrunc, result, arguments[0].ty.scalar)
        };
        let is_real = matches!(function, ScalarFunction::Unary(_) | ScalarFunction::Binary(_));
        addresses[..if is_real { 1 } else { 2 }].iter().map(read).collect()
    }

    pub fn abs(&mut self, x: Reg) -> Reg {
        self.intrinsic(Intrinsic::FAbs, [x])
    }

    pub fn reciprocal(&mut self, x: Reg) -> Reg {
        let one = 1.0.like(self, x.ty.scalar);
        self.fdiv(one, x)
    }

    /// Replaces `result` where `x` compares so with `bound`.
    pub fn except(
        &mut self,
        x: Reg,
        predicate: FloatTest,
        bound: f64,
        replacement: impl Operand,
        result: Reg,
    ) -> Reg {
        let condition = self.fcmp(predicate, x, bound);
        self.select(condition, replacement, result)
    }

    /// Limits `x` from one side. NaN passes through.
    pub fn limit(&mut self, x: Reg, predicate: FloatTest, bound: f64) -> Reg {
        self.except(x, predicate, bound, bound, x)
    }

    fn polynomial(&mut self, x: Reg, coefficients: impl Iterator<Item = f64>) -> Reg {
        self.of_terms([x], |[x]| special::polynomial(x, &coefficients.collect::<Vec<_>>()))
    }

    /// Returns the integer nearest `x * scale`: as a float, and plus `offset` in the low bits of an integer.
    fn nearest(&mut self, x: Reg, scale: f64, offset: i64) -> (Reg, Reg) {
        // At this magnitude the last bit of a float counts units.
        let shifter = 1.5 * 2f64.powi(format(x).mantissa_bits as i32) + offset as f64;
        let shifted = self.fma(x, scale, shifter);
        (self.fsub(shifted, shifter), self.bits(shifted))
    }

    /// The power of two whose biased exponent is in the low bits of `biased`.
    fn power_of_two(&mut self, biased: Reg, like: Reg) -> Reg {
        let bits = self.shl(biased, format(like).mantissa_bits);
        self.bitcast(bits, like.ty.scalar)
    }

    /// Returns `(n, e^r - 1)` such that `x = n ln 2 + r`, with `n + offset` in the low bits of an integer.
    fn exp_parts(&mut self, x: Reg, offset: i64) -> (Reg, Reg) {
        let (n, exponent) = self.nearest(x, LOG2_E, offset);
        let r = format(x).ln_2.into_iter().fold(x, |rest, part| self.fma(n, -part, rest));
        (exponent, self.expm1_series(r))
    }

    fn expm1_series(&mut self, r: Reg) -> Reg {
        let tail = self.polynomial(r, (2..).take(format(r).exp_terms).map(inverse_factorial));
        let square = self.fmul(r, r);
        self.fma(square, tail, r)
    }

    pub fn exp(&mut self, x: Reg) -> Reg {
        let x = self.within_reach(x, LN_2);
        let (exponent, fraction) = self.exp_parts(x, 2 * format(x).bias);
        self.scaled(fraction, exponent)
    }

    pub fn exp2(&mut self, x: Reg) -> Reg {
        let x = self.within_reach(x, 1.0);
        let (n, exponent) = self.nearest(x, 1.0, 2 * format(x).bias);
        let (rest, [high, low]) = (self.fsub(x, n), format(x).ln_2);
        let small = self.fmul(rest, low);
        let r = self.fma(rest, high, small);
        let fraction = self.expm1_series(r);
        self.scaled(fraction, exponent)
    }

    /// Limits an argument to where the result, which doubles every `unit`, has overflowed or vanished. At the lower
    /// limit both halves of the scale are zero, so a masked score costs no slow underflow.
    fn within_reach(&mut self, x: Reg, unit: f64) -> Reg {
        let reach = 2.0 * format(x).bias as f64 * unit;
        let x = self.limit(x, FloatTest::Ogt, reach);
        self.limit(x, FloatTest::Olt, -reach)
    }

    /// Returns `(1 + fraction) * 2^exponent`, where `exponent` has twice the bias added. Scaling in two halves reaches
    /// both infinity and the subnormals.
    fn scaled(&mut self, fraction: Reg, exponent: Reg) -> Reg {
        let half = self.lshr(exponent, 1);
        let rest = self.sub(exponent, half);
        let (first, second) = (self.power_of_two(half, fraction), self.power_of_two(rest, fraction));
        let scaled = self.fma(fraction, first, first);
        self.fmul(scaled, second)
    }

    pub fn expm1(&mut self, x: Reg) -> Reg {
        let format = format(x);
        let limited = self.limit(x, FloatTest::Ogt, (format.bias + 1) as f64 * LN_2 + 0.01);
        let limited = self.limit(limited, FloatTest::Olt, -(format.mantissa_bits + 3) as f64 * LN_2);
        // Half of the result is computed first, so that the scale does not overflow before the result does.
        let (exponent, fraction) = self.exp_parts(limited, format.bias - 1);
        let scale = self.power_of_two(exponent, x);
        let offset = self.fsub(scale, 0.5);
        let half = self.fma(fraction, scale, offset);
        let whole = self.fadd(half, half);
        let magnitude = self.abs(x);
        self.except(magnitude, FloatTest::Olt, 1e-18, x, whole)
    }

    pub fn tanh(&mut self, x: Reg) -> Reg {
        let magnitude = self.abs(x);
        let doubled = self.fadd(magnitude, magnitude);
        let doubled = self.limit(doubled, FloatTest::Ogt, 40.0);
        let (exponent, fraction) = self.exp_parts(doubled, format(x).bias);
        let scale = self.power_of_two(exponent, x);
        let (less, more) = (self.fsub(scale, 1.0), self.fadd(scale, 1.0));
        let (numerator, denominator) = (self.fma(fraction, scale, less), self.fma(fraction, scale, more));
        let ratio = self.fdiv(numerator, denominator);
        self.intrinsic(Intrinsic::CopySign, [ratio, x])
    }

    pub fn logistic(&mut self, x: Reg) -> Reg {
        let magnitude = self.abs(x);
        let negative = self.fneg(magnitude);
        let small = self.exp(negative);
        let (numerator, denominator) =
            (self.except(x, FloatTest::Oge, 0.0, 1.0, small), self.fadd(small, 1.0));
        self.fdiv(numerator, denominator)
    }

    pub fn log(&mut self, x: Reg) -> Reg {
        self.log_plus(x, None)
    }

    pub fn log1p(&mut self, x: Reg) -> Reg {
        // The sum is rounded; the slope of the logarithm there puts back what was lost.
        let sum = self.fadd(x, 1.0);
        let kept = self.fsub(sum, 1.0);
        let lost = self.fsub(x, kept);
        let correction = self.fdiv(lost, sum);
        let result = self.log_plus(sum, Some(correction));
        self.except(sum, FloatTest::Oeq, 1.0, x, result)
    }

    /// The result is exact for a power of two, whose `f` and `s` are zero.
    pub fn log2(&mut self, x: Reg) -> Reg {
        let ([n, f, s, factor], [high, low]) = (self.log_parts(x), format(x).log2_e);
        let (small, rest) = (self.fmul(s, factor), self.fmul(f, low));
        let small = self.fma(small, high, rest);
        let fraction = self.fma(f, high, small);
        let result = self.fadd(n, fraction);
        self.log_at_edges(x, result)
    }

    fn log_plus(&mut self, x: Reg, correction: Option<Reg>) -> Reg {
        let ([n, f, s, factor], [high, low]) = (self.log_parts(x), format(x).ln_2);
        let small = match correction {
            Some(correction) => self.fma(n, low, correction),
            None => self.fmul(n, low),
        };
        let small = self.fma(s, factor, small);
        let fraction = self.fadd(small, f);
        let result = self.fma(n, high, fraction);
        self.log_at_edges(x, result)
    }

    /// Returns `[n, f, s, factor]` such that `log(x) = n ln 2 + f + s * factor`.
    fn log_parts(&mut self, x: Reg) -> [Reg; 4] {
        let (format, float) = (format(x), x.ty.scalar);
        let boost = format.mantissa_bits + 1;
        let (is_subnormal, boosted) =
            (self.fcmp(FloatTest::Olt, x, format.least_normal), self.fmul(x, 2f64.powi(boost as i32)));
        let normal = self.select(is_subnormal, boosted, x);

        // x = 2^n * (1 + f), with 1 + f between √½ and √2.
        let least = FRAC_1_SQRT_2.like(self, float).known.expect("a constant") as i64;
        let bits = self.bits(normal);
        let above = self.sub(bits, least);
        let exponent = self.ashr(above, format.mantissa_bits);
        let scale = self.shl(exponent, format.mantissa_bits);
        let mantissa = self.sub(bits, scale);
        let mantissa = self.bitcast(mantissa, float);
        let f = self.fsub(mantissa, 1.0);
        let exponent = self.resize(exponent, Scalar::Int(32), true);
        let n = self.cast(Cast::SiToFp, exponent, float);
        let unboosted = self.fsub(n, boost as f64);
        let n = self.select(is_subnormal, unboosted, n);

        // log(1 + f) = 2 atanh(s) = f - s * (f - 2s²/3 - 2s⁴/5 - ...), with s = f / (2 + f).
        let denominator = self.fadd(f, 2.0);
        let s = self.fdiv(f, denominator);
        let square = self.fmul(s, s);
        let series = self.polynomial(square, (0..format.log_terms).map(|term| 2.0 / (2 * term + 3) as f64));
        let minus_f = self.fneg(f);
        [n, f, s, self.fma(series, square, minus_f)]
    }

    fn log_at_edges(&mut self, x: Reg, result: Reg) -> Reg {
        let result = self.except(x, FloatTest::Oeq, f64::INFINITY, x, result);
        let result = self.except(x, FloatTest::Oeq, 0.0, f64::NEG_INFINITY, result);
        self.except(x, FloatTest::Ult, 0.0, f64::NAN, result)
    }

    /// Raises an `f32` to a power. The work is done in `f64`, where the product with the logarithm has bits to spare.
    pub fn pow(&mut self, x: Reg, y: Reg) -> Reg {
        let magnitude = self.abs(x);
        let (base, exponent) =
            (self.cast(Cast::FpExt, magnitude, Scalar::F64), self.cast(Cast::FpExt, y, Scalar::F64));
        let log = self.log(base);
        let product = self.fmul(log, exponent);
        let product = self.except(base, FloatTest::Oeq, 1.0, 0.0, product);
        let power = self.exp(product);
        let power = self.cast(Cast::FpTrunc, power, Scalar::F32);

        let (floor, half) = (self.intrinsic(Intrinsic::Floor, [y]), self.fmul(y, 0.5));
        let half_floor = self.intrinsic(Intrinsic::Floor, [half]);
        let (is_whole, is_not_even) =
            (self.fcmp(FloatTest::Oeq, floor, y), self.fcmp(FloatTest::One, half_floor, half));
        let (is_odd, signed) =
            (self.and(is_whole, is_not_even), self.intrinsic(Intrinsic::CopySign, [power, x]));
        let result = self.select(is_odd, signed, power);

        let (is_negative, is_finite) =
            (self.fcmp(FloatTest::Olt, x, 0.0), self.fcmp(FloatTest::Ogt, x, f64::NEG_INFINITY));
        let (has_no_root, is_fraction) = (self.and(is_negative, is_finite), self.not(is_whole));
        let is_undefined = self.and(has_no_root, is_fraction);
        let result = self.select(is_undefined, f64::NAN, result);
        self.except(y, FloatTest::Oeq, 0.0, 1.0, result)
    }

    pub fn sin_or_cos(&mut self, op: UnaryOp, x: Reg) -> Reg {
        let magnitude = self.abs(x);
        let general = |math: &mut Math| {
            let near = math.sin_or_cos_of_moderate(op, math.anchored(x));
            let is_huge = math.fcmp(FloatTest::Ogt, magnitude, format(x).largest_angle);
            let (any_huge, entry) = (math.any(is_huge), math.entry);
            math.rarely(any_huge, &[near], |writer| {
                let far = Math { writer, entry }.call(ScalarFunction::Unary(op), &[x])[0];
                vec![writer.select(is_huge, far, near)]
            })
        };
        if x.ty.lanes > 1 {
            return general(self)[0];
        }
        // Scalar code is bound by latency, so a branch that skips the reduction of a small angle pays off.
        let small = if op == UnaryOp::Sin { self.sin_series(x) } else { self.cos_series(x) };
        let (needs_reduction, entry) = (self.fcmp(FloatTest::Ugt, magnitude, 0.78), self.entry);
        self.when(needs_reduction, &[small], |writer| general(&mut Math { writer, entry }))[0]
    }

    pub fn sin_or_cos_of_moderate(&mut self, op: UnaryOp, x: Reg) -> Reg {
        let (n, quadrant) = self.nearest(x, FRAC_2_PI, 0);
        let quadrant = self.add(quadrant, i64::from(op == UnaryOp::Cos));
        let r = format(x).half_pi.into_iter().fold(x, |rest, part| self.fma(n, -part, rest));
        let (sin, cos) = (self.sin_series(r), self.cos_series(r));
        let parity = self.and(quadrant, 1);
        let is_odd = self.icmp(IntTest::Ne, parity, 0);
        let unsigned = self.select(is_odd, cos, sin);
        let half_turn = self.and(quadrant, 2);
        let (sign, bits) = (self.shl(half_turn, x.ty.scalar.bits() as i64 - 2), self.bits(unsigned));
        let signed = self.xor(bits, sign);
        let result = self.bitcast(signed, x.ty.scalar);
        if op == UnaryOp::Sin { self.except(x, FloatTest::Oeq, 0.0, x, result) } else { result }
    }

    fn alternating(&mut self, square: Reg, first: usize, terms: usize) -> Reg {
        let term = |term: usize| (-1f64).powi(term as i32 + 1) * inverse_factorial(first + 2 * term);
        self.polynomial(square, (0..terms).map(term))
    }

    fn sin_series(&mut self, r: Reg) -> Reg {
        let square = self.fmul(r, r);
        let series = self.alternating(square, 3, format(r).sin_terms);
        // Adding zero makes the cube of -0 positive, so that the sum keeps the sign of `r`.
        let cube = self.fma(square, r, 0.0);
        self.fma(cube, series, r)
    }

    fn cos_series(&mut self, r: Reg) -> Reg {
        let square = self.fmul(r, r);
        let series = self.alternating(square, 2, format(r).sin_terms + 1);
        self.fma(square, series, 1.0)
    }
}
