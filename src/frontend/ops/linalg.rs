//! Factorizations and solves, over the last two axes. Leading axes are batches.

use super::{Ellipsis, NewAxis, arange, eye, where_};
use crate::error::Result;
use crate::frontend::lax::{self, TriangularSolve};
use crate::frontend::promote::{broadcast, broadcast_shapes, cast, inexact, promote};
use crate::frontend::trace::{emit, lift, type_error};
use crate::frontend::{Array, Axes, custom_jvp, fori_loop};
use crate::ir::{DType, Op};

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
    lift(|| solving(a, b, |a, b| lax::triangular_solve(a, b, triangle(lower))))
}

/// Solves `a @ x = b` given `l = cholesky(a)`. A `b` of one axis is a vector.
#[track_caller]
pub fn cho_solve(l: &Array, b: &Array) -> Array {
    lift(|| {
        solving(l, b, |l, b| {
            let half = lax::triangular_solve(l, b, triangle(true));
            lax::triangular_solve(l, &half, triangle(true).adjoint())
        })
    })
}

/// Solves `a @ x = b` by elimination with partial pivoting. A `b` of one axis is a vector.
#[track_caller]
pub fn solve(a: &Array, b: &Array) -> Array {
    lift(|| {
        solving(a, b, |a, b| {
            let (factors, rows, _) = lu(a);
            let half = lax::triangular_solve(&factors, &permuted(b, &rows), UNIT_LOWER);
            lax::triangular_solve(&factors, &half, triangle(false))
        })
    })
}

/// The inverse.
#[track_caller]
pub fn inv(a: &Array) -> Array {
    lift(|| Ok(solve(a, &eye(order(a)?, a.dtype()))))
}

/// The determinant.
#[track_caller]
pub fn det(a: &Array) -> Array {
    lift(|| {
        order(a)?;
        let (factors, _, sign) = lu(&cast(a, inexact(a.dtype()))?);
        Ok(factors.diagonal().prod(-1) * sign)
    })
}

/// The Euclidean norm over the axes.
#[track_caller]
pub fn norm(x: &Array, axes: impl Axes) -> Array {
    lift(|| {
        let x = cast(x, inexact(x.ty()?.dtype))?;
        Ok((&x * x.conj()).real().sum(axes).sqrt())
    })
}

const fn triangle(lower: bool) -> TriangularSolve {
    if lower { TriangularSolve::lower() } else { TriangularSolve::upper() }
}

const UNIT_LOWER: TriangularSolve = TriangularSolve::lower().unit_diagonal();

fn order(a: &Array) -> Result<usize> {
    let [rows, columns] = a.matrix_shape()?;
    if rows == columns { Ok(rows) } else { Err(type_error(format!("the matrix {} is not square", a.ty()?))) }
}

/// Runs a solver on matrices of one dtype and batch shape.
fn solving(a: &Array, b: &Array, solver: impl FnOnce(&Array, &Array) -> Array) -> Result<Array> {
    let (size, given, is_vector) = (order(a)?, b.ty()?, b.ndim() == 1);
    let mut operands = [a.clone(), if is_vector { b.expand_dims(1) } else { b.clone() }];
    promote("solve", &mut operands, inexact)?;
    let [rows, columns] = operands[1].matrix_shape()?;
    let batch =
        broadcast_shapes(operands.iter().map(|x| &x.shape()[..x.ndim() - 2])).filter(|_| rows == size);
    let Some(batch) = batch else { return Err(type_error(format!("cannot solve {} for {given}", a.ty()?))) };
    let batched = |x: &Array, columns: usize| broadcast(x, &[&batch[..], &[size, columns]].concat());
    let x = solver(&batched(&operands[0], size)?, &batched(&operands[1], columns)?);
    Ok(if is_vector { x.squeeze(-1) } else { x })
}

fn permuted(x: &Array, rows: &Array) -> Array {
    x.take_along_axis(&rows.expand_dims(-1), -2)
}

/// The factors `l` and `u` of the permuted matrix in one array, the order of the rows, and the permutation's sign.
fn lu(a: &Array) -> (Array, Array, Array) {
    let (shape, size) = (a.shape(), a.shape()[a.ndim() - 1]);
    let factorize = |a: &Array| {
        let numbers = arange(0..size);
        let start = (
            a.clone(),
            numbers.broadcast_to(&shape[..shape.len() - 1]),
            super::ones(&shape[..shape.len() - 2], DType::I32),
        );
        if size == 0 {
            return start;
        }
        fori_loop(0, size, start, |k, (a, rows, sign)| {
            let pivot = where_(numbers.ge(k), a.get((Ellipsis, k)).abs(), -1).argmax(-1);
            let column = pivot.expand_dims(-1);
            let swap = where_(numbers.equal(k), &column, where_(numbers.equal(&column), k, &numbers));
            let (a, later) = (permuted(&a, &swap), numbers.gt(k));
            let (row, below) = (a.get((Ellipsis, k, ..)).expand_dims(-2), later.get((.., NewAxis)));
            let diagonal = row.get((Ellipsis, k)).expand_dims(-1);
            let factors = a.get((Ellipsis, k)).expand_dims(-1) / where_(diagonal.equal(0), 1, &diagonal);
            let eliminated = where_(numbers.equal(k), &factors, where_(later, &a - &factors * row, &a));
            (
                where_(below, eliminated, a),
                rows.take_along_axis(&swap, -1),
                where_(pivot.equal(k), &sign, -&sign),
            )
        })
    };
    // Differentiating the loop instead would keep a copy of the matrix for every step.
    custom_jvp(factorize, |_, (factors, rows, sign), tangent| {
        let left = lax::triangular_solve(factors, &permuted(tangent, rows), UNIT_LOWER);
        let both = lax::triangular_solve(factors, &left, triangle(false).right_side());
        let (lower, upper) = (both.tril(-1), both.triu(0));
        (factors.tril(-1).matmul(&lower) + lower + upper.matmul(&factors.triu(0)), rows.clone(), sign.clone())
    })(a)
}
