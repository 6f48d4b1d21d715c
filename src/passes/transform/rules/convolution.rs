//! Rules for `convolution`. Each of its transposes, and each batch of it, is another convolution.

use super::window::opposite;
use super::*;

fn share(whole: usize, parts: usize) -> usize {
    Extent::from(whole).quotient(parts.into()).expect("the extent is a multiple of the count").stored()
}

/// Merges the leading axis of `x` into `axis` (numbered without it), inside each of its `groups`: `[n, .., g * m]`
/// becomes `[.., g * n * m]`.
fn merge_leading(b: &mut Builder, x: Value, axis: usize, groups: usize) -> Value {
    let (size, mut shape) = (b.shape(x)[0], Dims::from(&b.shape(x)[1..]));
    let split = [&[size], &shape[..axis], &[groups, share(shape[axis], groups)], &shape[axis + 1..]].concat();
    let order: Dims = (1..axis + 2).chain([0]).chain(axis + 2..split.len()).collect();
    shape[axis] = Extent::count(&[shape[axis], size]).stored();
    let split = b.reshape(x, &split);
    let moved = b.transpose(split, &order);
    b.reshape(moved, &shape)
}

/// The inverse of [`merge_leading`], for a leading axis of `size`, which must not be zero.
fn split_leading(b: &mut Builder, x: Value, axis: usize, groups: usize, size: usize) -> Value {
    let mut shape = Dims::from(b.shape(x));
    shape[axis] = share(shape[axis], size);
    let split = [&shape[..axis], &[groups, size, share(shape[axis], groups)], &shape[axis + 1..]].concat();
    let order: Dims =
        [axis + 1].into_iter().chain((0..split.len()).filter(|&other| other != axis + 1)).collect();
    let split = b.reshape(x, &split);
    let moved = b.transpose(split, &order);
    b.reshape(moved, &prefixed(size, &shape))
}

/// Moves the `groups` of the axis `from` to the axis `to`.
fn regroup(b: &mut Builder, x: Value, from: usize, to: usize, groups: usize) -> Value {
    if groups == 1 {
        return x;
    }
    let apart = split_leading(b, x, from, 1, groups);
    merge_leading(b, apart, to, 1)
}

fn swapped(layout: &ConvLayout) -> ConvLayout {
    ConvLayout { batch: layout.feature, feature: layout.batch, spatial: layout.spatial.clone() }
}

/// Reverses the kernel on the spatial axes whose `reversed` flag is `flag`.
fn flipped(b: &mut Builder, conv: &Convolution, kernel: Value, flag: bool) -> Value {
    let axes = conv.kernel.spatial.iter().zip(&conv.window).filter(|(_, window)| window.reversed == flag);
    b.reverse(kernel, axes.map(|(&axis, _)| axis).collect())
}

pub(super) fn transpose(cx: &mut Backward, old: &Convolution) -> Result<()> {
    let (t, side) = (cx.cotangent(), usize::from(cx.known[0].is_some()));
    let (other, places) = (cx.constant(1 - side)?, cx.source.shape(cx.inst.result()));
    if cx.ty(side).len() == 0 || places.contains(&0) {
        return Ok(());
    }
    let (other, shape) = (cx.b.convert(other, old.dtype), &cx.ty(0).shape);
    let axes = old.window.iter().enumerate().map(|(i, axis)| {
        let (extent, count) = (shape[old.input.spatial[i]], places[old.output.spatial[i]]);
        (WindowAxis { reversed: false, ..*axis }, extent, count)
    });
    let groups = old.feature_group_count * old.batch_group_count;
    if side == 0 {
        let conv = Convolution {
            window: axes.map(|(axis, extent, count)| opposite(&axis, extent, count)).collect(),
            input: old.output.clone(),
            kernel: swapped(&old.kernel),
            output: old.input.clone(),
            feature_group_count: groups,
            batch_group_count: 1,
            ..old.clone()
        };
        cx.add(0, |b| {
            let kernel = flipped(b, old, other, false);
            let kernel = regroup(b, kernel, old.kernel.batch, old.kernel.feature, groups);
            let found = b.emit(Op::Convolution(conv.into()), &[t, kernel]);
            regroup(b, found, old.input.feature, old.input.batch, old.batch_group_count)
        });
    } else {
        // The cotangent is the kernel that slides over the input.
        let window = |(axis, extent, count): (WindowAxis, usize, usize)| {
            let reach = Extent::from(count).dilated(axis.stride)
                + Extent::from(axis.size).dilated(axis.window_dilation)
                - 1;
            let high = (reach - Extent::from(extent).dilated(axis.base_dilation) - axis.low).signed();
            WindowAxis {
                size: count,
                stride: axis.window_dilation,
                window_dilation: axis.stride,
                high,
                ..axis
            }
        };
        let conv = Convolution {
            window: axes.map(window).collect(),
            input: swapped(&old.input),
            kernel: swapped(&old.output),
            output: swapped(&old.kernel),
            feature_group_count: old.batch_group_count,
            batch_group_count: old.feature_group_count,
            ..old.clone()
        };
        cx.add(1, |b| {
            let found = b.emit(Op::Convolution(conv.into()), &[other, t]);
            flipped(b, old, found, true)
        });
    }
    Ok(())
}

pub(super) fn batch(cx: &mut Batch, old: &Convolution) -> Result<Values> {
    // A count of groups cannot be symbolic.
    if cx.size == 0 || (cx.mapped[1] && is_symbolic(&[cx.size])) {
        return cx.one_by_one();
    }
    let (b, mut conv, [mut x, mut kernel]) = (&mut *cx.b, old.clone(), [cx.x[0], cx.x[1]]);
    let (output_axis, groups) = match cx.mapped[..] {
        [true, false] => {
            x = merge_leading(b, x, old.input.batch, old.batch_group_count);
            (old.output.batch, 1)
        }
        [false, true] => (old.output.feature, old.feature_group_count * old.batch_group_count),
        _ => {
            // Each element of the batch gets groups of its own.
            let (axis, count) = match old.batch_group_count {
                1 => (old.input.feature, &mut conv.feature_group_count),
                _ => (old.input.batch, &mut conv.batch_group_count),
            };
            *count *= cx.size;
            x = merge_leading(b, x, axis, 1);
            (old.output.feature, 1)
        }
    };
    if cx.mapped[1] {
        kernel = merge_leading(b, kernel, old.kernel.batch, groups);
    }
    let merged = b.emit(Op::Convolution(conv.into()), &[x, kernel]);
    Ok(split_leading(b, merged, output_axis, groups, cx.size).into())
}
