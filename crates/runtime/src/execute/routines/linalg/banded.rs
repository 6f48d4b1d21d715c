//! Tridiagonal systems, by elimination with partial pivoting.

use super::cpu::{Cpu, in_vectors};
use super::matrix::Aligned;
use super::scalar::{CHUNK, Real, Scalar, add_scaled, divide, largest, one_at_a_time, size};
use crate::execute::routines::transpose::transpose;

/// `lower[0]` and the last of `upper` are not read. `x` has a row for each equation, and starts as the right-hand sides.
/// Fails with the position of the first pivot that is zero, counted from 1, unless such a pivot `is_perturbed`.
#[inline(always)]
pub(super) fn solve<T: Scalar>(
    [lower, diagonal, upper]: [&mut [T]; 3],
    x: &mut [T],
    is_perturbed: bool,
) -> Result<(), usize> {
    let (order, width) = (diagonal.len(), x.len() / diagonal.len());
    upper[order - 1] = T::ZERO;
    // Swapping rows fills a second diagonal above the first, which takes the place of the lower one.
    for (row, next) in (0..order).zip(1..order) {
        let (own, later) = x[row * width..][..2 * width].split_at_mut(width);
        let mut rows = [[diagonal[row], upper[row], T::ZERO], [lower[next], diagonal[next], upper[next]]];
        if rows[1][0].size() > rows[0][0].size() {
            rows.swap(0, 1);
            own.swap_with_slice(later);
        }
        let [pivot, other] = rows;
        let factor = if other[0] == T::ZERO { T::ZERO } else { pivot[0].divider()(other[0]) };
        [diagonal[row], upper[row], lower[row]] = pivot;
        (diagonal[next], upper[next]) = (other[1] - factor * pivot[1], other[2] - factor * pivot[2]);
        add_scaled(later, -factor, own);
    }
    let nudge = match diagonal.iter().position(|&pivot| pivot == T::ZERO) {
        _ if is_perturbed => [&lower[..order - 1], diagonal, upper]
            .map(|it| largest(it).into())
            .into_iter()
            .fold(0.0, f64::max),
        Some(row) => return Err(row + 1),
        None => 0.0,
    };
    for row in (0..order).rev() {
        let (own, later) = x[row * width..].split_at_mut(width);
        for (factor, solved) in [upper[row], lower[row]].into_iter().zip(later.chunks(width.max(1))) {
            add_scaled(own, -factor, solved);
        }
        let (mut pivot, least) = (diagonal[row], T::Real::LEAST_NORMAL);
        let mut step = (T::Real::EPSILON * nudge).max(least).copysign(pivot.wide().re);
        while is_perturbed && size(pivot) <= largest(own).into() * least && step.is_finite() {
            (pivot, step) = (pivot + T::of(step), 2.0 * step);
        }
        divide(own, pivot);
    }
    Ok(())
}

/// A batch of at least this many systems is solved side by side, unless they have so many right-hand sides that those fill vectors.
pub(super) const MANY: usize = 8;
/// So many numbers of a system are copied at most, since those copies are not part of the workspace.
pub(super) const MOST_NUMBERS_IN_LANES: usize = 1 << 16;

/// Does what [`solve`] does, for real systems of this `order`, with one in each lane. A single one waits for each division.
/// The inputs are the three diagonals and the right-hand sides, and the outputs are what is left of those and `info`.
pub(super) fn solve_in_lanes<T: Real>(cpu: Cpu, order: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) {
    let inputs: [&[T]; 4] = std::array::from_fn(|part| bytemuck::cast_slice(inputs[part]));
    let systems = inputs[0].len() / order;
    let lengths = inputs.map(|input| input.len() / systems);
    let mut tiles = lengths.map(|length| Aligned::<T>::zeros(length * CHUNK));
    for first in (0..systems).step_by(CHUNK) {
        let count = CHUNK.min(systems - first);
        for ((tile, input), length) in tiles.iter_mut().zip(inputs).zip(lengths) {
            let own = &input[first * length..][..count * length];
            // SAFETY: the CPU has the instruction set, and the tile has a chunk for each number of a system.
            unsafe {
                transpose(
                    cpu.isa,
                    own.as_ptr(),
                    [1, length as isize],
                    tile.as_mut_ptr(),
                    CHUNK as isize,
                    [length, count],
                )
            };
        }
        let [lower, diagonal, upper, x] = tiles.each_mut().map(|tile| tile.as_chunks_mut().0);
        let failures = in_vectors!(cpu, solve_tile([lower, diagonal, upper], x));
        for ((tile, output), length) in tiles.iter().zip(&mut *outputs).zip(lengths) {
            if !output.is_empty() {
                let own = &mut bytemuck::cast_slice_mut::<_, T>(output)[first * length..][..count * length];
                // SAFETY: as above.
                unsafe {
                    transpose(
                        cpu.isa,
                        tile.as_ptr(),
                        [1, CHUNK as isize],
                        own.as_mut_ptr(),
                        length as isize,
                        [count, length],
                    )
                };
            }
        }
        bytemuck::cast_slice_mut(outputs[4])
            .iter_mut()
            .skip(first)
            .zip(failures)
            .for_each(|(info, failure): (&mut i32, _)| *info = failure);
    }
}

#[inline(always)]
fn solve_tile<T: Real>(
    [lower, diagonal, upper]: [&mut [[T; CHUNK]]; 3],
    x: &mut [[T; CHUNK]],
) -> [i32; CHUNK] {
    /// Makes a chunk from the formula for a lane.
    macro_rules! lanes {
        ($lane:ident => $formula:expr) => {{
            let mut chunk = [T::ZERO; CHUNK];
            for $lane in 0..CHUNK {
                chunk[$lane] = $formula;
            }
            one_at_a_time();
            chunk
        }};
    }
    let (order, width, zeros) = (diagonal.len(), x.len() / diagonal.len(), [T::ZERO; CHUNK]);
    upper[order - 1] = zeros;
    for (row, next) in (0..order).zip(1..order) {
        let (own, later) = ([diagonal[row], upper[row], zeros], [lower[next], diagonal[next], upper[next]]);
        macro_rules! swapped {
            ($own:expr, $later:expr) => {{
                let (first, second) = ($own, $later);
                let swaps = |lane: usize| later[0][lane].size() > own[0][lane].size();
                (
                    lanes!(lane => if swaps(lane) { second[lane] } else { first[lane] }),
                    lanes!(lane => if swaps(lane) { first[lane] } else { second[lane] }),
                )
            }};
        }
        let [(pivot, below), (beside, middle), (beyond, last)] =
            [swapped!(own[0], later[0]), swapped!(own[1], later[1]), swapped!(own[2], later[2])];
        let quotient = lanes!(lane => below[lane] / pivot[lane]);
        let factor = lanes!(lane => if below[lane] == T::ZERO { T::ZERO } else { quotient[lane] });
        (diagonal[row], upper[row], lower[row]) = (pivot, beside, beyond);
        diagonal[next] = lanes!(lane => middle[lane] - factor[lane] * beside[lane]);
        upper[next] = lanes!(lane => last[lane] - factor[lane] * beyond[lane]);
        for at in row * width..next * width {
            let (kept, rest) = swapped!(x[at], x[at + width]);
            (x[at], x[at + width]) = (kept, lanes!(lane => rest[lane] - factor[lane] * kept[lane]));
        }
    }
    let mut failures = [0; CHUNK];
    for row in (0..order).rev() {
        let (pivot, factors) = (diagonal[row], [upper[row], lower[row]]);
        for lane in 0..CHUNK {
            failures[lane] = if pivot[lane] == T::ZERO { row as i32 + 1 } else { failures[lane] };
        }
        for at in row * width..(row + 1) * width {
            let mut rest = x[at];
            for (distance, factor) in (1..order - row).zip(&factors) {
                let solved = x[at + distance * width];
                rest = lanes!(lane => rest[lane] - factor[lane] * solved[lane]);
            }
            x[at] = lanes!(lane => rest[lane] / pivot[lane]);
        }
    }
    failures
}
