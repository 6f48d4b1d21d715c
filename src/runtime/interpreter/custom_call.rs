//! Finds what a `custom_call` runs.

use std::sync::Arc;

use super::{Datum, check};
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Closeness, CustomCall, Float};

/// Takes a call and its operands, and gives values of exactly the call's result types.
pub(super) type Handler = Arc<dyn Fn(&CustomCall, &[Datum]) -> Result<Vec<Datum>> + Send + Sync>;

pub(super) fn lookup(target: &str) -> Result<Handler> {
    match target {
        "check.expect_eq" => Ok(assertion(Closeness::Equal)),
        "check.expect_close" => Ok(assertion(Closeness::Ulps { min: 0, max: 3 })),
        "check.expect_almost_eq" => Ok(assertion(Closeness::Absolute(Float::new(1e-3)))),
        _ => Err(Error::new(ErrorKind::Unsupported, format!("unknown custom call target {target:?}"))),
    }
}

fn assertion(closeness: Closeness) -> Handler {
    Arc::new(move |call, operands| match operands {
        [Datum::Tensor(actual), Datum::Tensor(expected)] if call.results.is_empty() => {
            check::compare(&call.target, closeness, actual, expected).map(|()| Vec::new())
        }
        _ => {
            Err(Error::new(ErrorKind::Type, format!("{} takes two tensors and has no results", call.target)))
        }
    })
}
