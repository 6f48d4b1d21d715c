//! Expands the ops that StableHLO gained in versions 1.23 and 1.24 into older ones, for consumers that predate them. No
//! `fma`, `exp2` or `log2` is left. In exchange, `log2` of a power of two may be inexact, and an `fma` of `f64` is
//! rounded twice.
//!
//! ```mlir
//! %0 = stablehlo.exp2 %x    =>    %0 = stablehlo.power %two, %x
//! ```

use std::f64::consts::LN_2;

use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;
use crate::lower::Version;

/// The first version of StableHLO that has all these ops.
pub(super) const VERSION_WITH_RECENT_OPS: Version = Version(1, 24, 0);

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_recent = |inst: &Inst| matches!(inst.op, Op::Fma | Op::Unary(UnaryOp::Exp2 | UnaryOp::Log2));
    replace_ops(program, is_recent, |b, rewriter, inst| {
        let dtype = rewriter.source.tensor(inst.result()).dtype;
        let wide = if inst.op == Op::Fma { DType::F64 } else { dtype.widened() };
        let x: Values = inst.operands.iter().map(|&operand| b.convert(rewriter.get(operand), wide)).collect();
        let (op, left, right) = match inst.op {
            Op::Fma => (BinaryOp::Add, b.binary(BinaryOp::Mul, x[0], x[1]), x[2]),
            Op::Unary(UnaryOp::Exp2) => (BinaryOp::Pow, b.full_like(x[0], 2.0), x[0]),
            _ => (BinaryOp::Div, b.unary(UnaryOp::Log, x[0]), b.full_like(x[0], LN_2)),
        };
        let result = b.binary(op, left, right);
        b.shard(inst.shardings.clone());
        Ok(Some(b.convert(result, dtype).into()))
    })
}
