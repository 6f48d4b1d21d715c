//! MLIR bytecode of version 0: its tables, its ops and its sections.

use std::hash::Hash;

use indexmap::IndexSet;

use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;
use crate::lower::read::{MAGIC, part};
use crate::lower::spelling::Mlir;

/// An op, whose name, attributes, location and types are indices into the [`Tables`].
#[derive(Default)]
pub(super) struct Node {
    pub name: usize,
    pub attributes: Option<usize>,
    pub location: usize,
    pub operands: Vec<usize>,
    /// The id of each result, and the index of its type.
    pub results: Vec<(usize, usize)>,
    pub regions: Vec<Block>,
}

pub(super) struct Block {
    pub arguments: Vec<(usize, usize)>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Bytes(Vec<u8>);

/// An attribute or a type.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Entry {
    /// The dialect that encodes `bytes`. An entry without a dialect is stored as text.
    dialect: Option<&'static str>,
    bytes: Bytes,
    /// The elements of a dense attribute, which the file has right after `bytes`.
    elements: Option<Tensor>,
}

#[derive(Default)]
pub(super) struct Tables {
    strings: IndexSet<Vec<u8>>,
    op_names: IndexSet<String>,
    attributes: IndexSet<Entry>,
    types: IndexSet<Entry>,
}

const DIALECTS: [&str; 3] = ["builtin", "vhlo", "sdy"];

impl Bytes {
    pub fn of(numbers: &[usize]) -> Self {
        numbers.iter().fold(Self::default(), |bytes, &number| bytes.number(number as u64))
    }

    /// Appends a variable-length integer. The trailing zeros of its first byte count the bytes that follow.
    pub fn number(mut self, number: u64) -> Self {
        match (1..=8).find(|count| number >> (7 * count) == 0) {
            Some(count) => self.0.extend(&((number << count) | 1 << (count - 1)).to_le_bytes()[..count]),
            None => self.0.extend([0].into_iter().chain(number.to_le_bytes())),
        }
        self
    }

    pub fn signed(self, number: i64) -> Self {
        self.number((number << 1 ^ number >> 63) as u64)
    }

    pub fn integers(self, numbers: impl ExactSizeIterator<Item = i64>) -> Self {
        let counted = self.number(numbers.len() as u64);
        numbers.fold(counted, Self::signed)
    }

    /// Appends the number of indices, then the indices.
    pub fn indices(self, indices: &[usize]) -> Self {
        self.number(indices.len() as u64).then(&Self::of(indices).0)
    }

    pub fn then(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }
}

impl Entry {
    pub fn vhlo(bytes: Bytes, elements: Option<Tensor>) -> Self {
        Self { dialect: Some("vhlo"), bytes, elements }
    }

    fn text(text: impl fmt::Display) -> Self {
        Self { dialect: None, bytes: Bytes(format!("{text}\0").into()), elements: None }
    }

    fn parts(&self) -> [&[u8]; 2] {
        [&self.bytes.0, self.elements.as_ref().map_or(&[], Tensor::bytes)]
    }
}

fn intern<T: Hash + Eq>(table: &mut IndexSet<T>, entry: T) -> usize {
    table.insert_full(entry).0
}

impl Tables {
    pub fn string(&mut self, bytes: &[u8]) -> usize {
        intern(&mut self.strings, bytes.into())
    }

    pub fn attribute(&mut self, entry: Entry) -> usize {
        intern(&mut self.attributes, entry)
    }

    pub fn ty(&mut self, bytes: Bytes) -> usize {
        intern(&mut self.types, Entry::vhlo(bytes, None))
    }

    pub fn text_attribute(&mut self, attr: &Attr) -> usize {
        self.attribute(Entry::text(attr))
    }

    pub fn text_type(&mut self, ty: &Type) -> usize {
        intern(&mut self.types, Entry::text(Mlir(ty)))
    }

    fn builtin(&mut self, numbers: &[usize]) -> usize {
        self.attribute(Entry { dialect: Some("builtin"), bytes: Bytes::of(numbers), elements: None })
    }

    fn name(&mut self, name: &str) -> usize {
        let string = self.string(name.as_bytes());
        self.builtin(&[2, string])
    }

    /// Adds the dictionary of an op's attributes and returns its index, unless there are no attributes.
    pub fn dictionary(&mut self, entries: Vec<(&str, usize)>) -> Option<usize> {
        let pairs = entries.iter().sorted().flat_map(|&(name, value)| [self.name(name), value]).collect_vec();
        (!entries.is_empty()).then(|| self.builtin(&[&[1, entries.len()], &pairs[..]].concat()))
    }

    fn location(&mut self, location: &Location) -> usize {
        let Some((file, line, column)) = location.position() else { return self.builtin(&[15]) };
        let file = self.name(file);
        let place = self.builtin(&[11, file, line as usize, column as usize]);
        let Some(name) = location.op_name().map(|name| self.name(name)) else { return place };
        self.builtin(&[14, name, place])
    }

    pub fn node(&mut self, name: &str, attributes: Option<usize>, location: &Location) -> Node {
        let name = intern(&mut self.op_names, name.into());
        Node { name, attributes, location: self.location(location), ..Node::default() }
    }

    /// Returns the bytes of the file. `values` is the number of values that `root` and all the ops in it define.
    pub fn finish(mut self, producer: &str, root: &Node, values: usize) -> Vec<u8> {
        let unknown_location = self.location(&Location::Unknown);
        let mut ops = Ops { bytes: Bytes::of(&[2]), numbers: vec![0; values], unknown_location };
        ops.node(root, 0);

        let op_names = std::mem::take(&mut self.op_names);
        let used = DIALECTS.iter().take(2 + usize::from(op_names.contains("sdy.mesh")));
        let mut names = Bytes::default().indices(&used.map(|it| self.string(it.as_bytes())).collect_vec());
        let position = |dialect: &str| DIALECTS.iter().position(|&known| known == dialect).unwrap_or(0);
        for (dialect, name) in op_names.iter().filter_map(|name| name.split_once('.')) {
            names = names.then(&Bytes::of(&[position(dialect), 1, self.string(name.as_bytes())]).0);
        }
        let entries = || self.attributes.iter().chain(&self.types);
        let mut offsets = vec![self.attributes.len(), self.types.len()];
        for entry in entries() {
            let length: usize = entry.parts().map(<[u8]>::len).iter().sum();
            offsets.extend([
                entry.dialect.map_or(0, position),
                1,
                length << 1 | usize::from(entry.dialect.is_some()),
            ]);
        }
        let lengths =
            Bytes::default().indices(&self.strings.iter().rev().map(|it| it.len() + 1).collect_vec());
        let strings = self.strings.iter().fold(lengths, |bytes, string| bytes.then(string).then(&[0]));

        let data = entries().flat_map(Entry::parts).collect_vec();
        let sections =
            [&[&strings.0[..]][..], &[&names.0], &data, &[&Bytes::of(&offsets).0], &[&ops.bytes.0]];
        let mut file = Bytes(MAGIC.into()).number(0).then(producer.as_bytes()).then(&[0]);
        for (id, parts) in (0..).zip(sections) {
            let header = file.then(&[id]).number(parts.iter().map(|part| part.len() as u64).sum());
            file = parts.iter().fold(header, |file, part| file.then(part));
        }
        file.0
    }
}

/// The section of ops, while it is being written.
struct Ops {
    bytes: Bytes,
    /// The number that bytecode gives each value, by id. A region's values follow those of the regions around it.
    numbers: Vec<usize>,
    unknown_location: usize,
}

impl Ops {
    fn push(&mut self, numbers: &[usize]) {
        self.bytes.0.extend(Bytes::of(numbers).0);
    }

    /// Writes an op. The regions around it have used the first `visible` value numbers.
    fn node(&mut self, node: &Node, visible: usize) {
        let parts = [
            (part::ATTRIBUTES, node.attributes.is_some()),
            (part::RESULTS, !node.results.is_empty()),
            (part::OPERANDS, !node.operands.is_empty()),
            (part::REGIONS, !node.regions.is_empty()),
        ];
        self.push(&[node.name]);
        self.bytes.0.push(parts.iter().filter(|part| part.1).map(|part| part.0).sum());
        self.push(&[node.location]);
        self.push(node.attributes.as_slice());
        let types = node.results.iter().map(|result| result.1).collect_vec();
        let operands = node.operands.iter().map(|&operand| self.numbers[operand]).collect_vec();
        for list in [types, operands].iter().filter(|list| !list.is_empty()) {
            self.push(&[list.len()]);
            self.push(list);
        }
        self.push((!node.regions.is_empty()).then_some(node.regions.len() << 1).as_slice());
        node.regions.iter().for_each(|region| self.region(region, visible));
    }

    fn region(&mut self, Block { arguments, nodes }: &Block, visible: usize) {
        let values = arguments.iter().chain(nodes.iter().flat_map(|node| &node.results)).collect_vec();
        values.iter().zip(visible..).for_each(|(value, number)| self.numbers[value.0] = number);
        self.push(&[1, values.len(), nodes.len() << 1 | usize::from(!arguments.is_empty())]);
        self.push((!arguments.is_empty()).then_some(arguments.len()).as_slice());
        arguments.iter().for_each(|argument| self.push(&[argument.1, self.unknown_location]));
        nodes.iter().for_each(|node| self.node(node, visible + values.len()));
    }
}
