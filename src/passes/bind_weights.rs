//! Makes constants of the captured arrays that are a product's weights, so that they are packed once, as frozen ones are.
//!
//! ```mlir
//! func @main(%x, %captured) {             func @main(%x, %captured) {
//!   %0 = dot_general %x, %captured   =>     %weights = constant dense_resource<...>
//!                                           %0 = dot_general %x, %weights
//! ```
//!
//! Whoever captured an array still holds it, so the panels are a second copy. Large models are therefore left alone: `freeze` lets
//! go of their originals.

use super::stacked_weights::KnownWeights;
use super::{Context, Pass};
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

pub(super) fn run(program: &Program, context: &Context) -> Result<Program> {
    if context.captures.iter().all(Option::is_none) || program.find(|inst| inst.op.is_product()).is_none() {
        return Ok(program.clone());
    }
    let mut program = context.run(&[Pass::Simplify], program)?;
    for Function { body, location, .. } in
        program.functions.iter_mut().filter(|function| &*function.name == "main")
    {
        let arrays = body.params.iter().rev().filter(|&&param| body.ty(param).as_tensor().is_some());
        let captured = arrays
            .zip(context.captures.iter().rev())
            .filter_map(|(&param, literal)| Some((param, literal.as_ref()?)));
        let (captured, mut bytes): (FxHashMap<Value, &Literal>, _) = (captured.collect(), 0);
        let weights =
            weights_among(body, &captured.keys().copied().collect_vec(), &context.machine, &mut bytes);
        let fits = (
            bytes <= context.machine.captured_weight_bytes,
            "they are too large to copy, unless they are frozen",
        );
        if weights.is_empty() || !explain::all_hold(location, "the captured weights are not packed", [fits]) {
            continue;
        }
        let mut b = Builder::default();
        let mut arguments = b.params(body.types(&body.params));
        for (argument, param) in arguments.iter_mut().zip(&body.params).filter(|it| weights.contains(it.1)) {
            *argument = b.constant(captured[param].clone());
        }
        explain::applied(location, format_args!("took {} captured arrays as constants", weights.len()));
        let results = b.inline(body, &arguments);
        *body = b.finish(&results).into();
    }
    Ok(program)
}

/// Returns those of the `given` parameters from which some product's weights are derived. Adds the `bytes` that each product reads of
/// them, since each may need a layout of its own.
fn weights_among(
    body: &Body,
    given: &[Value],
    machine: &MachineModel,
    bytes: &mut usize,
) -> FxHashSet<Value> {
    let (known, mut found) = (KnownWeights::of(body, given.iter().copied()), FxHashSet::default());
    let sources = |value: Value| {
        body.computing(value, |it| !known.contains(it)).1.into_iter().filter(|it| given.contains(it))
    };
    for inst in &body.insts {
        if inst.op.is_product() && known.contains(inst.operands[1]) && !known.contains(inst.operands[0]) {
            let weights = body.tensor(inst.operands[1]);
            let has_rows =
                body.tensor(inst.result()).len().saturating_mul(body.product_depth(inst)) > weights.len();
            if weights.bytes()
                >= if has_rows { machine.panel_weight_bytes } else { machine.single_row_weight_bytes }
            {
                found.extend(sources(inst.operands[1]).inspect(|&it| *bytes += body.tensor(it).bytes()));
            }
        }
        for region in inst.regions.iter().filter(|_| inst.op.is_control_flow()) {
            let pairs = region.captured().iter().zip(&region.captures);
            let pairs = pairs.filter(|it| known.contains(*it.1)).collect_vec();
            let inner =
                weights_among(&region.body, &pairs.iter().map(|it| *it.0).collect_vec(), machine, bytes);
            found.extend(pairs.into_iter().filter(|it| inner.contains(it.0)).flat_map(|it| sources(*it.1)));
        }
    }
    found
}
