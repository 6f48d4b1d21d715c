//! Tables of a flatbuffer, read in place. The `flatbuffers` crate would need the whole file in memory.

use crate::common::*;
use crate::lower::input::Cursor;

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub start: Cursor<'a>,
    /// The vtable's entries: the offset of each field from `start`.
    offsets: Cursor<'a>,
}

impl<'a> Cursor<'a> {
    fn moved_to(self, at: usize) -> Self {
        self.input.cursor(at..usize::MAX)
    }

    /// Reads an offset, and returns a cursor at the place that it points to.
    fn follow(&mut self) -> Result<Self> {
        let at = self.at;
        Ok(self.moved_to(at + integer::<4>(self)?))
    }

    pub(super) fn table(&mut self) -> Result<Table<'a>> {
        // Each read is charged, because tables can share parts and a small file could expand without bound.
        self.input.charge(64)?;
        let start = self.follow()?;
        let back = i32::from_le_bytes({ start }.array()?);
        let mut offsets = start.moved_to(start.at.wrapping_add_signed(-(back as isize)));
        let length = u16::from_le_bytes({ offsets }.array()?);
        let mut offsets = offsets.take(length.into())?;
        offsets.take(4).map(|_| Table { start, offsets })
    }

    /// Reads a vector whose elements have `size` bytes each.
    fn vector(&mut self, size: usize) -> Result<Self> {
        let mut elements = self.follow()?;
        let count = integer::<4>(&mut elements)?;
        elements.take(count * size)
    }

    pub(super) fn string(&mut self) -> Result<String> {
        self.input.charge(32)?;
        Ok(String::from_utf8_lossy(&self.vector(1)?.to_vec()?).into())
    }
}

impl<'a> Table<'a> {
    pub fn field(&self, position: u16) -> Option<Cursor<'a>> {
        let mut entry = Cursor { at: self.offsets.at + 2 * usize::from(position), ..self.offsets };
        let offset = u16::from_le_bytes(entry.array().ok()?);
        (offset != 0).then(|| self.start.moved_to(self.start.at + usize::from(offset)))
    }

    /// Reads an unsigned integer of `N` bytes. A missing field is zero.
    pub fn integer<const N: usize>(&self, position: u16) -> Result<usize> {
        self.field(position).map_or(Ok(0), |mut field| integer::<N>(&mut field))
    }

    /// Reads a vector whose elements have `size` bytes each. A missing field is an empty vector.
    pub fn vector(&self, position: u16, size: usize) -> Result<Cursor<'a>> {
        self.field(position).map_or(Ok(Cursor { end: 0, ..self.start }), |mut field| field.vector(size))
    }

    pub fn list<T>(
        &self,
        position: u16,
        size: usize,
        mut item: impl FnMut(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut elements = self.vector(position, size)?;
        self.start.input.charge(elements.left())?;
        (0..elements.left() / size).map(|_| item(&mut elements)).collect()
    }
}

pub(super) fn integer<const N: usize>(bytes: &mut Cursor) -> Result<usize> {
    Ok(bytes.array::<N>()?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}
