//! One function for each op checks its constraints and gives its result types.

use super::{Op, Region, Type, Types};

/// A broken constraint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{op}: {message}")]
pub(crate) struct TypeError {
    pub op: &'static str,
    pub message: String,
}

pub(crate) fn infer(op: &Op, _operands: &[&Type], _regions: &[Region]) -> Result<Types, TypeError> {
    match op {
        Op::Constant(literal) => Ok([literal.ty().clone().into()].into()),
        _ => Err(TypeError { op: op.name(), message: "no inference rule".into() }),
    }
}
