//! Lets the IR carry objects of the layers above it, such as closures and devices, without knowing what they are.

use std::any::Any;
use std::hash::{Hash, Hasher};

use super::*;

/// An object that an op, a mesh or a program holds. It is never printed.
#[derive(Clone, derive_more::Debug)]
#[debug("Handle")]
pub(crate) struct Handle {
    content: Arc<dyn Any + Send + Sync>,
    hash: u64,
    equals: fn(&dyn Any, &dyn Any) -> bool,
}

impl Handle {
    /// A handle that equals only those to the very same object.
    pub fn new(content: Arc<impl Any + Send + Sync>) -> Self {
        Self { hash: Arc::as_ptr(&content).addr() as u64, content, equals: |a, b| std::ptr::addr_eq(a, b) }
    }

    /// A handle that equals those to an equal value.
    pub fn of_value<T: Any + Eq + Hash + Send + Sync>(value: T) -> Self {
        let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &value);
        Self { content: Arc::new(value), hash, equals: |a, b| a.downcast_ref::<T>() == b.downcast_ref() }
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.content.downcast_ref()
    }

    pub fn share<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.content.clone().downcast().ok()
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && (self.equals)(&*self.content, &*other.content)
    }
}

impl Eq for Handle {}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}
