//! The elements of a large constant, which give up their memory once a rearranged copy of them exists.
//!
//! Compiling packs weights for the kernels. Every module that has the constant shares this one holder, so the process
//! keeps only the packed copy, and whoever still asks for the original has it put back in order.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::*;
use tracelo_runtime::tensor::{View, take, transpose};

#[derive(Debug)]
pub(crate) struct Weights {
    /// The hash of the original.
    pub(super) hash: u64,
    held: Mutex<Held>,
}

#[derive(Debug)]
enum Held {
    Original(Tensor),
    Rearranged(Literal, Vec<Undo>),
}

/// One step back from a rearranged copy.
#[derive(Clone, Debug)]
pub(crate) enum Undo {
    Reshape(Dims),
    Transpose(Dims),
    Crop(Dims),
}

impl Weights {
    pub(super) fn new(tensor: Tensor) -> Self {
        Self { hash: FxBuildHasher.hash_one(&tensor), held: Held::Original(tensor).into() }
    }

    pub(super) fn original(&self) -> Result<Tensor> {
        let mut held = self.held.lock();
        let original = match &*held {
            Held::Original(tensor) => return Ok(tensor.clone()),
            Held::Rearranged(copy, steps) => {
                steps.iter().try_fold(copy.to_tensor()?, |x, step| match step {
                    Undo::Reshape(shape) => Ok(x.reshaped(shape)),
                    Undo::Transpose(permutation) => transpose(&x, permutation),
                    Undo::Crop(shape) => {
                        let kept = View::block(x.shape(), &vec![0; shape.len()], None, shape);
                        take(&x, kept, TensorType::new(x.dtype(), shape))
                    }
                })?
            }
        };
        *held = Held::Original(original.clone());
        Ok(original)
    }

    /// Lets go of the original, which `steps` make of `copy`.
    pub fn keep_as(&self, copy: Literal, steps: Vec<Undo>) {
        *self.held.lock() = Held::Rearranged(copy, steps);
    }
}

impl Undo {
    /// The steps from the result of `body` back to its one parameter, if it only moves and pads elements.
    pub fn all_of(body: &Body) -> Option<Vec<Self>> {
        let (mut steps, mut value) = (Vec::new(), body.results[0]);
        while let Some(inst) = body.definition(value) {
            value = *inst.operands.first()?;
            steps.push(match &inst.op {
                Op::Reshape { .. } => Self::Reshape(body.shape(value).into()),
                Op::OptimizationBarrier if inst.operands.len() == 1 => continue,
                Op::Transpose { permutation } => Self::Transpose(argsort(permutation)),
                Op::Pad(axes)
                    if axes.iter().all(|axis| axis.low == 0 && axis.high >= 0 && axis.interior == 0) =>
                {
                    Self::Crop(body.shape(value).into())
                }
                _ => return None,
            });
        }
        (body.params == [value]).then_some(steps)
    }
}
