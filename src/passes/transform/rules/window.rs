//! Rules for sliding windows.

use super::reduction::{describe, promoted, require_sum};
use super::*;

/// Reduces each window of `arrays` with slices and an associative `combine`, which takes the earlier group of arrays
/// and then the later. The reduced spans double in length, so the number of ops is logarithmic in the window's size.
fn slide(
    b: &mut Builder,
    window: &[WindowAxis],
    mut arrays: Values,
    fills: &[Value],
    mut combine: impl FnMut(&mut Builder, &[Value]) -> Result<Values>,
) -> Result<Values> {
    // The last axis goes first, so that elements combine in row-major order.
    for (axis, &WindowAxis { size, stride, window_dilation: gap, .. }) in window.iter().enumerate().rev() {
        let mut padding = vec![Padding::default(); window.len()];
        let own @ Padding { low, high, interior } = window[axis].padding();
        // An axis that is too short for a window grows until it has exactly none, so that no slice has a negative length.
        let padded = Extent::from(b.shape(arrays[0])[axis]).dilated(interior + 1) + low + high;
        padding[axis] = Padding { high: (((size - 1) * gap - padded).max(0) + high).signed(), ..own };
        let mut spans: Values =
            arrays.iter().zip(fills).map(|(&x, &fill)| b.pad(x, fill, padding.clone())).collect();
        let cut =
            |b: &mut Builder, arrays: &[Value], start: usize, length: Extent, stride: usize| -> Values {
                let [mut starts, mut strides] = [0, 1].map(|entry| Dims::from_elem(entry, window.len()));
                let mut limits = Dims::from(b.shape(arrays[0]));
                (starts[axis], limits[axis], strides[axis]) = (start, (start + length).stored(), stride);
                let slice = Op::Slice { starts, limits, strides };
                arrays.iter().map(|&x| b.emit(slice.clone(), &[x])).collect()
            };
        let (places, mut covered) = (Extent::from(b.shape(spans[0])[axis]) - (size - 1) * gap, 0);
        for span in (0..=size.ilog2()).map(|power| 1usize << power) {
            if span > 1 {
                let length = Extent::from(b.shape(spans[0])[axis]) - span / 2 * gap;
                let halves =
                    [cut(b, &spans, 0, length, 1), cut(b, &spans, span / 2 * gap, length, 1)].concat();
                spans = combine(b, &halves)?;
            }
            if size & span != 0 {
                let next = cut(b, &spans, covered * gap, places, stride);
                arrays = if covered == 0 { next } else { combine(b, &[arrays, next].concat())? };
                covered += span;
            }
        }
    }
    Ok(arrays)
}

pub(super) fn with_batch_axis(window: &[WindowAxis]) -> Vec<WindowAxis> {
    [&[WindowAxis::of_size(1)], window].concat()
}

/// Returns the transposed window, which maps `count` window positions, dilated by the stride, back to `extent`
/// elements.
pub(super) fn opposite(axis: &WindowAxis, extent: usize, count: usize) -> WindowAxis {
    let low = (Extent::from(axis.size).dilated(axis.window_dilation) - 1 - axis.low).signed();
    let gap = Extent::from(extent).dilated(axis.base_dilation) - Extent::from(count).dilated(axis.stride);
    let high = (gap + axis.low).signed();
    WindowAxis { stride: axis.base_dilation, base_dilation: axis.stride, low, high, ..*axis }
}

pub(super) fn reduce_jvp(cx: &mut Forward, window: &[WindowAxis]) -> Result<Tangents> {
    let ((dtypes, op), inst) = (describe(cx)?, cx.inst);
    if op == Some(BinaryOp::Add) {
        return cx.linear_in(0..2);
    }
    require!(
        !window.iter().any(|axis| is_symbolic(&[axis.size])),
        cx.no_rule(" with a symbolic window, unless it sums")
    );
    let shape = cx.source.shape(inst.results[0]);
    cx.through(|b, inputs| {
        let (arrays, inits, captures) = promoted(b, inputs, &dtypes);
        let combine = |b: &mut Builder, pair: &[Value]| {
            // As in `select_and_scatter`, the first of equal elements gets the whole derivative.
            let later_wins = match op {
                Some(BinaryOp::Max) => Direction::Gt,
                Some(BinaryOp::Min) => Direction::Lt,
                _ => return vectorized(b, &inst.regions[0], pair, captures),
            };
            Ok(formula(b, [pair[0], pair[1]], |[x, y]| x.unless(y.is(later_wins, x), y)).into())
        };
        // Symbolic extents come out with the same values, but in other formulas.
        let mut reduced: Values =
            slide(b, window, arrays, &inits, combine)?.into_iter().map(|x| b.reshape(x, shape)).collect();
        reduced.insert_many(0, inits.iter().map(|&init| b.broadcast(init, shape, &[])));
        combine(b, &reduced)
    })
}

pub(super) fn reduce_transpose(cx: &mut Backward, window: &[WindowAxis]) -> Result<()> {
    require_sum(cx)?;
    cx.pull_back(|b, t, x| {
        let TensorType { dtype, shape: places } = b.tensor(t).clone();
        let window = (0..x.rank()).map(|axis| opposite(&window[axis], x.shape[axis], places[axis]));
        let (zero, add) = (b.scalar(dtype, 0.0), b.combiner(BinaryOp::Add, dtype));
        b.emit_with(Op::ReduceWindow(window.collect()), &[t, zero], vec![add])[0]
    })
}

pub(super) fn select_and_scatter_jvp(cx: &mut Forward) -> Result<Tangents> {
    match cx.regions[1].as_combiner() {
        Some(BinaryOp::Add) if cx.dx[1..3] == [None; 2] => Ok(Tangents::new()),
        Some(BinaryOp::Add) => cx.linear_in(1..3),
        _ => Err(cx.no_rule(" with a scatter computation that is not a sum")),
    }
}

/// Takes from each window the cotangent of the element that is selected.
pub(super) fn select_and_scatter_transpose(cx: &mut Backward, window: &[WindowAxis]) -> Result<()> {
    cx.inst.regions[1].as_combiner().filter(|&op| op == BinaryOp::Add).ok_or_else(|| cx.not_linear())?;
    let (x, t, select) = (cx.constant(0)?, cx.cotangent(), &cx.inst.regions[0]);
    cx.add(2, |b| b.sum(t, &(0..window.len()).collect::<Dims>()));
    if cx.ty(1).len() == 0 {
        return Ok(());
    }
    let captures = cx.constants(3)?;
    let arrays = [x, t, cx.b.full(&cx.ty(0).with_dtype(DType::Bool), 1.0)];
    let fills = arrays.map(|array| cx.b.scalar(cx.b.tensor(array).dtype, 0.0));
    let selected = slide(cx.b, window, arrays[..].into(), &fills, |b, pair| {
        let prefers = vectorized(b, select, &[pair[0], pair[3]], &captures[..select.captures.len()])?[0];
        let keep = formula(b, [prefers, pair[2], pair[5]], |[prefers, first_is_real, second_is_real]| {
            prefers.with(BinaryOp::Or, !second_is_real) & first_is_real
        });
        Ok((0..3).map(|part| b.select(keep, pair[part], pair[3 + part])).collect())
    })?;
    cx.add(1, |_| selected[1]);
    Ok(())
}
