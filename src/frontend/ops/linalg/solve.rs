//! Cholesky's and Gauss's factorizations, and the systems that they solve.

use super::{UNIT_LOWER, in_routine_dtype, order, routine, triangle};
use crate::frontend::common::*;
use crate::frontend::lax;
use crate::frontend::promote::broadcast_shapes;
use crate::frontend::{arange, custom_jvp, eye};
use crate::ir::*;

/// The lower factor `l` of a Hermitian positive definite matrix, `l @ l^H`; NaN for any other matrix.
#[track_caller]
pub fn cholesky(a: &Array) -> Array {
    lift(|| {
        order(a)?;
        Ok(emit(Op::Cholesky { lower: true }, [&((a + a.swapaxes(-1, -2).conj()) / 2)])?.tril(0))
    })
}

/// Solves `a @ x = b` where `a` is triangular; its other triangle is not read. A `b` of one axis is a vector.
#[track_caller]
pub fn solve_triangular(a: &Array, b: &Array, lower: bool) -> Array {
    lift(|| solving(a, b, |a, b| Ok(lax::triangular_solve(a, b, triangle(lower)))))
}

/// Solves `a @ x = b` given `l = cholesky(a)`. A `b` of one axis is a vector.
#[track_caller]
pub fn cho_solve(l: &Array, b: &Array) -> Array {
    lift(|| {
        solving(l, b, |l, b| {
            let half = lax::triangular_solve(l, b, triangle(true));
            Ok(lax::triangular_solve(l, &half, triangle(true).adjoint()))
        })
    })
}

/// Solves `a @ x = b` by elimination with partial pivoting. A `b` of one axis is a vector.
#[track_caller]
pub fn solve(a: &Array, b: &Array) -> Array {
    lift(|| {
        solving(a, b, |a, b| {
            // The first derivative is one more solve. Only higher derivatives differentiate the factors.
            let solution = custom_jvp(
                |(_, lu, b): &(Array, Lu, Array)| lu.solve(b),
                |(_, lu, _), x, (da, _, db)| lu.solve(&(db - da.matmul(x))),
            );
            in_routine_dtype(a, |a| Ok(solution(&(a.clone(), Lu::of(a)?, cast(b, a.dtype())?))))
        })
    })
}

/// The inverse.
#[track_caller]
pub fn inv(a: &Array) -> Array {
    lift(|| Ok(solve(a, &eye(order(a)?, a.dtype()))))
}

/// The factors of `a = p @ l @ u`: a permutation, a lower triangle with ones on its diagonal, and an upper one.
#[track_caller]
pub fn lu(a: &Array) -> (Array, Array, Array) {
    lift(|| {
        let [rows, columns] = a.matrix_shape()?;
        in_routine_dtype(a, |a| {
            let (lu, count) = (Lu::of(a)?, rows.min(columns));
            let lower = (lu.factors.tril(-1).section(a.ndim() - 1, 0, count)?)
                + eye(rows, a.dtype()).section(1, 0, count)?;
            let permutation = arange(0..rows).expand_dims(1).equal(lu.rows.expand_dims(-2)).astype(a.dtype());
            Ok((permutation, lower, lu.factors.triu(0).section(a.ndim() - 2, 0, count)?))
        })
    })
}

/// Both triangles of [`lu`] in one matrix, and the row with which each row was swapped in its turn.
#[track_caller]
pub fn lu_factor(a: &Array) -> (Array, Array) {
    lift(|| in_routine_dtype(a, |a| Lu::of(a).map(|lu| (lu.factors, lu.pivots - 1))))
}

/// Solves `a @ x = b` given `lu_factor(a)`. A `b` of one axis is a vector.
#[track_caller]
pub fn lu_solve((factors, pivots): &(Array, Array), b: &Array) -> Array {
    lift(|| {
        let fits = pivots.ty()?.dtype.is_integer()
            && factors.ty()?.shape.split_last().map(|it| it.1) == Some(pivots.dims());
        require!(fits, type_error!("{} are not the pivots of {}", pivots.ty()?, factors.ty()?));
        solving(factors, b, |factors, b| {
            let pivots = broadcast(&(pivots.astype(DType::I32) + 1), &factors.dims()[..factors.ndim() - 1])?;
            Ok(Lu::with(factors.clone(), pivots)?.solve(b))
        })
    })
}

/// Solves the systems that have `diagonal` on theirs, `lower[1..]` below it and `upper[..n - 1]` above it, for the columns
/// of `b`. All have one batch shape. A singular system gives NaN.
#[track_caller]
pub fn tridiagonal_solve(lower: &Array, diagonal: &Array, upper: &Array, b: &Array) -> Array {
    lift(|| {
        let mut operands = [lower, diagonal, upper, b].map(Array::clone);
        promote("tridiagonal_solve", &mut operands, inexact)?;
        in_routine_dtype(&operands[3], |b| {
            let wide: Vec<Array> = operands.iter().map(|x| cast(x, b.dtype())).try_collect()?;
            let [.., x, info] = routine::<5>(Routine::TridiagonalSolve { perturbed: false }, &wide)?;
            Ok(super::unless_failed(&info, &x))
        })
    })
}

/// Runs a solver on matrices of one dtype and batch shape.
fn solving(a: &Array, b: &Array, solver: impl FnOnce(&Array, &Array) -> Result<Array>) -> Result<Array> {
    let (size, given, is_vector) = (order(a)?, b.ty()?, b.ndim() == 1);
    let mut operands = [a.clone(), if is_vector { b.expand_dims(1) } else { b.clone() }];
    promote("solve", &mut operands, inexact)?;
    let [rows, columns] = operands[1].matrix_shape()?;
    let batch = broadcast_shapes(operands.iter().map(|x| &x.dims()[..x.ndim() - 2])).filter(|_| rows == size);
    let Some(batch) = batch else { return Err(type_error!("cannot solve {} for {given}", a.ty()?)) };
    let batched = |x: &Array, columns: usize| broadcast(x, &[&batch[..], &[size, columns]].concat());
    let x = solver(&batched(&operands[0], size)?, &batched(&operands[1], columns)?)?;
    Ok(if is_vector { x.squeeze(-1) } else { x })
}

#[derive(Tree)]
pub(super) struct Lu {
    /// Both triangles of the permuted matrix.
    pub factors: Array,
    /// The row with which each row was swapped, counted from 1.
    pivots: Array,
    /// The order of the rows.
    rows: Array,
}

impl Lu {
    pub fn of(a: &Array) -> Result<Self> {
        let [factors, pivots, _] = routine(Routine::Lu, [a])?;
        Self::with(factors, pivots)
    }

    fn with(factors: Array, pivots: Array) -> Result<Self> {
        let count = factors.matrix_shape()?[0];
        let rows = build_one([&pivots], |b, pivots| b.pivoted_rows(pivots[0], count))?;
        Ok(Self { factors, pivots, rows })
    }

    /// Returns the sign of the permutation.
    pub fn sign(&self) -> Array {
        let is_in_place = self.pivots.equal(arange(..self.pivots.extent(-1)) + 1);
        (is_in_place.astype(DType::I32) * 2 - 1).prod(-1)
    }

    pub fn permuted(&self, x: &Array) -> Array {
        x.take_along_axis(&self.rows.expand_dims(-1), -2)
    }

    fn solve(&self, b: &Array) -> Array {
        let half = lax::triangular_solve(&self.factors, &self.permuted(b), UNIT_LOWER);
        lax::triangular_solve(&self.factors, &half, triangle(false))
    }
}
