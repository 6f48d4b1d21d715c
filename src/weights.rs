//! The memory of a large constant, which the IR refers to as MLIR does to a resource.
//!
//! The value never changes, but where it is kept may. Compiling packs weights for the matrix routines, and every module
//! that has the constant shares one [`Weights`]. So the process keeps only the packed copy, and whoever still asks for the
//! original has it put back in order.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::common::*;

#[derive(derive_more::Debug)]
#[debug("Weights({hash:x})")]
pub(crate) struct Weights {
    /// The hash of the original.
    pub hash: u64,
    held: Mutex<Held>,
}

enum Held {
    Original(Tensor),
    /// Rebuilds the original from a rearranged copy.
    Restorable(Box<dyn Fn() -> Result<Tensor> + Send>),
}

impl Weights {
    pub fn new(tensor: Tensor) -> Self {
        Self { hash: FxBuildHasher.hash_one(&tensor), held: Held::Original(tensor).into() }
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
    pub fn release(&self, restore: impl Fn() -> Result<Tensor> + Send + 'static) {
        *self.held.lock() = Held::Restorable(Box::new(restore));
    }
}
