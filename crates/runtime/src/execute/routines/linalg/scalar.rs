//! The four types of element, and the loops over vectors of them that everything else is made of.

use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use bytemuck::Pod;
use num_complex::{Complex, Complex64};

use crate::execute::routines::simd::{InRegisters, Vector, arch};

/// Loops run on this many elements at a time, which the compiler turns into vectors.
pub(super) const CHUNK: usize = 16;

pub(super) trait Scalar:
    Pod
    + Send
    + Sync
    + PartialEq
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    type Real: Real;
    type Complex: Scalar<Real = Self::Real>;
    const ZERO: Self;
    const ONE: Self;
    const IS_COMPLEX: bool = size_of::<Self>() > size_of::<Self::Real>();

    /// A real type takes the real part.
    fn of(value: impl Into<Complex64>) -> Self;
    fn wide(self) -> Complex64;
    fn conj(self) -> Self;
    /// `|re| + |im|`, by which LAPACK compares.
    fn size(self) -> Self::Real;
    /// Returns a function that divides by this number.
    fn divider(self) -> impl Fn(Self) -> Self;
    /// Divides `x` by this number, for a caller that has this number early and waits for the quotient.
    fn divide_soon(self, x: Self) -> Self {
        self.divider()(x)
    }
}

pub(super) trait Real:
    Scalar<Real = Self> + PartialOrd + Div<Output = Self> + Into<f64> + InRegisters
{
    const EPSILON: f64;
    const LEAST_NORMAL: f64;
    /// Returns the bits, whose order is that of the numbers unless those are negative.
    fn ordinal(self) -> i64;
    fn from_ordinal(ordinal: i64) -> Self;
}

macro_rules! scalars {
    ($real:ty) => {
        impl Real for $real {
            const EPSILON: f64 = <$real>::EPSILON as f64;
            const LEAST_NORMAL: f64 = <$real>::MIN_POSITIVE as f64;

            #[inline(always)]
            fn ordinal(self) -> i64 {
                self.abs().to_bits() as i64 * if self < 0.0 { -1 } else { 1 }
            }

            #[inline(always)]
            fn from_ordinal(ordinal: i64) -> Self {
                Self::from_bits(ordinal.unsigned_abs() as _) * if ordinal < 0 { -1.0 } else { 1.0 }
            }
        }

        impl Scalar for $real {
            type Real = Self;
            type Complex = Complex<Self>;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline(always)]
            fn of(value: impl Into<Complex64>) -> Self {
                value.into().re as Self
            }

            #[inline(always)]
            fn wide(self) -> Complex64 {
                f64::from(self).into()
            }

            #[inline(always)]
            fn conj(self) -> Self {
                self
            }

            #[inline(always)]
            fn size(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn divider(self) -> impl Fn(Self) -> Self {
                move |x| x / self
            }

            /// A reciprocal is computed ahead, at the price of a second rounding. It is not used where it might overflow, nor for
            /// a divisor with few digits, so that systems of small whole numbers stay exact.
            #[inline(always)]
            fn divide_soon(self, x: Self) -> Self {
                let is_short = self.to_bits().trailing_zeros() >= Self::MANTISSA_DIGITS / 3;
                if is_short || !(Self::MIN_POSITIVE..1.0 / Self::MIN_POSITIVE).contains(&self.abs()) {
                    // Unless it is hidden, both ways are computed and the slower is waited for.
                    return std::hint::black_box(x) / self;
                }
                x * (1.0 / self)
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            type Complex = Self;
            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline(always)]
            fn of(value: impl Into<Complex64>) -> Self {
                let Complex64 { re, im } = value.into();
                Self::new(re as $real, im as $real)
            }

            #[inline(always)]
            fn wide(self) -> Complex64 {
                Complex64::new(self.re.into(), self.im.into())
            }

            #[inline(always)]
            fn conj(self) -> Self {
                Self::new(self.re, -self.im)
            }

            #[inline(always)]
            fn size(self) -> $real {
                self.re.abs() + self.im.abs()
            }

            #[inline(always)]
            fn divider(self) -> impl Fn(Self) -> Self {
                let reciprocal = Self::of(self.wide().finv());
                move |x| x * reciprocal
            }
        }
    };
}

scalars!(f32);
scalars!(f64);

#[inline(always)]
pub(super) fn size<T: Scalar>(x: T) -> f64 {
    x.size().into()
}

/// Sums with explicit registers. Given a tree of scalars, LLVM would take apart the loop that fills the lanes.
#[inline(always)]
pub(super) fn total<T: Scalar, const N: usize>(lanes: [T; N]) -> T {
    let (pieces, width) = (lanes.as_ptr().cast::<T::Real>(), 16 / size_of::<T::Real>());
    let mut folded = [T::ZERO; 4];
    const { assert!(size_of::<[T; N]>().is_multiple_of(64)) };
    // SAFETY: every CPU has these registers. The lanes fill four of them several times, and `folded` holds one.
    unsafe {
        let piece = |number: usize| {
            <T::Real as InRegisters>::Register::<arch::BaselineF32>::load(pieces.add(number * width))
        };
        let four =
            |first: usize| piece(first).add(piece(first + 2)).add(piece(first + 1).add(piece(first + 3)));
        (1..size_of_val(&lanes) / 64)
            .fold(four(0), |sum, line| sum.add(four(4 * line)))
            .store(folded.as_mut_ptr().cast());
    }
    match size_of::<T>() {
        4 => (folded[0] + folded[2]) + (folded[1] + folded[3]),
        8 => folded[0] + folded[1],
        _ => folded[0],
    }
}

/// Ends an iteration of a loop over chunks. LLVM might otherwise make its vectors of one lane from each of several chunks.
#[inline(always)]
pub(super) fn one_at_a_time() {
    std::hint::black_box(());
}

/// `Σ conj(x) y`. A long sum is taken in a tree, so that its error grows only with the logarithm of its length.
#[inline(always)]
pub(super) fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    const RUN: usize = 64 * CHUNK;
    if x.len() <= RUN {
        return short_dot(x, y);
    }
    // Entry `i` is the sum of `2^i` runs, where that bit of the count of runs so far is set.
    let (mut parts, runs) = ([T::ZERO; usize::BITS as usize], x.len().div_ceil(RUN));
    for (count, (x, y)) in x.chunks(RUN).zip(y.chunks(RUN)).enumerate() {
        let level = count.trailing_ones() as usize;
        parts[level] = parts[..level].iter().fold(short_dot(x, y), |sum, &part| sum + part);
    }
    (0..=runs.ilog2() as usize)
        .filter(|level| runs >> level & 1 == 1)
        .fold(T::ZERO, |sum, level| sum + parts[level])
}

#[inline(always)]
fn short_dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<CHUNK>(), y[..x.len()].as_chunks::<CHUNK>());
    let mut sum = T::ZERO;
    for (&x, &y) in x_rest.iter().zip(y_rest) {
        sum += x.conj() * y;
    }
    if x.is_empty() {
        return sum;
    }
    let mut sums = [T::ZERO; CHUNK];
    for (x, y) in x.iter().zip(y) {
        for lane in 0..CHUNK {
            sums[lane] += x[lane].conj() * y[lane];
        }
    }
    sum + total(sums)
}

/// `y += factor * x`.
#[inline(always)]
pub(super) fn add_scaled<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    let length = y.len().min(x.len());
    let (x, y) = (&x[..length], &mut y[..length]);
    let (Some(&x_last), Some(&(mut last))) = (x.last_chunk::<CHUNK>(), y.last_chunk::<CHUNK>()) else {
        return y.iter_mut().zip(x).for_each(|(y, &x)| *y += factor * x);
    };
    // The last chunk overlaps the one before, so it is read first and written last.
    for lane in 0..CHUNK {
        last[lane] += factor * x_last[lane];
    }
    for (y, x) in y[..length - 1].as_chunks_mut::<CHUNK>().0.iter_mut().zip(x.as_chunks::<CHUNK>().0) {
        let mut sums = *y;
        for lane in 0..CHUNK {
            sums[lane] += factor * x[lane];
        }
        *y = sums;
        one_at_a_time();
    }
    y[length - CHUNK..].copy_from_slice(&last);
}

#[inline(always)]
pub(super) fn scale<T: Scalar>(x: &mut [T], factor: T) {
    for x in x {
        *x *= factor;
    }
}

#[inline(always)]
pub(super) fn divide<T: Scalar>(x: &mut [T], divisor: T) {
    let divided = divisor.divider();
    for x in x {
        *x = divided(*x);
    }
}

/// Returns the Euclidean norm, even where the squares of the elements would overflow or vanish.
#[inline(always)]
pub(super) fn norm<T: Scalar>(x: &[T]) -> f64 {
    let parts: &[T::Real] = bytemuck::cast_slice(x);
    let squares: f64 = dot(parts, parts).into();
    if squares.is_finite() && squares > T::Real::LEAST_NORMAL / T::Real::EPSILON {
        return squares.sqrt();
    }
    parts.iter().fold(0.0, |norm, &part| norm.hypot(part.into()))
}

/// Returns the greatest size of an element, and ignores NaNs.
#[inline(always)]
pub(super) fn largest<T: Scalar>(x: &[T]) -> T::Real {
    let greater = |a: T::Real, b: T::Real| if b > a { b } else { a };
    let ((chunks, rest), mut lanes) = (x.as_chunks::<CHUNK>(), [T::Real::ZERO; CHUNK]);
    for chunk in chunks {
        for lane in 0..CHUNK {
            lanes[lane] = greater(lanes[lane], chunk[lane].size());
        }
    }
    std::hint::black_box(lanes).into_iter().chain(rest.iter().map(|x| x.size())).fold(T::Real::ZERO, greater)
}
