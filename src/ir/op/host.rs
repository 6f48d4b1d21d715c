//! Calls from a program into Rust.

use std::any::Any;
use std::hash::{Hash, Hasher};

use super::Op;
use crate::devices::Device;
use crate::ir::*;

named_enum!(CallbackKind { Pure "pure", Io "io", Debug "debug", });
named_enum!(Batching { Sequential "sequential", ExpandDims "expand_dims", BroadcastAll "broadcast_all", });

/// `tracelo.callback`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Callback {
    pub kind: CallbackKind,
    pub ordered: bool,
    /// How `vmap` treats a pure one.
    pub batching: Option<Batching>,
    pub results: Vec<TensorType>,
    /// Which device of a sharded computation calls it, if not the first. Text does not record this.
    pub device: Option<Device>,
    /// The closure. An op that was read from text has none.
    pub function: Option<Handle>,
}

/// An object of a higher layer, such as a closure, that an op or a program holds. It is never printed, and equals only
/// its own clones.
#[derive(Clone, derive_more::Debug)]
#[debug("Handle")]
pub(crate) struct Handle(Arc<dyn Any + Send + Sync>);

impl Handle {
    pub fn new(content: Arc<impl Any + Send + Sync>) -> Self {
        Self(content)
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }

    pub fn share<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.clone().downcast().ok()
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(state);
    }
}

impl Inst {
    /// The first io callback in this instruction or its regions. With `ordered`, only an ordered one counts.
    pub fn find_io(&self, ordered: bool) -> Option<&Inst> {
        let is_wanted = |op: &Op| matches!(op, Op::Callback(it) if it.kind == CallbackKind::Io && (it.ordered || !ordered));
        self.has_effects().then(|| self.find_op(is_wanted))?
    }
}
