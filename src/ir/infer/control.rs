//! Branches, loops, calls, tuples and assertions.

use super::{Checked, all_tensors, scalar, signature};
use crate::ir::*;

/// Checks an `if` or a `case`, whose selector must be a scalar of `dtype`.
pub(super) fn branches(dtype: DType, [selector]: [&TensorType; 1], regions: &[Region]) -> Checked<Types> {
    require!(*selector == TensorType::scalar(dtype), "(I1) the selector must be a scalar of {dtype}");
    let first = &regions.first().ok_or("(C1) needs at least one branch")?.body;
    let results = first.types(&first.results);
    for region in regions {
        signature("(C2, C3) each branch", region, &[], &results)?;
    }
    Ok(results.into())
}

pub(super) fn while_loop(operands: &[&Type], cond: &Region, body: &Region) -> Checked<Types> {
    let carry: Types = operands.iter().copied().cloned().collect();
    signature("(C1) the condition", cond, &carry, &[scalar(DType::Bool)])?;
    signature("(C2) the body", body, &carry, &carry)?;
    Ok(carry)
}

pub(super) fn call(operands: &[&Type], callee: &Region) -> Checked<Types> {
    let arguments: Vec<Type> = operands.iter().copied().cloned().collect();
    let results = callee.body.types(&callee.body.results);
    signature("the callee", callee, &arguments, &results)?;
    Ok(results.into())
}

pub(super) fn composite(op: &Composite, operands: &[&Type], decomposition: &Region) -> Checked<Types> {
    let is_word = |word: &str, more: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    let is_namespaced = op.name.split_once('.').is_some_and(|(namespace, rest)| {
        namespace.starts_with(|c: char| c.is_ascii_alphabetic())
            && is_word(namespace, "_")
            && rest.split('.').all(|word| is_word(word, "_$"))
    });
    require!(is_namespaced, "(C1) the name must be like \"namespace.op\", but is {:?}", op.name);
    call(operands, decomposition)
}

/// Checks an op that steers differentiation. Its first region is the function, and the others are its rules: `(x, y,
/// dx) -> dy` for `custom_jvp`, and for `custom_vjp` both `x -> (y, residuals)` and `(residuals, dy) -> dx`. A custom
/// function without its rules cannot be differentiated. A `fused` has a second function with the same values, which is
/// differentiated in place of the first. A `linear` has its transpose, and so does a `vary`, which is the identity and
/// whose transpose is a sum over some devices.
pub(super) fn derivative(op: Derivative, operands: &[&Type], regions: &[Region]) -> Checked<Types> {
    let x: Vec<Type> = all_tensors(operands)?.into_iter().map(|ty| ty.clone().into()).collect();
    let returned = |region: &Region| region.body.types(&region.body.results);
    let y = regions.first().map_or(x.clone(), returned);
    require!(y.iter().all(|ty| ty.as_tensor().is_some()), "the function must return tensors");
    match (op, regions) {
        (Derivative::StopGradient | Derivative::NoVjp | Derivative::Saved, []) if x.len() == 1 => {
            return Ok(y.into());
        }
        (Derivative::Checkpoint, [_]) if x.is_empty() => {}
        (Derivative::Fused, [_, original]) if x.is_empty() => signature("the original", original, &x, &y)?,
        (Derivative::CustomJvp | Derivative::CustomVjp, [_]) => {}
        (Derivative::CustomJvp, [_, rule]) => signature("the rule", rule, &[&x[..], &y, &x].concat(), &y)?,
        (Derivative::CustomVjp, [_, forward, backward]) => {
            let residuals: Vec<Type> = returned(forward).into_iter().skip(y.len()).collect();
            signature("the forward pass", forward, &x, &[&y[..], &residuals].concat())?;
            signature("the backward pass", backward, &[&residuals[..], &y].concat(), &x)?;
        }
        (Derivative::Linear | Derivative::Vary, [_, _]) if x.len() == 1 => {
            require!(
                regions.iter().all(|it| it.captures.is_empty()),
                "its regions may use only their arguments"
            );
            regions.iter().try_for_each(|it| signature("each region", it, &x, &x))?
        }
        (Derivative::LinearSolve, [_, _, _, _]) => {
            regions.iter().try_for_each(|it| signature("each region", it, &x, &x))?
        }
        (Derivative::Root, [solver, function, tangent_solver]) => {
            [solver, function]
                .into_iter()
                .try_for_each(|it| signature("the solver and the function", it, &x, &x))?;
            signature("the solver for tangents", tangent_solver, &[&x[..], &x].concat(), &x)?;
        }
        _ => return Err("has the wrong number of operands or regions".into()),
    }
    signature("the function", &regions[0], &x, &y)?;
    Ok(y.into())
}

pub(super) fn fusible(op: &Fusible, operands: &[&Type], body: &Region) -> Checked<Types> {
    require!(op.captured <= all_tensors(operands)?.len(), "cannot have captured {} operands", op.captured);
    call(operands, body)
}

/// Checks a `pack` or an `unpack`. `packed` is the number of values on its packed side.
pub(super) fn packing(op: &Packing, operands: &[&Type], packed: usize) -> Checked<Types> {
    all_tensors(operands)?;
    require!(packed == 1, "must have one packed value, but has {packed}");
    Ok(op.results.iter().cloned().map(Type::from).collect())
}

pub(super) fn get_tuple_element(index: usize, operands: &[&Type]) -> Checked<Types> {
    let [Type::Tuple(parts)] = operands else { return Err("(I1) takes one tuple".into()) };
    let part = parts.get(index).ok_or_else(|| format!("(C1) index {index} is out of range"))?;
    Ok([part.clone()].into())
}

pub(super) fn check(check: &Check, operands: &[&TensorType]) -> Checked<Types> {
    let (actual, expected) = match (operands, &check.expected) {
        ([actual], Some(literal)) => (*actual, literal.ty()),
        ([actual, expected], None) => (*actual, *expected),
        _ => return Err("takes an actual and an expected value".into()),
    };
    require!(actual == expected, "cannot compare {actual} with {expected}");
    Ok(Types::new())
}
