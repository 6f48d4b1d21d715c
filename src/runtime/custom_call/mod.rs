//! Finds what a `custom_call` runs: a target that the user has registered, or one that is built in.

mod factor;
mod lapack;

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use super::interpreter::Datum;
use crate::error::{Error, ErrorKind, Result};
use crate::ir::CustomCall;

/// Takes a call and its operands, and gives values of exactly the call's result types.
pub(crate) type Handler = Arc<dyn Fn(&CustomCall, &[Datum]) -> Result<Vec<Datum>> + Send + Sync>;

static REGISTERED: RwLock<BTreeMap<String, Handler>> = RwLock::new(BTreeMap::new());

/// From now on `target` runs `handler`, whatever it ran before.
pub(crate) fn register(target: &str, handler: Handler) {
    REGISTERED.write().unwrap_or_else(PoisonError::into_inner).insert(target.into(), handler);
}

pub(crate) fn lookup(target: &str) -> Result<Handler> {
    let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner).get(target).cloned();
    registered.or_else(|| lapack::lookup(target)).ok_or_else(|| {
        let message = format!("unknown custom call target {target:?}; `register_custom_call` can supply one");
        Error::new(ErrorKind::Unsupported, message)
    })
}
