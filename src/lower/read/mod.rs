//! Reads MLIR text, [`bytecode`] or an in-memory MLIR module into a verified [`Program`](crate::ir::Program), in linear
//! time.
//!
//! The [`Parser`] turns pretty and generic ops alike into a tree of generic [`Operation`]s. [`build`] then
//! resolves names, callees first, and checks each op by inferring its types.

mod attributes;
mod build;
mod bytecode;
mod deferred;
mod expand;
mod handlers;
mod literal;
mod mesh_groups;
#[cfg(feature = "jit")]
mod module;
mod operations;
mod parser;
mod pretty;
mod shardings;
mod shardy;
mod source;
mod types;

use std::borrow::Cow;

pub(super) use bytecode::{MAGIC, part, read_bytecode};
pub(super) use deferred::with_parsed;
pub(crate) use deferred::{expand_shorthand, layouts_of, string_of};
pub(super) use expand::element_of;
pub(crate) use handlers::{aliases_of, config_of, frontend_attribute};
#[cfg(feature = "jit")]
pub(super) use module::read_module;
use parser::Parser;
pub(super) use parser::parse_integer;
pub(crate) use source::Source;

use super::attribute::Named;
use crate::common::*;
use crate::ir::*;

/// An op as written, in the generic form. Offsets are bytes into the source.
#[derive(Default)]
struct Operation<'a> {
    offset: usize,
    name: Cow<'a, str>,
    /// Each name with the number of results that it stands for.
    results: SmallVec<[(Name<'a>, usize); 1]>,
    operands: SmallVec<[Use<'a>; 2]>,
    attributes: Named<'a>,
    regions: Vec<Block<'a>>,
    operand_types: Vec<Type>,
    result_types: Types,
    place: Option<Place<'a>>,
}

/// `%name#index`.
#[derive(Clone, Copy)]
struct Use<'a> {
    offset: usize,
    name: Name<'a>,
    index: usize,
}

/// The name of a value, or of all the results of an op. Only text spells them.
#[derive(Clone, Copy, PartialEq, Eq, Hash, derive_more::Display)]
enum Name<'a> {
    Written(&'a str),
    #[display("%{_0}")]
    Numbered(usize),
}

/// A region, which in StableHLO is always one block.
#[derive(Default)]
struct Block<'a> {
    arguments: Vec<(Use<'a>, Type)>,
    operations: Vec<Operation<'a>>,
}

/// Applies the name of a `NameLoc`. Around an op's name, JAX may put another that gives only its kind, such as `tanh:`.
fn with_op_name(place: Location, name: &str) -> Location {
    if name.ends_with(':') { place } else { place.named(name) }
}

/// The innermost file position in a `loc(...)`, with the outermost name.
#[derive(Clone)]
enum Place<'a> {
    Known(Location),
    /// An alias that is defined further down.
    Alias(&'a str),
    /// The location of the enclosing op, for an op that the syntax only implies.
    Enclosing,
}
