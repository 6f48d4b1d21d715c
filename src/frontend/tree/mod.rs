//! Nested containers of arrays, and the functions of `jax.tree` on them.

mod choice;
mod float;
mod functions;
mod names;
pub(super) mod signature;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, Hasher};

pub use choice::{ByName, by_name};
pub(crate) use choice::{Choice, Choose};
pub use float::StaticFloat;
pub(super) use functions::copy;
pub use functions::{cast, dot, map, norm, ravel, reduce, stack};
use names::push_names;
pub use names::{from_named, map_named, named};
pub(super) use signature::{Signature, same_types};

pub use super::jacobian::Jacobian;
pub use super::jacobian::of_trees::{hessian, jacfwd, jacrev};

use super::fuser::Packed;
use super::nested::Nested;
use super::static_fields::StaticFields;
use crate::frontend::common::*;

/// A container whose leaves are arrays: what [`jit`](crate::jit), the transformations and the loops take and
/// return.
///
/// Tuples, arrays, `Vec`, `Option`, `Box` and maps of trees are trees. `#[derive(Tree)]` makes one of a struct or
/// an enum; a field marked `#[tree(static)]` is not a leaf but a setting, and a jitted function is traced again when it
/// changes. A setting must be `Clone + Hash`. If it is also `PartialEq`, that decides whether it has changed; otherwise its
/// `Hash` must cover all of it.
///
/// ```
/// # use tracelo::prelude::*;
/// #[derive(Tree)]
/// struct Layer {
///     weights: Array,
///     #[tree(static)]
///     name: &'static str,
/// }
///
/// let layers = vec![Layer { weights: ones(2, DType::F32), name: "first" }];
/// let halved = layers.map_leaves(|leaf| leaf / 2);
/// assert_eq!((halved[0].name, halved[0].weights.to_vec::<f32>()?), ("first", vec![0.5, 0.5]));
/// # Ok::<(), tracelo::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tree of arrays",
    note = "pass arrays by value, convert numbers with `Array::from`, and `#[derive(Tree)]` on structs"
)]
pub trait Tree: Sized {
    /// Shows each leaf to `visit`, always in the same order.
    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Array));

    /// A tree of the same structure, whose leaves `leaf` makes in the order of [`visit`](Self::visit).
    fn rebuild(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> Self;

    /// Writes all that, besides the leaves, tells two values of this type apart: lengths, keys, variants.
    fn structure(&self, state: &mut dyn Hasher);

    /// Adds the settings that [`structure`](Self::structure) may not tell apart, and those of the trees inside.
    fn static_fields(&self, _fields: &mut StaticFields) {}

    /// Whether `==` tells a map's key or a setting from its counterpart in `other`, here or in the trees inside. This
    /// is asked only about trees that have written the same [`structure`](Self::structure), and copies neither, so
    /// trees may borrow.
    fn settings_differ(&self, _other: &Self) -> bool {
        false
    }

    /// The tree with `leaf` everywhere, if the type has only one structure. It carries an error out of a function
    /// that could not finish.
    fn filled_with(_leaf: &Array) -> Option<Self> {
        None
    }

    /// How many leaves each argument has, when this tree is a function's arguments: a tuple is several arguments.
    fn argument_sizes(&self) -> Vec<usize> {
        vec![self.leaves().len()]
    }

    /// The tree in Python's containers: a struct is a dictionary of its fields, and a `Vec` a list. A map is a dictionary
    /// whose keys are as in [`leaf_names`](Self::leaf_names). A name that two keys share holds a poisoned array.
    fn to_nested(&self) -> Nested {
        Nested::List(self.leaves().into_iter().map(Nested::Leaf).collect())
    }

    /// The name of each leaf, in order: the fields, keys and positions that lead to it, like `layers.0.weight`.
    fn leaf_names(&self) -> Vec<String> {
        (0..self.leaves().len()).map(|position| position.to_string()).collect()
    }

    /// The leaves, in order.
    fn leaves(&self) -> Vec<Array> {
        let mut leaves = Vec::new();
        self.visit(&mut |leaf| leaves.push(leaf.clone()));
        leaves
    }

    /// Applies `f` to each leaf.
    fn map_leaves(&self, mut f: impl FnMut(&Array) -> Array) -> Self {
        self.rebuild(&mut f)
    }

    /// Applies `f` to the matching leaves of two trees. If their structures differ, every leaf is poisoned.
    #[track_caller]
    fn zip_map(&self, other: &Self, mut f: impl FnMut(&Array, &Array) -> Array) -> Self {
        map([self, other], |[x, y]| f(x, y))
    }
}

/// Returns a tree like `like` that holds `leaves`, or that is poisoned by their error.
pub(super) fn with_leaves<T: Tree>(like: &T, leaves: Result<Vec<Array>>) -> T {
    match leaves {
        Ok(leaves) => {
            let mut leaves = leaves.into_iter();
            like.map_leaves(|_| leaves.next().expect("a value for each leaf"))
        }
        Err(error) => filled(like, &poison(error)),
    }
}

/// Returns `tree`, with each leaf weak if its counterpart in `like` is.
pub(super) fn weak_like<T: Tree>(like: &T, tree: &T) -> T {
    let mut models = like.leaves().into_iter();
    tree.map_leaves(|leaf| leaf.clone().weak_if(models.next().is_some_and(|model| model.weak)))
}

/// [`with_leaves`] for the results of a traced function, which stay as weak as they were inside it.
pub(super) fn with_results<T: Tree>(like: &T, results: Result<Vec<Array>>) -> T {
    let Ok(results) = results else { return with_leaves(like, results) };
    let mut results = results.into_iter();
    like.map_leaves(|model| results.next().expect("a value for each leaf").weak_if(model.weak))
}

pub(super) fn filled<T: Tree>(like: &T, leaf: &Array) -> T {
    like.map_leaves(|_| leaf.clone())
}

/// [`same_types`] for a caller that will use the settings of `expected` in place of those of `actual`. It also refuses
/// settings that cannot be compared.
pub(super) fn interchangeable<T: Tree>(rule: &str, expected: &T, actual: &T) -> Result<()> {
    same_types(rule, expected, actual)?;
    Signature::of_structure(actual).check_comparable()
}

/// Whether nothing but their leaves is known to tell two trees apart.
pub(super) fn same_structure<T: Tree>(a: &T, b: &T) -> bool {
    Signature::of_structure(a).fits(&Signature::of_structure(b)) && !a.settings_differ(b)
}

impl Tree for Array {
    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Array)) {
        match self.as_subtree() {
            Some(packed) => packed.parts.iter().for_each(visit),
            None => visit(self),
        }
    }

    fn rebuild(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> Self {
        match self.as_subtree() {
            Some(packed) => Packed::array(packed.dtype.clone(), packed.parts.iter().map(leaf).collect()),
            None => leaf(self),
        }
    }

    fn structure(&self, state: &mut dyn Hasher) {
        self.packed().inspect(|packed| packed.hash_dtype(state));
    }

    fn filled_with(leaf: &Array) -> Option<Self> {
        Some(leaf.clone())
    }

    fn leaf_names(&self) -> Vec<String> {
        self.as_subtree().map_or(vec![String::new()], |packed| packed.parts.leaf_names())
    }

    fn to_nested(&self) -> Nested {
        Nested::Leaf(self.clone())
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple has no parts")]
        impl<$($part: Tree),*> Tree for ($($part,)*) {
            fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Array)) {
                $(self.$index.visit(visit);)*
            }

            fn rebuild(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> Self {
                ($(self.$index.rebuild(leaf),)*)
            }

            fn structure(&self, state: &mut dyn Hasher) {
                $(self.$index.structure(state);)*
            }

            fn static_fields(&self, fields: &mut StaticFields) {
                $(self.$index.static_fields(fields);)*
            }

            fn settings_differ(&self, other: &Self) -> bool {
                false $(|| self.$index.settings_differ(&other.$index))*
            }

            fn filled_with(leaf: &Array) -> Option<Self> {
                Some(($($part::filled_with(leaf)?,)*))
            }

            #[allow(unused_mut)]
            fn leaf_names(&self) -> Vec<String> {
                let mut names = Vec::new();
                $(push_names(&mut names, stringify!($index), &self.$index);)*
                names
            }

            fn argument_sizes(&self) -> Vec<usize> {
                vec![$(self.$index.leaves().len()),*]
            }

            fn to_nested(&self) -> Nested {
                Nested::Tuple(vec![$(self.$index.to_nested()),*])
            }
        }
    )*};
}

tuples! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

/// Containers that are a sequence of `(key, child)` entries, in a fixed order.
macro_rules! containers {
    ($([$($generics:tt)*] $container:ty {
        entries($this:ident) => $entries:expr,
        rebuild($leaf:ident) => $rebuilt:expr,
        nested => $wrap:expr,
        name => $name:expr,
        $(filled_with($fill:ident) => $filled:expr,)?
    })*) => {$(
        impl<$($generics)*> Tree for $container {
            fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Array)) {
                let $this = self;
                $entries.for_each(|(_, child)| child.visit(visit));
            }

            fn rebuild(&self, $leaf: &mut dyn FnMut(&Array) -> Array) -> Self {
                let $this = self;
                $rebuilt
            }

            fn structure(&self, mut state: &mut dyn Hasher) {
                let $this = self;
                state.write_usize($entries.count());
                for (key, child) in $entries {
                    Hash::hash(&key, &mut state);
                    child.structure(state);
                }
            }

            fn static_fields(&self, fields: &mut StaticFields) {
                let $this = self;
                $entries.for_each(|(_, child)| child.static_fields(fields));
            }

            fn settings_differ(&self, other: &Self) -> bool {
                let [own, others] = [self, other].map(|$this| $entries);
                own.zip(others).any(|(own, other)| own.0 != other.0 || own.1.settings_differ(other.1))
            }

            fn leaf_names(&self) -> Vec<String> {
                let ($this, mut names) = (self, Vec::new());
                $entries.for_each(|(key, child)| push_names(&mut names, &$name(key), child));
                names
            }

            fn to_nested(&self) -> Nested {
                let $this = self;
                $wrap($entries.map(|(key, child)| (key, child.to_nested())))
            }

            $(fn filled_with($fill: &Array) -> Option<Self> {
                $filled
            })?
        }
    )*};
}

containers! {
    [T: Tree] Vec<T> {
        entries(items) => items.iter().enumerate(),
        rebuild(leaf) => items.iter().map(|item| item.rebuild(leaf)).collect(),
        nested => as_list,
        name => names::key_name,
    }
    [T: Tree, const N: usize] [T; N] {
        entries(items) => items.iter().enumerate(),
        rebuild(leaf) => std::array::from_fn(|index| items[index].rebuild(leaf)),
        nested => as_list,
        name => names::key_name,
        filled_with(leaf) => (0..N).map(|_| T::filled_with(leaf)).collect::<Option<Vec<T>>>()?.try_into().ok(),
    }
    [T: Tree] Option<T> {
        entries(item) => item.iter().enumerate(),
        rebuild(leaf) => item.as_ref().map(|item| item.rebuild(leaf)),
        nested => only_part,
        name => |_| String::new(),
    }
    [T: Tree] Box<T> {
        entries(item) => std::iter::once(&**item).enumerate(),
        rebuild(leaf) => Box::new(T::rebuild(item, leaf)),
        nested => only_part,
        name => |_| String::new(),
    }
    [K: Ord + Hash + Clone, T: Tree] BTreeMap<K, T> {
        entries(map) => map.iter(),
        rebuild(leaf) => map.iter().map(|(key, item)| (key.clone(), item.rebuild(leaf))).collect(),
        nested => as_dictionary,
        name => names::key_name,
    }
    [K: Ord + Hash + Clone, T: Tree, S: BuildHasher + Default] HashMap<K, T, S> {
        entries(map) => in_key_order(map),
        rebuild(leaf) => in_key_order(map).map(|(key, item)| (key.clone(), item.rebuild(leaf))).collect(),
        nested => as_dictionary,
        name => names::key_name,
    }
}

fn as_list(entries: impl Iterator<Item = (usize, Nested)>) -> Nested {
    Nested::List(entries.map(|(_, part)| part).collect())
}

fn only_part(mut entries: impl Iterator<Item = (usize, Nested)>) -> Nested {
    entries.next().map_or(Nested::None, |(_, part)| part)
}

fn as_dictionary(entries: impl Iterator<Item = (impl Hash, Nested)>) -> Nested {
    let mut named = BTreeMap::new();
    for (key, part) in entries {
        let name = names::key_name(key);
        // Two keys that hash alike get one name, which could stand for either.
        let clash =
            || poison(invalid!("two keys of a map are both named {name:?}, since they hash the same"));
        let part = if named.contains_key(&name) { Nested::Leaf(clash()) } else { part };
        named.insert(name, part);
    }
    Nested::Dict(named)
}

fn in_key_order<K: Ord, T, S>(map: &HashMap<K, T, S>) -> impl Iterator<Item = (&K, &T)> {
    map.iter().collect::<BTreeMap<_, _>>().into_iter()
}
