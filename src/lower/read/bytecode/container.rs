//! The sections of a bytecode file, and the tables in them.

use super::MAGIC;
use crate::common::*;
use crate::lower::input::Cursor;
use crate::lower::vhlo::Version;

const NEWEST_VERSION: u64 = 6;
const PADDING: u8 = 0xCB;

#[derive(Default)]
pub(super) struct Container<'a> {
    pub version: u64,
    pub strings: Vec<Vec<u8>>,
    /// Each op's full name, and whether the op was registered in the program that wrote the file.
    pub op_names: Vec<(String, bool)>,
    pub attributes: Vec<Entry<'a>>,
    pub types: Vec<Entry<'a>>,
    pub properties: Vec<Cursor<'a>>,
    pub resources: Vec<Cursor<'a>>,
    dialects: Vec<String>,
    /// The offset at which the bytecode begins, from which alignment is measured.
    start: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub bytes: Cursor<'a>,
    /// The dialect that encodes the entry. An entry without a dialect is stored as text.
    dialect: Option<usize>,
}

impl Cursor<'_> {
    /// Reads a variable-length integer. The trailing zeros of its first byte count the bytes that follow.
    pub(super) fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        if first == 0 {
            return self.array().map(u64::from_le_bytes);
        }
        let (more, mut number) = (first.trailing_zeros(), u64::from(first));
        for position in 1..=more {
            number |= u64::from(self.byte()?) << (8 * position);
        }
        Ok(number >> (more + 1))
    }

    pub(super) fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub(super) fn index(&mut self) -> Result<usize> {
        self.number().map(|number| number as usize)
    }

    pub(super) fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|number| (number >> 1, number & 1 == 1))
    }

    /// Reads a count of items. Each item takes at least a byte, so a count above the remaining bytes is an error.
    pub(super) fn count(&mut self) -> Result<usize> {
        let count = self.index()?;
        { *self }.take(count).map(|_| count)
    }

    pub(super) fn blob(&mut self) -> Result<Self> {
        let count = self.index()?;
        self.take(count)
    }

    pub(super) fn integers(&mut self) -> Result<Vec<i64>> {
        let count = self.count()?;
        self.input.charge(count)?;
        (0..count).map(|_| self.signed()).collect()
    }

    pub(super) fn double(&mut self) -> Result<f64> {
        self.signed().map(|bits| f64::from_bits(bits as u64))
    }

    /// Reads the rest as the text of an entry, which ends with a zero byte.
    pub(super) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.to_vec()?).trim_end_matches('\0').into())
    }

    pub(super) fn entry<'t, T>(&self, table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
        table.get(index).ok_or_else(|| self.corrupt(format_args!("there is no {what} {index}")))
    }
}

impl<'a> Container<'a> {
    /// Reads the tables, and returns them with the section of ops.
    pub fn read(mut bytes: Cursor<'a>) -> Result<(Self, Cursor<'a>)> {
        let (start, name) = (bytes.at, bytes.input.name);
        require!(bytes.array()? == MAGIC, bytes.corrupt("MLIR bytecode should begin"));
        let (version, mut producer) = (bytes.number()?, String::new());
        while let byte @ 1.. = bytes.byte()? {
            producer.extend((producer.len() < 80).then_some(char::from(byte)));
        }
        let release = producer.strip_prefix("StableHLO_v").and_then(Version::parse);
        if let Some(release) = release.filter(|release| !release.is_known()) {
            let known = format!("Tracelo reads {} to {}", Version::OLDEST, Version::NEWEST);
            return Err(unsupported!(
                "{name} is for StableHLO {release}, but {known}; export it for one of those"
            ));
        }
        require!(
            version <= NEWEST_VERSION,
            unsupported!(
                "{name} is MLIR bytecode of version {version}, but Tracelo reads up to {NEWEST_VERSION}"
            )
        );

        let mut container = Self { version, start, ..Self::default() };
        let mut sections = [None; 9];
        while bytes.left() > 0 {
            let (id, section) = container.section(&mut bytes)?;
            let slot = sections.get_mut(id).filter(|slot| slot.is_none());
            let stray = || section.corrupt(format_args!("the section {id} is unknown or repeated"));
            *slot.ok_or_else(stray)? = Some(section);
        }
        let needed = |id: usize| {
            sections[id].ok_or_else(|| bytes.corrupt(format_args!("the section {id} is missing")))
        };
        let ops = needed(4)?;
        container.read_strings(needed(0)?)?;
        container.read_op_names(needed(1)?)?;
        container.read_entries(needed(2)?, needed(3)?)?;
        if let (Some(data), Some(offsets)) = (sections[5], sections[6]) {
            container.read_resources(data, offsets)?;
        }
        if let Some(mut table) = sections[8].filter(|table| table.left() > 0) {
            container.properties = (0..table.count()?).map(|_| table.blob()).try_collect()?;
        }
        Ok((container, ops))
    }

    /// Reads a section, and returns its id and its contents.
    pub fn section(&self, bytes: &mut Cursor<'a>) -> Result<(usize, Cursor<'a>)> {
        let (id, length) = (bytes.byte()?, bytes.index()?);
        if id & 0x80 != 0 {
            let alignment = bytes.index()?;
            self.align(bytes, alignment)?;
        }
        Ok((usize::from(id & 0x7f), bytes.take(length)?))
    }

    fn align(&self, bytes: &mut Cursor, alignment: usize) -> Result<()> {
        require!(alignment.is_power_of_two(), bytes.corrupt("an alignment is no power of two"));
        while !(bytes.at - self.start).is_multiple_of(alignment) {
            require!(bytes.byte()? == PADDING, bytes.corrupt("padding should come"));
        }
        Ok(())
    }

    /// Returns the dialect that encodes `entry`, or `None` if the entry is text.
    pub fn encoding(&self, entry: &Entry) -> Option<&str> {
        Some(&self.dialects[entry.dialect?])
    }

    pub fn string(&self, bytes: &mut Cursor) -> Result<&[u8]> {
        let index = bytes.index()?;
        let string = bytes.entry(&self.strings, index, "string")?;
        bytes.input.charge(string.len().saturating_sub(64)).map(|()| &string[..])
    }

    /// The contents of a resource.
    pub fn resource(&self, handle: &mut Cursor) -> Result<Cursor<'a>> {
        let index = handle.index()?;
        let mut bytes = *handle.entry(&self.resources, index, "resource")?;
        require!(bytes.left() > 0, unsupported!("{}: a constant's elements were left out", bytes.input.name));
        let (alignment, length) = (bytes.index()?, bytes.index()?);
        self.align(&mut bytes, alignment)?;
        bytes.take(length)
    }

    /// Reads the table of strings. Their lengths come first, in reverse order, and include a closing zero byte.
    fn read_strings(&mut self, mut bytes: Cursor) -> Result<()> {
        let lengths: Vec<usize> = (0..bytes.count()?).map(|_| bytes.index()).try_collect()?;
        for length in lengths.into_iter().rev() {
            self.strings.push(bytes.take(length)?.take(length.wrapping_sub(1))?.to_vec()?);
        }
        Ok(())
    }

    /// Reads a name, and the flag that it has in bytecode of version `flagged_since` or later.
    fn name(&self, bytes: &mut Cursor, flagged_since: u64) -> Result<(String, bool)> {
        let (index, flag) =
            if self.version >= flagged_since { bytes.flagged()? } else { (bytes.index()?, false) };
        let name = bytes.entry(&self.strings, index, "string")?;
        Ok((String::from_utf8_lossy(&name[..name.len().min(80)]).into(), flag))
    }

    fn read_op_names(&mut self, mut bytes: Cursor<'a>) -> Result<()> {
        for _ in 0..bytes.count()? {
            let (name, has_version) = self.name(&mut bytes, 1)?;
            self.dialects.push(name);
            if has_version {
                self.section(&mut bytes)?;
            }
        }
        if self.version >= 4 {
            bytes.number()?;
        }
        while bytes.left() > 0 {
            let dialect = bytes.index()?;
            for _ in 0..bytes.count()? {
                let (name, was_known) = self.name(&mut bytes, 5)?;
                let dialect = bytes.entry(&self.dialects, dialect, "dialect")?;
                self.op_names.push((format!("{dialect}.{name}"), was_known));
            }
        }
        Ok(())
    }

    fn read_entries(&mut self, mut data: Cursor<'a>, mut offsets: Cursor) -> Result<()> {
        let (attributes, types) = (offsets.count()?, offsets.count()?);
        while self.attributes.len() < attributes + types {
            let dialect = offsets.index()?;
            offsets.entry(&self.dialects, dialect, "dialect")?;
            for _ in 0..offsets.count()? {
                let (length, is_encoded) = offsets.flagged()?;
                self.attributes
                    .push(Entry { bytes: data.take(length)?, dialect: is_encoded.then_some(dialect) });
            }
        }
        self.types = self.attributes.split_off(attributes);
        Ok(())
    }

    /// Reads the table of resources. The groups that belong to no dialect come first, and are skipped because no handle
    /// refers to them.
    fn read_resources(&mut self, mut data: Cursor<'a>, mut offsets: Cursor) -> Result<()> {
        let mut external = offsets.index()?;
        while offsets.left() > 0 {
            offsets.number()?;
            for _ in 0..offsets.count()? {
                let (_key, length, _kind) = (offsets.number()?, offsets.index()?, offsets.byte()?);
                self.resources.extend(Some(data.take(length)?).filter(|_| external == 0));
            }
            external = external.saturating_sub(1);
        }
        Ok(())
    }
}
