//! Finds what a `custom_call` runs: a target that the user has registered, or one that is built in.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::Datum;
use crate::common::*;
use crate::ir::*;

/// Takes a call and its operands, and returns values of exactly the call's result types.
pub(crate) type Handler = Arc<dyn Fn(&CustomCall, &[Datum]) -> Result<Vec<Datum>> + Send + Sync>;

pub(crate) const CHECK_EQ: &str = "check.eq";

static REGISTERED: RwLock<BTreeMap<String, Handler>> = RwLock::new(BTreeMap::new());

/// Makes `target` run `handler`, in place of anything that it ran before.
pub(crate) fn register(target: &str, handler: Handler) {
    REGISTERED.write().insert(target.into(), handler);
}

pub(crate) fn registered(target: &str) -> Option<Handler> {
    REGISTERED.read().get(target).cloned()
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

pub(crate) fn lookup(target: &str) -> Result<Handler> {
    match target {
        _ if let Some(handler) = registered(target) => Ok(handler),
        _ if is_python_callback(target) => Ok(Arc::new(call_python)),
        CHECK_EQ => Ok(Arc::new(check_eq)),
        _ => {
            Err(unsupported!("unknown custom call target {target:?}; `register_custom_call` can supply one"))
        }
    }
}
