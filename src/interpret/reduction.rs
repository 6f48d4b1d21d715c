//! Ops that combine or order elements through a region. A reduction starts from its initial value and takes the
//! elements in index order. A long sum of floats is split in halves, recursively, so that its error stays small.

use std::cmp::Reverse;

use super::Closure;
use super::scalar::ScalarFunction;
use crate::common::*;
use crate::ir::*;
use crate::tensor::{View, Writer, convert, readers, scratch};
use tracelo_runtime::tensor::{Bits, Codec, Reader, unravel};

/// The most terms that a sum of floats adds in a row.
pub(super) const LONGEST_CHAIN: usize = 32;

/// The tensors, converted to the element types that a region works in.
pub(super) fn promoted(tensors: &[&Tensor], types: &[TensorType]) -> Result<Vec<Tensor>> {
    tensors.iter().zip(types).map(|(tensor, ty)| convert(tensor, ty.dtype)).collect()
}

pub(super) fn map(inputs: &[&Tensor], computation: Closure, ty: TensorType) -> Result<Tensor> {
    let inputs: Vec<Reader> = inputs.iter().map(|input| Reader::new(input)).collect();
    let (len, mut out, mut function) = (ty.len(), Writer::new(ty)?, ScalarFunction::new(computation));
    for position in 0..len {
        out.set(position, function.call(inputs.iter().map(|input| input.get(position)))?[0]);
    }
    Ok(out.finish())
}

/// Reduces one group of `length` positions for each element of the results. A missing position stands for padding.
fn reduce_groups<Group: Iterator<Item = Option<usize>>>(
    operands: &[&Tensor],
    groups: impl Iterator<Item = Group>,
    length: usize,
    body: Closure,
    types: &[TensorType],
) -> Result<Vec<Tensor>> {
    check_scalar_body(body.region)?;
    let (inputs, inits) = operands.split_at(types.len());
    let inits: Vec<Bits> = promoted(inits, types)?.iter().map(|init| init.bits_at(0)).collect();
    let inputs = promoted(inputs, types)?;
    let (inputs, mut outs) = (readers(&inputs), Writer::all(types)?);
    let is_long_sum = length > LONGEST_CHAIN && body.region.has_rounded_sum();
    let (mut body, mut accumulator) = (ScalarFunction::new(body), inits.clone());
    let (inputs, inits) = (&inputs[..], &inits[..]);
    let elements = |position: Option<usize>| {
        let pairs = inputs.iter().zip(inits);
        pairs.map(move |(input, &init)| position.map_or(init, |position| input.get(position)))
    };
    for (target, group) in groups.enumerate() {
        let mut terms = group.map(elements);
        accumulator.copy_from_slice(inits);
        if is_long_sum {
            let sums = sum_by_halves(&mut terms, length, &mut body)?;
            body.accumulate(&mut accumulator, sums.into_iter())?;
        } else {
            terms.try_for_each(|term| body.accumulate(&mut accumulator, term))?;
        }
        outs.iter_mut().zip(&accumulator).for_each(|(out, &bits)| out.set(target, bits));
    }
    Ok(Writer::finish_all(outs))
}

/// Sums the next `count` terms, of which there is at least one. Each term has an element for each result.
fn sum_by_halves(
    terms: &mut impl Iterator<Item: Iterator<Item = Bits>>,
    count: usize,
    add: &mut ScalarFunction,
) -> Result<Vec<Bits>> {
    if count > LONGEST_CHAIN {
        let (mut sums, later) =
            (sum_by_halves(terms, count / 2, add)?, sum_by_halves(terms, count - count / 2, add)?);
        return add.accumulate(&mut sums, later.into_iter()).map(|()| sums);
    }
    let mut sums = terms.next().expect("the terms have been counted").collect_vec();
    terms.take(count - 1).try_for_each(|term| add.accumulate(&mut sums, term)).map(|()| sums)
}

pub(crate) fn check_scalar_body(body: &Region) -> Result<()> {
    if body.body.shape(body.arguments()[0]).is_empty() {
        return Ok(());
    }
    Err(unsupported!("a reduction runs only if its initial values are scalars"))
}

pub(super) fn reduce(
    dimensions: &[usize],
    operands: &[&Tensor],
    body: Closure,
    types: &[TensorType],
) -> Result<Vec<Tensor>> {
    let shape = operands[0].shape();
    let axes = |reduced: bool| (0..shape.len()).filter(move |axis| dimensions.contains(axis) == reduced);
    let group = View::along(shape, axes(true));
    let groups = View::along(shape, axes(false)).map(|start| group.shifted(start).map(Some));
    reduce_groups(operands, groups, axes(true).map(|axis| shape[axis]).product(), body, types)
}

/// The positions in an array of `shape` that the window at index `place` covers; `None` in the padding.
pub(super) fn window_positions<'a>(
    window: &'a [WindowAxis],
    shape: &'a [usize],
    place: Dims,
) -> impl Iterator<Item = Option<usize>> + 'a {
    let mut offset = Some(Dims::from_elem(0, window.len()));
    std::iter::from_fn(move || {
        let current = offset.as_mut()?;
        let position = window.iter().enumerate().try_fold(0, |position, (i, axis)| {
            let padded = (place[i] * axis.stride + current[i] * axis.window_dilation) as i64;
            let dilated = usize::try_from(padded - axis.low).ok()?;
            let index = dilated / axis.base_dilation;
            (dilated % axis.base_dilation == 0 && index < shape[i]).then(|| position * shape[i] + index)
        });
        match (0..window.len()).rfind(|&i| current[i] + 1 < window[i].size) {
            Some(i) => {
                current[i] += 1;
                current[i + 1..].fill(0);
            }
            None => offset = None,
        }
        Some(position)
    })
}

pub(super) fn reduce_window(
    window: &[WindowAxis],
    operands: &[&Tensor],
    body: Closure,
    types: &[TensorType],
) -> Result<Vec<Tensor>> {
    let places = (0..types[0].len()).map(|position| unravel(position, &types[0].shape));
    let groups = places.map(|place| window_positions(window, operands[0].shape(), place));
    let length = window.iter().map(|axis| axis.size).fold(1, usize::saturating_mul);
    reduce_groups(operands, groups, length, body, types)
}

pub(super) fn select_and_scatter(
    window: &[WindowAxis],
    operands: &[&Tensor],
    closures: &[Closure],
    ty: TensorType,
) -> Result<Tensor> {
    let (x, source) = (Reader::new(operands[0]), convert(operands[1], ty.dtype)?);
    let mut out = Writer::over(Literal::splat(convert(operands[2], ty.dtype)?, &ty.shape).to_tensor()?)?;
    let (mut select, mut scatter) = (ScalarFunction::new(closures[0]), ScalarFunction::new(closures[1]));
    for place in 0..source.ty().len() {
        let mut candidates = window_positions(window, &ty.shape, unravel(place, source.shape())).flatten();
        let Some(mut selected) = candidates.next() else { continue };
        for candidate in candidates {
            if select.call([x.get(selected), x.get(candidate)])?[0] == 0 {
                selected = candidate;
            }
        }
        out.set(selected, scatter.call([out.get(selected), source.bits_at(place)])?[0]);
    }
    Ok(out.finish())
}

pub(super) fn sort(dimension: usize, inputs: &[&Tensor], comparator: Closure) -> Result<Vec<Tensor>> {
    let shape = inputs[0].shape();
    let readers: Vec<Reader> = inputs.iter().map(|input| Reader::new(input)).collect();
    let mut outs: Vec<Writer> = inputs.iter().map(|x| Writer::new(x.ty().clone())).collect::<Result<_>>()?;
    let (mut comparator, row) = (ScalarFunction::new(comparator), View::along(shape, [dimension]));
    let mut precedes =
        |a: usize, b: usize| Ok(comparator.call(readers.iter().flat_map(|x| [x.get(a), x.get(b)]))?[0] != 0);
    let (mut order, mut spare) = (scratch(shape[dimension], |_| 0)?, scratch(shape[dimension], |_| 0)?);
    for start in View::along(shape, (0..shape.len()).filter(|&axis| axis != dimension)) {
        order.iter_mut().zip(row.shifted(start)).for_each(|(slot, position)| *slot = position);
        merge_sort(&mut order, &mut spare, &mut precedes)?;
        for (out, input) in outs.iter_mut().zip(inputs) {
            out.copy(input, order.iter().copied().zip(row.shifted(start)));
        }
    }
    Ok(Writer::finish_all(outs))
}

/// A stable sort that, unlike the standard library's, accepts a comparator that fails or is not a valid order.
fn merge_sort(
    items: &mut [usize],
    spare: &mut [usize],
    precedes: &mut impl FnMut(usize, usize) -> Result<bool>,
) -> Result<()> {
    let (len, middle) = (items.len(), items.len() / 2);
    if len < 2 {
        return Ok(());
    }
    merge_sort(&mut items[..middle], spare, precedes)?;
    merge_sort(&mut items[middle..], spare, precedes)?;
    let (mut left, mut right) = (0, middle);
    for slot in &mut spare[..len] {
        let take_right = left == middle || (right < len && precedes(items[right], items[left])?);
        let next = if take_right { &mut right } else { &mut left };
        *slot = items[*next];
        *next += 1;
    }
    items.copy_from_slice(&spare[..len]);
    Ok(())
}

/// Takes the `k` largest elements of each row. Floats are compared by their total order, and the first of equal
/// elements wins.
pub(super) fn top_k(k: usize, x: &Tensor, types: &[TensorType]) -> Result<Vec<Tensor>> {
    let (codec, input, size) = (Codec::new(x.dtype()), Reader::new(x), x.shape()[x.shape().len() - 1]);
    let (mut outs, mut order) = (Writer::all(types)?, scratch(size, |index| index)?);
    for row in 0..x.ty().len() / size {
        order.sort_unstable_by_key(|&index| {
            (Reverse(codec.total_order(input.get(row * size + index))), index)
        });
        for (rank, &index) in order[..k].iter().enumerate() {
            outs[0].set(row * k + rank, input.get(row * size + index));
            outs[1].set(row * k + rank, index as Bits);
        }
    }
    Ok(Writer::finish_all(outs))
}
