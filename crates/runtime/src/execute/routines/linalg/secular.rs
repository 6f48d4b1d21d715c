//! The secular equation `1 + Σ weight / (pole - root) = 0`, whose roots are the eigenvalues of a diagonal matrix that has
//! had a matrix of rank one added. A root is kept as its offset from the nearer pole, so that no difference cancels.

use super::scalar::total;

/// Most equations are short, so their chunks are too.
pub(super) const CHUNK: usize = 8;

/// Interpolation converges in a few steps. After this many, the bracket is only halved.
const MOST_INTERPOLATIONS: usize = 30;

/// A secular equation. Its arrays are padded to whole chunks, with poles of no weight.
pub(super) struct Equation {
    /// The poles are these values, or else their squares.
    pub values: Vec<f64>,
    pub is_squared: bool,
    pub weights: Vec<f64>,
    /// The residual that a root may leave, relative to the sum's terms.
    pub tolerance: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Root {
    pub origin: usize,
    pub offset: f64,
}

impl Equation {
    /// Computes each pole's distance from the one at `origin`.
    #[inline(always)]
    pub(crate) fn gaps(&self, origin: usize, gaps: &mut [f64]) {
        let from = self.values[origin];
        for (gap, &value) in gaps.iter_mut().zip(&self.values) {
            *gap = (value - from) * if self.is_squared { value + from } else { 1.0 };
        }
    }

    /// Returns the root on the scale of `values`.
    pub(crate) fn value(&self, Root { origin, offset }: Root) -> f64 {
        let from = self.values[origin];
        if self.is_squared { (from * from + offset).sqrt() } else { from + offset }
    }

    /// The sums of the terms below and above `offset`, and of their slopes.
    #[inline(always)]
    fn sums(&self, gaps: &[f64], offset: f64) -> [f64; 4] {
        let [mut below, mut above, mut slopes_below, mut slopes_above] = [[0.0; CHUNK]; 4];
        for (gaps, weights) in gaps.as_chunks::<CHUNK>().0.iter().zip(self.weights.as_chunks::<CHUNK>().0) {
            for lane in 0..CHUNK {
                let reciprocal = 1.0 / (gaps[lane] - offset);
                let term = weights[lane] * reciprocal;
                let (low, high) = if reciprocal < 0.0 { (term, 0.0) } else { (0.0, term) };
                below[lane] += low;
                above[lane] += high;
                slopes_below[lane] += low * reciprocal;
                slopes_above[lane] += high * reciprocal;
            }
        }
        [total(below), total(above), total(slopes_below), total(slopes_above)]
    }

    /// Finds the root just above the pole `own`, whose neighbours are `before` and `after`.
    #[inline(always)]
    pub(crate) fn root(&self, own: usize, [before, after]: [Option<usize>; 2], gaps: &mut [f64]) -> Root {
        let Some(mut other) = after.or(before) else {
            return Root { origin: own, offset: self.weights[own] };
        };
        self.gaps(own, gaps);
        let reach = after.map_or_else(|| self.weights.iter().sum(), |after| gaps[after] / 2.0);
        let (mut origin, mut offset, mut bracket) = (own, reach, [0.0, reach]);
        // The origin's term is kept apart, since it may dwarf the others.
        gaps[own] = f64::INFINITY;
        let mut sums = self.sums(gaps, offset);
        if after.is_some() && 1.0 + sums[0] + sums[1] < self.weights[own] / offset {
            (origin, other, offset, bracket) = (other, own, -reach, [-reach, 0.0]);
            self.gaps(origin, gaps);
            gaps[origin] = f64::INFINITY;
            sums = self.sums(gaps, offset);
        }
        let (weight, gap, mut keeps_weight, mut previous) = (self.weights[origin], gaps[other], true, 0.0);
        for step in 0.. {
            let ([below, above, slope_below, slope_above], near) = (sums, weight / offset);
            let excess = 1.0 + below + above - near;
            if excess.abs() <= self.tolerance * (1.0 - below + above + near.abs()) {
                break;
            }
            bracket[usize::from(excess > 0.0)] = offset;
            keeps_weight ^= excess * previous > 0.0 && excess.abs() > 0.1 * f64::abs(previous);
            previous = excess;
            // The sum is modelled by two poles. The origin keeps its own weight, or else takes on the slope of its
            // whole side.
            let (slope_near, slope_far) = match offset > 0.0 {
                _ if keeps_weight || after.is_none() => (0.0, slope_below + slope_above),
                true => (slope_below, slope_above),
                false => (slope_above, slope_below),
            };
            let (own_weight, distance) = (weight + slope_near * offset * offset, gap - offset);
            let constant = 1.0 + below + above + slope_near * offset - slope_far * distance;
            let linear = constant * gap + own_weight + slope_far * distance * distance;
            let spread = (linear * linear - 4.0 * constant * own_weight * gap).abs().sqrt();
            let larger = (linear + spread.copysign(linear)) / 2.0;
            let is_inside = |x: &f64| bracket[0] < *x && *x < bracket[1];
            let interpolated = [own_weight * gap / larger, larger / constant].into_iter().find(is_inside);
            let halved = || match step < MOST_INTERPOLATIONS {
                true => bracket[0].midpoint(bracket[1]),
                false => f64::from_bits(bracket[0].abs().to_bits().midpoint(bracket[1].abs().to_bits()))
                    .copysign(offset),
            };
            let next = interpolated.filter(|_| step < MOST_INTERPOLATIONS).unwrap_or_else(halved);
            if !is_inside(&next) {
                break;
            }
            (offset, sums) = (next, self.sums(gaps, next));
        }
        Root { origin, offset }
    }
}
