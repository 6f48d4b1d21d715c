//! The packed layout of narrow weights. It is the same for every instruction set, so a compiled file holds its weights once.
//!
//! Each column of the weights is a *record* of 32-bit words: its scales, its offsets, its zero points, and then its values. A
//! *panel* interleaves the records of 16 columns, so that a cache line has one word of each and a vector works on many columns.

use crate::execute::routines::CACHE_LINE;
use crate::tensor::DType;

pub const PANEL_COLUMNS: usize = CACHE_LINE / size_of::<u32>();
/// A microkernel takes this many terms of each sum at a time. A depth and a group are multiples of it.
pub const CHUNK: usize = 16;

/// Says what a record holds. A weight is `(value - zero) * scale + offset`, in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WeightFormat {
    pub values: WeightValues,
    /// How many weights a column has.
    pub depth: usize,
    /// How many neighbours in a column share a zero point, a scale and an offset. It divides the depth.
    pub group: usize,
    /// The zero point, which is at most 1024 from zero. If `has_zeros`, each group has an unsigned byte that is added to it.
    pub zero: i32,
    pub has_zeros: bool,
    pub scales: Option<Factors>,
    pub offsets: Option<Factors>,
}

/// Integers are unsigned, and lie in *planes* of 1, 2, 4 or 8 bits: those of 5 and 6 bits have their low 4 in one plane, and the
/// rest in another. In a plane's word, field `f` of byte `b` belongs to weight `4 * f + b`, so that a shift and a mask leave the
/// four neighbours that a dot product takes. Floats lie in their order, two in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightValues {
    U4,
    U5,
    U6,
    U8,
    Bf16,
    F16,
}

/// How the groups' scales or offsets are kept: as a float for each, or as a signed byte for each, times a float that several share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Factors {
    /// `f16` or `f32`.
    pub dtype: DType,
    /// If the groups have bytes, how many of them share a float. This is a power of two.
    pub shared_by: Option<usize>,
}

/// The word at which each part of a record starts. A part that the format lacks is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordLayout {
    /// The floats, and the bytes that they multiply.
    pub scales: [usize; 2],
    pub offsets: [usize; 2],
    pub zeros: usize,
    pub high_plane: usize,
    pub values: usize,
    pub end: usize,
}

impl WeightValues {
    pub const ALL: [Self; 6] = [Self::U4, Self::U5, Self::U6, Self::U8, Self::Bf16, Self::F16];

    pub const fn bits(self) -> usize {
        match self {
            Self::U4 => 4,
            Self::U5 => 5,
            Self::U6 => 6,
            Self::U8 => 8,
            Self::Bf16 | Self::F16 => 16,
        }
    }

    /// Returns how many of a value's bits lie in the plane of high bits.
    pub const fn high_bits(self) -> usize {
        if self.bits() < 8 { self.bits() - 4 } else { 0 }
    }

    pub const fn is_integer(self) -> bool {
        self.bits() <= 8
    }
}

impl WeightFormat {
    pub fn groups(&self) -> usize {
        self.depth / self.group
    }

    /// Whether the fields keep the rules that they state. Floats have neither zero points nor factors.
    pub fn is_valid(&self) -> bool {
        let fits = |it: Factors| {
            matches!(it.dtype, DType::F16 | DType::F32)
                && it
                    .shared_by
                    .is_none_or(|count| count.is_power_of_two() && self.groups().is_multiple_of(count))
        };
        let is_bare = (self.zero, self.has_zeros, self.scales, self.offsets) == (0, false, None, None);
        (1..=self.depth).contains(&self.group)
            && self.zero.unsigned_abs() <= 1024
            && self.group.is_multiple_of(CHUNK)
            && self.depth.is_multiple_of(self.group)
            && self.scales.into_iter().chain(self.offsets).all(fits)
            && (self.values.is_integer() || is_bare)
    }

    pub fn layout(&self) -> RecordLayout {
        let (groups, mut end) = (self.groups(), 0);
        let mut part = |count: usize, bits: usize| {
            let start = end;
            end += (count * bits).div_ceil(32);
            start
        };
        let [scales, offsets] = [self.scales, self.offsets].map(|factors| match factors {
            Some(Factors { dtype, shared_by: Some(count) }) => {
                [part(groups / count, dtype.bits()), part(groups, 8)]
            }
            Some(Factors { dtype, shared_by: None }) => [part(groups, dtype.bits()), part(0, 0)],
            None => [part(0, 0); 2],
        });
        let (zeros, high_bits) = (part(groups, if self.has_zeros { 8 } else { 0 }), self.values.high_bits());
        let (high_plane, values) =
            (part(self.depth, high_bits), part(self.depth, self.values.bits() - high_bits));
        RecordLayout { scales, offsets, zeros, high_plane, values, end }
    }

    pub(super) fn panel_bytes(&self) -> usize {
        self.layout().end * CACHE_LINE
    }
}
