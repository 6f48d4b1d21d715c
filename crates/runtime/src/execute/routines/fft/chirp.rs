//! Bluestein's algorithm: a transform of any length as a convolution with a chirp, by two transforms of a convenient one.

use num_complex::{Complex, Complex64};
use rustfft::FftPlanner;

use super::Float;
use super::passes::{Passes, root};
use super::registers::Lanes;
use crate::execute::routines::shuffles::Reals;

pub(super) struct Chirp<T> {
    chirp: Vec<Complex<T>>,
    /// The transform of the filter, scaled for the way back, with the place of each of its frequencies in the passes' results.
    filter: Vec<(Complex<T>, u32)>,
    results: usize,
}

impl<T: Float> Chirp<T> {
    /// Plans for the first `results` frequencies, and returns the passes that are to run after each of the first two steps.
    pub(super) fn new(length: usize, results: usize) -> (Self, Passes<T>) {
        let fitting = |odd: usize| odd * (length + results - 1).div_ceil(odd).next_power_of_two();
        let padded = fitting(1).min(fitting(3)).min(fitting(5)).min(fitting(7));
        let passes = Passes::new(padded, false).expect("its factors are small");
        let chirp = |at: usize| root::<f64>(at * at, 2 * length);
        let mut filter = vec![Complex64::ZERO; padded];
        (0..results).for_each(|at| filter[at] = chirp(at).conj());
        (1..length).for_each(|at| filter[padded - at] = chirp(at).conj());
        FftPlanner::new().plan_fft_forward(padded).process(&mut filter);
        let narrow = |z: Complex64| Complex::new(T::of(z.re), T::of(z.im));
        let filter =
            filter.iter().enumerate().map(|(at, z)| (narrow(z / padded as f64), passes.place(at) as u32));
        (
            Self { chirp: (0..length).map(chirp).map(narrow).collect(), filter: filter.collect(), results },
            passes,
        )
    }

    /// Returns the length of the convolution. The tile has two parts of that length.
    pub(super) fn padded(&self) -> usize {
        self.filter.len()
    }

    /// The first step, which prepares the tile's first part.
    #[inline(always)]
    pub(super) fn modulate<V: Reals<Element = T>>(&self, tile: &mut [Lanes<V>]) {
        for (x, &factor) in tile.iter_mut().zip(&self.chirp) {
            *x = x.times(factor);
        }
        let zero = tile[0].zero();
        tile[self.chirp.len()..self.padded()].fill(zero);
    }

    /// The second step, which prepares the second part from the first.
    #[inline(always)]
    pub(super) fn filter<V: Reals<Element = T>>(&self, tile: &mut [Lanes<V>]) {
        let (first, second) = tile.split_at_mut(self.padded());
        for (x, &(factor, place)) in second.iter_mut().zip(&self.filter) {
            *x = first[place as usize].times(factor);
        }
    }

    /// The last step, which leaves the results in order at the start of the tile.
    #[inline(always)]
    pub(super) fn demodulate<V: Reals<Element = T>>(&self, tile: &mut [Lanes<V>]) {
        let (first, second) = tile.split_at_mut(self.padded());
        for (at, (x, &factor)) in first[..self.results].iter_mut().zip(&self.chirp).enumerate() {
            // A second forward transform is the inverse one, read backwards.
            let (_, place) = self.filter[if at == 0 { 0 } else { self.padded() - at }];
            *x = second[place as usize].times(factor);
        }
    }
}
