//! Decodes MLIR bytecode, which includes portable artifacts, into the same [`Operation`](super::Operation)s that the
//! parser makes of text.
//!
//! MLIR cannot read a dialect's own encoding without the dialect, and no library ships these dialects. [`container`]
//! finds the tables, [`types`] and [`attributes`] decode their entries, and [`operations`] decodes the ops.
//! [`properties`] and [`legalize`] then give each op the attributes that it has in StableHLO's text.

mod attributes;
mod container;
mod dialects;
mod legalize;
mod operations;
mod properties;
mod types;

use typed_arena::Arena;

use self::container::Container;
pub(in crate::lower) use self::operations::part;
use self::types::Ty;
use super::{Parser, Source, build};
use crate::common::*;
use crate::ir::*;
use crate::lower::input::Cursor;

pub(in crate::lower) const MAGIC: [u8; 4] = *b"ML\xefR";

pub(in crate::lower) fn read_bytecode(bytes: Cursor) -> Result<Program> {
    let ((container, mut ops), texts) = (Container::read(bytes)?, Arena::new());
    let mut decoder = Decoder {
        name: bytes.input.name,
        container: &container,
        texts: &texts,
        types: vec![None; container.types.len()],
        literals: FxHashMap::default(),
        places: FxHashMap::default(),
        locations: Vec::new(),
        names: 0,
        depth: 0,
        budget: (1 << 17) + 64 * ops.left() + 4 * container.attributes.len(),
    };
    let operations = decoder.block(&mut ops, &mut Default::default())?.operations;
    let source = texts.alloc(Source::without_text(decoder.locations));
    build::program(&source.parser(), operations, &[]).map_err(|error| error.within(bytes.input.name))
}

struct Decoder<'a> {
    /// The name of the input, for errors.
    name: &'a str,
    container: &'a Container<'a>,
    /// Storage for the entries that the file has as text.
    texts: &'a Arena<Source<'a>>,
    /// These three cache decoded entries by index. A type is stored with its cost to the budget.
    types: Vec<Option<(Ty, usize)>>,
    literals: FxHashMap<usize, Literal>,
    places: FxHashMap<usize, Location>,
    /// The location of each op. There is no text, so an op's `offset` is an index into this list.
    locations: Vec<Location>,
    /// How many names of values have been made up.
    names: usize,
    depth: usize,
    /// How many more attributes and types may be made. Entries share parts, so a small file could expand without bound.
    budget: usize,
}

impl<'a> Decoder<'a> {
    /// Decodes one level further in. Every recursion passes through here.
    fn nested<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let name = self.name;
        let too_deep = || unsupported!("{name}: the nesting is deeper than the limit of {MAX_NESTING}");
        require!(self.depth < MAX_NESTING + 8, too_deep());
        self.charge(1)?;
        self.depth += 1;
        let decoded = decode(self);
        self.depth -= 1;
        decoded
    }

    fn charge(&mut self, nodes: usize) -> Result<()> {
        let name = self.name;
        let too_many = || unsupported!("{name}: its attributes and types expand to far more than its size");
        self.budget = self.budget.checked_sub(nodes).ok_or_else(too_many)?;
        Ok(())
    }

    fn parser(&self, text: String) -> Parser<'a> {
        self.texts.alloc(Source::of_text(self.name, text.into())).parser()
    }

    /// Reads a count, then that many items.
    fn list<T>(
        &mut self,
        bytes: &mut Cursor<'a>,
        item: impl Fn(&mut Self, &mut Cursor<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..bytes.count()?).map(|_| item(self, bytes)).collect()
    }
}
