//! Asks for the highest precision in each product and convolution of `f32` or `complex<f32>` that asks for none. At the
//! default precision a GPU rounds their operands to 11 bits and a TPU to 8, which the contract of a rewrite forbids.
//!
//! ```mlir
//! stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
//!   =>  stablehlo.dot_general %a, %b, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
//! ```

use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_product = |inst: &Inst| inst.op.is_product();
    replace_ops(program, is_product, |b, rewriter, inst| {
        let mut inst = inst.clone();
        let precision = match &mut inst.op {
            Op::DotGeneral(dot) if dot.algorithm.is_none() => &mut dot.precision,
            Op::Convolution(convolution) => &mut convolution.precision,
            _ => return Ok(None),
        };
        let is_single = |&operand: &Value| rewriter.source.tensor(operand).dtype.real() == DType::F32;
        if !inst.operands.iter().any(is_single) || precision.iter().any(|&level| level != Precision::Default)
        {
            return Ok(None);
        }
        *precision = vec![Precision::Highest; 2];
        Ok(Some(rewriter.copy(b, &inst)))
    })
}
