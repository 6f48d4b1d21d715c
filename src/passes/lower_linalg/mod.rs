//! Makes each `tracelo.linalg` a composite, which Tracelo recognizes again, over a decomposition that any consumer of
//! StableHLO can run. A decomposition is made of loops, so its size does not depend on that of the matrix.
//!
//! ```mlir
//! %0:2 = "tracelo.linalg"(%a) {routine = "geqrf"}
//!     =>    %0:2 = stablehlo.composite "tracelo.qr" %a {decomposition = @tracelo.qr}
//! ```

mod balancing;
mod banded;
mod eig;
mod elimination;
mod householder;
mod jacobi;
mod magnitudes;
mod permutations;
mod schur;
mod sparse;

pub(super) use elimination::substitute;

use super::legalize_for_iree::pad_by_parts;
use super::term::{Term, formula, function_of_terms};
use super::walk::replace_ops;
use super::{Pass, run_on_body};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::Codec;

pub(super) fn run(program: &Program) -> Result<Program> {
    let mut decompositions: FxHashMap<(Routine, Vec<Type>), Arc<Body>> = FxHashMap::default();
    let is_routine = |inst: &Inst| matches!(inst.op, Op::Linalg(_));
    replace_ops(program, is_routine, |b, rewriter, inst| {
        let Op::Linalg(routine) = inst.op else { return Ok(None) };
        let operands = rewriter.all(&inst.operands);
        let key = (routine, b.types(&operands));
        if !decompositions.contains_key(&key) {
            let types = inst.results.iter().map(|&result| rewriter.source.tensor(result)).collect_vec();
            let body = function_of_terms(&key.1, |operands| decompose(routine, operands, &types));
            decompositions.insert(key.clone(), plain(body)?);
        }
        let decomposition = Region::closed(decompositions[&key].clone());
        let results = b.emit_with(routine.as_composite(), &operands, vec![decomposition]);
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })
}

/// Finishes a decomposition, so that it has only ops that every consumer runs well, and none of them twice.
pub(super) fn plain(body: Body) -> Result<Arc<Body>> {
    let is_wanted = |inst: &Inst| {
        matches!(inst.op, Op::Unary(UnaryOp::Conj) | Op::DotGeneral(_) | Op::Pad(_) | Op::Constant(_))
    };
    let rewritten = replace_ops(&Program::with_main(body), is_wanted, |b, rewriter, inst| {
        let x = rewriter.all(&inst.operands);
        let result = match &inst.op {
            // A GPU would otherwise round the factors to fewer bits.
            Op::DotGeneral(dot) => {
                let dot = Dot { precision: vec![Precision::Highest; 2], ..Dot::clone(dot) };
                b.emit(Op::DotGeneral(dot.into()), &x)
            }
            // IREE cannot pad a complex array.
            Op::Pad(_) if b.tensor(x[0]).dtype.is_complex() => pad_by_parts(b, &inst.op, &x),
            // Nor can it fill an array with elements of 128 bits.
            Op::Constant(literal)
                if literal.ty().dtype == DType::C128
                    && literal.ty().rank() > 0
                    && let Some(element) = literal.as_splat() =>
            {
                let number = Codec::new(DType::C128).complex(element.bits_at(0));
                let parts =
                    [number.re, number.im].map(|part| b.full(&literal.ty().with_dtype(DType::F64), part));
                b.binary(BinaryOp::Complex, parts[0], parts[1])
            }
            // This op is in `chlo`, not in StableHLO.
            Op::Unary(UnaryOp::Conj) => formula(b, [x[0]], |[x]| x.real().with(BinaryOp::Complex, -x.imag())),
            _ => return Ok(None),
        };
        Ok(Some(result.into()))
    })?;
    run_on_body(&[Pass::Cse], &rewritten.into_main())
}

/// Writes the routine's results, which have these types. The algorithms take and give vectors as rows or columns, and
/// `info` as a matrix of one element.
fn decompose<'a>(routine: Routine, x: &[Term<'a>], types: &[&TensorType]) -> Vec<Term<'a>> {
    let a = x[0];
    if let (Routine::ApplyHouseholder { .. }, true) = (routine, a.ty().len() == 0) {
        return vec![x[2]];
    } else if a.ty().len() == 0 || types.iter().all(|ty| ty.len() == 0) {
        return types.iter().map(|ty| a.full(ty, 0.0)).collect();
    }
    let (row, success) = (|operand: usize| x[operand].with_axis(-2), || a.filled(DType::I32, [1, 1], 0.0));
    let results: Vec<Term> = match routine {
        Routine::Cholesky { lower } => elimination::cholesky(a, lower).into(),
        Routine::Lu => elimination::lu(a).into(),
        Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint } => {
            let (a, lower) = if transposed { (a.transposed(), !lower) } else { (a, lower) };
            let a = if adjoint { a.conj() } else { a };
            vec![x[1].solved(left_side, a.as_triangle(lower, unit_diagonal))]
        }
        Routine::Qr => householder::qr(a).into(),
        Routine::PivotedQr => householder::pivoted_qr(a, Some(row(1))).into(),
        Routine::HouseholderProduct => {
            vec![householder::apply(a, row(1), false, a.identity(a.extent(-2), a.extent(-1)))]
        }
        Routine::ApplyHouseholder { left_side: true, adjoint } => {
            vec![householder::apply(a, row(1), adjoint, x[2])]
        }
        Routine::ApplyHouseholder { left_side: false, adjoint } => {
            vec![householder::apply(a, row(1), !adjoint, x[2].adjoint()).adjoint()]
        }
        Routine::Eigh { lower, vectors } => jacobi::eigh(a.hermitian(lower), vectors).into(),
        Routine::Svd { full, vectors } => [&[a][..], &jacobi::svd(a, full, vectors)].concat(),
        Routine::Eig { left, right } => eig::eig(a, left, right),
        Routine::Schur { vectors } => schur::schur(a, vectors),
        Routine::Hessenberg => [&householder::hessenberg(a)[..], &[success()]].concat(),
        Routine::Tridiagonal { lower } => [&householder::tridiagonal(a, lower)[..], &[success()]].concat(),
        Routine::TridiagonalSolve { perturbed } => {
            banded::solve([0, 1, 2].map(|operand| x[operand].with_axis(-1)), x[3], perturbed)
        }
        Routine::SparseProduct => vec![sparse::product(a, x[1], x[2], x[3])],
    };
    let shaped = |(position, (result, ty)): (usize, (Term<'a>, &&TensorType))| {
        let is_computed = routine.computes(position, a.ty().dtype.is_complex()) && ty.len() > 0;
        if is_computed { result.reshaped(&ty.shape) } else { a.full(ty, 0.0) }
    };
    results.into_iter().zip_eq(types).enumerate().map(shaped).collect()
}
