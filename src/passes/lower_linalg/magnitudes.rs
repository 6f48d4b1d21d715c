//! Sizes of real and complex elements, computed so that no square overflows or vanishes.

use crate::common::*;
use crate::ir::Direction::{Eq, Gt, Le, Lt};
use crate::ir::*;
use crate::passes::term::Term;

impl<'a> Term<'a> {
    pub(super) fn is_complex(self) -> bool {
        self.ty().dtype.is_complex()
    }

    fn is_single(self) -> bool {
        self.ty().dtype.real() == DType::F32
    }

    /// The distance from 1 to the next number of this term's precision.
    pub(super) fn epsilon(self) -> f64 {
        if self.is_single() { f32::EPSILON.into() } else { f64::EPSILON }
    }

    pub(super) fn least_normal(self) -> f64 {
        if self.is_single() { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
    }

    fn bits(self) -> Self {
        self.bitcast(if self.is_single() { DType::I32 } else { DType::I64 })
    }

    pub(super) fn imag(self) -> Self {
        if self.is_complex() { self.apply(UnaryOp::Imag) } else { self.constant(0.0) }
    }

    /// Applies a real function to each part.
    fn by_parts(self, function: impl Fn(Self) -> Self) -> Self {
        let real = function(self.real());
        if self.is_complex() { real.with(BinaryOp::Complex, function(self.imag())) } else { real }
    }

    /// Multiplies by a real term.
    pub(super) fn times(self, factor: Self) -> Self {
        self.by_parts(|part| part * factor)
    }

    /// Divides by a real term.
    pub(super) fn over(self, divisor: Self) -> Self {
        self.by_parts(|part| part / divisor)
    }

    /// This real term as one that is complex if `other` is.
    pub(super) fn promoted(self, other: Self) -> Self {
        if other.is_complex() { self.with(BinaryOp::Complex, 0.0) } else { self }
    }

    pub(super) fn sqrt(self) -> Self {
        self.apply(UnaryOp::Sqrt)
    }

    /// `|re| + |im|`, the magnitude by which LAPACK compares elements.
    pub(super) fn size(self) -> Self {
        let size = self.real().apply(UnaryOp::Abs);
        if self.is_complex() { size + self.imag().apply(UnaryOp::Abs) } else { size }
    }

    pub(super) fn is_zero(self) -> Self {
        self.size().equals(0.0)
    }

    /// This term with ones for its zeros, to divide by.
    pub(super) fn or_one(self) -> Self {
        self.unless(self.is_zero(), 1.0)
    }

    pub(super) fn squared_modulus(self) -> Self {
        let square = self.real() * self.real();
        if self.is_complex() { square + self.imag() * self.imag() } else { square }
    }

    pub(super) fn modulus(self) -> Self {
        if self.is_complex() { self.real().hypot(self.imag()) } else { self.size() }
    }

    pub(super) fn hypot(self, other: Self) -> Self {
        let [larger, smaller] = [BinaryOp::Max, BinaryOp::Min].map(|op| self.size().with(op, other.size()));
        larger * (1.0 + (smaller / larger.or_one()).squared_modulus()).sqrt()
    }

    /// This term, negated where the real term `sign` has its sign bit set.
    pub(super) fn signed_like(self, sign: Self) -> Self {
        self.unless(sign.bits().is(Lt, 0.0), -self)
    }

    /// This magnitude, rounded down to a power of two that is a normal number, as is its reciprocal. Scaling by it is
    /// exact, even on a consumer that flushes subnormal numbers.
    pub(super) fn power_of_two(self) -> Self {
        let least = self.least_normal();
        let limited = self.with(BinaryOp::Max, least).with(BinaryOp::Min, 1.0 / least);
        // The bits of infinity are those of the exponent.
        (limited.bits() & self.constant(f64::INFINITY).bits()).bitcast(self.ty().dtype)
    }

    /// The Euclidean norm of each line along the axis.
    pub(super) fn length(self, axis: isize) -> Self {
        let unit = self.size().max_along(axis).power_of_two();
        self.over(unit).squared_modulus().sum_along(axis).sqrt() * unit
    }

    /// Whether each matrix has an element that is infinite or NaN.
    pub(super) fn is_unbounded(self) -> Self {
        let is_finite = |part: Self| part.size().is(Lt, f64::INFINITY);
        (!(is_finite(self.real()) & is_finite(self.imag()))).max_along(-1).max_along(-2)
    }

    /// Returns each matrix scaled so that its largest element is near 1, and the power of two that undoes this.
    pub(super) fn normalized(self) -> [Self; 2] {
        let unit = self.size().max_along(-1).max_along(-2).power_of_two();
        [self.over(unit), unit]
    }

    /// The Hermitian matrices that have this lower or upper triangle.
    pub(super) fn hermitian(self, lower: bool) -> Self {
        let mirrored = self.unless(self.is_row(if lower { Le } else { Gt }), self.adjoint());
        mirrored.unless(self.is_row(Eq), self.real().promoted(self))
    }
}
