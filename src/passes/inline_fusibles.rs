//! Replaces each `tracelo.fusible` by its body as traced, and each `tracelo.fused` by its fused form. That form has
//! lost its custom derivatives, so differentiate first.
//!
//! ```mlir
//! %0 = "tracelo.fusible"(%x) ({ ...tanh... }) {name = "kernel"}    =>    %0 = stablehlo.tanh %x
//! ```

use super::walk::rewrite_bodies;
use crate::Result;
use crate::ir::{Derivative, Op, Program};

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_kernel = |op: &Op| matches!(op, Op::Fusible(_) | Op::Derivative(Derivative::Fused));
    if program.functions.iter().all(|it| it.body.find_op(is_kernel).is_none()) {
        return Ok(program.clone());
    }
    rewrite_bodies(program, |body| {
        body.rewrite(|out, rewriter, inst| {
            Ok(is_kernel(&inst.op).then(|| rewriter.inline(out, inst, &inst.regions[0].body)))
        })
    })
}
