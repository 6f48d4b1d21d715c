//! Finds the running totals that are written as a long window over an array padded beforehand. Window by window they
//! take quadratic time.

use crate::interpret::is_running_total;
use crate::ir::*;
use crate::tensor::convert;

/// How many elements an op adds before and after its operand along one axis. A negative number removes some.
type Edges = [i64; 2];

/// Expands a part of a `reduce_window`, which is what the gradient of a running total is. `crop` is a `slice` or a `pad`.
pub(super) fn cropped(b: &mut Builder, crop: &Op, x: Value) -> Option<Value> {
    let inst = b.definition(unconverted(b, x))?.clone();
    let Op::ReduceWindow(mut window) = inst.op else { return None };
    let axis = moving_axis(&window)?;
    let [low, high] = edges(crop, b.shape(x), axis).filter(|edges| edges.iter().all(|&edge| edge <= 0))?;
    window[axis] = WindowAxis { low: window[axis].low + low, high: window[axis].high + high, ..window[axis] };
    let totals = running_total(b, &window, &inst.operands, &inst.regions[0])?;
    Some(b.convert(totals, b.tensor(x).dtype))
}

/// Rewrites a `reduce_window` as the one that the planner scans, if each of its windows reaches the same end of the data.
pub(super) fn running_total(
    b: &mut Builder,
    window: &[WindowAxis],
    x: &[Value],
    combiner: &Region,
) -> Option<Value> {
    let (&[input, init], axis) = (x, moving_axis(window)?) else { return None };
    let mut data = unconverted(b, input);
    let WindowAxis { size, mut low, mut high, .. } = window[axis];
    while let Some((inner, [before, after])) = without_edges(b, data, axis, init)
        && !(before < 0 && low > 0 || after < 0 && high > 0)
    {
        (data, low, high) = (inner, low + before, high + after);
    }
    let kept = (-low).max(0)..b.shape(data)[axis] as i64 + high.min(0);
    let (count, reach) = (kept.end - kept.start, size as i64 - 1);
    if !(1..=size as i64).contains(&count) || (low > 0 && high > 0) || count + low.max(high).max(0) <= reach {
        return None;
    }
    is_running_total(b, init, combiner, high > 0).then_some(())?;
    let (mut window, forwards) = (window.to_vec(), WindowAxis::running(count as usize));
    let mut padding = vec![Padding::default(); window.len()];
    if high > 0 {
        (window[axis], padding[axis].high) =
            (WindowAxis { low: 0, high: forwards.low, ..forwards }, high - reach);
    } else {
        (window[axis], padding[axis].low) = (forwards, low.max(0) - reach);
    }
    let data = b.slice_axis(data, axis, kept.start as usize..kept.end as usize);
    let data = b.convert(data, b.tensor(input).dtype);
    let totals = b.emit_with(Op::ReduceWindow(window), &[data, init], vec![combiner.clone()])[0];
    let fill = b.convert(init, b.tensor(totals).dtype);
    Some(b.pad(totals, fill, padding))
}

/// Widening an accumulator leaves a `convert` on each side of the window.
fn unconverted(b: &Builder, value: Value) -> Value {
    let conversion = b.definition(value).filter(|inst| matches!(inst.op, Op::Convert(_)));
    conversion.map_or(value, |inst| inst.operands[0])
}

/// Returns the one axis along which the window is longer than 1, if it moves there by single steps and has no holes.
fn moving_axis(window: &[WindowAxis]) -> Option<usize> {
    let mut moving = (0..window.len()).filter(|&axis| window[axis] != WindowAxis::of_size(1));
    let axis = moving.next().filter(|_| moving.next().is_none())?;
    (WindowAxis { low: 0, high: 0, ..window[axis] } == WindowAxis::of_size(window[axis].size)).then_some(axis)
}

/// Returns the operand of an op that only cuts `value` along `axis`, or extends it with `init`.
fn without_edges(b: &Builder, value: Value, axis: usize, init: Value) -> Option<(Value, Edges)> {
    let inst = b.definition(value)?;
    let is_init = |fill: Value| {
        b.splat(fill).is_some_and(|fill| convert(fill, b.tensor(init).dtype).ok().as_ref() == b.splat(init))
    };
    let extent = |part: Value| b.shape(part)[axis] as i64;
    match (&inst.op, &inst.operands[..]) {
        (Op::Pad(_), &[_, fill]) if !is_init(fill) => None,
        (&Op::Concatenate { dimension }, &[first, last]) if dimension == axis => match () {
            () if is_init(first) => Some((last, [extent(first), 0])),
            () => is_init(last).then(|| (first, [0, extent(last)])),
        },
        (op, &[inner, ..]) => Some((inner, edges(op, b.shape(inner), axis)?)),
        _ => None,
    }
}

/// Returns the edges of a `slice` or a `pad` of an array of `shape`, if it changes nothing else.
fn edges(op: &Op, shape: &[usize], axis: usize) -> Option<Edges> {
    let along = |axis: usize| match op {
        Op::Slice { starts, limits, strides } if strides[axis] == 1 => {
            Some([-(starts[axis] as i64), limits[axis] as i64 - shape[axis] as i64])
        }
        Op::Pad(padding) if padding[axis].interior == 0 => Some([padding[axis].low, padding[axis].high]),
        _ => None,
    };
    (0..shape.len()).all(|other| other == axis || along(other) == Some([0, 0])).then(|| along(axis))?
}
