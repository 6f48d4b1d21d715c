//! Expresses `tracelo.linalg` in StableHLO, so that none is left. LU becomes a composite over a loop, which any
//! consumer can run and Tracelo recognizes again. Every other routine becomes the custom call that JAX makes on a CPU.
//!
//! ```mlir
//! %0:2 = "tracelo.linalg"(%a) {routine = "geqrf"}    =>    %0:2 = stablehlo.custom_call @lapack_sgeqrf_ffi(%a)
//! ```

use super::term::{Term, formulas};
use super::transform::function;
use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_routine = |inst: &Inst| matches!(inst.op, Op::Linalg(_));
    replace_ops(program, is_routine, |b, rewriter, inst| {
        let Op::Linalg(routine) = inst.op else { return Ok(None) };
        let operands = rewriter.all(&inst.operands);
        let results = if routine == Routine::Lu {
            let body = function(b.types(&operands), |b, a| eliminate(b, a[0]))?;
            b.emit_with(Composite::named(Composite::LU, Vec::new(), 0), &operands, vec![Region::closed(body)])
        } else {
            let (call, attributes) =
                routine.as_call(&b.types(&operands), rewriter.source.types(&inst.results));
            let results = b.emit_with(Op::CustomCall(call.into()), &operands, Vec::new());
            b.annotate(attributes);
            results
        };
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })
}

/// Emits LU with partial pivoting, as a loop that eliminates one column in each iteration.
fn eliminate(b: &mut Builder, a: Value) -> Result<Values> {
    use Direction::{Ge, Gt};
    let ty = b.tensor(a).clone();
    let (batch, count) = (&ty.shape[..ty.rank() - 2], ty.shape[ty.rank() - 2].min(ty.shape[ty.rank() - 1]));
    let [pivots, info] =
        [&[count][..], &[]].map(|core| b.full(&TensorType::new(DType::I32, &[batch, core].concat()), 0.0));
    repeat(b, count, &[a, pivots, info], &[], |b, step, state, _| {
        let found = formulas(b, [state[0], state[1], state[2], step], |[a, pivots, info, step]| {
            let (row, column, own) = (a.position(-2), a.position(-1), step.spread(a));
            let candidates = pick(a, column.equals(own), -1);
            let size = candidates.apply(UnaryOp::Real).apply(UnaryOp::Abs)
                + candidates.apply(UnaryOp::Imag).apply(UnaryOp::Abs);
            let size = size.only(row.is(Ge, own) & size.equals(size));
            let is_best = size.equals(size.greatest(-2).repeated_along(-2, a)) & row.is(Ge, own);
            let best = -(-row).unless(!is_best, f64::from(i32::MIN + 1)).greatest(-2).repeated_along(-2, a);
            let (old, new) = (pick(a, row.equals(own), -2), pick(a, row.equals(best), -2));
            let a = a.unless(row.equals(best), old).unless(row.equals(own), new);
            let pivot = pick(new, column.equals(own), -1);
            let factors = pick(a, column.equals(own), -1) / pivot.unless(pivot.equals(0.0), 1.0);
            let eliminated =
                a.unless(column.is(Gt, own), a - factors * new).unless(column.equals(own), factors);
            let [best, is_zero] = [best, pivot.equals(0.0).like(best)].map(|x| x.greatest(-1).greatest(-1));
            let a = a.unless(row.is(Gt, own), eliminated);
            let is_own_pivot = pivots.position(-1).equals(step.spread(pivots));
            let pivots = pivots.unless(is_own_pivot, (best + 1.0).repeated_along(-1, pivots));
            [a, pivots, info.unless(info.equals(0.0), is_zero * (step.spread(info) + 1.0))]
        });
        Ok(found[..].into())
    })
}

/// Returns the one row or column of `x` that is marked, repeated across the matrix.
fn pick<'a>(x: Term<'a>, is_marked: Term<'a>, axis: isize) -> Term<'a> {
    x.only(is_marked).total(axis).repeated_along(axis, x)
}
