//! Transformations of a whole function, which `tracelo grad` and `tracelo vmap` print.

use super::{Boundary, Linearized, batch, function, is_inexact, mapped_type};
use crate::ir::*;
use crate::passes::{run_on_body, specialized, verified};

/// The form that the rules expect: no packed values, no calls, no tuple that is built only to be taken apart, no loop
/// that carries a value unchanged, and constants inside the regions that use them.
pub(crate) fn normalize(body: &Arc<Body>) -> Result<Arc<Body>> {
    run_on_body(&["physicalize", "expand-custom-calls", "flatten"], body)
}

/// The vector-Jacobian product of `@main`: the one that it came with, or else that of its ops.
pub(crate) fn grad(program: &Program) -> Result<Program> {
    let main = &run_on_body(&["physicalize"], &specialized(program, "main", None)?.function("main")?.body)?;
    require_tensors(main)?;
    let floats =
        |values: &[Value]| values.iter().copied().filter(|&it| is_inexact(main.ty(it))).collect_vec();
    let body = function(main.types(&[main.params.clone(), floats(&main.results)].concat()), |b, params| {
        let (mut arguments, mut given) =
            (params[..main.params.len()].to_vec(), params[main.params.len()..].iter());
        for ty in main.results.iter().map(|&result| main.tensor(result)) {
            let cotangent = ty.dtype.real().is_float().then(|| given.next().copied()).flatten();
            arguments.push(cotangent.unwrap_or_else(|| b.full(&tangent_type(ty), 0.0)));
        }
        let types = arguments.iter().map(|&argument| b.tensor(argument).clone()).collect_vec();
        let vjp = program.vjp().map_or_else(
            || dense_vjp(&Program::with_main(main.clone())),
            |vjp| specialized(vjp, "main", Some(&types)),
        )?;
        let call = vec![Region::closed(vjp.function("main")?.body.clone())];
        infer(&Op::Call { callee: "vjp".into() }, &b.types(&arguments).iter().collect_vec(), &call)?;
        let found = b.inline(&call[0].body, &arguments);
        Ok(found
            .into_iter()
            .zip(&main.params)
            .filter(|(_, it)| is_inexact(main.ty(**it)))
            .map(|it| it.0)
            .collect())
    })?;
    verified("grad", Program::with_main(body))
}

/// As in JAX, the cotangent of an integer is a boolean that means nothing.
pub(crate) fn tangent_type(ty: &TensorType) -> TensorType {
    ty.with_dtype(if ty.dtype.real().is_float() { ty.dtype } else { DType::Bool })
}

/// The VJP of the ops of `@main`, with a cotangent for every input and result.
pub(crate) fn dense_vjp(program: &Program) -> Result<Program> {
    let main = &run_on_body(&["physicalize"], &program.function("main")?.body)?;
    require_tensors(main)?;
    let linearized = Linearized::new(main, main.params.len(), main.results.len(), &Boundary::default())?;
    let cotangents = main.results.iter().map(|&result| tangent_type(main.tensor(result)).into());
    let body = function(main.types(&main.params).into_iter().chain(cotangents).collect(), |b, params| {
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

/// `@main` with a leading axis of `size` on every input and result.
pub(crate) fn vmap(program: &Program, size: usize) -> Result<Program> {
    let main = normalize(&specialized(program, "main", None)?.function("main")?.body)?;
    let params = main.params.iter().map(|&param| mapped_type(main.ty(param), size)).collect::<Result<_>>()?;
    verified(
        "vmap",
        Program::with_main(function(params, |b, params| batch(b, &main, params, size, |_| true))?),
    )
}

pub(crate) fn require_tensors(body: &Body) -> Result<()> {
    let mut types = body.params.iter().chain(&body.results).map(|&value| body.ty(value));
    let misfit = |ty| invalid!("@main must take and return only tensors for this, not a {ty}");
    types.find(|ty| ty.as_tensor().is_none()).map(misfit).map_or(Ok(()), Err)
}
