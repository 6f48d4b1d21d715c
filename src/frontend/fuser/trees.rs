//! The trees that a kernel's body takes: of its inputs, and of its groups of outputs.

use super::dtype::with_whole_leaves;
use super::{Fusion, OutputFusion};
use crate::frontend::common::*;

/// No other crate can name this, so none can implement the traits whose methods take it.
#[derive(Debug)]
pub struct Sealed;

/// A tree of [`Fusion`]s: a single fusion, or tuples, arrays, vectors and options of such trees. [`FusionTree`] covers
/// any other [`Tree`].
pub trait Fusions: Sized {
    /// The same tree with arrays as its leaves, which is what the caller passes.
    type Arrays: Tree + Send + Sync + 'static;

    /// Makes the tree from `arrays`, leaf by leaf.
    #[doc(hidden)]
    fn from_arrays(arrays: &Self::Arrays, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self;
}

/// How a kernel's results `Out` are grouped: a prefix of their tree, whose leaves are `Option<OutputFusion>`.
///
/// One leaf is one group for everything. A tuple splits a tuple, and an array splits an array or a vector of its length. A
/// wrong length is an error when the kernel is called, and any other misfit does not compile:
///
/// ```compile_fail,E0308
/// # use tracelo::fuser::{Fusion, OutputFusion, fusible};
/// fusible(|x: Fusion, _: (Option<OutputFusion>, Option<OutputFusion>)| x.call());
/// ```
pub trait OutputFusions<Out>: Sized {
    /// Makes the tree from its leaves.
    #[doc(hidden)]
    fn from_groups(next: &mut dyn FnMut() -> Option<OutputFusion>, _: Sealed) -> Self;

    /// Lists the leaves of each group.
    #[doc(hidden)]
    fn split(results: &Out, groups: &mut Vec<Vec<Array>>) -> Result<()>;
}

/// The fusions for a struct, or any other tree.
#[derive(Debug)]
pub struct FusionTree<T> {
    structure: T,
    fusions: Vec<Fusion>,
}

impl<T: Tree> FusionTree<T> {
    /// The fusion for the leaf that `field` picks: `layer.get(|layer| &layer.weights)`.
    pub fn get(&self, field: impl FnOnce(&T) -> &Array) -> Fusion {
        let (picked, mut leaves) = (field(&self.structure), Vec::new());
        with_whole_leaves(|| self.structure.visit(&mut |leaf| leaves.push(leaf)));
        let position = leaves.iter().position(|&leaf| std::ptr::eq(leaf, picked));
        position.map_or_else(|| Fusion::given(picked.clone()), |position| self.fusions[position].clone())
    }
}

impl<T: Tree + Send + Sync + 'static> Fusions for FusionTree<T> {
    type Arrays = T;

    fn from_arrays(arrays: &T, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self {
        let fusions: Vec<Fusion> = with_whole_leaves(|| arrays.leaves()).iter().map(leaf).collect();
        let mut values = fusions.iter().map(Fusion::call);
        let structure =
            with_whole_leaves(|| arrays.map_leaves(|_| values.next().expect("one for each leaf")));
        Self { structure, fusions }
    }
}

impl Fusions for Fusion {
    type Arrays = Array;

    fn from_arrays(array: &Array, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self {
        leaf(array)
    }
}

impl<T: Fusions> Fusions for Vec<T> {
    type Arrays = Vec<T::Arrays>;

    fn from_arrays(arrays: &Self::Arrays, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self {
        arrays.iter().map(|item| T::from_arrays(item, leaf, Sealed)).collect()
    }
}

impl<T: Fusions, const N: usize> Fusions for [T; N] {
    type Arrays = [T::Arrays; N];

    fn from_arrays(arrays: &Self::Arrays, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self {
        arrays.each_ref().map(|item| T::from_arrays(item, leaf, Sealed))
    }
}

impl<T: Fusions> Fusions for Option<T> {
    type Arrays = Option<T::Arrays>;

    fn from_arrays(arrays: &Self::Arrays, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self {
        arrays.as_ref().map(|item| T::from_arrays(item, leaf, Sealed))
    }
}

impl Fusions for () {
    type Arrays = ();

    fn from_arrays((): &(), _: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) {}
}

impl<Out: Tree> OutputFusions<Out> for Option<OutputFusion> {
    fn from_groups(next: &mut dyn FnMut() -> Option<OutputFusion>, _: Sealed) -> Self {
        next()
    }

    fn split(results: &Out, groups: &mut Vec<Vec<Array>>) -> Result<()> {
        groups.push(with_whole_leaves(|| results.leaves()));
        Ok(())
    }
}

impl<Out, T: OutputFusions<Out>, const N: usize> OutputFusions<Vec<Out>> for [T; N] {
    fn from_groups(next: &mut dyn FnMut() -> Option<OutputFusion>, _: Sealed) -> Self {
        std::array::from_fn(|_| T::from_groups(next, Sealed))
    }

    fn split(results: &Vec<Out>, groups: &mut Vec<Vec<Array>>) -> Result<()> {
        let misfit = |given| type_error!("the output prefix has {N} entries, but the body gives {given}");
        require!(results.len() == N, misfit(results.len()));
        results.iter().try_for_each(|item| T::split(item, groups))
    }
}

impl<Out, T: OutputFusions<Out>, const N: usize> OutputFusions<[Out; N]> for [T; N] {
    fn from_groups(next: &mut dyn FnMut() -> Option<OutputFusion>, _: Sealed) -> Self {
        std::array::from_fn(|_| T::from_groups(next, Sealed))
    }

    fn split(results: &[Out; N], groups: &mut Vec<Vec<Array>>) -> Result<()> {
        results.iter().try_for_each(|item| T::split(item, groups))
    }
}

macro_rules! tuples {
    ($(($($part:ident $out:ident $index:tt),*))*) => {$(
        impl<$($part: Fusions),*> Fusions for ($($part,)*) {
            type Arrays = ($($part::Arrays,)*);

            fn from_arrays(arrays: &Self::Arrays, leaf: &mut dyn FnMut(&Array) -> Fusion, _: Sealed) -> Self {
                ($($part::from_arrays(&arrays.$index, leaf, Sealed),)*)
            }
        }

        impl<$($out, $part: OutputFusions<$out>),*> OutputFusions<($($out,)*)> for ($($part,)*) {
            fn from_groups(next: &mut dyn FnMut() -> Option<OutputFusion>, _: Sealed) -> Self {
                ($($part::from_groups(next, Sealed),)*)
            }

            fn split(results: &($($out,)*), groups: &mut Vec<Vec<Array>>) -> Result<()> {
                $($part::split(&results.$index, groups)?;)*
                Ok(())
            }
        }
    )*};
}

tuples! {
    (A P 0) (A P 0, B Q 1) (A P 0, B Q 1, C R 2) (A P 0, B Q 1, C R 2, D S 3) (A P 0, B Q 1, C R 2, D S 3, E T 4)
    (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5) (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5, G V 6)
    (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5, G V 6, H W 7)
}
