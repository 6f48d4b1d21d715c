//! Many transforms at once, one in each lane, by Stockham's algorithm. No step needs to move data between lanes.

use std::f64::consts::TAU;

use num_complex::Complex;

use super::{Float, Transform};
use crate::execute::routines::simd::Vector;

/// This many transforms run side by side.
pub const LANES: usize = 16;
const RADICES: [usize; 5] = [4, 2, 3, 5, 7];

/// One element of each transform: the real parts, and the imaginary ones.
pub(super) type Element<T> = [[T; LANES]; 2];

pub(super) struct InLanes<T> {
    transform: Transform,
    radices: Vec<usize>,
    /// The powers of the transform's root of unity.
    roots: Vec<Complex<T>>,
}

/// Some lanes of an element, in registers. A value of this type exists only if the CPU has `V`.
#[derive(Clone, Copy)]
struct Lanes<V> {
    re: V,
    im: V,
}

impl<T: Float, V: Vector<Element = T>> Lanes<V> {
    /// # Safety
    /// The CPU has `V`.
    #[inline(always)]
    unsafe fn load([re, im]: &Element<T>, first: usize) -> Self {
        // SAFETY: passed on from the caller, and the slices have the lanes.
        unsafe {
            Self {
                re: V::load(re[first..][..V::LANES].as_ptr()),
                im: V::load(im[first..][..V::LANES].as_ptr()),
            }
        }
    }

    #[inline(always)]
    fn store(self, [re, im]: &mut Element<T>, first: usize) {
        // SAFETY: the CPU has `V`, and the slices have the lanes.
        unsafe {
            self.re.store(re[first..][..V::LANES].as_mut_ptr());
            self.im.store(im[first..][..V::LANES].as_mut_ptr());
        }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe { Self { re: self.re.add(other.re), im: self.im.add(other.im) } }
    }

    /// Adds `other`, with each of its parts times a factor.
    #[inline(always)]
    fn plus_parts(self, [re, im]: [T; 2], other: Self) -> Self {
        // SAFETY: the CPU has `V`.
        unsafe {
            Self { re: other.re.mul_add(V::splat(re), self.re), im: other.im.mul_add(V::splat(im), self.im) }
        }
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.plus_parts([-T::one(); 2], other)
    }

    /// `self + i * factor * other`.
    #[inline(always)]
    fn plus_turned(self, factor: T, other: Self) -> Self {
        self.plus_parts([-factor, factor], Self { re: other.im, im: other.re })
    }

    #[inline(always)]
    fn scaled(self, factors: [T; 2]) -> Self {
        // SAFETY: the CPU has `V`.
        let zero = unsafe { V::splat(-T::zero()) };
        Self { re: zero, im: zero }.plus_parts(factors, self)
    }

    #[inline(always)]
    fn times(self, factor: Complex<T>) -> Self {
        self.scaled([factor.re; 2]).plus_turned(factor.im, self)
    }
}

impl<T: Float> InLanes<T> {
    /// Returns `None` unless the length has only small factors. A real transform is a complex one of half the length.
    pub(crate) fn new(transform @ Transform { length, is_real, .. }: Transform) -> Option<Self> {
        let (mut rest, mut radices) = (if is_real { length / 2 } else { length }, Vec::new());
        while let Some(radix) = RADICES.into_iter().find(|&radix| rest > 1 && rest.is_multiple_of(radix)) {
            radices.push(radix);
            rest /= radix;
        }
        let root = |power: usize| {
            // Whole quarters of a turn are exact.
            let quarters = (8 * power + length) / (2 * length);
            let rest = Complex::cis(TAU * (quarters as f64 / 4.0 - power as f64 / length as f64));
            let root = (0..quarters).fold(rest, |root, _| Complex::new(root.im, -root.re));
            Complex::new(T::of(root.re), T::of(root.im))
        };
        let is_suited = rest == 1 && (!is_real || length.is_multiple_of(2));
        is_suited.then(|| Self { transform, radices, roots: (0..length).map(root).collect() })
    }

    /// Transforms `x`, and returns whichever of the two tiles holds the result. Real numbers are paired into elements.
    ///
    /// # Safety
    /// The CPU has `V`.
    #[inline(always)]
    pub(crate) unsafe fn transform<'a, V: Vector<Element = T>>(
        &self,
        mut x: &'a mut [Element<T>],
        mut spare: &'a mut [Element<T>],
    ) -> &'a mut [Element<T>] {
        let Transform { length, is_inverse, is_real } = self.transform;
        let (count, mut stride) = (if is_real { length / 2 } else { length }, 1);
        // SAFETY: passed on from the caller.
        unsafe {
            // The inverse is the conjugate of the transform of the conjugate.
            if is_inverse && is_real {
                (x[0][1], x[count][1]) = ([T::zero(); LANES], [T::zero(); LANES]);
                self.split::<V>(x, -T::one());
            } else if is_inverse {
                conjugate::<T, V>(&mut x[..count], T::one());
            }
            for &radix in &self.radices {
                let (from, to) = (&x[..count], &mut spare[..count]);
                match radix {
                    2 => self.pass::<V, 2>(from, to, stride),
                    3 => self.pass::<V, 3>(from, to, stride),
                    4 => self.pass::<V, 4>(from, to, stride),
                    5 => self.pass::<V, 5>(from, to, stride),
                    _ => self.pass::<V, 7>(from, to, stride),
                }
                (x, spare, stride) = (spare, x, stride * radix);
            }
            if is_inverse {
                conjugate::<T, V>(&mut x[..count], T::of(1.0 / count as f64));
            } else if is_real {
                x[count] = x[0];
                self.split::<V>(x, T::one());
            }
        }
        x
    }

    /// Turns the transform of a real signal's pairs into the signal's own. With a negative `sign`, it turns the
    /// signal's transform into the conjugate of the pairs'.
    #[inline(always)]
    unsafe fn split<V: Vector<Element = T>>(&self, x: &mut [Element<T>], sign: T) {
        let (count, half) = (self.transform.length / 2, T::of(0.5));
        for low in 0..count / 2 + 1 {
            for first in (0..LANES).step_by(V::LANES) {
                // SAFETY: passed on from the caller.
                let (a, b) =
                    unsafe { (Lanes::<V>::load(&x[low], first), Lanes::load(&x[count - low], first)) };
                let (a, b) = (a.scaled([half, sign * half]), b.scaled([half, -sign * half]));
                let (even, odd) = (a.add(b), a.sub(b).times(self.roots[low]));
                even.plus_turned(-T::one(), odd).store(&mut x[low], first);
                even.plus_turned(T::one(), odd)
                    .scaled([T::one(), -T::one()])
                    .store(&mut x[count - low], first);
            }
        }
    }

    #[inline(always)]
    unsafe fn pass<V: Vector<Element = T>, const R: usize>(
        &self,
        from: &[Element<T>],
        to: &mut [Element<T>],
        stride: usize,
    ) {
        let (part, step) = (from.len() / R, self.roots.len() / from.len() * stride);
        let mut units = [self.roots[0]; R];
        for (power, unit) in units.iter_mut().enumerate() {
            *unit = self.roots[power * (self.roots.len() / R)];
        }
        for (position, to) in to.chunks_exact_mut(R * stride).enumerate() {
            let mut twiddles = units;
            for (power, twiddle) in twiddles.iter_mut().enumerate() {
                *twiddle = self.roots[power * position * step];
            }
            for offset in 0..stride {
                for first in (0..LANES).step_by(V::LANES) {
                    // SAFETY: passed on from the caller.
                    let mut x = [unsafe { Lanes::<V>::load(&from[position * stride + offset], first) }; R];
                    for number in 1..R {
                        // SAFETY: as above.
                        x[number] =
                            unsafe { Lanes::load(&from[position * stride + offset + number * part], first) };
                    }
                    let y = butterfly(x, units);
                    for number in 0..R {
                        let is_plain = number == 0 || position == 0;
                        let result = if is_plain { y[number] } else { y[number].times(twiddles[number]) };
                        result.store(&mut to[number * stride + offset], first);
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn conjugate<T: Float, V: Vector<Element = T>>(x: &mut [Element<T>], scale: T) {
    for element in x {
        for first in (0..LANES).step_by(V::LANES) {
            // SAFETY: passed on from the caller.
            unsafe { Lanes::<V>::load(element, first) }.scaled([scale, -scale]).store(element, first);
        }
    }
}

/// Transforms a few numbers, given the powers of their root of unity.
#[inline(always)]
fn butterfly<T: Float, V: Vector<Element = T>, const R: usize>(
    x: [Lanes<V>; R],
    units: [Complex<T>; R],
) -> [Lanes<V>; R] {
    let (mut y, one) = (x, T::one());
    match x[..] {
        [a, b] => y.copy_from_slice(&[a.add(b), a.sub(b)]),
        [a, b, c, d] => {
            let (sums, gaps) = ([a.add(c), b.add(d)], [a.sub(c), b.sub(d)]);
            let (ahead, behind) = (gaps[0].plus_turned(-one, gaps[1]), gaps[0].plus_turned(one, gaps[1]));
            y.copy_from_slice(&[sums[0].add(sums[1]), ahead, sums[0].sub(sums[1]), behind]);
        }
        // Opposite inputs share their cosines, and opposite results their sums.
        _ => {
            for own in 1..R / 2 + 1 {
                let (mut even, mut odd) = (x[0], x[1].sub(x[R - 1]).scaled([units[own].im; 2]));
                for other in 1..R / 2 + 1 {
                    let unit = units[own * other % R];
                    even = even.plus_parts([unit.re; 2], x[other].add(x[R - other]));
                    if other > 1 {
                        odd = odd.plus_parts([unit.im; 2], x[other].sub(x[R - other]));
                    }
                }
                y[0] = y[0].add(x[own].add(x[R - own]));
                (y[own], y[R - own]) = (even.plus_turned(one, odd), even.plus_turned(-one, odd));
            }
        }
    }
    y
}
