//! Runs a pass in MLIR, and keeps the closures that the program holds, which MLIR cannot represent.
//!
//! ```mlir
//! // strip-debuginfo
//! %0 = stablehlo.tanh %x loc("model.py":3:7)    =>    %0 = stablehlo.tanh %x loc(unknown)
//! // symbol-privatize
//! func.func public @main()                      =>    func.func private @main()
//! ```
//!
//! To MLIR, StableHLO's ops are unregistered and may have any effect, so `canonicalize` and `sccp` neither fold nor
//! remove them: those ops come back as they went in. The module is verified as it is read back.

use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;
use crate::lower::{MlirPass, through_mlir};

/// The attribute that numbers each op with a closure, so that the closure can be put back after the pass.
const TAG: &str = "tracelo.held";

pub(crate) fn run_mlir_pass(pass: &MlirPass, program: &Program) -> Result<Program> {
    let holds_closure = |inst: &Inst| matches!(inst.op, Op::Callback(_) | Op::Fusible(_));
    let mut held = Vec::new();
    let tagged = replace_ops(program, holds_closure, |out, rewriter, inst| {
        let mut inst = inst.clone();
        inst.attributes.retain(|(name, _)| &**name != TAG);
        inst.attributes.push((TAG.into(), format!("{} : i64", held.len()).into()));
        held.push(inst.op.clone());
        Ok(Some(rewriter.copy(out, &inst)))
    })?;
    replace_ops(&through_mlir(&tagged, std::slice::from_ref(pass))?, holds_closure, |out, rewriter, inst| {
        let mut inst = inst.clone();
        let tag = inst.attributes.extract_if(.., |(name, _)| &**name == TAG).last();
        let original =
            tag.and_then(|(_, tag)| held.get(tag.trim_end_matches(" : i64").parse::<usize>().ok()?));
        let op = original.filter(|op| op.name() == inst.op.name()).unwrap_or(&inst.op).clone();
        let results = out.try_emit(op, &rewriter.all(&inst.operands), rewriter.regions(&inst))?;
        let is_same = out.types(&results) == rewriter.source.types(&inst.results);
        require!(is_same, type_error!("{pass} has changed the type of a closure's op").at(&inst.location));
        out.annotate(inst.attributes);
        out.shard(inst.shardings);
        Ok(Some(results))
    })
}
