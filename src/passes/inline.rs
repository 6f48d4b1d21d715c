//! Replaces each `call` and `composite` by the body of its callee, and drops the private functions that
//! are then unused.
//!
//! ```mlir
//! %0 = call @double(%x)    =>    %0 = stablehlo.add %x, %x
//! ```

use super::symbol_dce;
use super::walk::rewrite_bodies;
use crate::ir::{Op, Program};
use crate::{Error, ErrorKind, Result};

/// Functions that each call the next twice would otherwise grow until memory runs out.
const MAX_COPIED_OPS: usize = 1 << 22;

pub(super) fn run(program: &Program) -> Result<Program> {
    let mut copied = 0;
    let inlined = rewrite_bodies(program, |body| {
        body.rewrite(|out, rewriter, inst| {
            let (Op::Call { .. } | Op::Composite(_)) = inst.op else { return Ok(None) };
            let callee = &inst.regions[0].body;
            copied += callee.insts.len();
            if copied > MAX_COPIED_OPS {
                let message = format!("inlining would copy more than {MAX_COPIED_OPS} ops");
                return Err(Error::new(ErrorKind::Unsupported, message).at(&inst.location));
            }
            Ok(Some(rewriter.inline(out, inst, callee)))
        })
    })?;
    symbol_dce::run(&inlined)
}
