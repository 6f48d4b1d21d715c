//! The decompositions into orthogonal factors and eigenvectors.

use super::{adjoint, in_routine_dtype, order, routine, unless_failed};
use crate::frontend::common::*;
use crate::frontend::{Ellipsis, eye};
use crate::ir::*;

/// `(q, r)` such that `a = q @ r`, where `q` has orthonormal columns and `r` is upper triangular. For `m` by `n`, `q`
/// has `min(m, n)` columns.
#[track_caller]
pub fn qr(a: &Array) -> (Array, Array) {
    lift(|| in_routine_dtype(a, |a| householder(a, false)))
}

/// [`qr`] with a square `q`.
#[track_caller]
pub fn qr_complete(a: &Array) -> (Array, Array) {
    lift(|| in_routine_dtype(a, |a| householder(a, true)))
}

fn householder(a: &Array, is_complete: bool) -> Result<(Array, Array)> {
    let ([rows, columns], [packed, taus]) = (a.matrix_shape()?, routine(Routine::Qr, [a])?);
    let (count, last) = (if is_complete { rows } else { rows.min(columns) }, a.ndim() - 1);
    let reflectors = match count.checked_sub(columns) {
        Some(1..) => {
            packed.pad(&[vec![(0, 0); last], vec![(0, (Extent::from(count) - columns).stored())]].concat(), 0)
        }
        _ => packed.section(last, 0, count)?,
    };
    let [q] = routine(Routine::HouseholderProduct, [&reflectors, &taus])?;
    Ok((q, packed.section(last - 1, 0, count)?.triu(0)))
}

/// `(u, s, vh)` such that `a = u @ diag(s) @ vh`, with square `u` and `vh`, and `s` in descending order.
#[track_caller]
pub fn svd(a: &Array) -> (Array, Array, Array) {
    lift(|| in_routine_dtype(a, |a| singular(a, true, true)))
}

/// [`svd`] with only as many vectors as values: NumPy's `full_matrices=False`.
#[track_caller]
pub fn svd_thin(a: &Array) -> (Array, Array, Array) {
    lift(|| in_routine_dtype(a, |a| singular(a, false, true)))
}

/// The singular values, in descending order.
#[track_caller]
pub fn svdvals(a: &Array) -> Array {
    lift(|| in_routine_dtype(a, |a| Ok(singular(a, false, false)?.1)))
}

fn singular(a: &Array, full: bool, vectors: bool) -> Result<(Array, Array, Array)> {
    let [_, s, mut u, mut vh, info] = routine(Routine::Svd { full, vectors }, [a])?;
    if full && a.dims().contains(&0) {
        let [rows, columns] = a.matrix_shape()?;
        (u, vh) = (u + eye(rows, a.dtype()), vh + eye(columns, a.dtype()));
    }
    Ok((unless_failed(&info, &u), unless_failed(&info, &s), unless_failed(&info, &vh)))
}

/// The eigenvalues of a Hermitian matrix in ascending order, and its eigenvectors as columns. As in JAX, the matrix is
/// taken to be the mean of `a` and its adjoint.
#[track_caller]
pub fn eigh(a: &Array) -> (Array, Array) {
    lift(|| in_routine_dtype(a, hermitian))
}

/// The eigenvalues of [`eigh`].
#[track_caller]
pub fn eigvalsh(a: &Array) -> Array {
    lift(|| in_routine_dtype(a, |a| Ok(hermitian(a)?.0)))
}

fn hermitian(a: &Array) -> Result<(Array, Array)> {
    order(a)?;
    let [vectors, values, info] =
        routine(Routine::Eigh { lower: true, vectors: true }, [&((a + adjoint(a)) / 2)])?;
    Ok((unless_failed(&info, &values), unless_failed(&info, &vectors)))
}

/// The complex eigenvalues of a square matrix, in no order, and its eigenvectors as columns of norm 1.
#[track_caller]
pub fn eig(a: &Array) -> (Array, Array) {
    lift(|| in_routine_dtype(a, |a| general(a, true)))
}

/// The eigenvalues of [`eig`].
#[track_caller]
pub fn eigvals(a: &Array) -> Array {
    lift(|| in_routine_dtype(a, |a| Ok(general(a, false)?.0)))
}

fn general(a: &Array, right: bool) -> Result<(Array, Array)> {
    order(a)?;
    let results = emit_with(Op::Linalg(Routine::Eig { left: false, right }), [a], &[])?;
    let (parts, [_, vectors, info]) = results.split_last_chunk().expect("the routine's results");
    let values = if let [re, im] = parts { re.complex(im) } else { parts[0].clone() };
    Ok((unless_failed(info, &values), unless_failed(info, vectors)))
}

/// `(t, z)` such that `a = z @ t @ z^H`, where `z` is unitary and `t` upper triangular, but for a block of 2 by 2 for each
/// pair of complex eigenvalues of a real matrix. It has no derivative.
#[track_caller]
pub fn schur(a: &Array) -> (Array, Array) {
    lift(|| {
        order(a)?;
        in_routine_dtype(a, |a| {
            let results = emit_with(Op::Linalg(Routine::Schur { vectors: true }), [a], &[])?;
            let checked = |result: usize| unless_failed(&results[results.len() - 1], &results[result]);
            Ok((checked(0), checked(1)))
        })
    })
}

/// `(h, q)` such that `a = q @ h @ q^H`, where `q` is unitary and `h` is zero below its first subdiagonal. It has no
/// derivative.
#[track_caller]
pub fn hessenberg(a: &Array) -> (Array, Array) {
    lift(|| {
        let order = order(a)?;
        in_routine_dtype(a, |a| {
            if order == 0 {
                return Ok((a.clone(), a.clone()));
            }
            // With an identity reflector put first, the reflectors have the layout of a QR factorization's.
            let [packed, taus, _] = routine(Routine::Hessenberg, [a])?;
            let after_zero = |x: &Array| x.pad(&[vec![(0, 0); x.ndim() - 1], vec![(1, 0)]].concat(), 0);
            let reflectors = after_zero(&packed.get((Ellipsis, ..order - 1)));
            let [q] = routine(Routine::HouseholderProduct, [&reflectors, &after_zero(&taus)])?;
            Ok((packed.triu(-1), q))
        })
    })
}
