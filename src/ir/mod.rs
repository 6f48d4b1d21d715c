//! The one IR: StableHLO's ops, typed, in flat tables.
//!
//! A [`Body`] is closed: it sees only its own parameters. A [`Region`] makes the outer values that its
//! body reads explicit, and a call holds its callee, so every transformation is a function from one
//! body to another and recursion cannot be written down. Nothing here mentions MLIR.

mod body;
mod builder;
mod combiner;
mod compose;
mod control;
mod dynamic;
mod einsum;

mod handle;
mod index_map;
mod infer;
mod interface;
mod linalg;
mod literal;
mod op;
mod op_names;
mod open;
mod program;
mod rewrite;
mod search;
mod sharding;

mod structure;
mod symbolic;
mod types;
mod verify;

pub(crate) use body::{Attributes, Body, Inst, Region, Value, Values};
pub(crate) use builder::Builder;
pub(crate) use combiner::Monoid;
pub(crate) use compose::{argsort, permuted};
pub(crate) use control::{prefixed, read_row, region, repeat, write_row};
pub(crate) use einsum::{EinsumStep, plan_einsum};

pub(crate) use handle::Handle;
pub(crate) use index_map::IndexMap;
pub(crate) use infer::{TypeError, check_open, infer};
pub(crate) use interface::{Aval, AvalElement, Interface, missing_vjp};
pub(crate) use linalg::{CALLED_ROUTINE, RoutineFacts as _};
pub(crate) use literal::{Identity, Literal};
pub(crate) use op::*;
pub(crate) use op_names::OpNames;
pub(crate) use open::{Deferred, Meaning, OpenType, Quantization};
pub(crate) use program::{ALIAS, DONOR, Function, Program, is_donor};
pub(crate) use rewrite::{BodyCache, Rewriter, remove_dead_code};
pub(crate) use sharding::{DimSharding, LogicalMesh, MOST_DEVICES, Manual, TERMS, TensorSharding, UNREDUCED};
pub(crate) use structure::Structure;
pub(crate) use symbolic::{Assumption, ModuleCall};

pub(crate) use types::{Type, Types};
pub(crate) use verify::{MAX_NESTING, is_verifying};

use crate::common::*;
