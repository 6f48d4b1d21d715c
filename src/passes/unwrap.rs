//! Replaces the ops that wrap a function by that function.
//!
//! ```mlir
//! %0 = "tracelo.custom_jvp"(%x) ({ ...tanh... }, { ...its rule... })    =>    %0 = stablehlo.tanh %x
//! ```

use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

/// A `tracelo.fusible` becomes its body as traced, and a `tracelo.fused` its fused form. That form has lost its custom
/// derivatives, so differentiate first.
pub(super) fn fusibles(program: &Program) -> Result<Program> {
    unwrap(program, |inst| matches!(inst.op, Op::Fusible(_) | Op::Derivative(Derivative::Fused)))
}

/// Afterwards no op of the family [`Derivative`] is left.
pub(super) fn derivatives(program: &Program) -> Result<Program> {
    unwrap(program, |inst| matches!(inst.op, Op::Derivative(_)))
}

fn unwrap(program: &Program, is_wrapper: fn(&Inst) -> bool) -> Result<Program> {
    replace_ops(program, is_wrapper, |out, rewriter, inst| {
        Ok(Some(match inst.regions.first() {
            Some(function) => rewriter.inline(out, inst, &function.body),
            None => rewriter.all(&inst.operands),
        }))
    })
}
