//! What can stand between the brackets of a NumPy index.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo};

use crate::arguments::Int;
use crate::frontend::Array;

/// One part of an index: an integer, a range, a [`Slice`], an [`Array`] of integers or bools, [`NewAxis`] or [`Ellipsis`].
/// Negative positions count from the end.
#[derive(Clone, Debug)]
pub struct IndexPart(pub(super) Part);

#[derive(Clone, Debug)]
pub(super) enum Part {
    At(i64),
    Slice(Slice),
    Array(Array),
    NewAxis,
    Ellipsis,
}

/// Python's `start:end:step`: `Slice::from(..).step(-1)` is `::-1`.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    start: Option<i64>,
    end: Option<i64>,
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
    pub fn new(start: impl Int, end: impl Int) -> Self {
        Self { start: Some(start.wide()), end: Some(end.wide()), step: 1 }
    }

    /// Takes every `step`-th element; a negative step goes backwards from the start, as in Python.
    pub fn step(self, step: impl Int) -> Self {
        Self { step: step.wide(), ..self }
    }

    /// The lowest position that is taken from an axis of `size`, and the number of positions.
    pub(super) fn span(self, size: usize) -> (usize, usize) {
        let (size, backwards) = (size as i64, i64::from(self.step < 0));
        let place =
            |bound: i64| if bound < 0 { bound + size + backwards } else { bound.saturating_add(backwards) };
        let (low, high) = if self.step < 0 { (self.end, self.start) } else { (self.start, self.end) };
        let (low, high) = (low.map_or(0, place).clamp(0, size), high.map_or(size, place).clamp(0, size));
        let stride = self.step.unsigned_abs() as usize;
        match ((high - low).max(0) as usize).div_ceil(stride) {
            0 => (0, 0),
            count if self.step < 0 => (high as usize - 1 - (count - 1) * stride, count),
            count => (low as usize, count),
        }
    }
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
    [I: Int] Range<I>: range => Some(range.start.wide()), Some(range.end.wide());
    [I: Int] RangeFrom<I>: range => Some(range.start.wide()), None;
    [I: Int] RangeTo<I>: range => None, Some(range.end.wide());
    [I: Int] RangeInclusive<I>: range =>
        Some(range.start().wide()), Some(range.end().wide().saturating_add(1)).filter(|&end| end != 0);
    [] RangeFull: _all => None, None;
}

parts! {
    [I: Int] I: position => Part::At(position.wide());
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
