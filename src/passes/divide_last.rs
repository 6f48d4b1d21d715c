//! Divides by a softmax's sums after the product that takes it, where there are far fewer elements.
//!
//! ```mlir
//! %0 = divide %exponentials, %sums    =>    %0 = dot_general %exponentials, %values
//! %1 = dot_general %0, %values              %1 = divide %0, %sums
//! ```
//!
//! This is a [loose](super::Pass::is_loose) pass. The undivided weights add up to as much as the length of a row, so the product
//! overflows for values that are within that factor of the largest float.

use super::softmax::Softmax;
use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::ir::*;

/// The product's result must be at least this many times smaller than the softmax.
const LEAST_SAVING: usize = 2;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_exp = |inst: &Inst| matches!(inst.op, Op::Unary(UnaryOp::Exp));
    rewrite_bodies(program, is_exp, |body| {
        let readers = body.live_readers();
        let rewritten = body.rewrite(|out, rewriter, inst| {
            let Op::DotGeneral(dot) = &inst.op else { return Ok::<_, Error>(None) };
            let is_private = |value: Value| readers[value.index()] == 1;
            let found = (0..2).find_map(|side| Some((side, softmax(body, inst, dot, side, is_private)?)));
            Ok(found.map(|(side, parts)| {
                let (mut operands, parts) = (rewriter.all(&inst.operands), rewriter.all(&parts));
                explain::applied(&inst.location, "moved the softmax's division after the product");
                let shape = Dims::from(out.shape(operands[side]));
                operands[side] = out.reshape(parts[0], &shape);
                let product = out.emit(inst.op.clone(), &operands);
                let sums = spread(out, dot, side, &shape, parts[1], product);
                out.binary(BinaryOp::Div, product, sums).into()
            }))
        });
        Ok(remove_dead_code(rewritten?))
    })
}

/// Returns the exponentials and their broadcast sums, if the operand on this `side` is a softmax along its contracted axis.
fn softmax(
    body: &Body,
    inst: &Inst,
    dot: &Dot,
    side: usize,
    is_private: impl Fn(Value) -> bool,
) -> Option<[Value; 2]> {
    let (operand, contracted) = (inst.operands[side], [&dot.lhs_contracting, &dot.rhs_contracting][side]);
    let (ty, quotient) = (body.tensor(operand), body.without_reshape(operand));
    let Softmax { exponentials, sums, .. } = Softmax::of(body, quotient).filter(|it| !it.length.varies())?;
    let length = body.shape(quotient).last();
    let is_contracted =
        matches!(contracted[..], [axis] if axis + 1 == ty.rank() && ty.shape.last() == length);
    let is_float = matches!(ty.dtype, DType::F32 | DType::F64) && ty.dtype == dot.dtype;
    let is_smaller = (1..=ty.len() / LEAST_SAVING).contains(&body.tensor(inst.result()).len());
    let conditions = [
        (is_contracted, "the product does not contract the softmax's axis"),
        ([operand, quotient].into_iter().all(is_private), "something else reads the softmax"),
        (is_float, "it is not all f32 or all f64"),
        (!dot.precision.contains(&Precision::Highest), "it asks for the highest precision"),
        (is_smaller, "its result is not much smaller"),
    ];
    explain::all_hold(&inst.location, inst.op.name(), conditions).then_some([exponentials, sums])
}

/// Broadcasts to the product the `sums` of the operand on this `side`, which has that `shape`.
fn spread(b: &mut Builder, dot: &Dot, side: usize, shape: &[usize], sums: Value, product: Value) -> Value {
    let (last, whole) = (shape.len() - 1, Dims::from(b.shape(product)));
    let sums = b.slice_axis(sums, b.shape(sums).len() - 1, 0..1);
    let sums = b.reshape(sums, &shape[..last]);
    let (batching, free, first) = match side {
        0 => (&dot.lhs_batching, dot.lhs_free(shape.len()), dot.lhs_batching.len()),
        _ => (&dot.rhs_batching, dot.rhs_free(shape.len()), whole.len() + dot.rhs_batching.len() - last),
    };
    let sums = b.transpose(sums, &[&batching[..], &free].concat());
    b.broadcast(sums, &whole, &(0..batching.len()).chain(first..first + free.len()).collect_vec())
}
