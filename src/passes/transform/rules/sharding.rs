//! Rules for shardings, manual computations and collectives.
//!
//! These rules treat every value as each device's own. Where the devices share a value,
//! [`crossings`](super::super::crossings) has inserted an op whose transpose does the summing.

use super::super::backward::transpose;
use super::control::{active_results, batched, finish_joint, joint, mapped_results, present};
use super::*;

pub(super) fn manual_jvp(cx: &mut Forward, manual: &Manual) -> Result<Tangents> {
    let taken = present(&cx.dx);
    let active = active_results(&cx.regions[0].body, &taken, cx.mode)?;
    let region = joint(cx, &cx.regions[0], &[], &taken, &active)?;
    let with_tangents =
        |shardings: &[TensorSharding], flags| [shardings, &select(shardings, flags, true)].concat();
    let op = manual.between(with_tangents(&manual.inputs, &taken), with_tangents(&manual.outputs, &active));
    let operands: Values = cx.x.iter().chain(cx.dx.iter().flatten()).copied().collect();
    let results = cx.b.emit_with(op, &operands, vec![region]);
    finish_joint(cx, &results, &active)
}

pub(super) fn manual_transpose(cx: &mut Backward, manual: &Manual) -> Result<()> {
    let (body, is_known, has_cotangent) =
        (&cx.inst.regions[0].body, present(&cx.known), present(&cx.cotangents));
    let linear = select(&(0..is_known.len()).collect_vec(), &is_known, false);
    let flags = [&is_known[..], &has_cotangent].concat();
    let arguments = body.types(&select(&[&body.params[..], &body.results].concat(), &flags, true));
    let transposed = region(cx.b, arguments, &[], |b, given, _| {
        let mut known = with_gaps(&flags, given);
        let cotangents: Tangents = known.drain(is_known.len()..).collect();
        let found = transpose(b, body, &known, &cotangents, &[])?;
        let total =
            |&input: &usize| found[input].unwrap_or_else(|| b.full(body.tensor(body.params[input]), 0.0));
        Ok(linear.iter().map(total).collect())
    })?;
    let inputs = select(&[&manual.inputs[..], &manual.outputs].concat(), &flags, true);
    let operands: Values = cx.known.iter().chain(&cx.cotangents).flatten().copied().collect();
    let op = manual.between(inputs, select(&manual.inputs, &is_known, false));
    let totals = cx.b.emit_with(op, &operands, vec![transposed]);
    linear.into_iter().zip(totals).for_each(|(input, total)| cx.add(input, |_| total));
    Ok(())
}

pub(super) fn manual_batch(cx: &mut Batch, manual: &Manual) -> Result<Values> {
    let mapped = mapped_results(&cx.regions[0].body, &cx.mapped, cx.size)?;
    let region = batched(cx, &cx.regions[0], &cx.mapped, &mapped)?;
    let widen = |(sharding, &mapped): (&TensorSharding, &bool)| {
        if mapped { sharding.with_leading(DimSharding::default()) } else { sharding.clone() }
    };
    let inputs = manual.inputs.iter().zip(&cx.mapped).map(widen).collect();
    let op = manual.between(inputs, manual.outputs.iter().zip(&mapped).map(widen).collect());
    Ok(cx.b.emit_with(op, &cx.x, vec![region]))
}

/// Emits a collective of this `kind` between the same devices as `like`. A reducing one sums.
fn linear(b: &mut Builder, like: &Collective, kind: CollectiveKind, x: Value) -> Value {
    let sums = matches!(kind, CollectiveKind::AllReduce | CollectiveKind::ReduceScatter { .. });
    let regions = sums.then(|| b.combiner(BinaryOp::Add, b.tensor(x).dtype)).into_iter().collect();
    b.emit_with(Op::Collective(Collective { kind, ..like.clone() }.into()), &[x], regions)[0]
}

pub(super) fn collective_jvp(cx: &mut Forward, old: &Collective) -> Result<Tangents> {
    let (count, combiner) = (cx.inst.operands.len(), cx.regions.first().map(|region| region.as_combiner()));
    let is_extremum = match (&old.kind, combiner) {
        (CollectiveKind::Broadcast | CollectiveKind::Reduce, _) => return Err(cx.no_rule("")),
        (_, None | Some(Some(BinaryOp::Add))) => false,
        (CollectiveKind::AllReduce, Some(Some(BinaryOp::Max | BinaryOp::Min))) => true,
        _ => return Err(cx.no_rule(" with this computation")),
    };
    let (results, mut tangents) = (cx.results(), Tangents::new());
    for (input, &y) in results.iter().enumerate().take(count) {
        let (x, b) = (cx.x[input], &mut *cx.b);
        let mut dx = or_zeros(b, cx.dx[input], x);
        if is_extremum {
            // The devices that tie for the extreme share its derivative evenly.
            let wins = formula(b, [x, y], |[x, y]| x.equals(y).like(x));
            let winners = linear(b, old, CollectiveKind::AllReduce, wins);
            dx = formula(b, [dx, wins, winners], |[dx, wins, winners]| dx * (wins / winners));
        }
        dx = b.convert(dx, b.tensor(y).dtype);
        tangents.push(cx.dx[input].map(|_| linear(b, old, old.kind.clone(), dx)));
    }
    Ok(tangents)
}

pub(super) fn collective_transpose(cx: &mut Backward, old: &Collective) -> Result<()> {
    use CollectiveKind::*;
    let mut like = old.clone();
    let kind = match old.kind {
        _ if cx.inst.regions.iter().any(|region| region.as_combiner() != Some(BinaryOp::Add)) => {
            return Err(cx.not_linear());
        }
        AllReduce => AllReduce,
        AllGather { dimension, count } => ReduceScatter { dimension, count },
        ReduceScatter { dimension, count } => AllGather { dimension, count },
        AllToAll { split_dimension: from, concat_dimension: to, split_count } => {
            AllToAll { split_dimension: to, concat_dimension: from, split_count }
        }
        Permute => {
            like.groups.iter_mut().for_each(|pair| pair.reverse());
            Permute
        }
        Broadcast | Reduce => return Err(cx.not_linear()),
    };
    cx.pull_back_each(|b, cotangent| linear(b, &like, kind.clone(), cotangent))
}

pub(super) fn collective_batch(cx: &mut Batch, old: &Collective) -> Result<Values> {
    use CollectiveKind::*;
    let mut op = old.clone();
    match &mut op.kind {
        _ if old.dynamic_root => return cx.one_by_one(),
        AllGather { dimension, .. } | ReduceScatter { dimension, .. } => *dimension += 1,
        AllToAll { split_dimension, concat_dimension, .. } => {
            (*split_dimension, *concat_dimension) = (*split_dimension + 1, *concat_dimension + 1);
        }
        AllReduce | Broadcast | Permute | Reduce => {}
    }
    cx.with_all(Op::Collective(op.into()))
}
