//! Finds what a `custom_call` runs: a target that the user has registered, or one that is built in.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::Datum;
use crate::channels::Environment;
use crate::common::*;
use crate::ffi::{Foreign, Site};
use crate::ir::*;
use tracelo_runtime::tensor::Buffer;

/// Takes a call and its operands, and returns values of exactly the call's result types.
pub(crate) type Handler = Arc<dyn Fn(&CustomCall, &[Datum]) -> Result<Vec<Datum>> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Target {
    Closure(Handler),
    /// Code for XLA's FFI. Each call of it is bound to a [`Site`] while it is compiled.
    Foreign(Foreign),
}

pub(crate) const CHECK_EQ: &str = "check.eq";

static REGISTERED: RwLock<BTreeMap<String, Target>> = RwLock::new(BTreeMap::new());

/// Makes calls of `name` run `target`, in place of anything that they ran before.
pub(crate) fn register(name: &str, target: Target) {
    REGISTERED.write().insert(name.into(), target);
}

pub(crate) fn registered(name: &str) -> Option<Target> {
    REGISTERED.read().get(name).cloned()
}

/// Whether `target` is one of JAX's calls back into the Python process that traced the module. Libraries put these on
/// their error paths, so a module that has one may never reach it.
pub(crate) fn is_python_callback(target: &str) -> bool {
    target.starts_with("xla_") && target.contains("_python_") && target.ends_with("_callback")
}

fn call_python(call: &CustomCall, _: &[Datum]) -> Result<Vec<Datum>> {
    Err(unsupported!(
        "the program reached a call back into Python ({:?}), which only the process that exported it can serve; \
         this is how Equinox and Diffrax raise an error, and how `jax.debug.print` and `jax.pure_callback` work",
        call.target
    ))
}

fn check_eq(call: &CustomCall, operands: &[Datum]) -> Result<Vec<Datum>> {
    match (operands, &call.results[..]) {
        ([Datum::Tensor(expected), Datum::Tensor(actual)], [Type::Tensor(ty)]) if ty.rank() == 0 => {
            Ok(vec![tracelo_runtime::reference::check_eq(expected, actual, ty.dtype)?.into()])
        }
        _ => Err(type_error!("check.eq takes two arrays, and gives a scalar")),
    }
}

/// Finds the closure for a call that has no [`Site`].
pub(crate) fn lookup(name: &str) -> Result<Handler> {
    match registered(name) {
        Some(Target::Closure(handler)) => Ok(handler),
        Some(Target::Foreign(_)) => Err(unsupported!(
            "{name:?} is a handler for XLA's FFI, which serves only what this process compiles after registering it"
        )),
        None if is_python_callback(name) => Ok(Arc::new(call_python)),
        None if name == CHECK_EQ => Ok(Arc::new(check_eq)),
        None => Err(unsupported!(
            "unknown custom call target {name:?}; `register_custom_call` or `register_ffi_handler` can supply one"
        )),
    }
}

pub(super) fn run(call: &CustomCall, operands: &[Datum], env: &Environment) -> Result<Vec<Datum>> {
    let Some(site) = call.site.as_ref().and_then(Handle::get::<Site>) else {
        return lookup(&call.target)?(call, operands);
    };
    let mut arrays = Vec::new();
    operands.iter().for_each(|operand| operand.clone().into_tensors(&mut |it| arrays.push(Some(it))));
    let buffer = |(alias, ty): (Option<usize>, &TensorType)| match alias.and_then(|at| arrays[at].take()) {
        Some(operand) => operand.into_buffer(),
        None => Buffer::recycled(ty.bytes()),
    };
    let mut buffers: Vec<_> =
        site.aliased_arrays().zip(site.form.results.iter().flatten()).map(buffer).try_collect()?;
    let inputs = arrays.iter().flatten().map(Tensor::bytes).collect_vec();
    site.call(env.run(), &inputs, &mut buffers.iter_mut().map(Buffer::bytes_mut).collect_vec())?;
    let mut buffers = buffers.into_iter();
    let mut next =
        |ty: &TensorType| Ok(Tensor::new(ty.clone(), buffers.next().expect("a buffer for each array")));
    call.results.iter().map(|ty| Datum::from_tensors(ty, &mut next)).collect()
}
