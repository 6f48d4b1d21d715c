//! Arrays that compiled code holds as constants.

use super::array::Repr;
use super::{Array, Tree};
use crate::CompileOptions;
use crate::ir::Literal;
use crate::runtime::device::{Frozen, Storage};
use crate::weights::Weights;

/// Marks weights that will not change, so that [`jit`](crate::jit) prepares them once, while it compiles: it packs them
/// for the kernels, and folds scales such as a batch norm's into them. It does so whether they are passed or captured.
/// Captured weights of up to 512 MiB are prepared without this too, but are then in memory twice.
///
/// The packed copy takes the place of the original, provided that no clone from before this call is left. A frozen array
/// is still an ordinary one, but using it outside `jit` brings the original back.
///
/// A function is compiled again for each tree that this returns, and lets go of that code when the tree is dropped.
/// So freeze a model once it is trained. Arrays that are traced or have been placed on devices stay as they are.
///
/// ```
/// # use tracelo::prelude::*;
/// let weights = tracelo::freeze((ones([256, 256], DType::F32), ones(256, DType::F32)));
/// let layer = jit(|((w, b), x): ((Array, Array), Array)| x.matmul(&w) + b);
/// assert_eq!(layer.call((weights.clone(), eye(256, DType::F32)))?.max(..).item::<f32>()?, 2.0);
/// # Ok::<(), tracelo::Error>(())
/// ```
pub fn freeze<T: Tree>(weights: T) -> T {
    weights.map_leaves(|leaf| match leaf.as_storage() {
        Some(Storage::Host(tensor)) if !leaf.weak => Array::frozen(tensor.clone().into()),
        _ => leaf.clone(),
    })
}

impl Array {
    pub(super) fn frozen(literal: Literal) -> Self {
        Repr::Concrete(Storage::Frozen(Frozen::new(literal).into())).into()
    }

    /// Returns a number that only the clones of this frozen array share, or `None` if it is not frozen.
    pub(super) fn frozen_number(&self) -> Option<u64> {
        if let Storage::Frozen(frozen) = self.as_storage()? { Some(frozen.number) } else { None }
    }
}

impl CompileOptions {
    /// Returns these options, for a function that has captured these arrays.
    pub(super) fn knowing(&self, captures: &[Array]) -> Self {
        let literal = |capture: &Array| {
            let Storage::Host(tensor) = capture.as_storage()? else { return None };
            let (ty, tensor) = (tensor.ty().clone(), tensor.clone());
            Some(Literal::of_weights(
                ty,
                Weights::kept_elsewhere(tensor.bytes().as_ptr().addr(), move || Ok(tensor.clone())).into(),
            ))
        };
        Self { captures: captures.iter().map(literal).collect(), ..self.clone() }
    }
}

/// The leaves that compiled code takes as parameters.
pub(super) fn varying_leaves(tree: &impl Tree) -> Vec<Array> {
    let mut leaves = tree.leaves();
    leaves.retain(|leaf| leaf.frozen_number().is_none());
    leaves
}

/// The tree with `leaves` in place of its [`varying_leaves`].
pub(super) fn with_varying_leaves<T: Tree>(tree: &T, leaves: Vec<Array>) -> T {
    let mut leaves = leaves.into_iter();
    tree.map_leaves(|leaf| match leaf.frozen_number() {
        Some(_) => leaf.clone(),
        None => leaves.next().expect("a value for each leaf"),
    })
}
