//! Vector accesses that one contiguous load or store can serve.

use super::kernel::{IntTest, Scalar};
use super::writer::{Reg, Writer};
use crate::extent::Size;

/// Lanes that are evenly spaced within one contiguous span of memory.
pub(super) struct Strided {
    pub first: Reg,
    pub stride: i64,
    pub lanes: usize,
}

impl Strided {
    pub fn length(&self) -> usize {
        (self.lanes - 1) * self.stride.unsigned_abs() as usize + 1
    }

    /// Returns the span with the gap after its last lane, which takes fewer instructions to load.
    pub fn in_whole_vectors(&self) -> Self {
        let lanes = self.lanes * self.stride.unsigned_abs() as usize;
        Self { first: self.first, stride: self.stride.signum(), lanes }
    }

    /// Loads `before` elements ahead of the first lane, and the rest of the gap after the last, and picks the lanes out of them.
    /// The parts of a complex number then come from the same whole vectors.
    pub fn load_with_gaps(&self, writer: &mut Writer, base: Reg, scalar: Scalar, before: i64) -> Reg {
        let (start, stride) = (writer.add(self.first, -before), self.stride as usize);
        let address = writer.address(base, start, scalar);
        let span = writer.load(scalar.times(self.lanes * stride), address, None, true);
        writer.shuffle(span, span, (0..self.lanes).map(|lane| lane * stride + before as usize))
    }

    fn lowest(&self, writer: &mut Writer) -> Reg {
        writer.add(self.first, if self.stride < 0 { 1 - self.lanes as i64 } else { 0 })
    }

    /// Returns an address from which the whole span can be read. That is the span's own, unless it sticks out of the
    /// operand's `length` elements: then it is that of a copy, on the stack, of the part inside.
    pub fn copy_if_outside(
        &self,
        writer: &mut Writer,
        base: Reg,
        scalar: Scalar,
        (length, table): (&Size, Option<Reg>),
    ) -> Reg {
        let (lowest, span, size) = (self.lowest(writer), self.length() as i64, scalar.bits() as i64 / 8);
        let address = writer.address(base, lowest, scalar);
        let [length, starts] = [length, &(length - span + 1).at_least(0)].map(|it| writer.size(it, table));
        let is_outside = writer.icmp(IntTest::Uge, lowest, starts);
        let copy_inside = |writer: &mut Writer| {
            let (copy, lowest) = (writer.stack((span * size) as usize), writer.anchored(lowest));
            let beyond = writer.add(lowest, span);
            let (start, end) = (writer.clamp(lowest, 0, length), writer.clamp(beyond, 0, length));
            let (count, skipped) = (writer.sub(end, start), writer.sub(start, lowest));
            let (from, to) = (writer.address(base, start, scalar), writer.address(copy, skipped, scalar));
            let bytes = writer.mul(count, size);
            writer.copy(from, to, bytes);
            vec![copy]
        };
        writer.rarely(is_outside, &[address], copy_inside)[0]
    }

    /// Returns the span's address, and `mask` translated from lanes to the span's elements.
    pub fn locate(
        &self,
        writer: &mut Writer,
        base: Reg,
        scalar: Scalar,
        mask: Option<Reg>,
    ) -> (Reg, Option<Reg>) {
        let lowest = self.lowest(writer);
        let mask = mask.map(|mask| match self.stride {
            ..=1 => self.pick(writer, mask),
            stride => {
                let (stride, none) = (stride as usize, writer.constant(mask.ty, 0));
                let pick = |at: usize| if at.is_multiple_of(stride) { at / stride } else { self.lanes };
                writer.shuffle(mask, none, (0..self.length()).map(pick))
            }
        });
        (writer.address(base, lowest, scalar), mask)
    }

    /// Picks the lanes out of the loaded span. For a stride of 1 or -1, the same shuffle also turns lanes into a span.
    pub fn pick(&self, writer: &mut Writer, span: Reg) -> Reg {
        match self.stride {
            1 => span,
            -1 => writer.shuffle(span, span, (0..self.lanes).rev()),
            stride => writer.shuffle(span, span, (0..self.lanes).map(|lane| lane * stride as usize)),
        }
    }
}
