//! What `jax.export` serializes: a flatbuffer that holds a portable artifact, and how to call it.

mod read;
mod table;
mod write;

pub(super) use read::{is_exported, read_exported};
pub(crate) use write::write_exported;

use crate::common::*;
use crate::ir::*;

/// The newest versions of JAX's format and of its calling convention that Tracelo knows. It writes these, since JAX
/// promises to read a format for only six months after the next one.
const FORMAT: u16 = 13;
const CALLING_CONVENTION: u16 = 10;

/// The positions of the fields of JAX's `Exported` table.
mod field {
    pub const VERSION: u16 = 0;
    pub const NAME: u16 = 1;
    pub const TREES: [u16; 2] = [2, 4];
    pub const AVALS: [u16; 2] = [3, 5];
    pub const SHARDINGS: [u16; 2] = [7, 8];
    pub const PLATFORMS: u16 = 9;
    pub const ORDERED_EFFECTS: u16 = 10;
    pub const DISABLED_CHECKS: u16 = 12;
    pub const MODULE: u16 = 13;
    pub const CALLING_CONVENTION: u16 = 14;
    pub const KEPT_ARGUMENTS: u16 = 15;
    pub const USES_GLOBAL_CONSTANTS: u16 = 16;
    pub const VJP: u16 = 17;
    pub const DEVICES: u16 = 18;
    pub const UNIQUE_AVALS: u16 = 19;
    pub const UNIQUE_MESHES: u16 = 20;
    pub const UNIQUE_SHARDINGS: u16 = 21;
    pub const AVAL_INDICES: [u16; 2] = [22, 23];
    pub const SHARDING_INDICES: [u16; 2] = [24, 25];
}

/// Lists the element types in JAX's order, so that a position here is the code in the file.
fn elements() -> Vec<AvalElement> {
    use DType::*;
    let wide = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, C64, C128, BF16];
    let narrow = [I4, U4, F8E4M3B11FNUZ, F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ];
    let mut elements = wide.into_iter().chain(narrow).map(AvalElement::Plain).collect_vec();
    elements.push(AvalElement::Float0);
    elements.extend([F8E4M3, F8E3M4, F8E8M0FNU, F4E2M1FN].map(AvalElement::Plain));
    elements.extend([0, 1, 2].map(AvalElement::Key));
    elements
}
