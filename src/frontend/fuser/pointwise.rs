//! Ops that treat every index alike, and so work on any tile.

use crate::ir::{Body, Builder, Inst, Literal, Op, Region, Rewriter, Value, Values};

/// The shape of the op's results, if each element depends only on scalars and on the inputs' elements at its index.
///
/// A custom derivative counts if its function and its rules all do, so that a tile keeps the rules.
pub(super) fn pointwise_shape<'a>(body: &'a Body, inst: &Inst) -> Option<&'a [usize]> {
    let shape = &body.ty(*inst.results.first()?).as_tensor()?.shape[..];
    let is_full = |&result: &Value| body.ty(result).as_tensor().is_some_and(|ty| ty.shape[..] == *shape);
    (inst.results.iter().all(is_full) && is_pointwise(body, inst, shape)).then_some(shape)
}

fn is_pointwise(body: &Body, inst: &Inst, shape: &[usize]) -> bool {
    let fits = |body: &Body, value: Value| {
        body.ty(value).as_tensor().is_some_and(|ty| ty.rank() == 0 || ty.shape[..] == *shape)
    };
    let is_suited = |Region { body, .. }: &Region| {
        body.params.iter().all(|&param| fits(body, param))
            && body.insts.iter().all(|inst| is_pointwise(body, inst, shape))
    };
    inst.inputs().chain(inst.results.iter().copied()).all(|value| fits(body, value))
        && match &inst.op {
            Op::Constant(literal) => literal.as_splat().is_some(),
            Op::BroadcastInDim { dimensions, .. } => dimensions.is_empty(),
            Op::BitcastConvert(_) => body.shape(inst.operands[0]) == body.shape(inst.result()),
            Op::Derivative(_) => inst.regions.iter().all(is_suited),
            op => op.is_elementwise(),
        }
}

/// Emits a pointwise op for inputs that are scalars or tiles of `sizes`.
pub(super) fn resized(
    b: &mut Builder,
    body: &Body,
    inst: &Inst,
    mut inputs: &[Value],
    sizes: &[usize],
) -> Values {
    let shape = |body: &Body, value: Value| if body.shape(value).is_empty() { &[] } else { sizes };
    let op = match &inst.op {
        Op::Constant(literal) => {
            Op::Constant(Literal::splat(literal.stored().clone(), shape(body, inst.result())))
        }
        Op::BroadcastInDim { dimensions, .. } => {
            Op::BroadcastInDim { shape: shape(body, inst.result()).into(), dimensions: dimensions.clone() }
        }
        op => op.clone(),
    };
    let mut take = |count: usize| inputs.split_off(..count).expect("one for each input");
    let operands = take(inst.operands.len());
    let region = |Region { body, captures }: &Region| {
        let mut inner = Builder::default();
        let param =
            |&old: &Value| inner.param(crate::ir::TensorType::new(body.tensor(old).dtype, shape(body, old)));
        let mut rewriter = Rewriter::new(body, &body.params.iter().map(param).collect::<Values>());
        for inst in &body.insts {
            let inputs: Values = inst.inputs().map(|input| rewriter.get(input)).collect();
            rewriter.bind(&inst.results, &resized(&mut inner, body, inst, &inputs, sizes));
        }
        Region { body: inner.finish(&rewriter.results()).into(), captures: take(captures.len()).into() }
    };
    let regions = inst.regions.iter().map(region).collect();
    b.location = inst.location.clone();
    b.emit_with(op, operands, regions)
}
