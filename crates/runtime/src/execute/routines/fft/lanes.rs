//! Many transforms at once, one in each lane. Every kind is brought to a complex one that goes forwards:
//!
//! | Transform | Is |
//! | --- | --- |
//! | Inverse | The forward one, read backwards |
//! | Real, of even length | A complex one of the signal's pairs, whose results are then taken apart |
//! | Real, of odd length | A complex one that leaves out the conjugates |
//! | The inverse of that | Hartley's transform, which is its own inverse, and the difference of a real transform's parts |
//!
//! Two real signals never share a complex transform, since each would then get the other's errors and NaNs.

use num_complex::Complex;

use super::chirp::Chirp;
use super::columns::Columns;
use super::passes::{Passes, root};
use super::registers::Lanes;
use super::upcoming::Upcoming;
use super::{Float, Transform};
use crate::execute::routines::shuffles::Reals;

pub(super) struct InLanes<T> {
    transform: Transform,
    passes: Passes<T>,
    /// This is there if the length has large prime factors.
    chirp: Option<Chirp<T>>,
    /// For the first half of a real signal's spectrum, where the complex transform leaves each element, and whether it
    /// leaves the conjugate instead.
    spectrum: Vec<(u32, bool)>,
    /// The factors that take the transform of a real signal's pairs apart, or put it together.
    twists: Vec<Complex<T>>,
    /// For each real number of the result, the register of the tile that holds it, which is yet to be multiplied by `scale`.
    pub sources: Vec<u32>,
    /// For each element of the tile, which element of a complex result it is.
    pub targets: Vec<u32>,
    pub scale: T,
}

impl<T: Float> InLanes<T> {
    pub(super) fn new(transform @ Transform { length, is_real, is_inverse }: Transform) -> Self {
        let (is_paired, is_odd) = (is_real && length % 2 == 0, is_real && length % 2 == 1);
        let count = if is_paired { length / 2 } else { length };
        let (chirp, passes) = match Passes::new(count, is_odd) {
            Some(passes) => (None, passes),
            None => {
                let (chirp, passes) = Chirp::new(count, if is_odd { length / 2 + 1 } else { count });
                (Some(chirp), passes)
            }
        };
        let place = |at: usize| (if chirp.is_some() || at == count { at } else { passes.place(at) }) as u32;
        let held = |at: usize| match is_odd && chirp.is_none() && !passes.computes(at) {
            true => (place(length - at), true),
            false => (place(at), false),
        };
        let spectrum: Vec<_> = (0..if is_real { length / 2 + 1 } else { 0 }).map(held).collect();
        let both = |place: u32| [2 * place, 2 * place + 1];
        let sources: Vec<u32> = match (is_inverse, is_real) {
            (false, false) => (0..count).map(place).flat_map(both).collect(),
            (false, true) => spectrum.iter().flat_map(|it| both(it.0)).collect(),
            (true, _) if is_odd => (0..length)
                .map(|at| (spectrum[at.min(length - at)], at > length / 2))
                .map(|((place, is_conjugate), is_late)| 2 * place + u32::from(is_conjugate != is_late))
                .collect(),
            (true, _) => (0..count).map(|at| place((count - at) % count)).flat_map(both).collect(),
        };
        let mut targets = vec![0; if is_real { 0 } else { count }];
        (0..targets.len()).for_each(|at| targets[sources[2 * at] as usize / 2] = at as u32);
        let twist = |at: usize| {
            let Complex { re, im } = root::<T>(at, length);
            Complex::new(im, if is_inverse { re } else { -re })
        };
        let twists = (0..if is_paired { count / 2 + 1 } else { 0 }).map(twist).collect();
        let scale = T::of(if is_inverse { 1.0 / count as f64 } else { 1.0 });
        Self { transform, passes, chirp, spectrum, twists, sources, targets, scale }
    }

    /// Returns the number of elements in a tile.
    pub(super) fn elements(&self) -> usize {
        match &self.chirp {
            Some(chirp) => 2 * chirp.padded(),
            None if self.twists.is_empty() => self.transform.length,
            None => self.transform.length / 2 + 1,
        }
    }

    /// Transforms a tile that starts with the input's real numbers, one in each register. With `columns`, it reads the input
    /// and writes the result itself.
    #[inline(always)]
    pub(super) fn transform<V: Reals<Element = T>>(
        &self,
        tile: &mut [Lanes<V>],
        columns: Option<Columns<T>>,
        mut upcoming: Upcoming,
    ) {
        let Transform { length, is_inverse, is_real } = self.transform;
        let (half, is_paired, one) = (length / 2, !self.twists.is_empty(), T::one());
        // The first and the last pass move the columns if they can, so that their arithmetic hides the wait for memory.
        let moved = self.passes.can_move_columns().map(|can| columns.filter(|_| can && self.chirp.is_none()));
        if let (Some(columns), None) = (columns, moved[0]) {
            for (element, x) in tile[..length].iter_mut().enumerate() {
                *x = columns.read(element);
            }
        }
        // The imaginary parts that a real signal's spectrum cannot have are ignored.
        if is_paired && is_inverse {
            (tile[0], tile[half]) = (Lanes::real(tile[0].re), Lanes::real(tile[half].re));
            self.untwist(tile, |at| at);
        } else if is_real && is_inverse {
            tile[0] = Lanes::real(tile[0].re);
            for at in 1..=half {
                let Lanes { re, im } = tile[at].with_turned(tile[at])[1];
                (tile[at], tile[length - at]) = (Lanes::real(re), Lanes::real(im));
            }
        } else if is_real && !is_paired {
            for at in (0..length).rev() {
                tile[at] = Lanes::real(if at % 2 == 0 { tile[at / 2].re } else { tile[at / 2].im });
            }
        }
        // This is a loop so that the passes are inlined once.
        for round in 0..1 + usize::from(self.chirp.is_some()) {
            match &self.chirp {
                Some(chirp) if round == 0 => chirp.modulate(tile),
                Some(chirp) => chirp.filter(tile),
                None => {}
            }
            self.passes.run(&mut tile[round * self.elements() / 2..], moved, &mut upcoming);
        }
        if let Some(chirp) = &self.chirp {
            chirp.demodulate(tile);
        }
        if let (Some(columns), None) = (columns, moved[1]) {
            for (place, &x) in tile[..length].iter().enumerate() {
                columns.write(place, x);
            }
        } else if is_paired && !is_inverse {
            tile[half] = tile[0];
            self.untwist(tile, |at| self.spectrum[at].0 as usize);
        } else if is_real && !is_paired {
            tile[0] = Lanes::real(tile[0].re);
            for &(place, is_conjugate) in &self.spectrum[1..] {
                let x = &mut tile[place as usize];
                if is_inverse {
                    *x = x.with_turned(*x)[1];
                } else if is_conjugate {
                    *x = x.scaled([one, -one]);
                }
            }
        }
    }

    /// Turns the transform of a real signal's pairs into the signal's own, or back.
    #[inline(always)]
    fn untwist<V: Reals<Element = T>>(&self, tile: &mut [Lanes<V>], place: impl Fn(usize) -> usize) {
        let (count, half, one) = (self.transform.length / 2, T::of(0.5), T::one());
        for (at, &twist) in self.twists.iter().enumerate() {
            let (low, high) = (place(at), place(count - at));
            let (a, b) = (tile[low].scaled([half; 2]), tile[high]);
            let (even, odd) = (a.plus_scaled([half, -half], b), a.plus_scaled([-half, half], b).times(twist));
            tile[low] = even.add(odd);
            tile[high] = even.sub(odd).scaled([one, -one]);
        }
    }
}
