//! The memory of a large constant, which the IR refers to as MLIR does to a resource.
//!
//! The value never changes, but where it is kept may. Compiling packs weights for the matrix routines, and every module
//! that has the constant shares one [`Weights`]. So the process keeps only the packed copy, and whoever still asks for the
//! original has it put back in order, or read again if it came from a file that is still open.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::common::*;

#[derive(derive_more::Debug)]
#[debug("Weights({hash:x})")]
pub(crate) struct Weights {
    /// The hash of the original, or of its place if that is kept elsewhere.
    pub hash: u64,
    held: Mutex<Held>,
    keeper: Option<Restore>,
}

type Restore = Arc<dyn Fn() -> Result<Tensor> + Send + Sync>;

enum Held {
    Original(Tensor),
    /// Rebuilds the original from a rearranged copy, or reads it.
    Restorable(Restore),
}

impl Weights {
    pub fn new(tensor: Tensor) -> Self {
        Self { hash: FxBuildHasher.hash_one(&tensor), held: Held::Original(tensor).into(), keeper: None }
    }

    /// Makes weights that an open file or a captured array keeps. They are not read until they are needed.
    /// `place` tells them from others without reading them.
    pub fn kept_elsewhere(
        place: impl Hash,
        read: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let read: Restore = Arc::new(read);
        Self {
            hash: FxBuildHasher.hash_one(place),
            held: Held::Restorable(read.clone()).into(),
            keeper: Some(read),
        }
    }

    pub fn original(&self) -> Result<Tensor> {
        let mut held = self.held.lock();
        let original = match &*held {
            Held::Original(tensor) => return Ok(tensor.clone()),
            Held::Restorable(restore) => restore()?,
        };
        *held = Held::Original(original.clone());
        Ok(original)
    }

    /// Frees the original, which `restore` must be able to rebuild.
    pub fn release(&self, restore: impl Fn() -> Result<Tensor> + Send + Sync + 'static) {
        *self.held.lock() = Held::Restorable(Arc::new(restore));
    }

    /// Frees the original if it can be read again, and returns whether it can.
    pub fn release_to_keeper(&self) -> bool {
        self.keeper.clone().map(|read| *self.held.lock() = Held::Restorable(read)).is_some()
    }
}
