//! `cholesky` and `triangular_solve`, computed in the widest complex type and rounded once, and the routines that the
//! specification leaves to custom calls.

use num_complex::Complex64;

use crate::common::*;
use crate::ir::*;
use crate::tensor::{from_complex, scratch, to_complex};
use tracelo_runtime::execute::InstructionSet;
use tracelo_runtime::reference::divide;
use tracelo_runtime::tensor::Buffer;

pub(super) fn routine(routine: Routine, x: &[&Tensor], types: Vec<TensorType>) -> Result<Vec<Tensor>> {
    let operands = x.iter().map(|x| x.ty()).collect_vec();
    let (isa, results) = (InstructionSet::host().isa(), types.iter().collect_vec());
    let linalg = crate::machine::linalg_call(routine, isa, [&operands, &results], |_| true);
    let mut buffers: Vec<Buffer> = types.iter().map(|ty| Buffer::zeroed(ty.bytes())).try_collect()?;
    let (inputs, mut workspace) =
        (x.iter().map(|x| x.bytes()).collect_vec(), Buffer::recycled(linalg.workspace_bytes())?);
    let mut outputs = buffers.iter_mut().map(Buffer::bytes_mut).collect_vec();
    linalg.solve(linalg.batch, &inputs, &mut outputs, workspace.bytes_mut());
    tracelo_runtime::system::cancellation::checkpoint()?;
    Ok(types.into_iter().zip(buffers).map(|(ty, buffer)| Tensor::new(ty, buffer)).collect())
}

/// Factors each matrix, with zeros in the other triangle. A matrix that is not positive definite gives NaN.
pub(super) fn cholesky(a: &Tensor, lower: bool) -> Result<Tensor> {
    let (n, input) = (a.shape()[a.shape().len() - 1], to_complex(a)?);
    // The upper factor of a matrix is the transposed lower factor of its transpose.
    let at = |row: usize, column: usize| if lower { row * n + column } else { column * n + row };
    let mut out = scratch(input.len(), |_| Complex64::ZERO)?;
    for (a, factor) in input.chunks_exact(n * n).zip(out.chunks_exact_mut(n * n)) {
        let triangle = (0..n).flat_map(|row| (0..=row).map(move |column| (row, column)));
        for (row, column) in triangle.clone() {
            let known: Complex64 =
                (0..column).map(|k| factor[at(row, k)] * factor[at(column, k)].conj()).sum();
            let rest = a[at(row, column)] - known;
            if row == column && rest.re <= 0.0 {
                triangle
                    .for_each(|(row, column)| factor[at(row, column)] = Complex64::new(f64::NAN, f64::NAN));
                break;
            }
            factor[at(row, column)] =
                if row == column { rest.re.sqrt().into() } else { rest / factor[at(column, column)].re };
        }
    }
    from_complex(a.ty().clone(), &out)
}

pub(super) fn triangular_solve(
    a: &Tensor,
    b: &Tensor,
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose: Transposition,
) -> Result<Tensor> {
    let rank = b.shape().len();
    let (n, rows, columns) = (a.shape()[rank - 1], b.shape()[rank - 2], b.shape()[rank - 1]);
    // `x a = b` is `a' x' = b'`, so every case is a set of systems `m x = b`, one per column or row of `b`.
    let flipped = (transpose != Transposition::None) == left_side;
    let (systems, system_stride, stride) = if left_side { (columns, 1, columns) } else { (rows, columns, 1) };
    let order: Vec<usize> = if lower == flipped { (0..n).rev().collect() } else { (0..n).collect() };
    let (matrices, mut out, real) = (to_complex(a)?, to_complex(b)?, a.dtype().is_float());
    for (matrix, x) in matrices.chunks_exact(n * n).zip(out.chunks_exact_mut(rows * columns)) {
        let m = |row: usize, column: usize| {
            let entry = matrix[if flipped { column * n + row } else { row * n + column }];
            if transpose == Transposition::Adjoint { entry.conj() } else { entry }
        };
        for first in (0..systems).map(|system| system * system_stride) {
            for (solved, &row) in order.iter().enumerate() {
                let known: Complex64 =
                    order[..solved].iter().map(|&k| m(row, k) * x[first + k * stride]).sum();
                let rest = x[first + row * stride] - known;
                let pivot = if unit_diagonal { Complex64::ONE } else { m(row, row) };
                x[first + row * stride] =
                    if real { (rest.re / pivot.re).into() } else { divide(rest, pivot) };
            }
        }
    }
    from_complex(b.ty().clone(), &out)
}
