//! Batching of code that only some elements of a batch should run. All of them run it, and the results of the inactive
//! ones are discarded.

use super::super::batch::{as_mapped, batch, mapped_type};
use super::super::is_inexact;
use super::*;

/// Selects between `on_true` and `on_false` for each element of the batch.
pub(super) fn select_rows(
    b: &mut Builder,
    predicate: Value,
    on_true: &[Value],
    on_false: &[Value],
) -> Values {
    let choose = |(&on_true, &on_false): (&Value, &Value)| {
        let Some(shape) = b.ty(on_true).as_tensor().map(|ty| Dims::clone(&ty.shape)) else { return on_true };
        let predicate = b.broadcast(predicate, &shape, &[0]);
        b.select(predicate, on_true, on_false)
    };
    on_true.iter().zip(on_false).map(choose).collect()
}

/// Runs a branch on the whole batch. The results are right for the elements that take it.
pub(super) fn batched_branch(
    b: &mut Builder,
    is_taken: Value,
    branch: &Region,
    size: usize,
) -> Result<Values> {
    let is_taken = needed_by_any_device(b, is_taken, &branch.body);
    let (body, captures) = (&*branch.body, guarded(b, is_taken, branch, size));
    if !is_partial(body) {
        return batch(b, body, &captures, size, |_| true);
    }
    let run = region(b, Vec::new(), &[&[is_taken], &captures[..]].concat(), |b, _, captured| {
        let arguments = borrowed_inputs(b, captured[0], body, &captured[1..]);
        batch(b, body, &arguments, size, |_| true)
    })?;
    let skip = region(b, Vec::new(), &[], |b, _, _| {
        let nothing = |&result: &Value| match mapped_type(body.ty(result), size)? {
            Type::Tensor(ty) => Ok(b.full(&ty, 0.0)),
            Type::Token | Type::Tuple(_) | Type::Open(_) => Ok(b.emit(Op::AfterAll, &[])),
        };
        body.results.iter().map(nothing).collect()
    })?;
    let is_needed = any(b, is_taken);
    Ok(b.emit_with(Op::If, &[is_needed], vec![run, skip]))
}

/// Finds the elements that take a branch on this device, or on a device that its collectives send to. What this device
/// contributes to those is not discarded, so it must be computed from its own inputs, and be differentiated.
fn needed_by_any_device(b: &mut Builder, is_taken: Value, body: &Body) -> Value {
    fn collect<'a>(body: &'a Body, found: &mut Vec<(bool, &'a [Vec<i64>])>) {
        for inst in &body.insts {
            match &inst.op {
                Op::Collective(it) if it.lists_partitions() => {
                    found.push((matches!(it.kind, CollectiveKind::Permute), &it.groups))
                }
                // All the devices of a manual computation inside the branch take it together.
                Op::Manual(_) => {}
                _ => inst.regions.iter().for_each(|region| collect(&region.body, found)),
            }
        }
    }
    let (mut found, mut flags) = (Vec::new(), is_taken);
    collect(body, &mut found);
    for (is_permute, groups) in found.into_iter().rev().unique() {
        if !is_permute {
            flags = b.all_reduce_in(BinaryOp::Or, groups.to_vec(), flags);
            continue;
        }
        // A loop may forward a value along every pair in turn, so the flags travel back once for each pair.
        let backwards = groups.iter().map(|pair| pair.iter().rev().copied().collect_vec()).collect_vec();
        let ask = Op::Collective(Collective::between_partitions(CollectiveKind::Permute, backwards).into());
        for _ in groups {
            let asked = b.emit(ask.clone(), &[flags]);
            flags = b.binary(BinaryOp::Or, flags, asked);
        }
    }
    flags
}

pub(super) fn any(b: &mut Builder, flags: Value) -> Value {
    b.reduce_from(BinaryOp::Or, flags, 0.0, &[0])
}

/// Whether the body may fail, or never end, on some inputs.
pub(super) fn is_partial(body: &Body) -> bool {
    body.insts.iter().any(|inst| match inst.op {
        Op::While if Counter::of(body, inst).is_none() => true,
        Op::CustomCall(_) | Op::Callback(_) => true,
        _ => inst.regions.iter().any(|region| is_partial(&region.body)),
    })
}

/// Returns the arguments of `body` with each inactive element's replaced by an active element's, so that the body sees
/// only valid inputs. At least one element must be active.
pub(super) fn borrowed_inputs(b: &mut Builder, is_active: Value, body: &Body, arguments: &[Value]) -> Values {
    let size = b.shape(is_active)[0];
    if size == 0 {
        return arguments.into();
    }
    let (positions, first) = (b.iota(TensorType::new(DType::I64, &[size]), 0), b.scalar(DType::I64, 0.0));
    let zeros = b.full_like(positions, 0.0);
    let active = b.select(is_active, positions, zeros);
    let lender = b.reduce(BinaryOp::Max, active, first, &[0]);
    let borrow = |(&argument, &param): (&Value, &Value)| {
        if b.ty(argument) == body.ty(param) {
            return argument;
        }
        let row = read_row(b, argument, lender);
        let row = b.emit(Op::Derivative(Derivative::StopGradient), &[row]);
        let rows = as_mapped(b, row, body.ty(param), size);
        select_rows(b, is_active, &[argument], &[rows])[0]
    };
    arguments.iter().zip(&body.params).map(borrow).collect()
}

/// Returns a branch's captures with the derivative stopped for the elements that do not take it. A NaN that the branch
/// computes for those would otherwise reach the gradient, although the result is discarded.
fn guarded(b: &mut Builder, is_taken: Value, branch: &Region, size: usize) -> Values {
    let guard = |(&capture, &param): (&Value, &Value)| {
        if !is_inexact(b.ty(capture)) {
            return capture;
        }
        let capture = as_mapped(b, capture, branch.body.ty(param), size);
        let stopped = b.emit(Op::Derivative(Derivative::StopGradient), &[capture]);
        select_rows(b, is_taken, &[capture], &[stopped])[0]
    };
    branch.captures.iter().zip(&branch.body.params).map(guard).collect()
}
