//! An optimizer's state, whose own type is hidden so that every optimizer has the same one.

use std::any::Any;
use std::hash::{Hash, Hasher};

use tracelo::{Nested, StaticFields};

use crate::library::common::*;

/// What an [`Optimizer`](super::Optimizer) remembers between steps. It is a tree, so it is saved, sharded and donated as any
/// other. Its leaves have names like `1.0.mu.layers.0.weight`.
#[derive(derive_more::Debug)]
#[debug("State({:?})", self.leaf_names())]
pub struct State(Box<dyn AnyTree>);

/// [`Tree`] as a trait object.
trait AnyTree: Any + Send + Sync {
    fn visit_any<'a>(&'a self, visit: &mut dyn FnMut(&'a Array));
    fn rebuild_any(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> State;
    fn structure_any(&self, state: &mut dyn Hasher);
    fn static_fields_any(&self, fields: &mut StaticFields);
    fn settings_differ_any(&self, other: &State) -> bool;
    fn leaf_names_any(&self) -> Vec<String>;
    fn to_nested_any(&self) -> Nested;
}

impl<T: Tree + Send + Sync + 'static> AnyTree for T {
    fn visit_any<'a>(&'a self, visit: &mut dyn FnMut(&'a Array)) {
        self.visit(visit);
    }

    fn rebuild_any(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> State {
        State::new(self.rebuild(leaf))
    }

    fn structure_any(&self, mut state: &mut dyn Hasher) {
        self.type_id().hash(&mut state);
        self.structure(state);
    }

    fn static_fields_any(&self, fields: &mut StaticFields) {
        self.static_fields(fields);
    }

    fn settings_differ_any(&self, other: &State) -> bool {
        (&*other.0 as &dyn Any).downcast_ref().is_none_or(|other| self.settings_differ(other))
    }

    fn leaf_names_any(&self) -> Vec<String> {
        self.leaf_names()
    }

    fn to_nested_any(&self) -> Nested {
        self.to_nested()
    }
}

impl State {
    pub(super) fn new(tree: impl Tree + Send + Sync + 'static) -> Self {
        Self(Box::new(tree))
    }

    /// Returns the tree inside, if it has this type. If a leaf is poisoned, reading its shape ends the trace with its
    /// error.
    pub(super) fn inner<T: Any>(&self) -> Option<&T> {
        self.visit(&mut |leaf| _ = leaf.ndim());
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl Clone for State {
    fn clone(&self) -> Self {
        copy(self)
    }
}

impl Tree for State {
    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Array)) {
        (*self.0).visit_any(visit);
    }

    fn rebuild(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> Self {
        (*self.0).rebuild_any(leaf)
    }

    fn structure(&self, state: &mut dyn Hasher) {
        (*self.0).structure_any(state);
    }

    fn static_fields(&self, fields: &mut StaticFields) {
        (*self.0).static_fields_any(fields);
    }

    fn settings_differ(&self, other: &Self) -> bool {
        (*self.0).settings_differ_any(other)
    }

    fn filled_with(leaf: &Array) -> Option<Self> {
        Some(Self::new(leaf.clone()))
    }

    fn leaf_names(&self) -> Vec<String> {
        (*self.0).leaf_names_any()
    }

    fn to_nested(&self) -> Nested {
        (*self.0).to_nested_any()
    }
}
