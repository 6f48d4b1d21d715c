//! Lets one compiled body serve other closures at each call.

use crate::channels::HostFunction;
use crate::common::*;
use crate::engine::Engine;
use crate::ir::*;
use crate::passes::replace_ops;

/// Replaces each closure in `body` by a slot, which calls a [closure of the environment](crate::channels::Environment).
/// Returns the new body, and the closures for its slots. Bodies that differed only in their closures become equal.
pub(crate) fn with_slots(body: Arc<Body>, engine: Engine) -> Result<(Arc<Body>, Vec<HostFunction>)> {
    let mut closures = Vec::new();
    let is_callback = |inst: &Inst| matches!(inst.op, Op::Callback(_));
    let program = replace_ops(&Program::with_main(body), is_callback, |out, rewriter, inst| {
        let Op::Callback(callback) = &inst.op else { return Ok(None) };
        let Some(closure) = HostFunction::of(callback) else { return Ok(None) };
        closure.prepare(engine)?;
        let function = Some(slot(closures.len()).handle());
        closures.push(closure);
        let op = Op::Callback(Callback { function, ..Callback::clone(callback) }.into());
        Ok(Some(rewriter.copy(out, &Inst { op, ..inst.clone() })))
    })?;
    Ok((program.into_main(), closures))
}

/// Returns the slot for a position. It is always the same function, since functions are compared by identity.
pub(super) fn slot(position: usize) -> HostFunction {
    static SLOTS: Mutex<Vec<HostFunction>> = Mutex::new(Vec::new());
    let mut slots = SLOTS.lock();
    for position in slots.len()..=position {
        slots.push(HostFunction::from_fn("slot", move |env, x, y| env.closures[position].run(env, x, y)));
    }
    slots[position].clone()
}
