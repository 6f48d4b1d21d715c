//! Makes a loop of each scatter whose region captures an array, which XLA refuses.
//!
//! ```mlir
//! %0 = scatter %x, %indices, %updates { ... %k ... }    =>    %0 = while ... { one update, with %k ... }
//! ```

use super::expand_ops::{of_no_elements, scatter_rows};
use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_open = |inst: &Inst| matches!(inst.op, Op::Scatter { .. }) && !inst.regions[0].captures.is_empty();
    replace_ops(program, is_open, |b, rewriter, inst| {
        let (Op::Scatter { dims, .. }, source) = (&inst.op, rewriter.source) else { return Ok(None) };
        // XLA copies constants into a region by itself.
        if inst.regions[0].captures.iter().all(|&capture| source.literal(capture).is_some()) {
            return Ok(None);
        }
        let types = inst.results.iter().map(|&result| source.tensor(result).clone()).collect_vec();
        let (operands, regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        let empty = of_no_elements(b, &inst.op, &operands, &types);
        empty.map_or_else(|| scatter_rows(b, dims, &operands, &regions[0], &types), Ok).map(Some)
    })
}
