//! Terms that are batches of matrices or of vectors. Axes are counted from the end: -1 is the last.

use std::ops::Range;

use super::Term;
use crate::common::*;
use crate::ir::*;

impl<'a> Term<'a> {
    pub fn ty(self) -> TensorType {
        self.builder.borrow().tensor(self.value).clone()
    }

    pub(super) fn axis(self, axis: isize) -> usize {
        self.ty().rank().wrapping_add_signed(axis)
    }

    pub fn extent(self, axis: isize) -> usize {
        self.ty().shape[self.axis(axis)]
    }

    /// Each element's index along the axis, as an `i32`.
    pub fn position(self, axis: isize) -> Self {
        let (ty, axis) = (self.ty().with_dtype(DType::I32), self.axis(axis));
        self.then(|b, _| b.iota(ty, axis))
    }

    /// Broadcasts this term to the shape of `like`, which has `axis` in addition.
    pub fn repeated_along(self, axis: isize, like: Self) -> Self {
        let (shape, axis) = (like.ty().shape, like.axis(axis));
        self.then(|b, x| {
            b.broadcast(x, &shape, &(0..shape.len()).filter(|&other| other != axis).collect_vec())
        })
    }

    pub(super) fn reduced(self, op: BinaryOp, init: f64, axis: isize) -> Self {
        let axis = self.axis(axis);
        self.then(|b, x| b.reduce_from(op, x, init, &[axis]))
    }

    pub fn total(self, axis: isize) -> Self {
        self.reduced(BinaryOp::Add, 0.0, axis)
    }

    pub fn greatest(self, axis: isize) -> Self {
        let least = if self.ty().dtype.is_float() { f64::NEG_INFINITY } else { i32::MIN.into() };
        self.reduced(BinaryOp::Max, least, axis)
    }

    pub fn part(self, axis: isize, range: Range<usize>) -> Self {
        let axis = self.axis(axis);
        self.then(|b, x| b.slice_axis(x, axis, range))
    }

    /// Pads an axis with `low` zeros before and `high` after. A negative count removes elements.
    pub fn padded(self, axis: isize, low: i64, high: i64) -> Self {
        let mut padding = vec![Padding::default(); self.ty().rank()];
        padding[self.axis(axis)] = Padding { low, high, interior: 0 };
        self.then(|b, x| b.pad_with_zeros(x, padding))
    }

    /// Cuts each matrix to `rows` by `columns`, or pads it with zeros to that size.
    pub fn resized(self, rows: usize, columns: usize) -> Self {
        [(-2, rows), (-1, columns)].into_iter().fold(self, |x, (axis, extent)| match x.extent(axis) {
            own if own > extent => x.part(axis, 0..extent),
            own => x.padded(axis, 0, (Extent::from(extent) - own).signed()),
        })
    }

    /// Takes the rows or the columns whose indices the vector `order` holds.
    pub fn taken(self, axis: isize, order: Self) -> Self {
        let (indices, axis) = (order.repeated_along(-3 - axis, self).value, self.axis(axis));
        self.then(|b, x| b.take_along_axis(x, indices, axis))
    }

    pub fn conj(self) -> Self {
        if self.ty().dtype.is_complex() { self.apply(UnaryOp::Conj) } else { self }
    }

    pub fn real(self) -> Self {
        if self.ty().dtype.is_complex() { self.apply(UnaryOp::Real) } else { self }
    }

    pub fn transposed(self) -> Self {
        let mut order: Dims = (0..self.ty().rank()).collect();
        order.swap(self.axis(-1), self.axis(-2));
        self.then(|b, x| b.transpose(x, &order))
    }

    pub fn adjoint(self) -> Self {
        self.transposed().conj()
    }

    /// Compares each element's row with its column, in `direction`.
    pub fn is_row(self, direction: Direction) -> Self {
        self.position(-2).is(direction, self.position(-1))
    }

    /// Keeps the elements for which [`Self::is_row`] holds, and zeroes the others.
    pub fn triangle(self, direction: Direction) -> Self {
        self.only(self.is_row(direction))
    }

    /// Keeps one triangle, with its diagonal multiplied by `diagonal`.
    pub fn side(self, lower: bool, diagonal: f64) -> Self {
        let strict = self.triangle(if lower { Direction::Gt } else { Direction::Lt });
        if diagonal == 0.0 { strict } else { strict.unless(self.is_row(Direction::Eq), self * diagonal) }
    }

    /// Keeps what is below the diagonal, and puts ones on the diagonal.
    pub fn unit_lower(self) -> Self {
        self.triangle(Direction::Gt).unless(self.is_row(Direction::Eq), 1.0)
    }

    pub fn diagonal(self) -> Self {
        self.triangle(Direction::Eq).total(-1)
    }

    pub fn matmul(self, other: Self) -> Self {
        let (batch, dtype) = ((0..self.axis(-2)).collect::<Dims>(), self.ty().dtype);
        let dot = Dot::new([-1, -2].map(|axis| [self.axis(axis)][..].into()), [batch.clone(), batch], dtype);
        self.then(|b, x| b.emit(Op::DotGeneral(dot.into()), &[x, other.value]))
    }

    /// Multiplies this term from one side by the inverse of a triangle.
    pub fn solved(self, left_side: bool, triangle: Triangle<'a>) -> Self {
        let Triangle { matrix, lower, unit_diagonal, transpose } = triangle;
        self.then(|b, x| {
            b.emit(Op::TriangularSolve { left_side, lower, unit_diagonal, transpose }, &[matrix.value, x])
        })
    }

    /// One triangle of this matrix, to solve with.
    pub fn as_triangle(self, lower: bool, unit_diagonal: bool) -> Triangle<'a> {
        Triangle { matrix: self, lower, unit_diagonal, transpose: Transposition::None }
    }
}

#[derive(Clone, Copy)]
pub(in crate::passes) struct Triangle<'a> {
    matrix: Term<'a>,
    lower: bool,
    unit_diagonal: bool,
    transpose: Transposition,
}

impl Triangle<'_> {
    pub fn adjoint(self) -> Self {
        Self { transpose: Transposition::Adjoint, ..self }
    }
}
