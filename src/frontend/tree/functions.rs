//! Trees as vectors.

use super::{interchangeable, same_structure};
use crate::frontend::common::*;
use crate::frontend::{concatenate, zeros};

/// Applies `f` to the matching leaves of several trees. If their structures differ, every leaf is poisoned.
///
/// ```
/// # use tracelo::prelude::*;
/// let [x, y, z] = [2, 3, 4].map(|number| vec![Array::from(number)]);
/// assert_eq!(tree::map([&x, &y, &z], |[x, y, z]| x * y + z)[0].item::<i32>()?, 10);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn map<T: Tree, const N: usize>(trees: [&T; N], mut f: impl FnMut([&Array; N]) -> Array) -> T {
    const { assert!(N > 0, "there must be a tree to map") };
    if !trees[1..].iter().all(|&other| same_structure(trees[0], other)) {
        let error = type_error!("the trees differ in structure").at(&Location::caller());
        return with_leaves(trees[0], Err(error));
    }
    let (leaves, mut position) = (trees.map(T::leaves), 0);
    trees[0].map_leaves(|_| {
        position += 1;
        f(leaves.each_ref().map(|leaves| &leaves[position - 1]))
    })
}

/// Combines the leaves with `f` in order, starting from `init`.
pub fn reduce<A>(tree: &impl Tree, init: A, f: impl FnMut(A, &Array) -> A) -> A {
    tree.leaves().iter().fold(init, f)
}

/// Converts the float leaves, and keeps the others.
#[track_caller]
pub fn cast<T: Tree>(tree: &T, dtype: DType) -> T {
    tree.map_leaves(|x| if x.ty().is_ok_and(|ty| ty.dtype.is_float()) { x.astype(dtype) } else { x.clone() })
}

/// The real part of the inner product of two trees, in at least `f32`.
#[track_caller]
pub fn dot<T: Tree>(x: &T, y: &T) -> Array {
    lift(|| {
        let wide = |x: &Array| x.astype(inexact(x.dtype()).widened());
        let products = x.zip_map(y, |x, y| (wide(x).conj() * wide(y)).real().sum(..)).leaves();
        Ok(products.into_iter().reduce(|sum, product| sum + product).unwrap_or(0f32.into()))
    })
}

/// The Euclidean norm of all the leaves together.
#[track_caller]
pub fn norm(tree: &impl Tree) -> Array {
    lift(|| Ok(dot(tree, tree).sqrt()))
}

pub(in crate::frontend) fn copy<T: Tree>(tree: &T) -> T {
    tree.map_leaves(Array::clone)
}

/// All the elements as one vector of their common dtype, and the function that makes a tree of such a vector: JAX's
/// `ravel_pytree`. Leaves of different dtypes get theirs back.
///
/// ```
/// # use tracelo::prelude::*;
/// let (flat, unravel) = tree::ravel(&(ones([2, 2], DType::F32), Array::from(3f32)));
/// assert_eq!(unravel(&(flat * 2)).1.item::<f32>()?, 6.0);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn ravel<T: Tree>(tree: &T) -> (Array, impl Fn(&Array) -> T + use<T>) {
    let (leaves, location) = (tree.leaves(), Location::caller());
    let flat = lift(|| match leaves[..] {
        [] => Ok(zeros(0, DType::F32)),
        _ => Ok(concatenate(leaves.iter().map(Array::ravel), 0)),
    });
    let like = without_data(tree);
    let unravel = move |flat: &Array| {
        let cut = || {
            let leaves = like.leaves();
            let len: usize = leaves.iter().map(|it| it.size()).sum();
            let is_mixed = !leaves.iter().map(Array::dtype).all_equal();
            let misfit = |ty| type_error!("the tree has {len} elements, unlike a {ty}");
            require!(flat.shape() == [len], misfit(flat.ty()?));
            let mut end = 0;
            Ok(like.map_leaves(|leaf| {
                end += leaf.size();
                let part = flat.get(end - leaf.size()..end).reshape(leaf.shape());
                if is_mixed { part.astype(leaf.dtype()) } else { part }
            }))
        };
        lift_at(location.clone(), cut, |poisoned| Some(filled(&like, poisoned)))
    };
    (flat, unravel)
}

/// Stacks the matching leaves of some trees along a new first axis, as [`scan`](crate::scan) takes a model's layers.
#[track_caller]
pub fn stack<T: Tree>(trees: &[T]) -> Option<T> {
    let first = trees.first()?;
    Some(lift_like(first, || {
        trees.iter().try_for_each(|other| interchangeable("stacked trees must be alike", first, other))?;
        let leaves: Vec<Vec<Array>> = trees.iter().map(T::leaves).collect();
        Ok((0..leaves[0].len()).map(|at| crate::stack(leaves.iter().map(|it| &it[at]), 0)).collect())
    }))
}
