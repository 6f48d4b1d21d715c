//! The sizes of vectors and matrices.

use tracelo::linalg::svdvals;

use crate::library::common::*;

/// The Euclidean norm over the axes.
#[track_caller]
pub fn norm(x: &Array, axes: impl Axes) -> Array {
    lift_wide(x, |x| Ok((x * x.conj()).real().sum(axes).sqrt()))
}

/// `sum(|x|^ord)^(1 / ord)` over the axes. The infinities give the largest and the smallest magnitude, and 0 counts the
/// elements that are not zero.
#[track_caller]
pub fn vector_norm(x: &Array, ord: impl Into<f64>, axes: impl Axes) -> Array {
    lift_wide(x, |x| {
        Ok(match (ord.into(), x.abs()) {
            (2.0, _) => norm(x, axes),
            (1.0, sizes) => sizes.sum(axes),
            (0.0, sizes) => sizes.not_equal(0).astype(sizes.dtype()).sum(axes),
            (f64::INFINITY, sizes) => np::masked(&sizes, true).max(axes, 0),
            (f64::NEG_INFINITY, sizes) => sizes.min(axes),
            (ord, sizes) => sizes.pow(ord).sum(axes).pow(1.0 / ord),
        })
    })
}

/// A norm of matrices, with NumPy's `ord`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// `"fro"`: the Euclidean norm of all the elements.
    #[default]
    Frobenius,
    /// `"nuc"`: the sum of the singular values.
    Nuclear,
    /// 1: the largest sum of a column's magnitudes.
    One,
    /// -1: the smallest such sum.
    MinusOne,
    /// 2: the largest singular value.
    Two,
    /// -2: the smallest singular value.
    MinusTwo,
    /// Infinity: the largest sum of a row's magnitudes.
    Infinity,
    /// Minus infinity: the smallest such sum.
    MinusInfinity,
}

/// A norm of each matrix.
#[track_caller]
pub fn matrix_norm(a: &Array, ord: MatrixNorm) -> Array {
    use MatrixNorm::*;
    lift(|| {
        a.matrix_extents()?;
        let sizes = match ord {
            Frobenius => return Ok(norm(a, [-2, -1])),
            Nuclear => return Ok(svdvals(a).sum(-1)),
            One | MinusOne => vector_norm(a, 1, -2),
            Two | MinusTwo => svdvals(a),
            Infinity | MinusInfinity => vector_norm(a, 1, -1),
        };
        Ok(if let One | Two | Infinity = ord { np::masked(&sizes, true).max(-1, 0) } else { sizes.min(-1) })
    })
}
