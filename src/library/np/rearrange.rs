//! Padding, repeating and unstacking.

use super::{Side, searchsorted, size_or};
use crate::library::common::*;

/// How an array goes on past its ends. The examples continue `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Border {
    /// `c c c`. SciPy's name is `nearest`.
    Edge,
    /// `b a b`. SciPy's name is `mirror`.
    Reflect,
    /// `c b a`. SciPy's name is `reflect`.
    Symmetric,
    /// `a b c`.
    Wrap,
}

impl Border {
    /// Maps each position, which may lie beyond an axis of `len`, to the index of the element that appears there.
    pub(in crate::library) fn source(self, position: &Array, len: impl Into<Extent>) -> Array {
        let len: Extent = len.into();
        let folded = |period: Extent, last: Extent| {
            let phase = position % period.max(1);
            phase.minimum(-&phase + last)
        };
        match self {
            Self::Edge => position.clip(0, len - 1),
            Self::Reflect => folded(2 * len - 2, 2 * len - 2),
            Self::Symmetric => folded(2 * len, 2 * len - 1),
            Self::Wrap => position % len,
        }
    }
}

/// Continues each axis by the amounts before and after it, or all by one pair. For a constant there is [`Array::pad`].
#[track_caller]
pub fn pad(x: &Array, widths: &[(usize, usize)], border: Border) -> Array {
    lift(|| {
        let ty = x.type_name();
        require!([1, x.ndim()].contains(&widths.len()), invalid!("the widths {widths:?} do not fit {ty}"));
        let padded = |x: Array, (axis, &(before, after)): (usize, &(usize, usize))| {
            if (before, after) == (0, 0) {
                return Ok(x);
            }
            let len = x.extent(axis);
            require!(len != 0, invalid!("axis {axis} of {ty} is empty, so it cannot be continued"));
            // Slices fuse into their readers better than a gather does.
            let edge = |start: Extent, count: usize| x.between(start, start + count, axis);
            let [zero, one] = [0, 1].map(Extent::from);
            let [first, last] = match border {
                Border::Edge => [edge(zero, 1).repeat(before, axis), edge(len - 1, 1).repeat(after, axis)],
                _ if !len.is_at_least(Extent::from(before.max(after)) + 1) => {
                    let positions = arange(..len + before + after) - before;
                    return Ok(x.take(&border.source(&positions, len), axis));
                }
                Border::Reflect => [edge(one, before), edge(len - 1 - after, after)].map(|it| it.flip(axis)),
                Border::Symmetric => [edge(zero, before), edge(len - after, after)].map(|it| it.flip(axis)),
                Border::Wrap => [edge(len - before, before), edge(zero, after)],
            };
            Ok(concatenate([&first, &x, &last], axis))
        };
        (0..x.ndim()).zip(widths.iter().cycle()).try_fold(x.clone(), padded)
    })
}

/// Repeats each element along an axis by its own count. The result is cut to `total`, or filled with the last element.
#[track_caller]
pub fn repeat(x: &Array, counts: &Array, axis: impl Int, total: impl Into<Option<usize>>) -> Array {
    lift(|| {
        let (len, ty) = (x.extent(x.axis(axis)?).known()?, counts.type_name());
        require!(counts.dtype().is_integer(), type_error!("counts must be integers, unlike {ty}"));
        let ends = counts.broadcast_to(len).maximum(0).cumsum(0);
        let total = size_or(total, "`repeat`", counts, |counts| counts.broadcast_to(len).maximum(0).sum(0))?;
        Ok(x.take(&searchsorted(&ends, arange(0..total), Side::Right), axis))
    })
}

/// The arrays that [`stack`](crate::stack) would join along an axis.
#[track_caller]
pub fn unstack(x: &Array, axis: impl Int) -> Vec<Array> {
    let cut = || {
        let len = x.extent(x.axis(axis)?).known()?;
        let parts = x.split_at((1..len).collect_vec(), axis);
        Ok(parts[..len].iter().map(|part| part.squeeze(axis)).collect())
    };
    lift_or(cut, |poisoned| vec![poisoned.clone()])
}
