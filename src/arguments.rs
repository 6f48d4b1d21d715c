//! What the ops accept as shapes and axes.

#![expect(private_bounds, reason = "other crates resolve these arguments through `extend`")]

use std::ops::RangeFull;

use crate::common::*;

/// One of Rust's usual integer types, as an extent, an axis or an index.
pub trait Int: Copy + TryInto<i64> + Into<Extent> + sealed::Widen {}

/// A list of extents or axes: one integer or [`Extent`], an array, slice, vector or tuple of them, or `()` for none.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "use an integer, an array such as `[2, 3]`, a slice, a vector, a tuple, or `()`"
)]
pub trait Shape: sealed::List {}

/// The axes to reduce: `..` for all, a [`Shape`]-like list in which negative axes count from the end, or either
/// inside [`KeepDims`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a choice of axes",
    note = "use `..` for all, an integer, an array such as `[0, -1]`, or `KeepDims` of those"
)]
pub trait Axes: sealed::Selection {}

/// Keeps the reduced axes, with an extent of 1: `x.sum(KeepDims(-1))`.
#[derive(Clone, Copy, Debug)]
pub struct KeepDims<A>(pub A);

pub(crate) mod sealed {
    use super::*;

    pub(crate) trait Widen {
        fn wide(self) -> i64;
    }

    pub(crate) trait List {
        /// Returns the entries, in which a symbolic extent is its handle.
        fn list(&self) -> SmallVec<[i64; 4]>;

        /// Returns the entries as a shape, which may be symbolic.
        fn dims(&self) -> Result<Dims> {
            let list = self.list();
            let negative = |_| invalid!("{list:?} must not have a negative entry");
            list.iter().map(|&extent| usize::try_from(extent).map_err(negative)).collect()
        }

        /// Returns the entries as a shape of plain numbers.
        fn extents(&self) -> Result<Dims> {
            let shape = self.dims()?;
            require!(
                !is_symbolic(&shape),
                unsupported!("this needs extents that are numbers, unlike {shape:?}")
            );
            Ok(shape)
        }

        /// Returns the list as a shape of `len` elements. One entry may be -1, which takes the extent that fits.
        fn fitted_to(&self, len: Extent) -> Result<Dims> {
            let list = self.list();
            let free = list.iter().position(|&extent| extent == -1);
            let misfit = || type_error!("cannot arrange {len} elements in the shape {list:?}");
            let given = |(axis, &extent)| if free == Some(axis) { Ok(1) } else { usize::try_from(extent) };
            let mut shape: Dims = list.iter().enumerate().map(given).try_collect().map_err(|_| misfit())?;
            if let Some(axis) = free {
                shape[axis] = len.quotient(Extent::count(&shape)).ok_or_else(misfit)?.stored();
            }
            require!(Extent::count(&shape).may_equal(len), misfit());
            Ok(shape)
        }

        /// Returns the entries as distinct axes of an array of `rank`, in the order given.
        fn axes(&self, rank: usize) -> Result<Dims> {
            let mut axes = Dims::new();
            for entry in self.list() {
                let axis = axis(entry, rank)?;
                require!(!axes.contains(&axis), invalid!("axis {entry} is repeated in {:?}", self.list()));
                axes.push(axis);
            }
            Ok(axes)
        }
    }

    pub(crate) trait Selection {
        const KEEP: bool = false;

        /// Returns the axes in increasing order.
        fn select(&self, rank: usize) -> Result<Dims>;
    }
}

use sealed::{List, Selection, Widen};

/// Resolves an axis of an array of `rank`. A negative one counts from the end, and one that is out of range is an
/// error.
pub(crate) fn axis(axis: impl Int, rank: usize) -> Result<usize> {
    let given = axis.wide();
    let counted = usize::try_from(if given < 0 { given + rank as i64 } else { given });
    let beyond = || invalid!("axis {given} is out of range for rank {rank}");
    counted.ok().filter(|&axis| axis < rank).ok_or_else(beyond)
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Int for $integer {}

        impl Widen for $integer {
            fn wide(self) -> i64 {
                (self as i128).min(i64::MAX.into()) as i64
            }
        }
    )*};
}

integers!(i32 i64 isize u32 usize);

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty: $this:ident => $entries:expr;)*) => {$(
        impl<$($generics)*> Shape for $list {}

        impl<$($generics)*> List for $list {
            fn list(&self) -> SmallVec<[i64; 4]> {
                let $this = self;
                $entries.iter().map(|entry| Into::<Extent>::into(*entry).signed()).collect()
            }
        }
    )*};
}

lists! {
    [I: Int] I: one => [*one];
    [] Extent: one => [*one];
    [I: Into<Extent> + Copy, const N: usize] [I; N]: entries => entries;
    [I: Into<Extent> + Copy, const N: usize] &[I; N]: entries => entries;
    [I: Into<Extent> + Copy] &[I]: entries => entries;
    [I: Into<Extent> + Copy] Vec<I>: entries => entries;
    [I: Into<Extent> + Copy] &Vec<I>: entries => entries;
    [] (): _none => [0i64; 0];
}

macro_rules! tuples {
    ($(($($entry:ident $index:tt),*))*) => {$(
        lists!([$($entry: Into<Extent> + Copy),*] ($($entry,)*): all => [$(Into::<Extent>::into(all.$index)),*];);
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

impl<S: Shape> Axes for S {}
impl Axes for RangeFull {}
impl<A: Axes> Axes for KeepDims<A> {}

impl<S: Shape> Selection for S {
    fn select(&self, rank: usize) -> Result<Dims> {
        let mut axes = self.axes(rank)?;
        axes.sort_unstable();
        Ok(axes)
    }
}

impl Selection for RangeFull {
    fn select(&self, rank: usize) -> Result<Dims> {
        Ok((0..rank).collect())
    }
}

impl<A: Axes> Selection for KeepDims<A> {
    const KEEP: bool = true;

    fn select(&self, rank: usize) -> Result<Dims> {
        self.0.select(rank)
    }
}
