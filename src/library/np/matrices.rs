//! Diagonals and products.

use crate::library::common::*;

/// A matrix with ones on one diagonal; the main one is 0.
#[track_caller]
pub fn eye(rows: usize, columns: usize, diagonal: i32, dtype: DType) -> Array {
    lift(|| {
        let [row, column] = [0, 1].map(|axis| lax::iota([rows, columns], axis, DType::I32));
        Ok((column - row).equal(diagonal).astype(dtype))
    })
}

/// A diagonal of two axes, as a new last axis. A positive `offset` is above the main one. NumPy's default axes are `[0, 1]`.
#[track_caller]
pub fn diagonal(x: &Array, offset: i32, axes: [i32; 2]) -> Array {
    lift(|| {
        extend::axes(&axes, x.ndim())?;
        let axes = [x.axis(axes[0])?, x.axis(axes[1])?];
        let x = x.transpose((0..x.ndim()).filter(|axis| !axes.contains(axis)).chain(axes).collect_vec());
        let offset = i64::from(offset);
        Ok(x.get((Ellipsis, (-offset).max(0).., offset.max(0)..)).diagonal())
    })
}

/// The sum of a [`diagonal`].
#[track_caller]
pub fn trace(x: &Array, offset: i32, axes: [i32; 2]) -> Array {
    lift(|| Ok(diagonal(x, offset, axes).sum(-1)))
}

/// A [`diagonal`] of a matrix, or the square matrix that has a vector as that diagonal.
#[track_caller]
pub fn diag(x: &Array, offset: i32) -> Array {
    lift(|| {
        if x.ndim() == 2 {
            return Ok(diagonal(x, offset, [0, 1]));
        }
        let extra = offset.unsigned_abs() as usize;
        let size = length("what `diag` takes, unless it is a matrix,", x)? + extra;
        let columns = x.pad(&[if offset > 0 { (extra, 0) } else { (0, extra) }], 0);
        Ok(where_(eye(size, size, offset, DType::Bool), &columns, columns.zeros_like()))
    })
}

/// Sums products over the last axis of `x` and the last but one of `y`, or its only one. A scalar multiplies.
#[track_caller]
pub fn dot(x: &Array, y: &Array) -> Array {
    lift(|| match (x.ndim(), y.ndim()) {
        (0, _) | (_, 0) => Ok(x * y),
        (_, rank) => Ok(tensordot(x, y, (-1, rank.saturating_sub(2)))),
    })
}

/// The sum of `conj(x) * y` over all the elements, in row-major order.
#[track_caller]
pub fn vdot(x: &Array, y: &Array) -> Array {
    lift(|| Ok(dot(&x.ravel().conj(), &y.ravel())))
}

/// Sums products over paired axes: NumPy's `axes=2` is `([-2, -1], [0, 1])`.
#[track_caller]
pub fn tensordot(x: &Array, y: &Array, axes: (impl Shape, impl Shape)) -> Array {
    lax::dot_general(x, y, axes, ((), ()))
}

/// Kronecker's product: a copy of `y` for each element of `x`, times that element.
#[track_caller]
pub fn kron(x: &Array, y: &Array) -> Array {
    lift(|| {
        let rank = x.ndim().max(y.ndim());
        let [left, right] = [x, y].map(|it| [vec![1.into(); rank - it.ndim()], it.extents()].concat());
        let outer = x.reshape(left.iter().flat_map(|&extent| [extent, 1.into()]).collect_vec());
        let inner = y.reshape(right.iter().flat_map(|&extent| [1.into(), extent]).collect_vec());
        Ok((outer * inner).reshape(left.iter().zip(right).map(|(&a, b)| a * b).collect_vec()))
    })
}

/// The cross products of the vectors along an axis. A vector of 2 lies in the plane, and two of those give a number.
#[track_caller]
pub fn cross(x: &Array, y: &Array, axis: impl Int) -> Array {
    lift(|| {
        let [x, y] = [x, y].map(|it| it.moveaxis(axis, -1));
        let lengths = [x.extent(-1).known()?, y.extent(-1).known()?];
        let fits = lengths.iter().all(|len| matches!(len, 2 | 3));
        require!(fits, type_error!("cross takes vectors of 2 or 3, not {lengths:?}"));
        let part = |it: &Array, at: usize| {
            let is_missing = it.extent(-1) == at;
            if is_missing { it.get((Ellipsis, 0)).zeros_like() } else { it.get((Ellipsis, at)) }
        };
        let minor = |i, j| part(&x, i) * part(&y, j) - part(&x, j) * part(&y, i);
        Ok(if lengths == [2, 2] { minor(0, 1) } else { stack([minor(1, 2), minor(2, 0), minor(0, 1)], axis) })
    })
}
