//! Leaves by name. A name is the path of fields, keys and positions that leads to a leaf, like `layers.0.weight`.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use crate::frontend::common::*;

/// Applies `f` to each leaf and its [name](Tree::leaf_names).
pub fn map_named<T: Tree>(tree: &T, mut f: impl FnMut(&str, &Array) -> Array) -> T {
    let mut names = tree.leaf_names().into_iter();
    tree.map_leaves(|leaf| f(&names.next().unwrap_or_default(), leaf))
}

/// The leaves by their [names](Tree::leaf_names), as [`save_safetensors`](crate::save_safetensors) takes them. It fails if
/// two have one name.
///
/// ```
/// # use tracelo::prelude::*;
/// let model = vec![nn::Linear::new(&random::key(0), 3, 2)];
/// let arrays = tree::named(&model)?;
/// assert!(arrays.keys().eq(["0.bias", "0.weight"]));
/// assert_eq!(tree::from_named(&model, &arrays)?[0].weight.shape(), [3, 2]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn named(tree: &impl Tree) -> Result<BTreeMap<String, Array>> {
    let mut arrays = BTreeMap::new();
    for (name, leaf) in tree.leaf_names().into_iter().zip(tree.leaves()) {
        let clash = || invalid!("two leaves of the tree are named {name:?}");
        require!(!arrays.contains_key(&name), clash().at(&Location::caller()));
        arrays.insert(name, leaf);
    }
    Ok(arrays)
}

/// The inverse of [`named`]: a tree like `like`, which may come from [`eval_shape`](crate::eval_shape). Each leaf must be
/// there with its shape and dtype, and no array may be left over.
#[track_caller]
pub fn from_named<T: Tree>(like: &T, arrays: &BTreeMap<String, Array>) -> Result<T> {
    let (expected, location) = (named(like)?, Location::caller());
    let find = |name: String| {
        let found = arrays.get(&name).ok_or_else(|| invalid!("there is no array named {name:?}"))?;
        let (wanted, given) = (expected[&name].ty()?, found.ty()?);
        require!(wanted == given, type_error!("{name:?} should be {wanted}, but is {given}"));
        Ok(found.clone())
    };
    let leaves =
        like.leaf_names().into_iter().map(find).collect::<Result<_>>().map_err(|it| it.at(&location))?;
    match arrays.keys().find(|name| !expected.contains_key(*name)) {
        Some(stray) => Err(invalid!("the tree has no leaf named {stray:?}").at(&location)),
        None => Ok(with_leaves(like, Ok(leaves))),
    }
}

/// Appends the names of the leaves of a part that is under `key`.
pub(super) fn push_names(names: &mut Vec<String>, key: &str, part: &impl Tree) {
    let joined =
        |name: String| if key.is_empty() || name.is_empty() { name + key } else { format!("{key}.{name}") };
    names.extend(part.leaf_names().into_iter().map(joined));
}

/// A map's key need only be `Hash`, so its name is the text and the numbers that it hashes.
pub(super) fn key_name(key: impl Hash) -> String {
    let mut name = KeyName::default();
    key.hash(&mut name);
    name.parts.join(".")
}

#[derive(Default)]
struct KeyName {
    parts: Vec<String>,
    is_in_text: bool,
}

macro_rules! numbers {
    ($($method:ident $number:ty),*) => {$(
        fn $method(&mut self, number: $number) {
            // Text ends with a byte that UTF-8 never has.
            if !std::mem::take(&mut self.is_in_text) || number as u8 != 0xff {
                self.parts.push(number.to_string());
            }
        }
    )*};
}

impl Hasher for KeyName {
    fn write(&mut self, bytes: &[u8]) {
        self.parts.push(String::from_utf8_lossy(bytes).into());
        self.is_in_text = true;
    }

    numbers!(write_u8 u8, write_u16 u16, write_u32 u32, write_u64 u64, write_u128 u128, write_usize usize);
    numbers!(write_i8 i8, write_i16 i16, write_i32 i32, write_i64 i64, write_i128 i128, write_isize isize);

    fn finish(&self) -> u64 {
        0
    }
}
