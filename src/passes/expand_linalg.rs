//! Leaves no linear algebra for a consumer to know of. `cholesky` and `triangular_solve`, which IREE lacks, become calls
//! of loops, and so do `tracelo.linalg` and its composites. Tracelo itself then runs those loops, not its routines.
//!
//! ```mlir
//! %0 = "stablehlo.triangular_solve"(%a, %b)    =>    %0 = call @tracelo.triangular_solve(%a, %b)
//! ```

use super::expand_ops::cholesky_by_routine;
use super::lower_linalg::{self, plain, substitute};
use super::term::function_of_terms;
use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_cholesky = |inst: &Inst| matches!(inst.op, Op::Cholesky { .. });
    let with_routines = replace_ops(program, is_cholesky, |b, rewriter, inst| {
        let Op::Cholesky { lower } = inst.op else { return Ok(None) };
        let factor = cholesky_by_routine(b, lower, rewriter.get(inst.operands[0]));
        b.shard(inst.shardings.clone());
        Ok(Some(factor.into()))
    })?;

    let mut solvers: FxHashMap<(Op, Vec<Type>), Arc<Body>> = FxHashMap::default();
    let is_wanted =
        |inst: &Inst| matches!(inst.op, Op::TriangularSolve { .. }) || inst.op.routine().is_some();
    replace_ops(&lower_linalg::run(&with_routines)?, is_wanted, |b, rewriter, inst| {
        let operands = rewriter.all(&inst.operands);
        let (callee, body) = match inst.op {
            Op::Composite(ref composite) => (composite.decomposition.clone(), inst.regions[0].body.clone()),
            Op::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
                let key = (inst.op.clone(), b.types(&operands));
                if !solvers.contains_key(&key) {
                    let body = function_of_terms(&key.1, |x| {
                        let wide = [x[0], x[1]].map(|x| x.converted(x.ty().dtype.widened()));
                        vec![substitute(wide, left_side, lower, unit_diagonal, transpose).like(x[1])]
                    });
                    solvers.insert(key.clone(), plain(body)?);
                }
                ("tracelo.triangular_solve".into(), solvers[&key].clone())
            }
            _ => return Ok(None),
        };
        let results = b.emit_with(Op::Call { callee }, &operands, vec![Region::closed(body)]);
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })
}
