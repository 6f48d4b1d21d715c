//! MLIR bytecode, portable artifacts among it, decoded into the [`Operation`](super::Operation)s that the parser gives
//! for text.
//!
//! MLIR cannot read a dialect's own encoding without the dialect, and no library ships these dialects. [`container`]
//! finds the tables, [`types`] and [`attributes`] decode their entries, [`operations`] the ops, and [`properties`] and
//! [`legalize`] give those the attributes that they have in StableHLO's text.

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
    let (container, texts) = (Container::read(bytes)?, Arena::new());
    let mut decoder = Decoder {
        container: &container,
        texts: &texts,
        types: vec![None; container.types.len()],
        literals: FxHashMap::default(),
        places: FxHashMap::default(),
        locations: Vec::new(),
        depth: 0,
        budget: (1 << 17) + 64 * container.ops.left() + 4 * container.attributes.len(),
    };
    let operations = decoder.top_level()?;
    let source = texts.alloc(Source::without_text(decoder.locations));
    build::program(&Parser::new(source, 0..0), operations).map_err(|error| error.within(bytes.input.name))
}

struct Decoder<'a> {
    container: &'a Container<'a>,
    /// The names of values, and the entries that are written as text.
    texts: &'a Arena<Source<'a>>,
    /// What has been decoded, by its index. A type comes with how many types it is made of.
    types: Vec<Option<(Ty, usize)>>,
    literals: FxHashMap<usize, Literal>,
    places: FxHashMap<usize, Location>,
    /// An op's offset is its position here.
    locations: Vec<Location>,
    depth: usize,
    /// How many more attributes and types may be made. Entries share their parts, so a few can stand for very many.
    budget: usize,
}

impl<'a> Decoder<'a> {
    /// Decodes one level further in. Every recursion passes through here.
    fn nested<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let name = self.container.ops.input.name;
        let too_deep = || unsupported!("{name}: the nesting is deeper than the limit of {MAX_NESTING}");
        require!(self.depth < MAX_NESTING + 8, too_deep());
        self.charge(1)?;
        self.depth += 1;
        let decoded = decode(self);
        self.depth -= 1;
        decoded
    }

    fn charge(&mut self, nodes: usize) -> Result<()> {
        let name = self.container.ops.input.name;
        let too_many = || unsupported!("{name}: its attributes and types expand to far more than its size");
        self.budget = self.budget.checked_sub(nodes).ok_or_else(too_many)?;
        Ok(())
    }

    fn parser(&self, text: String) -> Parser<'a> {
        let source = self.texts.alloc(Source::of_text(self.container.ops.input.name, text.into()));
        Parser::new(source, 0..source.text.len())
    }

    /// A count, then so many items.
    fn list<T>(
        &mut self,
        bytes: &mut Cursor<'a>,
        item: impl Fn(&mut Self, &mut Cursor<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..bytes.count()?).map(|_| item(self, bytes)).collect()
    }
}
