//! The gradients of pooling, as work on whole vectors.

use super::elementwise;
use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;

/// Rewrites a sum over windows that each meet one element of a dilated array, which is the gradient of an average over
/// windows that do not overlap. Along such an axis, each element is only repeated.
pub(super) fn spread_sum(
    b: &mut Builder,
    window: &[WindowAxis],
    x: &[Value],
    combiner: &Region,
) -> Option<Value> {
    let (&[input, init], Some(BinaryOp::Add)) = (x, combiner.as_combiner()) else { return None };
    let (source, padding) = match b.definition(input) {
        Some(Inst { op: Op::Pad(padding), operands, .. })
            if b.is_full_of(operands[1], 0.0)
                && window.iter().all(|it| it.padding() == Padding::default()) =>
        {
            (operands[0], padding.clone())
        }
        _ => (input, window.iter().map(WindowAxis::padding).collect()),
    };
    let spreads = |(window, padding): (&WindowAxis, &Padding)| {
        (window.size, window.stride, window.window_dilation) == (padding.interior + 1, 1, 1)
    };
    let is_suited = window.iter().zip(&padding).all(spreads) && window.iter().any(|axis| axis.size > 1);
    if !is_suited || !b.is_full_of(init, 0.0) || b.tensor(source).len() == 0 {
        return None;
    }
    let (shape, sizes) = (Dims::from(b.shape(source)), window.iter().map(|axis| axis.size).collect::<Dims>());
    let source = b.convert(source, combiner.body.tensor(combiner.body.results[0]).dtype);
    let repeated = repeated(b, source, &sizes);
    // The sum starts from zero, which turns -0 into 0.
    let zeros = b.full_like(repeated, 0.0);
    let sums = b.binary(BinaryOp::Add, zeros, repeated);
    let edges = |it: &Padding| Padding {
        low: it.low - it.interior as i64,
        high: it.high - it.interior as i64,
        interior: 0,
    };
    let zero = b.scalar(b.tensor(sums).dtype, 0.0);
    Some(joined(b, sums, &shape, &sizes, padding.iter().map(edges).collect(), zero))
}

/// Follows each axis with one along which the elements are repeated `counts` times.
fn repeated(b: &mut Builder, x: Value, counts: &[usize]) -> Value {
    let shape: Dims = b.shape(x).iter().interleave(counts).copied().collect();
    b.broadcast(x, &shape, &(0..shape.len()).step_by(2).collect::<Dims>())
}

/// Merges the axes of a [`repeated`] array in pairs, and pads or crops it.
fn joined(
    b: &mut Builder,
    x: Value,
    shape: &[usize],
    counts: &[usize],
    edges: Vec<Padding>,
    fill: Value,
) -> Value {
    // A reader of a shifted array could not take the pairs apart again, and would gather each element.
    let x = if edges.iter().all(|edge| *edge == Padding::default()) { x } else { b.barrier(x) };
    let merged =
        b.reshape(x, &shape.iter().zip(counts).map(|(extent, count)| extent * count).collect::<Dims>());
    b.pad(merged, fill, edges)
}

/// Finds the position that each window selects, then scatters to those positions.
pub(in crate::passes) fn select_and_scatter(
    b: &mut Builder,
    window: &[WindowAxis],
    x: &[Value],
    regions: &[Region],
    ty: &TensorType,
) -> Option<Value> {
    let (operand, source, init) = (x[0], x[1], x[2]);
    let sources = b.tensor(source).len();
    if ty.len() > i32::MAX as usize || ty.len() == 0 || sources == 0 {
        return None;
    }
    let [source, init] = [source, init].map(|x| b.convert(x, ty.dtype));
    let positions = flat_positions(b, &ty.shape);
    let selected = selected(b, window, [operand, positions], &regions[0]);
    let (start, indices) = (b.broadcast(init, &[ty.len()], &[]), b.reshape(selected, &[sources, 1]));
    let operands = [start, indices, b.reshape(source, &[sources])];
    let op =
        Op::Scatter { dims: IndexingDims::rows(1).into(), indices_are_sorted: false, unique_indices: false };
    let scattered = b.emit_with(op, &operands, vec![regions[1].clone()])[0];
    Some(b.reshape(scattered, &ty.shape))
}

/// Expands a `select_and_scatter` in which few windows overlap: each element asks those that it lies in whether they have
/// selected it.
///
/// Each padded axis is cut into strides. Window `i` starts with stride `i`, so an element can lie only in the window of its own
/// stride and in a few before that.
pub(super) fn select_by_asking(
    b: &mut Builder,
    window: &[WindowAxis],
    x: &[Value],
    regions: &[Region],
    dtype: DType,
    machine: &MachineModel,
) -> Option<Value> {
    let (operand, [source, init]) = (x[0], [x[1], x[2]].map(|x| b.convert(x, dtype)));
    let (shape, counts) = (Dims::from(b.shape(operand)), Dims::from(b.shape(source)));
    let overlaps = || window.iter().map(|axis| axis.size.div_ceil(axis.stride));
    let is_plain = |axis: &WindowAxis| {
        axis.low >= 0 && axis.stride <= axis.size && (axis.base_dilation, axis.window_dilation) == (1, 1)
    };
    if !window.iter().all(is_plain) || overlaps().fold(1, usize::saturating_mul) > machine.unrolled_elements {
        return None;
    }
    let strides: Dims = window.iter().map(|axis| axis.stride).collect();
    let lengths: Dims = window
        .iter()
        .zip(&shape)
        .map(|(it, extent)| (it.low as usize + extent).div_ceil(it.stride))
        .collect();
    let whole: Dims = lengths.iter().zip(&strides).map(|(length, stride)| length * stride).collect();
    let elements = whole.iter().copied().fold(1, usize::saturating_mul);
    if elements > (i32::MAX as usize).min(4 * b.tensor(operand).len())
        || shape.is_empty()
        || shape.contains(&0)
        || counts.contains(&0)
    {
        return None;
    }
    let starts: Dims = window.iter().map(|axis| axis.low as usize).collect();
    let limits: Dims = starts.iter().zip(&shape).map(|(start, extent)| start + extent).collect();
    let positions = flat_positions(b, &whole);
    let inside = b.slice(positions, &starts, &limits);
    let selected = selected(b, window, [operand, inside], &regions[0]);
    let split: Dims = lengths.iter().interleave(&strides).copied().collect();
    let (own, nowhere) = (b.reshape(positions, &split), b.scalar(DType::I32, -1.0));
    let mut result = b.broadcast(init, &split, &[]);
    // The windows are met in their order, which the scatter's region may depend on.
    for shifts in overlaps().map(|overlap| (0..overlap as i64).rev()).multi_cartesian_product() {
        let shift = |axis: usize| Padding {
            low: shifts[axis],
            high: lengths[axis] as i64 - counts[axis] as i64 - shifts[axis],
            interior: 0,
        };
        let [selected, source] = [(selected, nowhere), (source, init)].map(|(x, fill)| {
            let shifted = b.pad(x, fill, (0..shape.len()).map(shift).collect());
            repeated(b, shifted, &strides)
        });
        let is_selected = b.compare(Direction::Eq, selected, own);
        let combined = elementwise(b, &regions[1], &[result, source], &split)?[0];
        result = b.select(is_selected, combined, result);
    }
    let crop = |axis: usize| Padding {
        low: -window[axis].low,
        high: limits[axis] as i64 - whole[axis] as i64,
        interior: 0,
    };
    Some(joined(b, result, &lengths, &strides, (0..shape.len()).map(crop).collect(), init))
}

fn flat_positions(b: &mut Builder, shape: &[usize]) -> Value {
    let flat = b.iota(TensorType::new(DType::I32, &[shape.iter().product()]), 0);
    b.reshape(flat, shape)
}

/// Returns for each window the position of the element that it selects, or -1 if it has only padding.
fn selected(
    b: &mut Builder,
    window: &[WindowAxis],
    [operand, positions]: [Value; 2],
    select: &Region,
) -> Value {
    let (element, position) = (TensorType::scalar(b.tensor(operand).dtype), TensorType::scalar(DType::I32));
    let mut inner = Builder::at(b.location.clone());
    let [best, best_at, next, next_at] =
        [&element, &position, &element, &position].map(|ty| inner.param(ty.clone()));
    let captures = inner.params(b.types(&select.captures));
    let keeps = inner.inline(&select.body, &[&[best, next][..], &captures].concat())[0];
    // Padding has the position -1, and is never selected.
    let zero = inner.scalar(DType::I32, 0.0);
    let (has_best, is_padding) =
        (inner.compare(Direction::Ge, best_at, zero), inner.compare(Direction::Lt, next_at, zero));
    let keeps = inner.binary(BinaryOp::And, keeps, has_best);
    let keeps = inner.binary(BinaryOp::Or, keeps, is_padding);
    let results = [inner.select(keeps, best, next), inner.select(keeps, best_at, next_at)];
    let selector = Region { body: inner.finish(&results).into(), captures: select.captures.clone() };
    let operands = [operand, positions, b.full(&element, 0.0), b.scalar(DType::I32, -1.0)];
    b.emit_with(Op::ReduceWindow(window.to_vec()), &operands, vec![selector])[1]
}
