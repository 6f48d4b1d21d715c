//! Trees whose structure and names are known only at run time, as those of a loaded model are.

use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};

use crate::frontend::common::*;
use crate::ir::*;
use tracelo_runtime::file::Skeleton;

/// Arrays in Python's containers: what a [`Model`](crate::Model) takes and returns.
///
/// ```
/// # use tracelo::prelude::*;
/// use tracelo::Nested;
///
/// let weights = Nested::from_paths([("dense.kernel", ones([3, 2], DType::F32)), ("dense.bias", zeros(2, DType::F32))]);
/// assert_eq!(weights.leaf("dense.bias").shape(), [2]);
/// assert!(weights.leaf("dense.scale").check().is_err());
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Nested {
    /// An array.
    Leaf(Array),
    /// Python's `None`.
    None,
    /// A tuple, a named tuple, or another class that JAX can flatten.
    Tuple(Vec<Nested>),
    /// A list.
    List(Vec<Nested>),
    /// A dictionary.
    Dict(BTreeMap<String, Nested>),
}

impl Nested {
    /// Builds nested dictionaries from arrays under paths like `encoder.0.weight`, as a safetensors file has them. A
    /// dictionary whose keys count from 0 may stand for a list.
    pub fn from_paths(arrays: impl IntoIterator<Item = (impl AsRef<str>, Array)>) -> Self {
        let mut root = BTreeMap::new();
        arrays.into_iter().for_each(|(path, array)| insert(&mut root, path.as_ref(), array));
        Self::Dict(root)
    }

    /// The part under a path of keys and positions, like `layers.0.bias`. The empty path is the whole.
    pub fn get(&self, path: &str) -> Option<&Nested> {
        let (first, rest) = path.split_once('.').unwrap_or((path, ""));
        match self {
            _ if path.is_empty() => Some(self),
            Self::Dict(entries) => entries.get(path).or_else(|| entries.get(first)?.get(rest)),
            Self::Tuple(parts) | Self::List(parts) => parts.get(first.parse::<usize>().ok()?)?.get(rest),
            Self::Leaf(_) | Self::None => None,
        }
    }

    /// The array under a [path](Self::get). If there is none, the result is poisoned.
    #[track_caller]
    pub fn leaf(&self, path: &str) -> Array {
        if let Some(Self::Leaf(array)) = self.get(path) {
            return array.clone();
        }
        poison(invalid!("there is no array at {path:?} in {}", self.skeleton()).at(&Location::caller()))
    }

    fn parts(&self) -> Vec<&Nested> {
        match self {
            Self::Leaf(_) | Self::None => Vec::new(),
            Self::Tuple(parts) | Self::List(parts) => parts.iter().collect(),
            Self::Dict(entries) => entries.values().collect(),
        }
    }

    pub(super) fn skeleton(&self) -> Skeleton {
        match self {
            Self::Leaf(_) => Skeleton::Leaf,
            Self::None => Skeleton::None,
            Self::Tuple(parts) => Skeleton::Tuple(parts.iter().map(Self::skeleton).collect()),
            Self::List(parts) => Skeleton::List(parts.iter().map(Self::skeleton).collect()),
            Self::Dict(entries) => {
                Skeleton::Dict(entries.iter().map(|it| (it.0.clone(), it.1.skeleton())).collect())
            }
        }
    }

    /// Builds the tree of this structure. `leaves` must give an array for each of the skeleton's leaves.
    pub(super) fn filled(skeleton: &Skeleton, leaves: &mut impl Iterator<Item = Array>) -> Self {
        let mut fill = |part| Self::filled(part, leaves);
        match skeleton {
            Skeleton::Leaf => Self::Leaf(leaves.next().expect("an array for each leaf")),
            Skeleton::None => Self::None,
            Skeleton::Tuple(parts) => Self::Tuple(parts.iter().map(fill).collect()),
            Skeleton::List(parts) => Self::List(parts.iter().map(fill).collect()),
            Skeleton::Dict(parts) => Self::Dict(parts.iter().map(|it| (it.0.clone(), fill(&it.1))).collect()),
        }
    }

    /// Appends the leaves in the order of `expected`, or says where the two differ.
    pub(super) fn flatten_as(
        &self,
        expected: &Skeleton,
        leaves: &mut Vec<Array>,
    ) -> Result<(), (String, String)> {
        let children: Vec<(String, &Skeleton)> = match (expected, self) {
            (Skeleton::Leaf, Self::Leaf(array)) => {
                leaves.push(array.clone());
                return Ok(());
            }
            (Skeleton::None, _) if self.leaves().is_empty() => return Ok(()),
            (Skeleton::Dict(entries), Self::Dict(given)) => {
                let is_stray = |&key: &&String| entries.iter().all(|it| it.0 != *key);
                if let Some(key) = given.keys().filter(|_| given.len() > entries.len()).find(is_stray) {
                    return Err((format!(".{}", key.escape_debug()), "is not expected".into()));
                }
                entries.iter().map(|(key, part)| (key.clone(), part)).collect()
            }
            (
                Skeleton::Tuple(parts) | Skeleton::List(parts),
                Self::Tuple(_) | Self::List(_) | Self::Dict(_),
            ) if parts.len() == self.parts().len() => {
                parts.iter().enumerate().map(|(position, part)| (position.to_string(), part)).collect()
            }
            _ => {
                let (wanted, given) = (expected.to_string(), self.skeleton().to_string());
                return Err((String::new(), format!("should be {wanted:.200}, but is {given:.200}")));
            }
        };
        for (key, part) in children {
            let given = if let Self::Dict(entries) = self { entries.get(&key) } else { self.get(&key) };
            let outcome =
                given.ok_or((String::new(), "is missing".into())).and_then(|it| it.flatten_as(part, leaves));
            outcome.map_err(|(path, why)| (format!(".{}{path}", key.escape_debug()), why))?;
        }
        Ok(())
    }
}

/// Inserts an array under a dotted path. If a prefix of the path already names an array, the path stays one key.
fn insert(entries: &mut BTreeMap<String, Nested>, path: &str, array: Array) {
    let inner = path.split_once('.').filter(|_| path.matches('.').count() < MAX_NESTING);
    match inner
        .map(|(first, rest)| (entries.entry(first.into()).or_insert(Nested::Dict(BTreeMap::new())), rest))
    {
        Some((Nested::Dict(inner), rest)) => insert(inner, rest, array),
        _ => {
            // The array has displaced a dictionary, whose entries stay as dotted keys beside it.
            if let Some(Nested::Dict(inner)) = entries.insert(path.into(), Nested::Leaf(array)) {
                entries.extend(inner.into_iter().map(|(key, part)| (format!("{path}.{key}"), part)));
            }
        }
    }
}

impl<K: Into<String>, T: Tree> FromIterator<(K, T)> for Nested {
    fn from_iter<I: IntoIterator<Item = (K, T)>>(entries: I) -> Self {
        Self::Dict(entries.into_iter().map(|(key, part)| (key.into(), part.to_nested())).collect())
    }
}

impl<K: Into<String>, T: Tree> From<BTreeMap<K, T>> for Nested {
    fn from(entries: BTreeMap<K, T>) -> Self {
        entries.into_iter().collect()
    }
}

impl<K: Into<String>, T: Tree, S> From<HashMap<K, T, S>> for Nested {
    fn from(entries: HashMap<K, T, S>) -> Self {
        entries.into_iter().collect()
    }
}

impl Tree for Nested {
    fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Array)) {
        match self {
            Self::Leaf(array) => array.visit(visit),
            _ => self.parts().into_iter().for_each(|part| part.visit(visit)),
        }
    }

    fn rebuild(&self, leaf: &mut dyn FnMut(&Array) -> Array) -> Self {
        match self {
            Self::Leaf(array) => Self::Leaf(array.rebuild(leaf)),
            Self::None => Self::None,
            Self::Tuple(parts) => Self::Tuple(parts.rebuild(leaf)),
            Self::List(parts) => Self::List(parts.rebuild(leaf)),
            Self::Dict(entries) => Self::Dict(entries.rebuild(leaf)),
        }
    }

    fn structure(&self, mut state: &mut dyn Hasher) {
        std::mem::discriminant(self).hash(&mut state);
        match self {
            Self::Leaf(array) => array.structure(state),
            Self::None => {}
            Self::Tuple(parts) | Self::List(parts) => parts.structure(state),
            Self::Dict(entries) => entries.structure(state),
        }
    }

    fn leaf_names(&self) -> Vec<String> {
        match self {
            Self::Leaf(array) => array.leaf_names(),
            Self::None => Vec::new(),
            Self::Tuple(parts) | Self::List(parts) => parts.leaf_names(),
            Self::Dict(entries) => entries.leaf_names(),
        }
    }

    fn filled_with(leaf: &Array) -> Option<Self> {
        Some(Self::Leaf(leaf.clone()))
    }

    fn to_nested(&self) -> Nested {
        self.clone()
    }
}
