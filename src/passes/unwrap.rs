//! The passes `inline-fusibles` and `strip-derivatives`, which replace an op that wraps a function by that function.
//!
//! ```mlir
//! %0 = "tracelo.fusible"(%x) ({ ...tanh... }) {name = "kernel"}         =>    %0 = stablehlo.tanh %x
//! %0 = "tracelo.custom_jvp"(%x) ({ ...tanh... }, { ...its rule... })    =>    %0 = stablehlo.tanh %x
//! ```
//!
//! Both keep every value, but discard custom derivatives, so they run after differentiation. The first leaves no
//! `tracelo.fusible` or `tracelo.fused`, and the second no op that steers differentiation.

use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

/// A `tracelo.fusible` becomes its body as traced, and a `tracelo.fused` its fused form. That form has lost its custom
/// derivatives, so differentiate first.
pub(super) fn fusibles(program: &Program) -> Result<Program> {
    unwrap(program, |inst| matches!(inst.op, Op::Fusible(_) | Op::Derivative(Derivative::Fused)))
}

/// Replaces each op of the family [`Derivative`] by its first region, or by its operands if it has none.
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
