//! Maps and running totals of any function.

use crate::frontend::common::*;
use crate::frontend::control::common_extent;
use crate::frontend::tree::interchangeable;
use crate::frontend::{Slice, concatenate, scan, stack, vmap};

fn rows(op: &str, xs: &impl Tree) -> Result<usize> {
    let first =
        |x: &Array| x.dims().first().copied().ok_or_else(|| type_error!("`{op}` cannot go along a scalar"));
    common_extent(op, xs.leaves().iter().map(first).collect::<Result<Vec<_>>>()?.into_iter())
}

/// Applies `f` to one row of `xs` after another, and stacks the results. With a `batch_size`, it takes that many rows
/// at once by `vmap`, which is faster and needs more memory.
#[track_caller]
pub fn map<X: Tree, Y: Tree>(f: impl Fn(&X) -> Y, xs: &X, batch_size: impl Into<Option<usize>>) -> Y {
    let size = batch_size.into().filter(|&size| size > 0);
    lift(|| {
        let (Some(size), Some(count)) = (size, rows("map", xs).ok().filter(|&it| !is_symbolic(&[it]))) else {
            return Ok(scan((), xs, |(), x| ((), f(&x))).1);
        };
        let (batches, whole) = (count / size, count / size * size);
        if batches == 0 {
            return Ok(vmap(&f)(xs));
        }
        let split = xs.map_leaves(|x| x.get(..whole).reshape([&[batches, size], &x.dims()[1..]].concat()));
        let ys = scan((), &split, |(), batch| ((), vmap(&f)(&batch))).1;
        let ys = ys.map_leaves(|y| lift(|| Ok(y.reshape([&[whole], &y.dims()[2..]].concat()))));
        if whole == count {
            return Ok(ys);
        }
        Ok(ys.zip_map(&vmap(&f)(&xs.map_leaves(|x| x.get(whole..))), |y, rest| concatenate([y, rest], 0)))
    })
}

/// The running totals of an associative function along an axis, in a logarithmic number of steps. `combine(earlier, later)`
/// is given many elements at once, along that axis. With `reverse`, the totals run from the end.
///
/// ```
/// # use tracelo::prelude::*;
/// let products = lax::associative_scan(|a, b| a * b, &arange(1..6), 0, false);
/// assert_eq!(products.to_vec::<i32>()?, [1, 2, 6, 24, 120]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn associative_scan<T: Tree>(combine: impl Fn(&T, &T) -> T, xs: &T, axis: impl Int, reverse: bool) -> T {
    lift_like(xs, || {
        let axis = arguments::axis(axis, super::first_leaf(xs)?.ndim())?;
        let moved = |xs: &T, from: usize, to: usize| xs.map_leaves(|x| x.moveaxis(from, to));
        let oriented = |xs: T| if reverse { xs.map_leaves(|x| x.flip(axis)) } else { xs };
        let combine = |earlier: &T, later: &T| {
            let both = moved(&combine(&moved(earlier, 0, axis), &moved(later, 0, axis)), axis, 0);
            interchangeable("the function of `associative_scan` must keep the types", later, &both)
                .map(|()| both)
        };
        let totals = running(&combine, moved(&oriented(copy(xs)), axis, 0))?;
        Ok(oriented(moved(&totals, 0, axis)).leaves())
    })
}

/// Scans along the first axis. Scanning the combined pairs gives the totals at the odd positions, and one more step
/// from each of those gives the next even one.
fn running<T: Tree>(combine: &dyn Fn(&T, &T) -> Result<T>, xs: T) -> Result<T> {
    let count = Extent::from(rows("associative_scan", &xs)?).known()?;
    if count < 2 {
        return Ok(xs);
    }
    let every_other = |start: usize, end: usize| xs.map_leaves(|x| x.get(Slice::new(start, end).step(2)));
    let odd = running(combine, combine(&every_other(0, count - 1), &every_other(1, count))?)?;
    let later = combine(&odd.map_leaves(|x| x.get(..(count - 1) / 2)), &every_other(2, count))?;
    Ok(crate::tree::map([&xs, &later, &odd], |[x, later, odd]| {
        let even = concatenate([&x.get(..1), later], 0);
        let pairs =
            stack([&even.get(..count / 2), odd], 1).reshape([&[count / 2 * 2], &x.dims()[1..]].concat());
        concatenate([pairs, even.get(count / 2..)], 0)
    }))
}

/// The running `log(sum(exp(x)))` along an axis.
#[track_caller]
pub fn cumlogsumexp(x: &Array, axis: impl Int, reverse: bool) -> Array {
    lift(|| in_wide_floats(x, |x| Ok(associative_scan(|a, b| a.logaddexp(b), x, axis, reverse))))
}
