//! Arrays in files.

mod gguf;
mod npy;
mod npz;
mod opened;
mod safetensors;

use std::collections::BTreeMap;

pub use self::gguf::{Gguf, GgufValue};
pub use self::npz::{load_npz, save_npz};
pub use self::safetensors::{Safetensors, load_safetensors, save_safetensors};
use crate::frontend::common::*;

/// Returns the data of the arrays by name. It fails if a name is repeated, or is the one that the format has
/// `reserved`.
#[track_caller]
fn by_name<'a>(
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
    format: &str,
    reserved: Option<&str>,
) -> Result<BTreeMap<String, &'a Tensor>> {
    let mut tensors = BTreeMap::new();
    for (name, array) in arrays {
        let name = name.as_ref();
        let is_free = Some(name) != reserved && tensors.insert(name.to_owned(), array.tensor()?).is_none();
        require!(is_free, invalid!("cannot write {format}: the name {name:?} is taken"));
    }
    Ok(tensors)
}
