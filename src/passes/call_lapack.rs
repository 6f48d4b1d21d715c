//! Makes each `tracelo.linalg`, and each composite that stands for one, the custom call that JAX makes on a CPU. jaxlib
//! runs those faster than a decomposition, and few other consumers run them at all.
//!
//! ```mlir
//! %0:2 = "tracelo.linalg"(%a) {routine = "geqrf"}    =>    %0:2 = stablehlo.custom_call @lapack_sgeqrf_ffi(%a)
//! ```

use super::symbol_dce;
use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_wanted = |inst: &Inst| inst.op.routine().is_some();
    if program.find(is_wanted).is_none() {
        return Ok(program.clone());
    }
    symbol_dce::run(&replace_ops(program, is_wanted, |b, rewriter, inst| {
        let fits = |routine: &Routine| rewriter.source.has_types_of(inst, &Op::Linalg(*routine));
        let Some(routine) = inst.op.routine().filter(fits) else { return Ok(None) };
        let operands = rewriter.all(&inst.operands);
        let (call, attributes) = routine.as_call(&b.types(&operands), rewriter.source.types(&inst.results));
        let results = b.emit_with(Op::CustomCall(call.into()), &operands, Vec::new());
        b.annotate(attributes);
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })?)
}
