//! Differentiation and batching, as functions from body to body. They know nothing of tracing, so they work as
//! well on a module that was read from a file.
//!
//! Reverse mode is forward mode ([`forward`]), split into a known and a linear part ([`unzip`]), of which the linear
//! one is then transposed ([`backward`]). The three rules of each op are in [`rules`]. In a manual computation,
//! [`crossings`] first marks where cotangents are to be summed over devices.

mod backward;
mod batch;
mod crossings;
mod forward;
mod functions;
mod nan_origins;
mod rules;
mod unzip;

pub(crate) use batch::{batch, mapped_type, stack_of};
pub(crate) use crossings::{Boundary, vary};
pub(crate) use forward::{Mode, jvp};
pub(crate) use functions::{dense_vjp, grad, normalize, require_tensors, vmap};
pub(crate) use nan_origins::NanOrigins;
pub(crate) use rules::{AcrossBatch, bessel_i0e};
pub(crate) use unzip::Linearized;

use crate::common::*;
use crate::interpret::Counter;
use crate::ir::*;

/// A tangent or cotangent for each value in a list. `None` is a symbolic zero, which costs nothing.
pub(crate) type Tangents = smallvec::SmallVec<[Option<Value>; 4]>;

/// Whether values of this type have derivatives.
pub(crate) fn is_inexact(ty: &Type) -> bool {
    match ty {
        Type::Tensor(tensor) => matches!(tensor.dtype.kind(), Kind::Float | Kind::Complex),
        Type::Tuple(parts) => parts.iter().any(is_inexact),
        Type::Token | Type::Open(_) => false,
    }
}

/// Returns `tangent`, or for a symbolic zero an array of zeros with the type of `like`.
pub(crate) fn or_zeros(b: &mut Builder, tangent: Option<Value>, like: Value) -> Value {
    tangent.unwrap_or_else(|| b.full_like(like, 0.0))
}

/// Returns the trip count of a loop, if that is an extent.
fn trip_count(body: &Body, inst: &Inst) -> Option<usize> {
    let symbolic = || Counter::symbolic_trip_count(body, inst).map(Extent::stored);
    Counter::of(body, inst).map(|counter| counter.trip_count).or_else(symbolic)
}

/// Returns the items whose flag equals `wanted`.
fn select<T: Clone>(items: &[T], flags: &[bool], wanted: bool) -> Vec<T> {
    items.iter().zip(flags).filter(|(_, flag)| **flag == wanted).map(|(item, _)| item.clone()).collect()
}

/// The inverse of [`select`]: puts an item at each flag that is set, and `None` at the others.
fn with_gaps(flags: &[bool], items: &[Value]) -> Tangents {
    let mut items = items.iter().copied();
    flags.iter().map(|&flag| if flag { items.next() } else { None }).collect()
}

/// Sets flags until `step` finds no more to set. `step` may return fewer flags than it takes.
fn fixpoint(mut flags: Vec<bool>, mut step: impl FnMut(&[bool]) -> Result<Vec<bool>>) -> Result<Vec<bool>> {
    loop {
        let found = step(&flags)?;
        if flags.iter().zip(&found).all(|(&set, &found)| set || !found) {
            return Ok(flags);
        }
        set_flags(&mut flags, found);
    }
}

/// Sets each flag that is set in `more`.
fn set_flags(flags: &mut [bool], more: Vec<bool>) {
    flags.iter_mut().zip(more).for_each(|(flag, more)| *flag |= more);
}

/// Builds a standalone body with these parameters, and removes its dead code.
pub(crate) fn function(
    params: Vec<Type>,
    write: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
) -> Result<Body> {
    let mut b = Builder::default();
    let params = b.params(params);
    let results = write(&mut b, &params)?;
    Ok(remove_dead_code(b.finish(&results)))
}
