//! Rules for loops and branches. Their regions are transformed once to learn which results are affected, and a second
//! time to emit the code.

use super::super::backward::{accumulate, transpose};
use super::super::batch::{batch, mapped_type};
use super::super::forward::{Mode, jvp};
use super::super::{fixpoint, set_flags, trip_count};
use super::divergence::{any, batched_branch, borrowed_inputs, is_partial, select_rows};
use super::*;

/// Splits a list with an item for each input of an op into the items for each region's captures.
pub(super) fn per_region<'a, T>(regions: &[Region], inputs: &'a [T]) -> Vec<&'a [T]> {
    let captured: usize = regions.iter().map(|region| region.captures.len()).sum();
    let mut rest = &inputs[inputs.len() - captured..];
    regions.iter().filter_map(|region| rest.split_off(..region.captures.len())).collect()
}

pub(super) fn present(tangents: &[Option<Value>]) -> Vec<bool> {
    tangents.iter().map(Option::is_some).collect()
}

/// Finds which results of `body` have tangents when the `active` parameters do.
pub(super) fn active_results(body: &Body, active: &[bool], mode: Mode) -> Result<Vec<bool>> {
    let mut b = Builder::default();
    let params = b.params(body.types(&body.params));
    if select(&params, active, true).iter().any(|&param| b.ty(param).as_tensor().is_none()) {
        return Err(unsupported!("cannot differentiate control flow over tuples"));
    }
    let tangents: Tangents =
        params.iter().zip(active).map(|(&param, &active)| active.then_some(param)).collect();
    Ok(present(&jvp(&mut b, body, (&params, &tangents), &body.results, mode)?.1))
}

/// Builds the region that takes `old`'s arguments and then the tangents of the `taken` ones, and returns its results
/// and then the tangents of the `returned` ones.
pub(super) fn joint(
    cx: &Forward,
    old: &Region,
    capture_tangents: &[Option<Value>],
    taken: &[bool],
    returned: &[bool],
) -> Result<Region> {
    let arguments = old.body.types(&[old.arguments(), &select(old.arguments(), taken, true)].concat());
    let captures: Vec<Value> =
        old.captures.iter().chain(capture_tangents.iter().flatten()).copied().collect();
    region(cx.b, arguments, &captures, |b, own, captured| {
        let ((own, own_tangents), (captured, tangents)) =
            (own.split_at(taken.len()), captured.split_at(old.captures.len()));
        let tangents =
            [with_gaps(taken, own_tangents), with_gaps(&present(capture_tangents), tangents)].concat();
        let (mut results, tangents) =
            jvp(b, &old.body, (&[own, captured].concat(), &tangents), &old.body.results, cx.mode)?;
        for position in (0..returned.len()).filter(|&position| returned[position]) {
            results.push(or_zeros(b, tangents[position], results[position]));
        }
        Ok(results)
    })
}

/// Splits the results of an op with [`joint`] regions into values, which it records, and tangents, which it returns.
pub(super) fn finish_joint(cx: &mut Forward, results: &[Value], active: &[bool]) -> Result<Tangents> {
    cx.y = Some(results[..active.len()].into());
    Ok(with_gaps(active, &results[active.len()..]))
}

fn mapped_types(body: &Body, values: &[Value], mapped: &[bool], size: usize) -> Result<Vec<Type>> {
    let ty = |(&value, &mapped): (&Value, &bool)| {
        if mapped { mapped_type(body.ty(value), size) } else { Ok(body.ty(value).clone()) }
    };
    values.iter().zip(mapped).map(ty).collect()
}

/// Finds which results of `body` are mapped when the `mapped` parameters are.
pub(super) fn mapped_results(body: &Body, mapped: &[bool], size: usize) -> Result<Vec<bool>> {
    let mut b = Builder::default();
    let params = b.params(mapped_types(body, &body.params, mapped, size)?);
    let results = batch(&mut b, body, &params, size, |_| false)?;
    Ok(results.iter().zip(&body.results).map(|(&new, &old)| b.ty(new) != body.ty(old)).collect())
}

/// Batches the region `old`, so that the `taken` arguments and at least the `returned` results are mapped.
pub(super) fn batched(cx: &Batch, old: &Region, taken: &[bool], returned: &[bool]) -> Result<Region> {
    let arguments = mapped_types(&old.body, old.arguments(), taken, cx.size)?;
    region(cx.b, arguments, &old.captures, |b, own, captured| {
        batch(b, &old.body, &[own, captured].concat(), cx.size, |position| returned[position])
    })
}

/// Differentiates an `if`, a `case` or a checkpoint. To all three rules, a checkpoint is a lone branch with no selector.
pub(super) fn branches_jvp(cx: &mut Forward) -> Result<Tangents> {
    let (branches, mut active) =
        (cx.regions.iter().zip(per_region(&cx.regions, &cx.dx)), vec![false; cx.inst.results.len()]);
    for (branch, tangents) in branches.clone() {
        set_flags(&mut active, active_results(&branch.body, &present(tangents), cx.mode)?);
    }
    let regions =
        branches.map(|(branch, tangents)| joint(cx, branch, tangents, &[], &active)).try_collect()?;
    let results = cx.b.emit_with(cx.inst.op.clone(), &cx.x[..cx.inst.operands.len()], regions);
    finish_joint(cx, &results, &active)
}

pub(super) fn branches_transpose(cx: &mut Backward) -> Result<()> {
    let selector = (0..cx.inst.operands.len()).map(|input| cx.constant(input)).collect::<Result<Values>>()?;
    // The branches capture many of the same values, and each gets one cotangent.
    let inputs: Values = cx.inst.inputs().collect();
    let linear = cx.known.iter().positions(Option::is_none).sorted_by_key(|&input| inputs[input]);
    let linear = linear.unique_by(|&input| inputs[input]).collect_vec();

    let mut captures: Values = cx.known.iter().chain(&cx.cotangents).flatten().copied().collect();
    if selector.is_empty() {
        // Without the barrier, the compiler would merge a checkpoint's recomputation with the forward pass, and
        // keep the values after all.
        captures = cx.b.emit_with(Op::OptimizationBarrier, &captures, Vec::new());
    }
    // Each branch adds to the running totals, so a branch that reads one row does not cost a whole array.
    let totals: Tangents = linear.iter().map(|&input| cx.take_if_any(input)).collect();
    captures.extend(totals.iter().flatten().copied());
    let flags = [present(&cx.known), present(&cx.cotangents), present(&totals)].concat();
    let transposed = |(position, branch): (usize, &Region)| {
        region(cx.b, Vec::new(), &captures, |b, _, captured| {
            let given = with_gaps(&flags, captured);
            let (known, rest) = given.split_at(inputs.len());
            let (cotangents, totals) = rest.split_at(cx.cotangents.len());
            let mut totals = Tangents::from(totals);
            let slot = |capture: &Value| linear.binary_search_by_key(capture, |&input| inputs[input]).ok();
            let seeds: Tangents =
                branch.captures.iter().map(|capture| totals[slot(capture)?].take()).collect();
            let known = per_region(&cx.inst.regions, known)[position];
            let found = transpose(b, &branch.body, known, cotangents, &seeds)?;
            let slots = branch.captures.iter().map(slot);
            for (slot, term) in slots.zip(found).filter_map(|(slot, term)| slot.zip(term)) {
                accumulate(b, &mut totals[slot], term);
            }
            // Every branch must give the same types.
            let total = |(total, &input): (Option<Value>, _)| {
                let total = total.unwrap_or_else(|| b.full(cx.ty(input), 0.0));
                b.convert(total, cx.ty(input).dtype.widened())
            };
            Ok(totals.into_iter().zip(&linear).map(total).collect())
        })
    };
    let regions = cx.inst.regions.iter().enumerate().map(transposed).collect::<Result<_>>()?;
    for (&input, total) in linear.iter().zip(cx.b.emit_with(cx.inst.op.clone(), &selector, regions)) {
        cx.put(input, total);
    }
    Ok(())
}

pub(super) fn branches_batch(cx: &mut Batch) -> Result<Values> {
    let selector = &cx.x[..cx.inst.operands.len()];
    if selector.is_empty() || !cx.mapped[0] {
        let mut mapped = vec![false; cx.inst.results.len()];
        for (branch, captures) in cx.regions.iter().zip(per_region(&cx.regions, &cx.mapped)) {
            set_flags(&mut mapped, mapped_results(&branch.body, captures, cx.size)?);
        }
        let regions =
            cx.regions.iter().map(|branch| batched(cx, branch, &[], &mapped)).collect::<Result<_>>()?;
        return Ok(cx.b.emit_with(cx.inst.op.clone(), selector, regions));
    } else if cx.inst.has_effects() {
        return cx.one_by_one();
    }
    // Every branch runs on the whole batch. The last branch is also the default for a selector that is out of
    // range.
    let mut chosen: Option<Values> = None;
    for (position, branch) in cx.regions.iter().enumerate().rev() {
        let number = if cx.inst.op == Op::If { 1 - position } else { position };
        let mut is_taken = formula(cx.b, [selector[0]], |[selector]| selector.equals(number as f64));
        if cx.inst.op == Op::Case && chosen.is_none() {
            is_taken = formula(cx.b, [selector[0]], |[i]| {
                i.is(Direction::Lt, 0.0).with(BinaryOp::Or, i.is(Direction::Ge, number as f64))
            });
        }
        let results = batched_branch(cx.b, is_taken, branch, cx.size)?;
        chosen = Some(match chosen {
            Some(others) => select_rows(cx.b, is_taken, &results, &others),
            None => results,
        });
    }
    Ok(chosen.unwrap_or_default())
}

pub(super) fn while_jvp(cx: &mut Forward) -> Result<Tangents> {
    let (carried, [condition, step]) = (cx.inst.operands.len(), &cx.regions[..]) else {
        unreachable!("a loop has two regions")
    };
    let captured = per_region(&cx.regions, &cx.dx)[1];
    let start = [present(&cx.dx[..carried]), present(captured)].concat();
    let active = fixpoint(start, |active| active_results(&step.body, active, cx.mode))?;
    if cx.mode == Mode::Transpose
        && trip_count(cx.source, cx.inst).is_none()
        && active[..carried].contains(&true)
    {
        return replay::jvp(cx, &active);
    }
    let active = &active[..carried];
    let regions = vec![joint(cx, condition, &[], active, &[])?, joint(cx, step, captured, active, active)?];
    let mut inits = Values::from(&cx.x[..carried]);
    inits.extend((0..carried).filter(|&input| active[input]).map(|input| cx.tangent(input)));
    let results = cx.b.emit_with(Op::While, &inits, regions);
    finish_joint(cx, &results, active)
}

/// Assumes the loop that unzipping leaves: its first carry counts the iterations, and the others are linear.
pub(super) fn while_transpose(cx: &mut Backward) -> Result<()> {
    let count = trip_count(cx.source, cx.inst).ok_or_else(|| cx.not_linear())?;
    let (carried, step) = (cx.inst.operands.len(), &cx.inst.regions[1].body);
    let is_known = present(&cx.known[carried..]);
    let is_linear: Vec<bool> = is_known.iter().map(|known| !known).collect();
    let linear = select(&(carried..cx.known.len()).collect_vec(), &is_linear, true);
    let mut carry: Values = (1..carried).map(|result| cx.cotangent_or_zeros(result)).collect();
    for &input in &linear {
        // A total gains a term in every iteration, which a narrow float would soon round away.
        let total = cx.take(input);
        carry.push(cx.b.convert(total, cx.ty(input).dtype.widened()));
    }
    let captures: Values = cx.known[carried..].iter().flatten().copied().collect();

    let finals = repeat(cx.b, count, &carry, &captures, |b, index, carry, captured| {
        let (cotangents, totals) = carry.split_at(carried - 1);
        let mut known = [&vec![None; carried][..], &with_gaps(&is_known, captured)].concat();
        known[0] = Some(formula(b, [index], |[index]| index.constant(Extent::from(count) - 1) - index));
        let cotangents: Tangents = [None].into_iter().chain(cotangents.iter().copied().map(Some)).collect();
        let seeds = [&vec![None; carried][..], &with_gaps(&is_linear, totals)].concat();
        let found = transpose(b, step, &known, &cotangents, &seeds)?;
        let inputs = (1..carried).chain(linear.iter().copied());
        Ok(inputs.zip(carry).map(|(input, &like)| or_zeros(b, found[input], like)).collect())
    })?;
    (1..carried).chain(linear).zip(finals).for_each(|(input, total)| cx.put(input, total));
    Ok(())
}

pub(super) fn while_batch(cx: &mut Batch) -> Result<Values> {
    let (carried, size, regions) = (cx.inst.operands.len(), cx.size, cx.regions.clone());
    let (condition, step, captured) = (&regions[0], &regions[1], per_region(&regions, &cx.mapped));
    let start = [&cx.mapped[..carried], captured[1]].concat();
    let mut mapped = fixpoint(start, |mapped| mapped_results(&step.body, mapped, size))?[..carried].to_vec();
    let diverges = mapped_results(&condition.body, &[&mapped, captured[0]].concat(), size)?[0];
    if diverges && cx.inst.has_effects() {
        return cx.one_by_one();
    }
    mapped.iter_mut().for_each(|flag| *flag |= diverges);
    let inits: Values =
        (0..carried).map(|input| if mapped[input] { cx.input(input) } else { cx.x[input] }).collect();
    let test = batched(cx, condition, &mapped, &[false])?;
    if !diverges {
        let advance = batched(cx, step, &mapped, &mapped)?;
        return Ok(cx.b.emit_with(Op::While, &inits, vec![test, advance]));
    }
    // The loop runs while any element needs it, and the finished ones keep their values.
    let any = region(cx.b, cx.b.types(&inits), &test.captures, |b, carry, captured| {
        let going = b.inline(&test.body, &[carry, captured].concat())[0];
        Ok(any(b, going).into())
    })?;
    let captures = [&test.captures[..], &step.captures].concat();
    let masked = region(cx.b, cx.b.types(&inits), &captures, |b, carry, captured| {
        let (for_test, for_step) = captured.split_at(test.captures.len());
        let going = b.inline(&test.body, &[carry, for_test].concat())[0];
        let mut arguments = Values::from([carry, for_step].concat());
        if is_partial(&step.body) {
            arguments = borrowed_inputs(b, going, &step.body, &arguments);
        }
        let next = batch(b, &step.body, &arguments, size, |_| true)?;
        Ok(select_rows(b, going, &next, carry))
    })?;
    Ok(cx.b.emit_with(Op::While, &inits, vec![any, masked]))
}
