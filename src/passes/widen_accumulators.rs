//! Makes sums and products of narrow floats accumulate in `f32`, and a `dot_general` in `f64` if its algorithm asks for
//! that. If it were rounded after every step, a sum of ones in `bf16` would stop growing at 256.
//!
//! ```mlir
//!                                               %0 = stablehlo.convert %x : bf16 -> f32
//! %0 = stablehlo.reduce(%x) add : bf16    =>    %1 = stablehlo.reduce(%0) add : f32
//!                                               %2 = stablehlo.convert %1 : f32 -> bf16
//! ```
//!
//! Results keep their types. A combiner that only chooses among its arguments, such as a maximum, is exact already and
//! is left alone.

use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

/// The most ops inlined into one combiner. The limit is needed because nested calls can expand exponentially.
const MOST_COMBINER_OPS: usize = 10_000;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_wanted = |inst: &Inst| match &inst.op {
        Op::DotGeneral(dot) => dot.algorithm.as_ref().is_some_and(|it| it.accumulation == DType::F64),
        _ => combiner(inst).is_some_and(|region| rounds(&region.body)),
    };
    replace_ops(program, is_wanted, |b, rewriter, inst| {
        let mut operands = rewriter.all(&inst.operands);
        let widened = match &inst.op {
            Op::DotGeneral(dot) => widened_dot(b, dot, &mut operands).map(|op| (op, Vec::new())),
            op => widened_regions(b, inst, &mut operands, rewriter.regions(inst)).map(|it| (op.clone(), it)),
        };
        let Some((op, regions)) = widened else { return Ok(None) };
        let results = b.try_emit(op, &operands, regions)?;
        b.annotate(inst.attributes.clone());
        b.shard(inst.shardings.clone());
        let narrow = |(new, &old)| b.convert(new, rewriter.source.tensor(old).dtype);
        Ok(Some(results.into_iter().zip(&inst.results).map(narrow).collect()))
    })
}

/// Returns the region with which the op combines many elements into one, if it has one.
fn combiner(inst: &Inst) -> Option<&Region> {
    match inst.op {
        Op::Reduce { .. } | Op::ReduceWindow(_) | Op::SelectAndScatter(_) | Op::Collective(_) => {
            inst.regions.last()
        }
        Op::Scatter { unique_indices: false, .. } => inst.regions.last(),
        _ => None,
    }
}

/// Whether the body returns a narrow float, and does more than choose among its arguments.
fn rounds(body: &Body) -> bool {
    let is_narrow =
        |&value: &Value| body.ty(value).as_tensor().is_some_and(|ty| ty.dtype.widened() != ty.dtype);
    let is_exact = |op: &Op| match op {
        Op::Binary(op) => matches!(op, BinaryOp::Max | BinaryOp::Min | BinaryOp::And | BinaryOp::Or),
        Op::Unary(op) => matches!(op, UnaryOp::Abs | UnaryOp::Neg | UnaryOp::Not),
        op => matches!(op, Op::Constant(_) | Op::Compare { .. } | Op::Select | Op::Call { .. }),
    };
    body.results.iter().any(is_narrow) && body.find_op(|op| !is_exact(op)).is_some()
}

fn widened_dot(b: &mut Builder, dot: &Dot, operands: &mut [Value]) -> Option<Op> {
    let given = b.tensor(operands[0]).dtype;
    let dtype = if given.is_complex() { DType::C128 } else { DType::F64 };
    if !given.real().is_float() || (given, dot.dtype) == (dtype, dtype) {
        return None;
    }
    operands.iter_mut().for_each(|operand| *operand = b.convert(*operand, dtype));
    Some(Op::DotGeneral(Dot { dtype, ..dot.clone() }.into()))
}

fn widened_regions(
    b: &mut Builder,
    inst: &Inst,
    operands: &mut [Value],
    regions: Vec<Region>,
) -> Option<Vec<Region>> {
    if let Op::Scatter { dims, .. } = &inst.op {
        // A single window overlaps no other, so nothing accumulates, and converting would cost a pass over the operand.
        let updates = b.shape(*operands.last()?).iter().enumerate();
        let windows: usize =
            updates.filter(|(axis, _)| !dims.window_dims.contains(axis)).map(|it| it.1).product();
        (windows > 1).then_some(())?;
    }
    let widened = |region: Region| {
        let (body, mut inner) = (&region.body, Builder::at(b.location.clone()));
        let mut params = Values::new();
        for (position, &param) in body.params.iter().enumerate() {
            let ty = body.ty(param).as_tensor()?;
            let dtype = if position < region.arguments().len() { ty.dtype.widened() } else { ty.dtype };
            let param = inner.param(ty.with_dtype(dtype));
            params.push(inner.convert(param, ty.dtype.widened()));
        }
        let results = inline_widened(&mut inner, body, &params)?;
        Some(Region { body: inner.finish(&results).into(), captures: region.captures })
    };
    let regions = regions.into_iter().map(widened).collect::<Option<_>>()?;
    for operand in operands {
        *operand = b.convert(*operand, b.tensor(*operand).dtype.widened());
    }
    Some(regions)
}

/// Appends `body` with `f32` for each narrow float, unless it has an op whose meaning depends on the format.
fn inline_widened(b: &mut Builder, body: &Body, arguments: &[Value]) -> Option<Values> {
    let mut rewriter = Rewriter::new(body, arguments);
    for inst in &body.insts {
        let x: Values = inst.inputs().map(|input| rewriter.get(input)).collect();
        let results = match &inst.op {
            _ if b.insts.len() > MOST_COMBINER_OPS => return None,
            Op::Call { .. } => inline_widened(b, &inst.regions[0].body, &x)?,
            Op::Constant(literal) => {
                let narrow = b.constant(literal.clone());
                b.convert(narrow, literal.ty().dtype.widened()).into()
            }
            Op::Convert(dtype) => b.convert(x[0], dtype.widened()).into(),
            Op::Binary(BinaryOp::NextAfter) => return None,
            op if op.is_elementwise() || matches!(op, Op::BroadcastInDim { .. } | Op::Reshape { .. }) => {
                b.emit_with(op.clone(), &x, Vec::new())
            }
            _ => return None,
        };
        rewriter.bind(&inst.results, &results);
    }
    Some(rewriter.results())
}
