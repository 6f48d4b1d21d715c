//! Rules for a linear solve and a root, from the equation that the result satisfies.

use super::super::forward::jvp;
use super::control::per_region;
use super::*;

/// Returns the tangent of the equation (the second region) at the solution, due only to the values that it captures.
fn drift(cx: &mut Forward) -> Result<Tangents> {
    let (solution, equation) = (cx.results(), cx.regions[1].clone());
    let tangents = [&vec![None; solution.len()][..], per_region(&cx.regions, &cx.dx)[1]].concat();
    let arguments = [&solution[..], &equation.captures].concat();
    Ok(jvp(cx.b, &equation.body, (&arguments, &tangents), &equation.body.results, cx.mode)?.1)
}

/// `A dx = db - dA x`.
pub(super) fn linear_solve_jvp(cx: &mut Forward) -> Result<Tangents> {
    let drifts = drift(cx)?;
    let side = |(input, drift): (usize, Option<Value>)| match (cx.dx[input], drift) {
        (Some(db), Some(drift)) => cx.b.binary(BinaryOp::Sub, db, drift),
        (None, Some(drift)) => cx.b.unary(UnaryOp::Neg, drift),
        (_, None) => cx.tangent(input),
    };
    let sides: Values = drifts.into_iter().enumerate().map(side).collect();
    Ok(cx.b.emit_with(cx.inst.op.clone(), &sides, cx.regions.clone()).into_iter().map(Some).collect())
}

/// The regions of a linear solve are the solver and the linear map, and then the transposes of both.
pub(super) fn linear_solve_transpose(cx: &mut Backward) -> Result<()> {
    let cotangents: Values = (0..cx.cotangents.len()).map(|result| cx.cotangent_or_zeros(result)).collect();
    let (mut regions, captured) = (cx.inst.regions.clone(), cx.constants(cotangents.len())?);
    for (region, own) in regions.iter_mut().zip(per_region(&cx.inst.regions, &captured)) {
        region.captures = own.into();
    }
    regions.rotate_left(2);
    let solved = cx.b.emit_with(cx.inst.op.clone(), &cotangents, regions);
    solved.into_iter().enumerate().for_each(|(input, cotangent)| cx.add(input, |_| cotangent));
    Ok(())
}

/// The regions of a root are the solver, the function, and a solver for the function's derivative.
pub(super) fn root_jvp(cx: &mut Forward) -> Result<Tangents> {
    let (drifts, root, solver) = (drift(cx)?, cx.results(), &cx.regions[2]);
    if drifts.iter().all(Option::is_none) {
        return Ok(drifts);
    }
    let sides: Values = drifts.iter().zip(&root).map(|(&drift, &like)| or_zeros(cx.b, drift, like)).collect();
    let moves = cx.b.inline(&solver.body, &[&root[..], &sides, &solver.captures].concat());
    Ok(moves.into_iter().map(|it| Some(cx.b.unary(UnaryOp::Neg, it))).collect())
}
