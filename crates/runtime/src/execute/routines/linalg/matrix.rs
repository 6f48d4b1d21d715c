//! Views of matrices, copies between them, and temporary ones in the workspace.

use std::ops::{Deref, DerefMut, Index, IndexMut};

use ndarray::{ArrayView2, ArrayViewMut2, Axis, ShapeBuilder};

use super::cpu::{Cpu, in_vectors};
use super::scalar::{CHUNK, Real, Scalar, dot, largest, scale};
use crate::execute::routines::CACHE_LINE;
use crate::execute::routines::transpose::{copy_rows, transpose};

/// A view of a matrix. Either its rows or its columns are dense, unless it is only copied.
pub(super) type View<'a, T> = ArrayView2<'a, T>;
pub(super) type ViewMut<'a, T> = ArrayViewMut2<'a, T>;

pub(super) const ROWS: Axis = Axis(0);
pub(super) const COLUMNS: Axis = Axis(1);

pub(super) fn has_dense_rows<T>(a: &View<T>) -> bool {
    a.strides()[1] == 1 || a.ncols() <= 1
}

/// Splits a matrix after its first `at` rows and columns, and returns the four blocks in reading order.
pub(super) fn quarters<T>(a: ViewMut<T>, at: usize) -> [ViewMut<T>; 4] {
    let (top, bottom) = a.split_at(ROWS, at);
    let ((a, b), (c, d)) = (top.split_at(COLUMNS, at), bottom.split_at(COLUMNS, at));
    [a, b, c, d]
}

/// Returns about half of `extent`, as a multiple of `unit`.
pub(super) fn half(extent: usize, unit: usize) -> usize {
    (extent / 2).next_multiple_of(unit)
}

pub(super) fn copy<T: Scalar>(cpu: Cpu, mut to: ViewMut<T>, mut from: View<T>) {
    assert_eq!(to.dim(), from.dim());
    if !has_dense_rows(&to.view()) || to.ncols() == 1 {
        (to, from) = (to.reversed_axes(), from.reversed_axes());
    }
    if to.is_empty() || !has_dense_rows(&to.view()) {
        return to.assign(&from);
    }
    let (shape, strides, to_stride) =
        (<[usize; 2]>::from(to.dim()), [0, 1].map(|it| from.strides()[it]), to.strides()[0]);
    if !has_dense_rows(&from) {
        // SAFETY: the CPU has the instruction set, and these are the elements of the two views.
        return unsafe { transpose(cpu.isa, from.as_ptr(), strides, to.as_mut_ptr(), to_stride, shape) };
    }
    let (size, [rows, columns]) = (size_of::<T>(), shape);
    let strides = [strides[0], to_stride].map(|stride| stride * size as isize);
    // SAFETY: as above.
    unsafe {
        copy_rows(cpu.isa, from.as_ptr().cast(), to.as_mut_ptr().cast(), strides, [rows, columns * size])
    }
}

/// Like [`copy`], but shares the work between the threads.
pub(super) fn copy_large<T: Scalar>(cpu: Cpu, mut to: ViewMut<T>, from: View<T>) {
    let axis = if has_dense_rows(&to.view()) { ROWS } else { COLUMNS };
    let parts = to.axis_chunks_iter_mut(axis, 64).zip(from.axis_chunks_iter(axis, 64));
    cpu.share(16 * from.len(), parts, |cpu, (to, from)| copy(cpu, to, from));
}

pub(super) fn conjugate<T: Scalar>(mut a: ViewMut<T>) {
    if T::IS_COMPLEX {
        a.map_inplace(|x| *x = x.conj());
    }
}

/// A vector that starts on a cache line.
pub(super) struct Aligned<T>(Vec<T>, std::ops::Range<usize>);

impl<T: Scalar> Aligned<T> {
    pub(crate) fn zeros(length: usize) -> Self {
        let all = vec![T::ZERO; length + CHUNK];
        let skipped = all.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        Self(all, skipped..skipped + length)
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0[self.1.clone()]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0[self.1.clone()]
    }
}

/// The part of the workspace that is free.
pub(super) struct Room<'a>(pub &'a mut [u8]);

impl<'a> Room<'a> {
    /// Returns enough bytes for [`Self::columns`] of this shape and, unless it is tall, of the transposed one.
    pub(crate) fn bytes(rows: usize, columns: usize, element_bytes: usize) -> usize {
        let slack = 2 * CHUNK * (rows.min(columns) + 2 * CHUNK);
        (rows + 2 * CHUNK).saturating_mul(columns).saturating_add(slack).saturating_mul(element_bytes)
    }

    /// Lends the room, which is free again once the loan ends.
    pub(crate) fn lent(&mut self) -> Room<'_> {
        Room(self.0)
    }

    /// Takes the memory for a matrix, and fills it with zeros.
    pub(crate) fn columns<T: Scalar>(&mut self, rows: usize, count: usize) -> Columns<'a, T> {
        // With an odd number of chunks, the elements of a row fall into different cache sets.
        let (stride, skipped) =
            (CHUNK * (rows.div_ceil(CHUNK) | 1), self.0.as_ptr().align_offset(CACHE_LINE));
        let bytes = self.0.split_off_mut(..skipped + stride * count * size_of::<T>());
        let elements = bytemuck::cast_slice_mut(&mut bytes.expect("the workspace has room")[skipped..]);
        elements.fill(T::ZERO);
        Columns { elements, stride, rows, count }
    }

    pub(crate) fn copy_of<T: Scalar>(&mut self, cpu: Cpu, a: View<T>) -> Columns<'a, T> {
        let mut columns = self.columns(a.nrows(), a.ncols());
        copy_large(cpu, columns.view_mut(), a);
        columns
    }

    pub(crate) fn identity<T: Scalar>(&mut self, rows: usize, count: usize) -> Columns<'a, T> {
        let mut identity = self.columns(rows, count);
        (0..rows.min(count)).for_each(|i| identity[(i, i)] = T::ONE);
        identity
    }
}

/// A matrix whose columns are dense and aligned, and padded with zeros to whole chunks.
pub(super) struct Columns<'a, T> {
    pub elements: &'a mut [T],
    pub stride: usize,
    pub rows: usize,
    pub count: usize,
}

impl<T: Scalar> Columns<'_, T> {
    pub(crate) fn view(&self) -> View<'_, T> {
        View::from_shape(self.shape(), self.elements).expect("it has the elements")
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::from_shape(self.shape(), self.elements).expect("it has the elements")
    }

    fn shape(&self) -> ndarray::StrideShape<ndarray::Ix2> {
        (self.rows, self.count).strides(if self.rows.min(self.count) == 0 {
            (0, 0)
        } else {
            (1, self.stride)
        })
    }

    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> &[T] {
        &self.elements[column * self.stride..][..self.rows]
    }

    #[inline(always)]
    pub(crate) fn column_mut(&mut self, column: usize) -> &mut [T] {
        &mut self.elements[column * self.stride..][..self.rows]
    }

    /// Returns a column, and all those after it with their padding.
    #[inline(always)]
    pub(crate) fn split_after(&mut self, column: usize) -> (&mut [T], &mut [T]) {
        let (own, later) = self.elements[column * self.stride..].split_at_mut(self.stride);
        (&mut own[..self.rows], later)
    }

    pub(crate) fn swap_columns(&mut self, a: usize, b: usize) {
        let (stride, rows, distance) = (self.stride, self.rows, a.abs_diff(b));
        if distance > 0 {
            let (first, later) = self.split_after(a.min(b));
            first.swap_with_slice(&mut later[(distance - 1) * stride..][..rows]);
        }
    }

    /// Divides by the power of two that brings the largest element near 1. Returns that power, or `None` if an element
    /// is not finite.
    pub(crate) fn normalize(&mut self, cpu: Cpu) -> Option<f64> {
        self.normalize_to(cpu, 1.0)
    }

    /// Like [`Self::normalize`], but brings the largest element near `target`, whose square must be far from
    /// overflowing.
    pub(crate) fn normalize_to(&mut self, cpu: Cpu, target: f64) -> Option<f64> {
        let parts: &mut [T::Real] = bytemuck::cast_slice_mut(self.elements);
        in_vectors!(cpu, {
            let limit = -T::Real::LEAST_NORMAL.log2();
            let factor = (largest(parts).into().log2() - target.log2()).floor().clamp(-limit, limit).exp2();
            scale(parts, T::Real::of(1.0 / factor));
            dot(parts, parts).into().is_finite().then_some(factor)
        })
    }
}

impl<T> Index<(usize, usize)> for Columns<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.elements[column * self.stride + row]
    }
}

impl<T> IndexMut<(usize, usize)> for Columns<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.elements[column * self.stride + row]
    }
}
