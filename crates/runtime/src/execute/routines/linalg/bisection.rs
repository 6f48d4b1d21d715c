//! Eigenvalues of a tridiagonal matrix without their vectors, many at a time, by counting those below a guess.

use super::cpu::{Cpu, in_vectors};
use super::reductions::Band;
use super::scalar::Real;

/// This many independent divisions hide the latency of one.
const LANES: usize = 64;

/// Fills `values` with the eigenvalues from position `first` on, in ascending order. Halving the range of their bits,
/// not of their values, finds a small one as precisely as a large one.
pub(super) fn eigenvalues<R: Real>(cpu: Cpu, band: &Band, first: usize, values: &mut [R]) {
    let reach = |values: &[f64]| values.iter().fold(0.0, |reach: f64, x| reach.max(x.abs()));
    let bound = R::of(1.0 + reach(&band.diagonal) + 3.0 * reach(&band.beside)).ordinal();
    let beside = std::iter::once(&0.0).chain(&band.beside);
    let rows: Vec<[R; 2]> = band.diagonal.iter().zip(beside).map(|(&d, &e)| [R::of(d), R::of(e)]).collect();
    let work = 8 * 8 * size_of::<R>() * rows.len() * values.len();
    cpu.share(work, values.chunks_mut(LANES).enumerate(), |cpu, (part, values)| {
        let first = first + part * LANES;
        match values.len() {
            ..=16 => in_vectors!(cpu, bisect::<R, 16>(&rows, bound, first, values)),
            _ => in_vectors!(cpu, bisect::<R, LANES>(&rows, bound, first, values)),
        }
    });
}

#[inline(always)]
fn bisect<R: Real, const N: usize>(rows: &[[R; 2]], bound: i64, first: usize, values: &mut [R]) {
    let (mut low, mut high, least) = ([-bound; N], [bound; N], R::of(R::LEAST_NORMAL));
    for _ in 0..=(2 * bound as u64).ilog2() {
        let middle: [i64; N] = std::array::from_fn(|lane| low[lane].midpoint(high[lane]));
        let (guesses, mut pivots, mut counts) = (middle.map(R::from_ordinal), [R::ONE; N], [R::ZERO; N]);
        // As many eigenvalues are below the guess as the shifted matrix has negative pivots.
        for &[diagonal, beside] in rows {
            for lane in 0..N {
                let pivot = (diagonal - guesses[lane]) - beside * (beside / pivots[lane]);
                counts[lane] += if pivot < R::ZERO { R::ONE } else { R::ZERO };
                pivots[lane] = if pivot == R::ZERO { least } else { pivot };
            }
        }
        for lane in 0..N {
            let is_above = counts[lane].into() > (first + lane) as f64;
            *(if is_above { &mut high[lane] } else { &mut low[lane] }) = middle[lane];
        }
    }
    values.iter_mut().zip(low).for_each(|(value, low)| *value = R::from_ordinal(low));
}

/// Fills `values` in descending order. They are the upper half of the eigenvalues of a matrix that has the whole band
/// beside a diagonal of zeros.
pub(super) fn singular_values<R: Real>(cpu: Cpu, band: &Band, values: &mut [R]) {
    let beside = itertools::interleave(&band.diagonal, &band.beside).copied().collect();
    eigenvalues(cpu, &Band { diagonal: vec![0.0; 2 * values.len()], beside }, values.len(), values);
    // The tiny number that stands in for a pivot of zero may come out in place of a singular value of zero.
    values.iter_mut().filter(|value| (**value).into() <= R::LEAST_NORMAL).for_each(|value| *value = R::ZERO);
    values.reverse();
}
