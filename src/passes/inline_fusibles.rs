//! Replaces each `tracelo.fusible` by its body as traced.
//!
//! ```mlir
//! %0 = "tracelo.fusible"(%x) ({ ...tanh... }) {name = "kernel"}    =>    %0 = stablehlo.tanh %x
//! ```

use super::walk::rewrite_bodies;
use crate::Result;
use crate::ir::{Op, Program, Values};

pub(super) fn run(program: &Program) -> Result<Program> {
    if program.functions.iter().all(|it| it.body.find_op(|op| matches!(op, Op::Fusible(_))).is_none()) {
        return Ok(program.clone());
    }
    rewrite_bodies(program, |body| {
        body.rewrite(|out, rewriter, inst| {
            let Op::Fusible(_) = inst.op else { return Ok(None) };
            let inputs: Values = inst.inputs().map(|input| rewriter.get(input)).collect();
            Ok(Some(out.inline(&inst.regions[0].body, &inputs)))
        })
    })
}
