//! Complex numbers in registers, one in each lane.

use num_complex::Complex;

use crate::execute::routines::shuffles::Reals;

/// One element of each of several transforms. A value of this type exists only if the CPU has `V`, which is what makes its
/// methods safe.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Lanes<V> {
    pub re: V,
    pub im: V,
}

impl<V: Reals> Lanes<V> {
    #[inline(always)]
    pub(super) fn add(self, other: Self) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe { Self { re: self.re.add(other.re), im: self.im.add(other.im) } }
    }

    #[inline(always)]
    pub(super) fn sub(self, other: Self) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe { Self { re: self.re.sub(other.re), im: self.im.sub(other.im) } }
    }

    #[inline(always)]
    pub(super) fn sum_and_difference(self, other: Self) -> [Self; 2] {
        [self.add(other), self.sub(other)]
    }

    /// `self - i * other` and `self + i * other`.
    #[inline(always)]
    pub(super) fn with_turned(self, other: Self) -> [Self; 2] {
        let [sum, difference] = self.sum_and_difference(Self { re: other.im, im: other.re });
        [Self { re: sum.re, im: difference.im }, Self { re: difference.re, im: sum.im }]
    }

    /// Multiplies each part by its own factor.
    #[inline(always)]
    pub(super) fn scaled(self, [re, im]: [V::Element; 2]) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe { Self { re: self.re.mul(V::splat(re)), im: self.im.mul(V::splat(im)) } }
    }

    /// Adds `other`, with each of its parts times a factor.
    #[inline(always)]
    pub(super) fn plus_scaled(self, [re, im]: [V::Element; 2], other: Self) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe {
            Self { re: other.re.mul_add(V::splat(re), self.re), im: other.im.mul_add(V::splat(im), self.im) }
        }
    }

    #[inline(always)]
    pub(super) fn times(self, factor: Complex<V::Element>) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe {
            // A fused multiply-add negates for nothing, which the compiler sees only if the whole register is negated.
            let (re, im) = (V::splat(factor.re), V::splat(factor.im));
            let negated = V::splat(-V::Element::default()).sub(self.im.mul(im));
            Self { re: self.re.mul_add(re, negated), im: self.im.mul_add(re, self.re.mul(im)) }
        }
    }

    #[inline(always)]
    pub(super) fn zero(self) -> Self {
        Self::real(Self::real(self.re).im)
    }

    #[inline(always)]
    pub(super) fn real(re: V) -> Self {
        // SAFETY: there is a `V`, so the CPU has it.
        Self { re, im: unsafe { V::splat(Default::default()) } }
    }
}
