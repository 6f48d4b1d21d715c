//! A complex transform in place, by decimation in frequency. Each element is a register's worth of transforms, so no step
//! moves data between lanes. The results are left in the order of their reversed digits.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::mem::MaybeUninit;

use num_complex::Complex;

use super::Float;
use super::columns::Columns;
use super::registers::Lanes;
use super::upcoming::Upcoming;
use crate::execute::routines::shuffles::Reals;

/// The largest radix whose butterfly is written out.
const LARGEST_UNROLLED: usize = 8;
/// The other radices may add up to this. Each costs about its own number of multiply-adds for each element.
const MOST_LOOPED: usize = 128;
/// A block of up to this many elements gets all its remaining passes while it is in the L1 cache.
const CACHED_ELEMENTS: usize = 256;

pub(super) struct Passes<T> {
    stages: Vec<Stage<T>>,
    schedule: Vec<Pass>,
}

/// Turns a block into `radix` blocks of `part` elements. Block `i` has the frequencies that leave the remainder `i`.
struct Stage<T> {
    radix: usize,
    part: usize,
    /// For each butterfly, the factors of all its results but the first.
    twiddles: Vec<Complex<T>>,
    /// For an odd radix, the powers of its root of unity, in the order in which its butterfly reads them.
    units: Vec<Complex<T>>,
}

/// A stage on some neighbouring blocks.
struct Pass {
    stage: usize,
    start: usize,
    blocks: usize,
}

/// Returns `exp(-2πi power / order)`.
pub(super) fn root<T: Float>(power: usize, order: usize) -> Complex<T> {
    // Whole quarters of a turn are exact.
    let quarters = (8 * (power % order) + order) / (2 * order);
    let rest = Complex::cis(TAU * (quarters as f64 / 4.0 - (power % order) as f64 / order as f64));
    let root = (0..quarters).fold(rest, |root, _| Complex::new(root.im, -root.re));
    Complex::new(T::of(root.re), T::of(root.im))
}

/// Returns the radices in rising order, since the last pass has no twiddles, or `None` if they would be too costly.
fn radices(length: usize) -> Option<Vec<usize>> {
    let (mut twos, mut radices) = (length.trailing_zeros(), Vec::new());
    let mut rest = length >> twos;
    while twos > 0 {
        let taken = if twos == 4 { 2 } else { twos.min(3) };
        radices.push(1 << taken);
        twos -= taken;
    }
    for odd in (3..MOST_LOOPED).step_by(2) {
        while rest.is_multiple_of(odd) {
            radices.push(odd);
            rest /= odd;
        }
    }
    radices.sort_unstable();
    let looped: usize = radices.iter().filter(|&&radix| radix > LARGEST_UNROLLED).sum();
    (rest == 1 && looped <= MOST_LOOPED).then_some(radices)
}

impl<T: Float> Passes<T> {
    /// If the signal `is_real`, which needs an odd length, only one of each two conjugate results is computed.
    pub(super) fn new(length: usize, is_real: bool) -> Option<Self> {
        let mut part = length;
        let stage = |radix: usize| {
            let block = part;
            part /= radix;
            let twiddles = (0..part).flat_map(|at| (1..radix).map(move |result| root(at * result, block)));
            let units = match radix {
                ..=LARGEST_UNROLLED => (0..radix).map(|power| root(power, radix)).collect(),
                _ => (1..=radix / 2)
                    .step_by(2)
                    .flat_map(|own| (1..=radix / 2).flat_map(move |other| [own * other, (own + 1) * other]))
                    .map(|power| root(power, radix))
                    .collect(),
            };
            Stage { radix, part, twiddles: twiddles.collect(), units }
        };
        let mut passes =
            Self { stages: radices(length)?.into_iter().map(stage).collect(), schedule: Vec::new() };
        passes.schedule_block(0, 0, is_real);
        Some(passes)
    }

    fn schedule_block(&mut self, first: usize, start: usize, is_real: bool) {
        let Some(&Stage { radix, part, .. }) = self.stages.get(first) else { return };
        if !is_real && radix * part <= CACHED_ELEMENTS {
            for (stage, own) in self.stages.iter().enumerate().skip(first) {
                self.schedule.push(Pass { stage, start, blocks: radix * part / (own.radix * own.part) });
            }
            return;
        }
        self.schedule.push(Pass { stage: first, start, blocks: 1 });
        for block in 0..if is_real { radix.div_ceil(2) } else { radix } {
            self.schedule_block(first + 1, start + block * part, is_real && block == 0);
        }
    }

    /// Returns where a result is left.
    pub(super) fn place(&self, mut frequency: usize) -> usize {
        let digit = |stage: &Stage<T>| {
            let digit = frequency % stage.radix;
            frequency /= stage.radix;
            digit * stage.part
        };
        self.stages.iter().map(digit).sum()
    }

    /// Whether this result of a real signal is computed, rather than its conjugate.
    pub(super) fn computes(&self, mut frequency: usize) -> bool {
        for &Stage { radix, .. } in &self.stages {
            if !frequency.is_multiple_of(radix) {
                return frequency % radix <= radix / 2;
            }
            frequency /= radix;
        }
        true
    }

    /// Whether the first pass can read columns, and whether the last can write them. That is written out only for the commonest
    /// radices.
    #[inline(always)]
    pub(super) fn can_move_columns(&self) -> [bool; 2] {
        match &self.stages[..] {
            [first, .., last] => [matches!(first.radix, 4 | 8), matches!(last.radix, 4 | 8)],
            _ => [false; 2],
        }
    }

    /// The input comes from the columns `from` and the results go `to` the others, where those are given.
    #[inline(always)]
    pub(super) fn run<V: Reals<Element = T>>(
        &self,
        x: &mut [Lanes<V>],
        [from, to]: [Option<Columns<T>>; 2],
        upcoming: &mut Upcoming,
    ) {
        for &Pass { stage, start, blocks } in &self.schedule {
            let (from, stage) = (from.filter(|_| stage == 0), &self.stages[stage]);
            let x = &mut x[start..][..blocks * stage.radix * stage.part];
            let upcoming = &mut *upcoming;
            macro_rules! apart {
                ($pass:expr) => {
                    // SAFETY: the block has elements, so the CPU has `V`.
                    unsafe {
                        V::apart(
                            #[inline(always)]
                            move || $pass,
                        )
                    }
                };
            }
            match (stage.radix, from, to.filter(|_| stage.part == 1)) {
                (4, Some(from), _) => apart!(stage.unrolled::<V, 4>(x, Some(from), upcoming)),
                (8, Some(from), _) => apart!(stage.unrolled::<V, 8>(x, Some(from), upcoming)),
                (4, _, Some(to)) => apart!(stage.write::<V, 4>(x, start, to, upcoming)),
                (8, _, Some(to)) => apart!(stage.write::<V, 8>(x, start, to, upcoming)),
                (2, ..) => apart!(stage.unrolled::<V, 2>(x, None, upcoming)),
                (3, ..) => apart!(stage.unrolled::<V, 3>(x, None, upcoming)),
                (4, ..) => apart!(stage.unrolled::<V, 4>(x, None, upcoming)),
                (5, ..) => apart!(stage.unrolled::<V, 5>(x, None, upcoming)),
                (7, ..) => apart!(stage.unrolled::<V, 7>(x, None, upcoming)),
                (8, ..) => apart!(stage.unrolled::<V, 8>(x, None, upcoming)),
                _ => apart!(stage.looped(x, upcoming)),
            }
        }
    }
}

impl<T: Float> Stage<T> {
    #[inline(always)]
    fn unrolled<V: Reals<Element = T>, const R: usize>(
        &self,
        x: &mut [Lanes<V>],
        from: Option<Columns<T>>,
        upcoming: &mut Upcoming,
    ) {
        let (part, units) = (self.part, *self.units.first_chunk::<R>().expect("a unit for each power"));
        for block in x.chunks_exact_mut(R * part) {
            let block = block.as_mut_ptr();
            macro_rules! butterfly_at {
                ($at:expr, |$result:ident, $number:ident| $twiddled:expr) => {
                    upcoming.fetch::<V>(R / 2);
                    // SAFETY: the block has `R` parts, and the butterfly takes one element of each.
                    unsafe {
                        let mut x = [block.add($at).read(); R];
                        for number in 0..R {
                            x[number] = match from {
                                Some(from) => from.read($at + number * part),
                                None => block.add($at + number * part).read(),
                            };
                        }
                        let y = butterfly(x, units);
                        block.add($at).write(y[0]);
                        for $number in 1..R {
                            let $result = y[$number];
                            block.add($at + $number * part).write($twiddled);
                        }
                    }
                };
            }
            butterfly_at!(0, |result, number| result);
            for (at, twiddles) in (1..part).zip(self.twiddles[R - 1..].chunks_exact(R - 1)) {
                butterfly_at!(at, |result, number| result.times(twiddles[number - 1]));
            }
        }
    }

    /// Runs the last stage on the blocks from the place `start` on.
    #[inline(always)]
    fn write<V: Reals<Element = T>, const R: usize>(
        &self,
        x: &[Lanes<V>],
        start: usize,
        to: Columns<T>,
        upcoming: &mut Upcoming,
    ) {
        let units = *self.units.first_chunk::<R>().expect("a unit for each power");
        for (block, &x) in x.as_chunks::<R>().0.iter().enumerate() {
            upcoming.fetch::<V>(R / 2);
            for (number, &result) in butterfly(x, units).iter().enumerate() {
                to.write(start + block * R + number, result);
            }
        }
    }

    /// Takes any odd radix, as [`butterfly`] does a small one, for two pairs of opposite results at a time.
    #[inline(always)]
    fn looped<V: Reals<Element = T>>(&self, x: &mut [Lanes<V>], upcoming: &mut Upcoming) {
        let (radix, part, half) = (self.radix, self.part, self.radix / 2);
        let mut folded = [MaybeUninit::<[Lanes<V>; 2]>::uninit(); MOST_LOOPED / 2];
        for block in x.chunks_exact_mut(radix * part) {
            for (at, twiddles) in self.twiddles.chunks_exact(radix - 1).enumerate() {
                let (first, mut total) = (block[at], block[at]);
                for (other, slot) in (1..=half).zip(&mut folded) {
                    let pair =
                        block[at + other * part].sum_and_difference(block[at + (radix - other) * part]);
                    total = total.add(slot.write(pair)[0]);
                }
                block[at] = total;
                for (step, units) in self.units.as_chunks::<2>().0.chunks_exact(half).enumerate() {
                    upcoming.fetch::<V>(2);
                    let (mut even, mut odd) = ([first; 2], [first.zero(); 2]);
                    for (pair, units) in folded.iter().zip(units) {
                        // SAFETY: the first `half` have just been written.
                        let [sum, difference] = unsafe { pair.assume_init() };
                        for own in 0..2 {
                            even[own] = even[own].plus_scaled([units[own].re; 2], sum);
                            odd[own] = odd[own].plus_scaled([units[own].im; 2], difference);
                        }
                    }
                    for own in 0..2 {
                        let (number, [behind, ahead]) = (2 * step + 1 + own, even[own].with_turned(odd[own]));
                        if number <= half {
                            for (number, result) in [(number, ahead), (radix - number, behind)] {
                                block[at + number * part] =
                                    if at == 0 { result } else { result.times(twiddles[number - 1]) };
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn four<V: Reals>([a, b, c, d]: [Lanes<V>; 4]) -> [Lanes<V>; 4] {
    let ([ac, a_c], [bd, b_d]) = (a.sum_and_difference(c), b.sum_and_difference(d));
    let ([first, third], [second, fourth]) = (ac.sum_and_difference(bd), a_c.with_turned(b_d));
    [first, second, third, fourth]
}

/// Transforms a few numbers, given the powers of their root of unity.
#[inline(always)]
fn butterfly<T: Float, V: Reals<Element = T>, const R: usize>(
    x: [Lanes<V>; R],
    units: [Complex<T>; R],
) -> [Lanes<V>; R] {
    let mut y = x;
    match x[..] {
        [a, b] => y.copy_from_slice(&a.sum_and_difference(b)),
        [a, b, c, d] => y.copy_from_slice(&four([a, b, c, d])),
        [a, b, c, d, e, f, g, h] => {
            let (even, odd, side) = (four([a, c, e, g]), four([b, d, f, h]), T::of(FRAC_1_SQRT_2));
            // An eighth of a turn is `(1 - i) / √2`, and three are `-(1 + i) / √2`.
            let (eighth, three) = (odd[1].with_turned(odd[1])[0], odd[3].with_turned(odd[3])[1]);
            let ([y0, y4], [y2, y6]) = (even[0].sum_and_difference(odd[0]), even[2].with_turned(odd[2]));
            let (y1, y5) = (even[1].plus_scaled([side; 2], eighth), even[1].plus_scaled([-side; 2], eighth));
            let (y3, y7) = (even[3].plus_scaled([-side; 2], three), even[3].plus_scaled([side; 2], three));
            y.copy_from_slice(&[y0, y1, y2, y3, y4, y5, y6, y7]);
        }
        // Opposite inputs share their cosines, and opposite results their sums.
        _ => {
            for own in 1..R / 2 + 1 {
                let (mut even, mut odd) = (x[0], x[1].sub(x[R - 1]).scaled([units[own].im; 2]));
                for other in 1..R / 2 + 1 {
                    let unit = units[own * other % R];
                    even = even.plus_scaled([unit.re; 2], x[other].add(x[R - other]));
                    if other > 1 {
                        odd = odd.plus_scaled([unit.im; 2], x[other].sub(x[R - other]));
                    }
                }
                y[0] = y[0].add(x[own].add(x[R - own]));
                [y[R - own], y[own]] = even.with_turned(odd);
            }
        }
    }
    y
}
