//! Calls from a program into Rust.

use crate::ir::*;

named_enum!(CallbackKind { Pure "pure", Io "io", Debug "debug", });
named_enum!(Batching { Sequential "sequential", ExpandDims "expand_dims", BroadcastAll "broadcast_all", });

/// `tracelo.callback`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Callback {
    pub kind: CallbackKind,
    pub ordered: bool,
    /// How `vmap` treats a pure callback.
    pub batching: Option<Batching>,
    pub results: Vec<TensorType>,
    /// The device of a sharded computation that calls it, if not the first. Text does not record this.
    pub device: Option<Handle>,
    /// The closure. An op that was read from text has none.
    pub function: Option<Handle>,
}

impl Inst {
    /// The first io callback in this instruction or its regions. With `ordered`, only an ordered one counts.
    pub fn find_io(&self, ordered: bool) -> Option<&Inst> {
        let is_wanted = |op: &Op| matches!(op, Op::Callback(it) if it.kind == CallbackKind::Io && (it.ordered || !ordered));
        self.has_effects().then(|| self.find_op(is_wanted))?
    }
}
