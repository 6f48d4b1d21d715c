//! The types of the routines of linear algebra.

use super::Checked;
use crate::ir::*;

/// A dtype, and the axes after the batch.
type Core = (DType, Vec<usize>);

pub(super) fn routine(routine: Routine, operands: &[&TensorType]) -> Checked<Types> {
    let (first, last) = operands.first().zip(operands.last()).ok_or("takes a matrix")?;
    let (batch, core) = first.shape.split_at(routine.batch_rank(first));
    let is_sparse = routine == Routine::SparseProduct;
    let is_known = matches!(first.dtype.real(), DType::F32 | DType::F64)
        || is_sparse && matches!(first.dtype, DType::I32 | DType::I64);
    require!(is_known, "{} does not take elements of {}", routine.spelling(), first.dtype);
    let is_banded = is_sparse || matches!(routine, Routine::TridiagonalSolve { .. });
    require!(is_banded || core.len() == 2, "{} takes a matrix first", routine.spelling());
    require!(!is_sparse || batch.is_empty(), "a sparse matrix has no batch");
    require!(last.rank() >= batch.len(), "the operands must have one batch");
    let extents = |shape: &[usize]| [0, 1].map(|axis| shape.get(axis).copied().unwrap_or(0));
    require!(
        is_sparse
            || core.iter().filter_map(|&it| Extent::from(it).number()).all(|it| i32::try_from(it).is_ok()),
        "the matrix is too large"
    );
    if is_symbolic(core) {
        check_symbolic_matrix(routine, extents(core))?;
    }
    let second = operands.get(1).unwrap_or(first);
    let free = [second.shape.get(batch.len()..).unwrap_or_default(), &last.shape[batch.len()..]];
    let [takes, gives] = signature(routine, [first.dtype, second.dtype], extents(core), free).map(|cores| {
        cores.into_iter().map(|(dtype, core)| TensorType::new(dtype, &[batch, &core].concat())).collect_vec()
    });
    let fits = operands.iter().copied().eq(&takes);
    require!(fits, "{} must take ({}) here", routine.spelling(), takes.iter().join(", "));
    Ok(gives.into_iter().map(Type::from).collect())
}

/// Checks that the matrix is square, or has a known number of columns and surely no fewer rows. A handle compares above every
/// number, so comparisons of its two extents then hold as they are written, here and in the routine's rules.
fn check_symbolic_matrix(routine: Routine, [rows, columns]: [usize; 2]) -> Checked<()> {
    use Routine::*;
    require!(
        matches!(
            routine,
            Cholesky { .. }
                | Lu
                | TriangularSolve { .. }
                | Qr
                | HouseholderProduct
                | Eigh { .. }
                | Svd { .. }
        ),
        "{} cannot take a matrix of symbolic extents",
        routine.spelling()
    );
    require!(
        rows == columns || (!is_symbolic(&[columns]) && Extent::from(rows).is_at_least(columns)),
        "a matrix of symbolic extents must be square, or have rows whose range starts at its number of columns"
    );
    Ok(())
}

/// Returns the types of the operands and of the results, for a first operand of `m` by `n`. Some extents of the second
/// and the last operand are free, and are taken from the shapes given.
fn signature(
    routine: Routine,
    [dtype, index]: [DType; 2],
    [m, n]: [usize; 2],
    [second, last]: [&[usize]; 2],
) -> [Vec<Core>; 2] {
    let (k, fewer) = (m.min(n), m.saturating_sub(1));
    let at = |shape: &[usize], axis: usize| shape.get(axis).copied().unwrap_or(0);
    let own = |shape: &[usize]| (dtype, shape.to_vec());
    let real = |length: usize| (dtype.real(), vec![length]);
    let integers = |shape: &[usize]| (DType::I32, shape.to_vec());
    let (matrix, square, info) = (|| own(&[m, n]), || own(&[m, m]), || integers(&[]));
    let beside = |left_side: bool| own(&if left_side { [m, at(last, 1)] } else { [at(last, 0), m] });
    let (taus, values) =
        (own(&[at(second, 0).min(k)]), vec![own(&[m]); if dtype.is_complex() { 1 } else { 2 }]);
    match routine {
        Routine::Cholesky { .. } => [vec![square()], vec![square(), info()]],
        Routine::Lu => [vec![matrix()], vec![matrix(), integers(&[k]), info()]],
        Routine::TriangularSolve { left_side, .. } => {
            [vec![square(), beside(left_side)], vec![beside(left_side)]]
        }
        Routine::Qr => [vec![matrix()], vec![matrix(), own(&[k])]],
        Routine::PivotedQr => [vec![matrix(), integers(&[n])], vec![matrix(), integers(&[n]), own(&[k])]],
        Routine::HouseholderProduct => [vec![own(&[m, k]), taus], vec![matrix()]],
        Routine::ApplyHouseholder { left_side, .. } => {
            [vec![matrix(), taus, beside(left_side)], vec![beside(left_side)]]
        }
        Routine::Eigh { .. } => [vec![square()], vec![square(), real(m), info()]],
        Routine::Svd { full, .. } => {
            let (left, right) = if full { (m, n) } else { (k, k) };
            [vec![matrix()], vec![matrix(), real(k), own(&[m, left]), own(&[right, n]), info()]]
        }
        Routine::Eig { .. } => {
            let vectors = (if dtype.real() == DType::F32 { DType::C64 } else { DType::C128 }, vec![m, m]);
            [vec![square()], [values, vec![vectors.clone(), vectors, info()]].concat()]
        }
        Routine::Schur { .. } => [vec![square()], [vec![square(); 2], values, vec![info(); 2]].concat()],
        Routine::Hessenberg => [vec![square()], vec![square(), own(&[fewer]), info()]],
        Routine::Tridiagonal { .. } => {
            [vec![square()], vec![square(), real(m), real(fewer), own(&[fewer]), info()]]
        }
        Routine::TridiagonalSolve { perturbed } => {
            let system = vec![own(&[m]), own(&[m]), own(&[m]), beside(true)];
            [system.clone(), if perturbed { vec![beside(true)] } else { [system, vec![info()]].concat() }]
        }
        Routine::SparseProduct => {
            let (index, rows) =
                (if index == DType::I64 { index } else { DType::I32 }, at(second, 0).max(1) - 1);
            let dense = |rows: usize| own(&[rows, at(last, 1)][..last.len().clamp(1, 2)]);
            [
                vec![own(&[m]), (index, vec![rows + 1]), (index, vec![m]), dense(at(last, 0))],
                vec![dense(rows)],
            ]
        }
    }
}
