//! What can stand between the brackets of a NumPy index.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo};

use crate::arguments::Int;
use crate::common::*;
use crate::frontend::Array;

/// One part of an index: an integer, an [`Extent`], a range, a [`Slice`], an [`Array`] of integers or bools, [`NewAxis`] or [`Ellipsis`].
/// Negative positions count from the end.
#[derive(Clone, Debug)]
pub struct IndexPart(pub(super) Part);

#[derive(Clone, Debug)]
pub(super) enum Part {
    At(Extent),
    Slice(Slice),
    Array(Array),
    NewAxis,
    Ellipsis,
}

/// Python's `start:end:step`: `Slice::from(..).step(-1)` is `::-1`.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    start: Option<Extent>,
    end: Option<Extent>,
    pub(super) step: i64,
}

/// In an index, inserts an axis of extent 1.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

/// In an index, stands for all the axes that the other parts leave: Python's `...`.
#[derive(Clone, Copy, Debug)]
pub struct Ellipsis;

/// A whole index: one [`IndexPart`], or a tuple or vector of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index",
    note = "use an integer, a range, a `Slice`, an `Array`, `NewAxis`, `Ellipsis`, or a tuple of those"
)]
pub trait Index: sealed::Parts {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Parts> Index for T {}

mod sealed {
    pub trait Parts {
        /// Returns the parts, starting with the first axis.
        fn parts(self) -> Vec<super::IndexPart>;
    }
}

impl Slice {
    /// `start:end`. Unlike the range `1..-1`, `Slice::new(1, -1)` does not look empty to Clippy.
    pub fn new(start: impl Into<Extent>, end: impl Into<Extent>) -> Self {
        Self { start: Some(start.into()), end: Some(end.into()), step: 1 }
    }

    /// Takes every `step`-th element; a negative step goes backwards from the start, as in Python.
    pub fn step(self, step: impl Int) -> Self {
        Self { step: step.wide(), ..self }
    }

    /// The start and the limit of the positions that are taken from an axis of `size`, in increasing order, and their stride.
    pub(super) fn span(self, size: Extent) -> Result<(Extent, Extent, usize)> {
        let place = |bound: Extent| Ok::<_, Error>(from_start(bound, size)? + usize::from(self.step < 0));
        let (low, high) = if self.step < 0 { (self.end, self.start) } else { (self.start, self.end) };
        let (low, high) = (low.map_or(Ok(0.into()), place)?.max(0), high.map_or(Ok(size), place)?.min(size));
        // The length is found before the start is clamped, so that equal lengths get equal formulas.
        let (length, stride) = ((high - low).max(0), self.step.unsigned_abs() as usize);
        let (low, count) = (low.min(size), length.div_ceil(stride));
        let taken = count.dilated(stride);
        Ok(match count.number() {
            Some(0) => (0.into(), 0.into(), 1),
            _ if self.step < 0 => (low + length - taken, low + length, stride),
            Some(_) => (low, low + taken, stride),
            None => (low, low + length, stride),
        })
    }
}

/// Counts a position from the start of an axis. A negative one counts from its end.
pub(super) fn from_start(position: Extent, size: Extent) -> Result<Extent> {
    let is_negative = !position.is_at_least(0);
    let unknown =
        || type_error!("the position {position} may be negative or not; narrow the ranges of its symbols");
    require!(!is_negative || (-position).is_at_least(1), unknown());
    Ok(if is_negative { size + position } else { position })
}

macro_rules! ranges {
    ($([$($generics:tt)*] $range:ty: $given:ident => $start:expr, $end:expr;)*) => {$(
        impl<$($generics)*> From<$range> for Slice {
            fn from($given: $range) -> Self {
                Self { start: $start, end: $end, step: 1 }
            }
        }

        parts!([$($generics)*] $range: range => Part::Slice(range.into()););
    )*};
}

macro_rules! parts {
    ($([$($generics:tt)*] $source:ty: $given:ident => $part:expr;)*) => {$(
        impl<$($generics)*> From<$source> for IndexPart {
            fn from($given: $source) -> Self {
                Self($part)
            }
        }
    )*};
}

ranges! {
    [I: Into<Extent>] Range<I>: range => Some(range.start.into()), Some(range.end.into());
    [I: Into<Extent>] RangeFrom<I>: range => Some(range.start.into()), None;
    [I: Into<Extent>] RangeTo<I>: range => None, Some(range.end.into());
    [I: Into<Extent> + Copy] RangeInclusive<I>: range =>
        Some((*range.start()).into()), Some((*range.end()).into() + 1).filter(|&end| end != 0);
    [] RangeFull: _all => None, None;
}

parts! {
    [I: Int] I: position => Part::At(position.into());
    [] Extent: position => Part::At(position);
[] Slice: slice => Part::Slice(slice);
    [] Array: array => Part::Array(array);
    [] &Array: array => Part::Array(array.clone());
    [] NewAxis: _marker => Part::NewAxis;
    [] Ellipsis: _marker => Part::Ellipsis;
}

impl<P: Into<IndexPart>> sealed::Parts for P {
    fn parts(self) -> Vec<IndexPart> {
        vec![self.into()]
    }
}

impl sealed::Parts for Vec<IndexPart> {
    fn parts(self) -> Vec<IndexPart> {
        self
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Into<IndexPart>),*> sealed::Parts for ($($part,)*) {
            fn parts(self) -> Vec<IndexPart> {
                vec![$(self.$index.into()),*]
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));
