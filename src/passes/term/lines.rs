//! The rows and columns of a batch of matrices, which are its *lines*. A line keeps both axes, so that it broadcasts
//! against its matrix, and so does a number that each matrix has one of.

use super::Term;
use crate::common::*;
use crate::ir::*;

impl Term<'_> {
    /// A constant with a matrix of `rows` by `columns` for each of this term's.
    pub fn filled(self, dtype: DType, [rows, columns]: [usize; 2], value: f64) -> Self {
        let batch = &self.ty().shape[..self.axis(-2)];
        self.full(&TensorType::new(dtype, &[batch, &[rows, columns]].concat()), value)
    }

    /// Identity matrices of `rows` by `columns`, with this term's batch and dtype.
    pub fn identity(self, rows: usize, columns: usize) -> Self {
        let zeros = self.filled(self.ty().dtype, [rows, columns], 0.0);
        zeros.unless(zeros.is_row(Direction::Eq), 1.0)
    }

    /// The index of each row, as a column.
    pub fn rows(self) -> Self {
        self.filled(DType::I32, [self.extent(-2), 1], 0.0).position(-2)
    }

    /// The index of each column, as a row.
    pub fn columns(self) -> Self {
        self.filled(DType::I32, [1, self.extent(-1)], 0.0).position(-1)
    }

    /// Adds an axis of one element, which becomes `axis` of the result.
    pub fn with_axis(self, axis: isize) -> Self {
        let mut shape = self.ty().shape;
        shape.insert((shape.len() + 1).wrapping_add_signed(axis), 1);
        self.reshaped(&shape)
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        self.then(|b, x| b.reshape(x, shape))
    }

    pub fn reversed(self, axis: isize) -> Self {
        let axis = self.axis(axis);
        self.then(|b, x| b.reverse(x, [axis][..].into()))
    }

    /// Moves the elements `by` places up the axis, and fills in zeros.
    pub fn shifted(self, axis: isize, by: i64) -> Self {
        let (extent, first) = (self.extent(axis), (-by).max(0) as usize);
        self.padded(axis, by.max(0), first as i64).part(axis, first..first + extent)
    }

    /// [`Self::total`], which keeps the axis.
    pub fn sum_along(self, axis: isize) -> Self {
        self.total(axis).with_axis(axis)
    }

    /// [`Self::greatest`], which keeps the axis. Of booleans, it tells whether any holds.
    pub fn max_along(self, axis: isize) -> Self {
        let is_bool = self.ty().dtype == DType::Bool;
        if is_bool { self.reduced(BinaryOp::Or, 0.0, axis) } else { self.greatest(axis) }.with_axis(axis)
    }

    /// The index of the first of these booleans that holds along the axis, or `i32::MAX` if none does.
    pub fn first_along(self, axis: isize) -> Self {
        let none = f64::from(i32::MAX);
        self.position(axis).unless(!self, none).reduced(BinaryOp::Min, none, axis).with_axis(axis)
    }

    /// The line at `index` along the axis. Each matrix has an index of its own, so this reads all of the matrix.
    pub fn picked(self, axis: isize, index: Self) -> Self {
        self.only(self.position(axis).equals(index)).sum_along(axis)
    }

    /// Exchanges two lines, whose indices each matrix has of its own.
    pub fn swapped(self, axis: isize, first: Self, second: Self) -> Self {
        let place = self.position(axis);
        self.unless(place.equals(first), self.picked(axis, second))
            .unless(place.equals(second), self.picked(axis, first))
    }

    /// The line at the scalar `index` along the axis.
    pub fn line(self, axis: isize, index: Self) -> Self {
        self.lines(axis, index, 1)
    }

    /// The `count` lines from the scalar `first` on. If they would reach outside, the nearest lines are taken.
    pub fn lines(self, axis: isize, first: Self, count: usize) -> Self {
        let (mut sizes, starts) = (self.ty().shape, self.starts(axis, first));
        sizes[self.axis(axis)] = count;
        self.then(|b, x| b.emit(Op::DynamicSlice { sizes }, &[&[x], &starts[..]].concat()))
    }

    /// Overwrites what [`Self::lines`] reads.
    pub fn with_lines(self, axis: isize, first: Self, lines: Self) -> Self {
        let starts = self.starts(axis, first);
        self.then(|b, x| b.emit(Op::DynamicUpdateSlice, &[&[x, lines.value], &starts[..]].concat()))
    }

    fn starts(self, axis: isize, first: Self) -> Vec<Value> {
        let mut starts = vec![first.constant(0.0).value; self.ty().rank()];
        starts[self.axis(axis)] = first.value;
        starts
    }

    /// The lines that `indices` names, which is one vector for the whole batch.
    pub fn gathered(self, axis: isize, indices: Self) -> Self {
        let (dims, mut slice_sizes) = (self.whole_lines(axis).into(), self.ty().shape);
        slice_sizes[self.axis(axis)] = 1;
        let (gather, indices) =
            (Op::Gather { dims, slice_sizes, indices_are_sorted: false }, indices.with_axis(-1));
        self.then(|b, x| b.emit(gather, &[x, indices.value]))
    }

    /// Adds each of `lines` to the line that its element of the vector `indices` names.
    pub fn with_added(self, axis: isize, indices: Self, lines: Self) -> Self {
        let (dims, indices) = (self.whole_lines(axis).into(), indices.with_axis(-1));
        let scatter = Op::Scatter { dims, indices_are_sorted: false, unique_indices: false };
        self.then(|b, x| {
            let add = b.combiner(BinaryOp::Add, b.tensor(x).dtype);
            b.emit_with(scatter, &[x, indices.value, lines.value], vec![add])[0]
        })
    }

    fn whole_lines(self, axis: isize) -> IndexingDims {
        let axis = self.axis(axis);
        IndexingDims {
            window_dims: (0..self.ty().rank()).filter(|&other| other != axis).collect(),
            collapsed_dims: [axis][..].into(),
            operand_batching_dims: Dims::new(),
            indices_batching_dims: Dims::new(),
            index_map: [axis][..].into(),
            index_vector_dim: 1,
        }
    }
}
