//! Runs MLIR's own passes, and keeps the closures that the program holds, which MLIR cannot represent.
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
use crate::lower::UpstreamPass;

/// The attribute that numbers each op with a closure, so that the closure can be put back after the pass.
const TAG: &str = "tracelo.held";

pub(super) fn run(pass: UpstreamPass, program: &Program) -> Result<Program> {
    let holds_closure = |inst: &Inst| matches!(inst.op, Op::Callback(_) | Op::Fusible(_));
    let mut held = Vec::new();
    let tagged = replace_ops(program, holds_closure, |out, rewriter, inst| {
        let mut inst = inst.clone();
        inst.attributes.retain(|(name, _)| &**name != TAG);
        inst.attributes.push((TAG.into(), format!("{} : i64", held.len()).into()));
        held.push(inst.op.clone());
        Ok(Some(rewriter.copy(out, &inst)))
    })?;
    let restored = replace_ops(&pass.run(&tagged)?, holds_closure, |out, rewriter, inst| {
        let mut inst = inst.clone();
        for (_, number) in inst.attributes.extract_if(.., |(name, _)| &**name == TAG) {
            let number: usize =
                number.trim_end_matches(" : i64").parse().expect("the tag that was written above");
            inst.op = held[number].clone();
        }
        Ok(Some(rewriter.copy(out, &inst)))
    })?;
    Ok(Program { bindings: program.bindings.clone(), ..restored })
}
