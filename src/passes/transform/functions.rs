//! Transformations of a whole function, which `tracelo grad` and `tracelo vmap` print.

use super::{Boundary, Linearized, batch, function, is_inexact, mapped_type, select, with_gaps};
use crate::common::*;
use crate::ir::*;
use crate::passes::{Pass, run_on_body, specialized, verified};

/// Brings a body into the form that the rules expect: no packed values, no calls, no tuple that is built only to be
/// taken apart, no loop that carries a value unchanged, and constants inside the regions that use them.
pub(crate) fn normalize(body: &Arc<Body>) -> Result<Arc<Body>> {
    run_on_body(&[Pass::Physicalize, Pass::ExpandCustomCalls, Pass::Flatten], body)
}

/// Returns the vector-Jacobian product of `@main`: the one that an export came with, or else one derived from its ops.
pub(crate) fn grad(program: &Program) -> Result<Program> {
    let main =
        &run_on_body(&[Pass::Physicalize], &specialized(program, "main", None)?.function("main")?.body)?;
    require_tensors(main)?;
    let vjp = match program.vjp() {
        Some(vjp) => vjp.clone(),
        None if program.needs_own_vjp() => return Err(missing_vjp()),
        None => dense_vjp(&Program::with_main(main.clone()))?,
    };
    let floats = |values: &[Value]| values.iter().map(|&value| is_inexact(main.ty(value))).collect_vec();
    let taken = [vec![true; main.params.len()], floats(&main.results)].concat();
    let vjp = vjp.only_for(&program.foreign_platforms());
    verified("grad", restricted(&vjp, &vjp_inputs(main), &taken, &floats(&main.params))?)
}

/// Specializes `@main` for inputs of these `types`. Zeros replace the inputs that are not `taken`, and only the results
/// that are `given` are returned.
fn restricted(program: &Program, types: &[TensorType], taken: &[bool], given: &[bool]) -> Result<Program> {
    let main = specialized(program, "main", Some(types))?.function("main")?.body.clone();
    require_tensors(&main)?;
    let body = function(select(types, taken, true).into_iter().map(Type::from).collect(), |b, params| {
        let or_zeros = |(param, ty): (Option<Value>, _)| param.unwrap_or_else(|| b.full(ty, 0.0));
        let arguments = with_gaps(taken, params).into_iter().zip(types).map(or_zeros).collect_vec();
        let call = Op::Call { callee: "vjp".into() };
        infer(&call, &b.types(&arguments).iter().collect_vec(), &[Region::closed(main.clone())])?;
        Ok(select(&b.inline(&main, &arguments), given, true).into())
    })?;
    derived(program, body, |vjp| restricted(vjp, &vjp_inputs(&main), &[taken, given].concat(), taken))
}

/// Wraps a `body` that was derived from `source` in a program. If `source` is an export, so is the result, and `remake`
/// derives its VJP from the source's. If that fails, the result has no VJP.
fn derived(
    source: &Program,
    body: Body,
    remake: impl FnOnce(&Program) -> Result<Program>,
) -> Result<Program> {
    let program = Program::with_main(body).only_for(&source.foreign_platforms());
    let Some(old) = &source.interface else { return Ok(program) };
    let mut new = Interface::clone(&*program.interface_or_flat()?);
    new.differentiates_ops = old.differentiates_ops;
    new.vjp = old.vjp.as_ref().and_then(|vjp| remake(vjp).ok()).map(|mut vjp| {
        // Only the types of the function say which booleans stand for the cotangents of integers.
        let Interface { inputs, outputs, .. } = new.of_vjp();
        vjp.interface = vjp.interface.map(|it| Interface { inputs, outputs, ..Interface::clone(&it) }.into());
        vjp
    });
    Ok(Program { interface: Some(new.into()), ..program })
}

/// The types that the VJP of a body takes: its inputs, and a cotangent for each result.
fn vjp_inputs(body: &Body) -> Vec<TensorType> {
    let inputs = body.params.iter().map(|&param| body.tensor(param).clone());
    inputs.chain(body.results.iter().map(|&result| tangent_type(body.tensor(result)))).collect()
}

/// Returns the type of a tangent or cotangent. As in JAX, that of an integer is a boolean that means nothing.
pub(crate) fn tangent_type(ty: &TensorType) -> TensorType {
    ty.with_dtype(if ty.dtype.real().is_float() { ty.dtype } else { DType::Bool })
}

/// The VJP of the ops of `@main`, with a cotangent for every input and result.
pub(crate) fn dense_vjp(program: &Program) -> Result<Program> {
    let main = &run_on_body(&[Pass::Physicalize], &program.function("main")?.body)?;
    require_tensors(main)?;
    let linearized = Linearized::new(main, main.params.len(), main.results.len(), &Boundary::default())?;
    let body = function(vjp_inputs(main).into_iter().map(Type::from).collect(), |b, params| {
        let (inputs, given) = params.split_at(main.params.len());
        let (values, given) = (b.inline(&linearized.forward, inputs), given.iter().copied());
        let given = given.map(|it| is_inexact(b.ty(it)).then_some(it)).collect_vec();
        let found = linearized.pull_back(b, &values[main.results.len()..], &given)?;
        let cotangent = |(found, &input): (Option<Value>, &Value)| {
            found.unwrap_or_else(|| b.full(&tangent_type(b.tensor(input)), 0.0))
        };
        Ok(found.into_iter().zip(inputs).map(cotangent).collect())
    })?;
    Ok(Program::with_main(body))
}

/// Returns `@main` with a leading axis of `size` on every input and result.
pub(crate) fn vmap(program: &Program, size: usize) -> Result<Program> {
    let main = normalize(&specialized(program, "main", None)?.function("main")?.body)?;
    let params = main.params.iter().map(|&param| mapped_type(main.ty(param), size)).collect::<Result<_>>()?;
    let body = function(params, |b, params| batch(b, &main, params, size, |_| true))?;
    let mapped_vjp = |vjp: &Program| {
        require_tensors(&main)?;
        vmap(&specialized(vjp, "main", Some(&vjp_inputs(&main)))?, size)
    };
    verified("vmap", derived(program, body, mapped_vjp)?)
}

pub(crate) fn require_tensors(body: &Body) -> Result<()> {
    let mut types = body.params.iter().chain(&body.results).map(|&value| body.ty(value));
    let misfit = |ty| invalid!("@main must take and return only tensors for this, not a {ty}");
    types.find(|ty| ty.as_tensor().is_none()).map(misfit).map_or(Ok(()), Err)
}
