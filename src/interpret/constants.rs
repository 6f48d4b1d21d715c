//! What is known of a body without running it: small constants, and which windows are scans.

use super::{Datum, evaluate, run_flat};
use crate::channels::Environment;
use crate::common::*;
use crate::ir::*;
use crate::machine::is_scalar_code;
use crate::tensor::convert;

/// Computes the value, if a few ops derive it from small constants.
pub(crate) fn constant_of(body: &Body, value: Value) -> Option<Tensor> {
    fn fold(body: &Body, value: Value, depth: usize) -> Option<Tensor> {
        body.ty(value).as_tensor().filter(|ty| ty.len() <= 64 && depth > 0)?;
        let inst = body
            .definition(value)
            .filter(|inst| inst.regions.is_empty() && !inst.has_effects() && !inst.op.depends_on_device())?;
        if let Op::Callback(_) | Op::CustomCall(_) = inst.op {
            return None;
        }
        let inputs: Option<Vec<Datum>> =
            inst.inputs().map(|input| Some(fold(body, input, depth - 1)?.into())).collect();
        let results = evaluate(inst, &inputs?, &Environment::default()).ok()?;
        Some(results[inst.results.iter().position(|&result| result == value)?].tensor().clone())
    }
    fold(body, value, 6)
}

/// Whether windows that each reach one end of an axis, and are padded there with `init`, give the running totals of
/// `combiner` from that end.
pub(crate) fn is_running_total(body: &Body, init: Value, combiner: &Region, from_the_end: bool) -> bool {
    // A window is reduced from its start, so the scan can run from the end only if the region allows another order. A
    // product of floats is allowed too, since its user has asked for the totals from that end.
    let may_run =
        !from_the_end || combiner.monoids().is_some() || combiner.as_combiner() == Some(BinaryOp::Mul);
    let Some(init) = body.splat(init).filter(|_| may_run && combiner.captures.is_empty()) else {
        return false;
    };
    // The padding changes nothing if the initial value, combined with itself, stays the same.
    let stays = || {
        let init = convert(init, combiner.body.ty(combiner.body.params[0]).as_tensor()?.dtype).ok()?;
        let combined = run_flat(&combiner.body, vec![init.clone(); 2], &Environment::default()).ok()?;
        Some(combined == [init])
    };
    let is_bounded = combiner.as_combiner().is_some() || is_scalar_code(&combiner.body);
    is_bounded && stays() == Some(true)
}
