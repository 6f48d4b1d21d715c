//! Products of blocks, on the microkernels. A complex one is a real one of twice the depth and twice the width.

use std::cell::RefCell;

use ndarray::{Axis, s};

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, ROWS, View, ViewMut, conjugate, copy, has_dense_rows};
use super::scalar::{Scalar, add_scaled, dot};
use super::stopping::stop_if_cancelled;
use crate::execute::routines::microkernel::{Panel, Segment, Strip, TILE_ROWS};
use crate::execute::routines::table::{microkernels, panel_bytes};
use crate::execute::routines::{Arithmetic, CACHE_LINE};

/// A packed block of the right operand is at most `DEPTH` real numbers deep and `WIDTH_BYTES` wide.
const DEPTH: usize = 256;
const WIDTH_BYTES: usize = 1024;
/// This many rows of the left operand meet each panel before the next one.
const BAND: usize = 8 * TILE_ROWS;
/// A deeper product with a small result is summed in halves, since adding many blocks in a row loses precision.
const DEEPEST: usize = 64 * DEPTH;
/// Such a product is computed this many results at a time, which bounds the memory for its partial sums. They cannot come
/// from the workspace, whose size compiled files have fixed.
const MOST_HALVED: usize = 1 << 16;
const PACKED_BYTES: usize = DEPTH * WIDTH_BYTES;

thread_local! {
    /// This holds a packed block, and a band of a left operand whose rows are not dense.
    static STAGING: RefCell<Vec<u8>> = RefCell::new(vec![0; CACHE_LINE + PACKED_BYTES + BAND * DEPTH * 8]);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Update {
    Set,
    Subtract,
}

#[derive(Clone, Copy)]
pub(super) struct Factor<'a, T> {
    pub view: View<'a, T>,
    pub is_conjugated: bool,
}

impl<'a, T> From<View<'a, T>> for Factor<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self { view, is_conjugated: false }
    }
}

impl<'a, T: Scalar> Factor<'a, T> {
    pub(crate) fn adjoint(view: View<'a, T>) -> Self {
        Self { view: view.reversed_axes(), is_conjugated: true }
    }

    pub(crate) fn with(self, view: View<'a, T>) -> Self {
        Self { view, ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        self.with(self.view.reversed_axes())
    }

    fn halves(self, axis: Axis) -> [Self; 2] {
        let (first, second) = self.view.split_at(axis, self.view.len_of(axis) / 2);
        [self.with(first), self.with(second)]
    }
}

/// Computes `c = a b`, or `c -= a b`. The order of each sum does not depend on the threads.
pub(super) fn multiply<T: Scalar>(cpu: Cpu, c: ViewMut<T>, update: Update, a: Factor<T>, b: Factor<T>) {
    assert_eq!((a.view.dim(), b.view.ncols()), ((c.nrows(), b.view.nrows()), c.ncols()));
    let deepest = DEEPEST.max(c.nrows() + c.ncols());
    if a.view.ncols() <= deepest {
        return in_one_sum(cpu, c, update, a, b);
    }
    let halvings = a.view.ncols().div_ceil(deepest).next_power_of_two().ilog2() as usize;
    let mut spare = vec![T::ZERO; c.len().min(MOST_HALVED) * halvings];
    in_halves(cpu, c, update, a, b, deepest, &mut spare)
}

fn in_one_sum<T: Scalar>(cpu: Cpu, mut c: ViewMut<T>, update: Update, a: Factor<T>, b: Factor<T>) {
    match c.dim() {
        _ if c.is_empty() || a.view.is_empty() => return c.map_inplace(|c| update.apply(c, T::ZERO)),
        (_, 1) => return times_vector(cpu, c, update, a, b),
        (1, _) => return times_vector(cpu, c.reversed_axes(), update, b.transposed(), a.transposed()),
        _ if !has_dense_rows(&c.view()) => {
            return in_one_sum(cpu, c.reversed_axes(), update, b.transposed(), a.transposed());
        }
        _ => {}
    }
    let work = (c.len() * size_of::<T>() / 4).saturating_mul(a.view.ncols());
    let (threads, width) = (cpu.threads_for(work), panel_bytes(cpu.isa) / size_of::<T>());
    // Threads that share the rows each pack all of the right operand, but keep to the same rows from call to call.
    if threads == 1 {
        on_one_thread(cpu, c, update, a, b)
    } else if 2 * c.nrows() >= c.ncols() || c.ncols() < threads * width {
        let rows = c.nrows().div_ceil(threads).next_multiple_of(TILE_ROWS);
        let parts = c.axis_chunks_iter_mut(ROWS, rows).zip(a.view.axis_chunks_iter(ROWS, rows));
        cpu.share(work, parts, |cpu, (c, view)| on_one_thread(cpu, c, update, Factor { view, ..a }, b));
    } else {
        let columns = c.ncols().div_ceil(threads).next_multiple_of(width / 2);
        let parts = c.axis_chunks_iter_mut(COLUMNS, columns).zip(b.view.axis_chunks_iter(COLUMNS, columns));
        cpu.share(work, parts, |cpu, (c, view)| on_one_thread(cpu, c, update, a, Factor { view, ..b }));
    }
}

/// Halves the depth until it is at most `deepest`. The later half of each split is summed in `spare`.
fn in_halves<T: Scalar>(
    cpu: Cpu,
    mut c: ViewMut<T>,
    update: Update,
    a: Factor<T>,
    b: Factor<T>,
    deepest: usize,
    spare: &mut [T],
) {
    if a.view.ncols() <= deepest {
        in_one_sum(cpu, c, update, a, b)
    } else if c.len() > MOST_HALVED {
        let axis = if c.nrows() >= c.ncols() { ROWS } else { COLUMNS };
        let (a, b) = if axis == ROWS { (a.halves(ROWS), [b; 2]) } else { ([a; 2], b.halves(COLUMNS)) };
        let half = c.len_of(axis) / 2;
        let (first, second) = c.split_at(axis, half);
        in_halves(cpu, first, update, a[0], b[0], deepest, spare);
        in_halves(cpu, second, update, a[1], b[1], deepest, spare);
    } else {
        let (a, b) = (a.halves(COLUMNS), b.halves(ROWS));
        in_halves(cpu, c.view_mut(), update, a[0], b[0], deepest, spare);
        let (later, spare) = spare.split_at_mut(c.len());
        later.fill(T::ZERO);
        let mut later = ViewMut::from_shape(c.dim(), later).expect("it has the elements");
        in_halves(cpu, later.view_mut(), update, a[1], b[1], deepest, spare);
        c.zip_mut_with(&later, |c, &later| *c += later);
    }
}

impl Update {
    fn apply<T: Scalar>(self, c: &mut T, product: T) {
        *c = if self == Self::Set { product } else { *c - product };
    }
}

fn times_vector<T: Scalar>(cpu: Cpu, mut c: ViewMut<T>, update: Update, a: Factor<T>, x: Factor<T>) {
    let conjugated = |x: T, is_wanted: bool| if is_wanted { x.conj() } else { x };
    // `conj(a) x` is `conj(a conj(x))`, and `dot` conjugates its first operand.
    let by_rows = has_dense_rows(&a.view) && a.view.ncols() > 1;
    let flips = x.is_conjugated ^ a.is_conjugated ^ by_rows;
    let x: Vec<T> = x.view.column(0).iter().map(|&x| conjugated(x, flips)).collect();
    let mut y = vec![T::ZERO; c.nrows()];
    in_vectors!(cpu, {
        if by_rows {
            for (y, row) in y.iter_mut().zip(a.view.outer_iter()) {
                *y = dot(&x, row.to_slice().expect("dense"));
            }
            return;
        }
        for (&x, column) in x.iter().zip(a.view.axis_iter(COLUMNS)) {
            match column.to_slice() {
                Some(column) => add_scaled(&mut y, x, column),
                None => add_scaled(&mut y, x, &column.to_vec()),
            }
        }
    });
    c.column_mut(0).iter_mut().zip(y).for_each(|(c, y)| update.apply(c, conjugated(y, a.is_conjugated)));
}

fn on_one_thread<T: Scalar>(cpu: Cpu, mut c: ViewMut<T>, update: Update, a: Factor<T>, b: Factor<T>) {
    let (parts, all) = (size_of::<T>() / size_of::<T::Real>(), a.view.ncols());
    let depth = all.div_ceil(all.div_ceil(DEPTH / parts));
    let panel = panel_bytes(cpu.isa) / size_of::<T>();
    let width = c.ncols().div_ceil(c.ncols().div_ceil(WIDTH_BYTES / size_of::<T>())).next_multiple_of(panel);
    STAGING.with_borrow_mut(|staging| {
        let skipped = staging.as_ptr().align_offset(CACHE_LINE);
        let (packed, band) = staging[skipped..][..PACKED_BYTES + BAND * DEPTH * 8].split_at_mut(PACKED_BYTES);
        let (packed, band) = (bytemuck::cast_slice_mut(packed), bytemuck::cast_slice_mut::<_, T>(band));
        let blocks = a.view.axis_chunks_iter(COLUMNS, depth).zip(b.view.axis_chunks_iter(ROWS, depth));
        for (number, (left, right)) in blocks.enumerate() {
            let accumulate = number > 0 || update == Update::Subtract;
            for (mut c, view) in
                c.axis_chunks_iter_mut(COLUMNS, width).zip(right.axis_chunks_iter(COLUMNS, width))
            {
                stop_if_cancelled();
                let panels = pack(cpu, packed, Factor { view, ..b }, a.is_conjugated, update, accumulate);
                for (c, left) in c.axis_chunks_iter_mut(ROWS, BAND).zip(left.axis_chunks_iter(ROWS, BAND)) {
                    if has_dense_rows(&left) {
                        multiply_band(cpu, c, left, &panels);
                    } else {
                        let mut staged =
                            ViewMut::from_shape(left.dim(), &mut band[..left.len()]).expect("a band");
                        copy(cpu, staged.view_mut(), left);
                        multiply_band(cpu, c, staged.view(), &panels);
                    }
                }
            }
        }
    });
}

/// Packs a block, and returns its panels, each with its width in vectors. A complex row is followed by `i` times
/// itself, which is what the left operand's imaginary part meets.
fn pack<T: Scalar>(
    cpu: Cpu,
    mut packed: &mut [T],
    b: Factor<T>,
    is_left_conjugated: bool,
    update: Update,
    accumulate: bool,
) -> Vec<(Panel, usize)> {
    let (parts, lanes) = (size_of::<T>() / size_of::<T::Real>(), cpu.isa.vector_bytes() / size_of::<T>());
    let width = panel_bytes(cpu.isa) / size_of::<T>();
    let panel = |(number, columns): (usize, View<T>)| {
        let ((depth, count), vectors) = (columns.dim(), columns.ncols().div_ceil(lanes));
        let row = vectors * lanes;
        let own = packed.split_off_mut(..depth * parts * row).expect("a block fits");
        if count < row {
            // Stale values in the padding might be subnormal, which are slow to multiply.
            own.fill(T::ZERO);
        }
        let mut rows = ViewMut::from_shape((depth, parts * row), &mut *own).expect("a panel");
        copy(cpu, rows.slice_mut(s![.., ..count]), columns);
        if b.is_conjugated {
            conjugate(rows);
        }
        in_vectors!(cpu, {
            if update == Update::Subtract {
                own.iter_mut().for_each(|x| *x = -*x);
            }
            for pair in own.chunks_exact_mut(2 * row).filter(|_| T::IS_COMPLEX) {
                let (plain, turned) = bytemuck::cast_slice_mut::<T, [T::Real; 2]>(pair).split_at_mut(row);
                for (turned, &[re, im]) in turned.iter_mut().zip(&*plain) {
                    *turned = if is_left_conjugated { [im, -re] } else { [-im, re] };
                }
            }
        });
        let panel = Panel {
            b: own.as_ptr().cast(),
            stride: (row * parts) as isize,
            vector_stride: (lanes * parts) as isize,
            last: (count.saturating_sub(lanes) * parts) as isize,
            first_column: number * width * parts,
            columns: count * parts,
            accumulate,
        };
        (panel, vectors)
    };
    b.view.axis_chunks_iter(COLUMNS, width).enumerate().map(panel).collect()
}

/// `c` and `a` must have dense rows. The panels are as deep as `a` is wide, and together as wide as `c`.
fn multiply_band<T: Scalar>(cpu: Cpu, mut c: ViewMut<T>, a: View<T>, panels: &[(Panel, usize)]) {
    let word = size_of::<T::Real>();
    let kernels = microkernels(cpu.isa, if word == 4 { Arithmetic::F32 } else { Arithmetic::F64 });
    let segments = [Segment { length: a.ncols() * size_of::<T>() / word, ..Segment::default() }];
    let (to, to_stride) = (c.as_mut_ptr(), c.strides()[0]);
    for (panel, vectors) in panels {
        for top in (0..c.nrows()).step_by(TILE_ROWS) {
            let rows = TILE_ROWS.min(c.nrows() - top);
            let row = |row: usize| (top + row.min(rows - 1)) as isize;
            let strip = Strip {
                a: std::array::from_fn(|it| a.as_ptr().wrapping_offset(row(it) * a.strides()[0]).cast()),
                a_stride: 1,
                segments: &segments,
                c: std::array::from_fn(|it| to.wrapping_offset(row(it) * to_stride).cast()),
                rows,
            };
            // SAFETY: the CPU has the instruction set, and the strip and the panel are parts of the views and the block.
            unsafe { kernels[vectors - 1][rows - 1](&strip, panel, (panel.b, 0)) };
        }
    }
}

#[cfg(test)]
#[path = "../../../../tests/unit/product.rs"]
mod tests;
