//! Calls from compiled code into Rust closures.

mod barrier;
mod function;
mod print;
mod saved;
mod thread_map;

use std::marker::PhantomData;

pub use barrier::effects_barrier;
pub(super) use barrier::{Dispatched, forget_failure, remember_failure};
pub use function::register_callback;
pub use print::debug_print;
pub use saved::SavedProgram;
pub(super) use saved::{is_saved_program, restore_program};
pub use thread_map::{THREAD_TOKEN, TOP_LEVEL_TOKEN, ThreadMap, thread_map};

use crate::frontend::common::*;
use crate::host::{HostFunction, HostResult};
use crate::ir::{self, Batching, CallbackKind, Op};
use crate::sharding::Device;

/// Computes a value with a Rust closure: [`Callback::pure`] with no options.
///
/// ```
/// # use tracelo::prelude::*;
/// let digits = |n: &Array| Ok(Array::from(n.item::<i32>()?.to_string().len() as i32));
/// let count = jit(|n: Array| pure_callback(digits, &n, &(&n * &n)));
/// assert_eq!(count.call(100.into())?.item::<i32>()?, 5);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn pure_callback<In: Tree + Send + Sync + 'static, Out: Tree>(
    closure: impl Fn(&In) -> HostResult<Out> + Send + Sync + 'static,
    like: &Out,
    operands: &In,
) -> Out {
    Callback::new(closure).pure(like, operands)
}

/// Runs a Rust closure for its effects and its results: [`Callback::io`], unordered.
#[track_caller]
pub fn io_callback<In: Tree + Send + Sync + 'static, Out: Tree>(
    closure: impl Fn(&In) -> HostResult<Out> + Send + Sync + 'static,
    like: &Out,
    operands: &In,
) -> Out {
    Callback::new(closure).io(like, operands)
}

/// Shows values to a Rust closure: [`Callback::debug`], unordered.
#[track_caller]
pub fn debug_callback<In: Tree + Send + Sync + 'static>(
    closure: impl Fn(&In) -> HostResult<()> + Send + Sync + 'static,
    operands: &In,
) {
    Callback::new(closure).debug(operands);
}

/// How `vmap` calls a pure callback. The batch axis comes first, in the results too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VmapMethod {
    /// Once for each element.
    Sequential,
    /// Once, with a leading axis of 1 on the operands that are not mapped.
    ExpandDims,
    /// Once, with the operands that are not mapped repeated for each element.
    BroadcastAll,
}

/// A Rust closure that traced code can call. It runs when the program does, never while it is traced.
///
/// An `Err`, a panic or a result of the wrong type fails that one execution.
#[derive(derive_more::Debug)]
#[debug("Callback {{ ordered: {ordered}, .. }}")]
pub struct Callback<In, Out> {
    /// Makes the function for operands of one structure.
    function: Box<dyn Fn(&In) -> HostFunction + Send + Sync>,
    ordered: bool,
    batching: Option<Batching>,
    device: Option<Device>,
    results: PhantomData<fn() -> Out>,
}

impl<In: Tree + Send + Sync + 'static, Out: Tree> Callback<In, Out> {
    /// Wraps a closure over trees of arrays. The operands share the program's memory, and stay valid if the closure
    /// keeps them. To write results in place, or to save the program, convert a [`HostFunction`] instead.
    #[track_caller]
    pub fn new(closure: impl Fn(&In) -> HostResult<Out> + Send + Sync + 'static) -> Self {
        let (closure, name) = (std::sync::Arc::new(closure), Location::caller().to_string());
        Self::with(Box::new(move |operands| {
            let (closure, structure) = (closure.clone(), filled(operands, &false.into()));
            let run =
                move |leaves: &[Array]| Ok(closure(&with_leaves(&structure, Ok(leaves.to_vec())))?.leaves());
            HostFunction::new(run).named(&name)
        }))
    }
}

/// The function sees the leaves of the operands, and gives those of the results.
impl<In, Out> From<HostFunction> for Callback<In, Out> {
    fn from(function: HostFunction) -> Self {
        Self::with(Box::new(move |_| function.clone()))
    }
}

impl<In, Out> Callback<In, Out> {
    fn with(function: Box<dyn Fn(&In) -> HostFunction + Send + Sync>) -> Self {
        Self { function, ordered: false, batching: None, device: None, results: PhantomData }
    }

    /// Makes io and debug calls keep their place in program order, through a token in the lowered module.
    #[must_use]
    pub fn ordered(self) -> Self {
        Self { ordered: true, ..self }
    }

    /// Names the device that calls it, with whole arrays, in a sharded computation. By default that is the first.
    /// Inside `shard_map` every device calls it, so none may be named.
    #[must_use]
    pub fn on_device(self, device: &Device) -> Self {
        Self { device: Some(device.clone()), ..self }
    }

    /// Lets `vmap` map pure calls.
    #[must_use]
    pub fn vmap_method(self, method: VmapMethod) -> Self {
        let batching = match method {
            VmapMethod::Sequential => Batching::Sequential,
            VmapMethod::ExpandDims => Batching::ExpandDims,
            VmapMethod::BroadcastAll => Batching::BroadcastAll,
        };
        Self { batching: Some(batching), ..self }
    }
}

impl<In: Tree, Out: Tree> Callback<In, Out> {
    /// A call that only computes results, with the shapes and dtypes of `like`. It is dropped if they are unused.
    /// To differentiate it, wrap it in [`custom_jvp`](crate::custom_jvp) or [`custom_vjp`](crate::custom_vjp).
    #[track_caller]
    pub fn pure(&self, like: &Out, operands: &In) -> Out {
        lift_like(like, || self.emit(CallbackKind::Pure, &like.leaves(), operands))
    }

    /// A call with effects, which runs exactly once each time that control reaches it. Its results have the shapes
    /// and dtypes of `like`.
    #[track_caller]
    pub fn io(&self, like: &Out, operands: &In) -> Out {
        lift_like(like, || self.emit(CallbackKind::Io, &like.leaves(), operands))
    }

    fn emit(&self, kind: CallbackKind, like: &[Array], operands: &In) -> Result<Vec<Array>> {
        if kind == CallbackKind::Pure && self.ordered {
            return Err(invalid!("a pure callback has no effects to order; call it with `io`"));
        }
        if let Some(device) = self.device.as_ref().filter(|_| super::sharding::manual_mesh().is_some()) {
            return Err(invalid!(
                "inside `shard_map` a callback runs on every device, so it cannot name {device}"
            ));
        }
        let callback = ir::Callback {
            device: self.device.clone().map(ir::Handle::of_value),
            kind,
            ordered: self.ordered,
            batching: self.batching.filter(|_| kind == CallbackKind::Pure),
            results: like.iter().map(|leaf| leaf.ty().cloned()).collect::<Result<_>>()?,
            function: Some((self.function)(operands).handle()),
        };
        emit_with(Op::Callback(callback.into()), &operands.leaves(), &[])
    }
}

impl<In: Tree> Callback<In, ()> {
    /// A call that only observes. Under `grad` it sees the primal values.
    #[track_caller]
    pub fn debug(&self, operands: &In) {
        lift_like(&(), || self.emit(CallbackKind::Debug, &[], operands));
    }
}
