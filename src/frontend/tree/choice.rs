//! A setting for each leaf of a function's arguments or results: `vmap`'s axes and `shard_map`'s specs.

use crate::frontend::common::*;

/// A function that chooses a setting for each leaf: see [`by_name`].
#[derive(Clone, derive_more::Debug)]
#[debug("ByName")]
pub struct ByName<T>(Arc<Chooser<T>>);

type Chooser<T> = dyn Fn(&str, &Array) -> T + Send + Sync;

/// Chooses an axis for `vmap` or a spec for `shard_map` leaf by leaf, from its [name](Tree::leaf_names) and its type.
///
/// ```
/// # use tracelo::prelude::*;
/// let layer = nn::Linear::from_weights(ones([3, 2], DType::F32), zeros([5, 2], DType::F32));
/// let biases = tree::by_name(|name, _| (name == "bias").then_some(0));
/// assert_eq!(vmap_axes(|it: &nn::Linear| it.apply(&ones(3, DType::F32)), biases, 0)(&layer).shape(), [5, 2]);
/// ```
pub fn by_name<T>(choose: impl Fn(&str, &Array) -> T + Send + Sync + 'static) -> ByName<T> {
    ByName(Arc::new(choose))
}

#[derive(Clone, Debug)]
pub enum Choice<T> {
    /// One entry for all the arguments, or one for each.
    Listed(Vec<T>),
    Named(ByName<T>),
}

impl<T: Clone> Choice<T> {
    /// Returns one entry for each leaf. If the list does not fit, `misfit` makes the error from it and the number of
    /// arguments.
    pub(crate) fn of_leaves(
        &self,
        tree: &impl Tree,
        misfit: impl FnOnce(&[T], usize) -> Error,
    ) -> Result<Vec<T>> {
        match self {
            Self::Listed(entries) => {
                let sizes = tree.argument_sizes();
                require!(entries.len() == 1 || entries.len() == sizes.len(), misfit(entries, sizes.len()));
                let entries = sizes.iter().zip(entries.iter().cycle());
                Ok(entries.flat_map(|(&size, entry)| vec![entry.clone(); size]).collect())
            }
            Self::Named(ByName(choose)) => {
                let leaves = tree.leaf_names().into_iter().zip(tree.leaves());
                leaves.map(|(name, leaf)| Ok(choose(&name, leaf.check()?))).collect()
            }
        }
    }
}

/// The ways to write a [`Choice`]. It seals the public traits.
pub trait Choose<T> {
    fn choice(self) -> Choice<T>;
}

impl<T> Choose<T> for ByName<T> {
    fn choice(self) -> Choice<T> {
        Choice::Named(self)
    }
}

impl<T, E: Into<T>> Choose<T> for Vec<E> {
    fn choice(self) -> Choice<T> {
        Choice::Listed(self.into_iter().map(E::into).collect())
    }
}

impl<T, E: Into<T>, const N: usize> Choose<T> for [E; N] {
    fn choice(self) -> Choice<T> {
        Vec::from(self).choice()
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<T, $($part: Into<T>),*> Choose<T> for ($($part,)*) {
            fn choice(self) -> Choice<T> {
                Choice::Listed(vec![$(self.$index.into()),*])
            }
        }
    )*};
}

tuples! {
    (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
