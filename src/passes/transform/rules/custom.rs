//! Rules for functions whose derivatives the user has written.

use super::super::forward::Mode;
use super::control::{batched, per_region, present};
use super::*;

/// The target of a custom call that stands for a linear map of which only the transpose, its region, is known. The call
/// exists only between forward mode and transposition, and is never lowered.
pub(crate) const TRANSPOSED: &str = "tracelo.transposed";

/// Applies to `tangents` the linear map whose transpose is `backward`.
pub(super) fn transposed(b: &mut Builder, tangents: &[Value], backward: Region) -> Values {
    let call = CustomCall::pure(TRANSPOSED, backward.body.types(backward.arguments()));
    b.emit_with(Op::CustomCall(call.into()), tangents, vec![backward])
}

/// Checks that the op has its rule, and that only its operands have tangents.
fn check(cx: &Forward, regions: usize) -> Result<()> {
    let name = cx.inst.op.name();
    if cx.regions.len() < regions {
        return Err(unsupported!(
            "the rules of {name} call one another too deeply for a derivative of this order"
        ));
    } else if per_region(&cx.regions, &cx.dx)[0].iter().any(Option::is_some) {
        return Err(unsupported!(
            "cannot differentiate {name} in a value that it captures; pass that value as an argument"
        ));
    }
    Ok(())
}

/// Batches an op by mapping all the arguments and results of every region, so that the regions still fit together.
pub(super) fn batch_all(cx: &mut Batch) -> Result<Values> {
    let all = |old: &Region| {
        batched(cx, old, &vec![true; old.arguments().len()], &vec![true; old.body.results.len()])
    };
    let regions = cx.regions.iter().map(all).collect::<Result<_>>()?;
    let operands: Values = (0..cx.inst.operands.len()).map(|input| cx.input(input)).collect();
    Ok(cx.b.emit_with(cx.inst.op.clone(), &operands, regions))
}

/// Differentiates a `custom_jvp` by inlining its rule.
pub(super) fn by_jvp_rule(cx: &mut Forward) -> Result<Tangents> {
    check(cx, 2)?;
    let (count, results) = (cx.inst.operands.len(), cx.results());
    let (tangents, rule): (Values, _) = ((0..count).map(|input| cx.tangent(input)).collect(), &cx.regions[1]);
    let tangents = cx.b.inline(&rule.body, &[&cx.x[..count], &results, &tangents, &rule.captures].concat());
    Ok(tangents.into_iter().map(Some).collect())
}

/// Differentiates a `custom_vjp`, whose tangents can only be transposed.
pub(super) fn by_vjp_rule(cx: &mut Forward) -> Result<Tangents> {
    if cx.mode == Mode::Evaluate {
        return Err(unsupported!(
            "a `custom_vjp` function has no forward mode; use `grad` or `vjp`, or give it a `custom_jvp`"
        ));
    }
    check(cx, 3)?;
    let (count, forward, backward) = (cx.inst.operands.len(), &cx.regions[1], &cx.regions[2]);
    let values = cx.b.inline(&forward.body, &[&cx.x[..count], &forward.captures].concat());
    let (results, residuals) = values.split_at(cx.inst.results.len());
    let captures = [residuals, &backward.captures].concat();
    let backward = region(cx.b, cx.b.types(results), &captures, |b, cotangents, captured| {
        let (residuals, captured) = captured.split_at(residuals.len());
        let all = b.inline(&backward.body, &[residuals, cotangents, captured].concat());
        Ok(select(&all, &present(&cx.dx), true).into())
    })?;
    let tangents: Values = cx.dx[..count].iter().flatten().copied().collect();
    cx.y = Some(results.into());
    Ok(transposed(cx.b, &tangents, backward).into_iter().map(Some).collect())
}

/// Transposes a call of [`TRANSPOSED`], by applying its region.
pub(super) fn transpose(cx: &mut Backward) -> Result<()> {
    let mut arguments: Values =
        (0..cx.cotangents.len()).map(|result| cx.cotangent_or_zeros(result)).collect();
    arguments.extend(cx.constants(cx.inst.operands.len())?);
    for (input, cotangent) in cx.b.inline(&cx.inst.regions[0].body, &arguments).into_iter().enumerate() {
        cx.add(input, |_| cotangent);
    }
    Ok(())
}
