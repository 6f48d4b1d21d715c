//! The one way in which a running program calls a user's code, whether it was loaded, compiled or is being interpreted.
//!
//! [`call_host`] guards the call, [`check_results`] checks what it returns, and [`carried_results`] says where a traced
//! callback's results go. A [`Mailbox`](super::Mailbox) decides when a callback on channels is due.

use std::cell::Cell;

use crate::common::*;
use crate::error::guarded;
use crate::system::StandardFloats;
use crate::tensor::{Tensor, TensorType};

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Runs a user's code, which messages call `what`. A panic in it becomes an error, and a floating-point mode that it sets
/// does not reach the steps that follow.
pub fn call_host<T>(what: fmt::Arguments, code: impl FnOnce() -> Result<T>) -> Result<T> {
    let (_floats, outer) = (StandardFloats::enter(), is_in_callback());
    IS_IN_CALLBACK.set(true);
    let outcome = guarded(ErrorKind::Callback, what, code);
    IS_IN_CALLBACK.set(outer);
    outcome
}

/// Whether this thread is inside [`call_host`], where waiting for all effects would mean waiting for itself.
pub fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// Fails unless the arrays that `what` has returned are of exactly the `wanted` types.
pub fn check_results<'a>(
    what: fmt::Arguments,
    results: &[Tensor],
    wanted: impl Iterator<Item = &'a TensorType> + Clone,
) -> Result<()> {
    if results.iter().map(Tensor::ty).eq(wanted.clone()) {
        return Ok(());
    }
    let given = results.iter().map(Tensor::ty).format(", ");
    Err(type_error!("{what} returned ({given}), but must return ({})", wanted.format(", ")))
}

/// Returns a function that takes the type of each recv channel in turn, and gives the position among a closure's `results`
/// of the one that it carries. An empty result may have no channel, and a channel without a result carries zeros.
pub fn carried_results<T: PartialEq>(results: &[T]) -> impl FnMut(&T) -> Option<usize> {
    let mut positions = 0..results.len();
    move |carried| positions.find(|&position| results[position] == *carried)
}
