//! Using and transforming a module, wherever it came from.

use std::sync::Arc;

use super::Array;
use super::promote::describe;
use super::trace::{Closure, emit_with, invalid, lift_at, type_error};
use super::transform::{Linearized, batch, function, is_inexact, mapped_type, normalize, or_zeros};
use crate::ir::{Body, Location, Op, Program, Value, Values};
use crate::passes::physical;
use crate::{Module, Result};

impl Module {
    /// Applies `@main` like any other op: at once, or as part of a trace, where it can be differentiated and mapped.
    #[track_caller]
    pub fn call(&self, inputs: &[Array]) -> Vec<Array> {
        let main = self.physical_main();
        let count = main.as_ref().map_or(1, |body| body.results.len());
        let call = || {
            let body = main?;
            require_tensors(&body)?;
            let expected: Vec<_> = body.params.iter().map(|&param| body.tensor(param)).collect();
            if inputs.iter().map(Array::ty).collect::<Result<Vec<_>>>()? != expected {
                let expected: Vec<String> = expected.iter().map(ToString::to_string).collect();
                return Err(type_error(format!(
                    "@main takes ({}), not ({})",
                    expected.join(", "),
                    describe(inputs)
                )));
            }
            emit_with(Op::Call { callee: "module".into() }, inputs, &[Closure { body, captures: Vec::new() }])
        };
        lift_at(Location::caller(), call, |poisoned| Some(vec![poisoned.clone(); count]))
    }

    /// The vector-Jacobian product of `@main`. It takes the same inputs, then a cotangent for each float or complex
    /// result, and gives a cotangent for each float or complex input.
    pub fn grad(&self) -> Result<Module> {
        let main = &self.physical_main()?;
        require_tensors(main)?;
        let linearized = Linearized::new(main, main.params.len(), main.results.len())?;
        let varies = |value: &Value| is_inexact(main.ty(*value));
        let results: Vec<Value> = main.results.iter().copied().filter(varies).collect();
        let body = function(main.types(&[&main.params[..], &results].concat()), |b, params| {
            let (inputs, given) = params.split_at(main.params.len());
            let (values, mut given) = (b.inline(&linearized.forward, inputs), given.iter().copied());
            let cotangents: Vec<_> =
                main.results.iter().map(|result| if varies(result) { given.next() } else { None }).collect();
            let found = linearized.pull_back(b, &values[main.results.len()..], &cotangents)?;
            let varying = (0..inputs.len()).filter(|&input| varies(&main.params[input]));
            Ok(varying.map(|input| or_zeros(b, found[input], inputs[input])).collect::<Values>())
        })?;
        Module::from_program(Program::with_main(body)).to_stablehlo()
    }

    /// `@main` with a leading axis of `size` on every input and result.
    pub fn vmap(&self, size: usize) -> Result<Module> {
        let main = normalize(&self.entry("main")?.body)?;
        let params =
            main.params.iter().map(|&param| mapped_type(main.ty(param), size)).collect::<Result<_>>()?;
        let body = function(params, |b, params| batch(b, &main, params, size, |_| true))?;
        Module::from_program(Program::with_main(body)).to_stablehlo()
    }

    /// `@main` with the results that it has when it runs: a packed one is its parts.
    fn physical_main(&self) -> Result<Arc<Body>> {
        physical(&self.entry("main")?.body)
    }
}

fn require_tensors(body: &Body) -> Result<()> {
    match body
        .params
        .iter()
        .chain(&body.results)
        .map(|&value| body.ty(value))
        .find(|ty| ty.as_tensor().is_none())
    {
        Some(ty) => Err(invalid(format!("@main must take and return only tensors for this, not a {ty}"))),
        None => Ok(()),
    }
}
