//! Triangular solves for a few vectors. They read each element of the matrix once, so copying it would double their time.

use std::ops::Range;

use num_complex::{Complex32, Complex64};

use super::cpu::Cpu;
use super::matrix::{ViewMut, has_dense_rows};
use super::product::Factor;
use super::scalar::{CHUNK, Scalar, add_scaled, dot};
use super::stopping::{stop_if_cancelled, stoppable};
use super::triangular::Triangle;
use super::{Linalg, Routine};
use crate::execute::routines::Isa;
use crate::execute::routines::shuffles::{MOST_LANES, Reals};
use crate::execute::routines::simd::{Floats, InRegisters, Vectorized, with_vectors};
use crate::tensor::DType;

/// Up to this many right-hand sides are solved as vectors.
pub(super) const FEW: usize = 4;

/// Replaces `b` by the `x` for which `a x = b`.
pub(super) fn solve_vectors<T: Scalar>(cpu: Cpu, a: Factor<T>, triangle: Triangle, mut b: ViewMut<T>) {
    if b.is_empty() {
        return;
    }
    if let Some(vectors) = b.view_mut().reversed_axes().into_slice() {
        return solve_dense(cpu, a, triangle, vectors);
    }
    let mut vectors = Vec::with_capacity(b.len());
    b.columns().into_iter().for_each(|column| vectors.extend((0..column.len()).map(|row| column[row])));
    solve_dense(cpu, a, triangle, &mut vectors);
    for (mut column, solved) in b.columns_mut().into_iter().zip(vectors.chunks_exact(a.view.nrows())) {
        solved.iter().enumerate().for_each(|(row, &x)| column[row] = x);
    }
}

fn solve_dense<T: Scalar>(cpu: Cpu, a: Factor<T>, triangle: Triangle, vectors: &mut [T]) {
    let (order, by_rows) = (a.view.nrows(), has_dense_rows(&a.view));
    let lines = if by_rows { a.view } else { a.view.reversed_axes() };
    assert!(has_dense_rows(&lines) && lines.ncols() == order && vectors.len().is_multiple_of(order));
    let lines = Lines { first: lines.as_ptr(), stride: lines.strides()[0], order };
    // SAFETY: the CPU has the instruction set, and the lines are those of the view.
    unsafe { Substitution { lines, by_rows, triangle, vectors }.solve(cpu.isa, a.is_conjugated) }
}

/// Runs the problems of a triangular solve for one vector, and returns whether the routine is that. An implicit solver does
/// little else, and the general way to the algorithm takes as long as a small one does.
///
/// # Safety
/// As for [`Linalg::run`].
pub(super) unsafe fn run_single_vectors(
    linalg: &Linalg,
    pointers: &[*mut u8],
    problems: Range<usize>,
) -> bool {
    unsafe fn run<T: Scalar>(
        isa: Isa,
        arrays: [*mut u8; 3],
        problems: Range<usize>,
        order: usize,
        how: (bool, Triangle, bool),
    ) {
        let ([a, b, x], (by_rows, triangle, is_conjugated)) = (arrays.map(|array| array.cast::<T>()), how);
        for problem in problems {
            // SAFETY: these are the problem's parts of the three arrays.
            unsafe {
                let lines = Lines { first: a.add(problem * order * order), stride: order as isize, order };
                let vectors = std::slice::from_raw_parts_mut(x.add(problem * order), order);
                vectors.as_mut_ptr().copy_from(b.add(problem * order), order);
                Substitution { lines, by_rows, triangle, vectors }.solve(isa, is_conjugated);
            }
        }
    }
    let (Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint }, [a, b]) =
        (linalg.routine, &linalg.inputs[..])
    else {
        return false;
    };
    if b.shape[usize::from(left_side)] != 1 || a.shape[0] == 0 {
        return false;
    }
    let run = match a.dtype {
        DType::F32 => run::<f32>,
        DType::F64 => run::<f64>,
        DType::C64 => run::<Complex32>,
        _ => run::<Complex64>,
    };
    // `x a = b` is `a' x' = b'`.
    let by_rows = transposed != left_side;
    let how = (by_rows, Triangle { lower: lower == by_rows, unit_diagonal }, adjoint);
    // SAFETY: passed on from the caller.
    stoppable(|| unsafe {
        run(linalg.isa, [pointers[0], pointers[1], pointers[2]], problems, a.shape[0], how)
    });
    true
}

/// The rows or the columns of a square matrix, whichever are dense.
#[derive(Clone, Copy)]
struct Lines<T> {
    first: *const T,
    stride: isize,
    order: usize,
}

struct Substitution<'a, T> {
    lines: Lines<T>,
    by_rows: bool,
    triangle: Triangle,
    vectors: &'a mut [T],
}

impl<T: Scalar> Substitution<'_, T> {
    /// # Safety
    /// The CPU has `isa`, the lines can be read, and the vectors are as long as they are.
    unsafe fn solve(self, isa: Isa, is_conjugated: bool) {
        // `dot` conjugates the rows, and `conj(a) x = b` is `a conj(x) = conj(b)`.
        let flips = T::IS_COMPLEX && is_conjugated != self.by_rows;
        let flip = |vectors: &mut [T]| vectors.iter_mut().filter(|_| flips).for_each(|x| *x = x.conj());
        flip(self.vectors);
        // SAFETY: passed on from the caller.
        unsafe { with_vectors(isa, Substitution { vectors: &mut *self.vectors, ..self }) };
        flip(self.vectors);
    }
}

impl<T: Scalar> Vectorized for Substitution<'_, T> {
    #[inline(always)]
    unsafe fn run<V: Floats>(self) {
        let Self { lines: lines @ Lines { order, .. }, by_rows, triangle, vectors } = self;
        let solve_block = match (by_rows, triangle.lower) {
            (true, true) => Lines::solve_block::<true, 1>,
            (true, false) => Lines::solve_block::<true, -1>,
            (false, true) => Lines::solve_block::<false, 1>,
            (false, false) => Lines::solve_block::<false, -1>,
        };
        // The short block is at that end of the matrix which leaves whole chunks beside the diagonal.
        let count = order.div_ceil(CHUNK);
        for step in 0..count {
            stop_if_cancelled();
            let number = if by_rows { step } else { count - 1 - step };
            let (near, far) = (number * CHUNK, order.min((number + 1) * CHUNK));
            let (own, beside) = match triangle.lower == by_rows {
                true => (near..far, 0..near),
                false => (order - far..order - near, order - near..order),
            };
            let mut rest = &mut *vectors;
            while let Some(x) = rest.split_off_mut(..order) {
                // SAFETY: the CPU has `V`, and the ranges are as the methods require.
                unsafe {
                    if by_rows && near > 0 {
                        lines.subtract_dots::<<T::Real as InRegisters>::Register<V>>(
                            own.clone(),
                            beside.clone(),
                            x,
                        );
                    }
                    solve_block(lines, own.clone(), x, triangle.unit_diagonal);
                    if !by_rows {
                        lines.subtract_multiples::<<T::Real as InRegisters>::Register<V>>(
                            own.clone(),
                            beside.clone(),
                            x,
                        );
                    }
                }
            }
        }
    }
}

/// Each unsafe method requires that the CPU has `V`, that both ranges are within the order and apart, and that `beside` is whole
/// chunks.
impl<T: Scalar> Lines<T> {
    #[inline(always)]
    fn at(self, line: usize, position: usize) -> *const T {
        self.first.wrapping_offset(line as isize * self.stride + position as isize)
    }

    /// Subtracts from each of the `own` elements of `x` its line's product with those `beside` them.
    #[inline(always)]
    unsafe fn subtract_dots<V: Reals<Element = T::Real>>(
        self,
        own: Range<usize>,
        beside: Range<usize>,
        x: &mut [T],
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if T::IS_COMPLEX {
                for line in own {
                    let part = std::slice::from_raw_parts(self.at(line, beside.start), beside.len());
                    x[line] -= dot(part, &x[beside.clone()]);
                }
                return;
            }
            let (x, zero) = (x.as_mut_ptr().cast::<T::Real>(), V::splat(T::Real::ZERO));
            for first in own.clone().step_by(V::LANES) {
                let (mut sums, count) = ([zero; MOST_LANES], V::LANES.min(own.end - first));
                for at in beside.clone().step_by(V::LANES) {
                    let (known, mut part) = (V::load(x.add(at)), self.at(first, at));
                    for (lane, sum) in sums[..V::LANES].iter_mut().enumerate() {
                        *sum = V::load(part.cast()).mul_add(known, *sum);
                        part = part.wrapping_offset(if lane + 1 < count { self.stride } else { 0 });
                    }
                }
                // Each round halves the registers, until one has a line's sum in each lane.
                macro_rules! halve {
                    ($($block:literal)*) => {$(
                        for low in 0..if $block < V::LANES { $block } else { 0 } {
                            let [a, b] = sums[low].exchange(sums[low + $block], $block);
                            sums[low] = a.add(b);
                        }
                    )*};
                }
                halve!(8 4 2 1);
                if count == V::LANES {
                    V::load(x.add(first)).sub(sums[0]).store(x.add(first));
                } else {
                    V::splat(-T::Real::ZERO).sub(sums[0]).store_first(x.add(first), count, true);
                }
            }
        }
    }

    /// Subtracts from the elements of `x` that are `beside` the `own` ones each of those times its line.
    #[inline(always)]
    unsafe fn subtract_multiples<V: Reals<Element = T::Real>>(
        self,
        own: Range<usize>,
        beside: Range<usize>,
        x: &mut [T],
    ) {
        // SAFETY: passed on from the caller.
        unsafe {
            if T::IS_COMPLEX {
                for line in own {
                    let (factor, part) =
                        (-x[line], std::slice::from_raw_parts(self.at(line, beside.start), beside.len()));
                    add_scaled(&mut x[beside.clone()], factor, part);
                }
                return;
            }
            let x = x.as_mut_ptr().cast::<T::Real>();
            for start in beside.step_by(CHUNK) {
                let mut sums = [V::splat(T::Real::ZERO); CHUNK];
                for line in own.clone() {
                    let (factor, part) = (V::splat(*x.add(line)), self.at(line, start).cast::<T::Real>());
                    for (vector, sum) in sums[..CHUNK / V::LANES].iter_mut().enumerate() {
                        *sum = V::load(part.add(vector * V::LANES)).mul_add(factor, *sum);
                    }
                }
                for (vector, &sum) in sums[..CHUNK / V::LANES].iter().enumerate() {
                    let x = x.add(start + vector * V::LANES);
                    V::load(x).sub(sum).store(x);
                }
            }
        }
    }

    /// Solves for the `own` elements, which are at most a chunk. An upper triangle is a lower one whose `STEP` is backwards.
    ///
    /// The rows are written out, so that each unknown reaches the next through a register. If this were inlined, LLVM would
    /// compute all the addresses ahead and spill them.
    #[inline(never)]
    unsafe fn solve_block<const BY_ROWS: bool, const STEP: isize>(
        self,
        own: Range<usize>,
        x: &mut [T],
        unit_diagonal: bool,
    ) {
        let corner = if STEP > 0 { own.start } else { own.end - 1 };
        let (first, x) = (self.at(corner, corner), x.as_mut_ptr().wrapping_add(corner));
        let element = |row: isize, column: isize| {
            let (line, position) = if BY_ROWS { (row, column) } else { (column, row) };
            // SAFETY: the row and the column are the block's.
            let element = unsafe { *first.offset(STEP * (line * self.stride + position)) };
            if BY_ROWS { element.conj() } else { element }
        };
        let mut known = [T::ZERO; CHUNK];
        macro_rules! rows {
            ($($row:literal)*) => {$(
                if $row == own.len() {
                    return;
                }
                // SAFETY: this is one of the `own` elements.
                let unknown = unsafe { &mut *x.offset($row * STEP) };
                let mut rest = *unknown;
                for (column, &known) in known[..$row].iter().enumerate() {
                    rest -= element($row, column as isize) * known;
                }
                known[$row] = if unit_diagonal { rest } else { element($row, $row).divide_soon(rest) };
                *unknown = known[$row];
            )*};
        }
        const { assert!(CHUNK == 16) };
        rows!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    }
}
