//! Calls from a program into Rust.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Op;
use super::attributes::named_enum;
use crate::ir::{Body, Device, Inst, TensorType};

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
    /// What it calls. An op that was read from text has nothing.
    pub function: Option<Handle>,
}

/// A lowered callback, and the channels that now stand for it.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub callback: Callback,
    pub sends: Vec<(u16, TensorType)>,
    pub recvs: Vec<(u16, TensorType)>,
    /// Whether the only send is there just to start the closure.
    pub is_triggered: bool,
}

/// Something of a higher layer's that travels with an op, and never reaches its text. Equality is identity.
#[derive(Clone)]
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

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handle")
    }
}

impl Body {
    pub fn has_callbacks(&self) -> bool {
        self.find_op(|op| matches!(op, Op::Callback(_))).is_some()
    }
}

impl Inst {
    /// The first io callback in this instruction, if it must be `ordered` or whether or not.
    pub fn find_io(&self, ordered: bool) -> Option<&Inst> {
        let is_wanted = |op: &Op| matches!(op, Op::Callback(it) if it.kind == CallbackKind::Io && (it.ordered || !ordered));
        self.has_effects().then(|| self.find_op(is_wanted))?
    }
}
