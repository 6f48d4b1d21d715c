//! Sorts by a key become one library routine, the `top_k` of unsigned integers, with ordinary ops around it. Short rows
//! need not even that.

use super::elementwise;
use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;
use crate::passes::term::formula;

/// One of the keys that a comparator goes by.
struct Key {
    /// The key of one of the two elements, in the comparator's body.
    value: Value,
    compare_type: CompareType,
    is_ascending: bool,
}

/// Finds the sorts of which only slices near the start are read. Returns for the first result of each how far those reach.
pub(super) fn kept_prefixes(body: &Body) -> FxHashMap<Value, usize> {
    let mut reaches = FxHashMap::default();
    let readings = body.insts.iter().flat_map(|inst| inst.inputs().map(move |input| (input, Some(&inst.op))));
    for (value, reader) in readings.chain(body.results.iter().map(|&result| (result, None))) {
        let Some(Inst { op: Op::Sort { dimension, .. }, results, .. }) = body.definition(value) else {
            continue;
        };
        let limits = if let Some(Op::Slice { limits, .. }) = reader { limits } else { body.shape(value) };
        let reach = reaches.entry(results[0]).or_insert(1);
        *reach = limits[*dimension].max(*reach);
    }
    reaches.retain(|&first, _| body.tensor(first).len() > 0);
    reaches
}

/// Expands a sort whose comparator is `key(a) < key(b)` or `key(a) > key(b)`, with more keys to break ties. Only the first
/// `kept` elements along the axis are found, and the others are zeros.
pub(super) fn sort(
    b: &mut Builder,
    inputs: &[Value],
    axis: usize,
    comparator: &Region,
    kept: usize,
    machine: &MachineModel,
) -> Option<Values> {
    let keys = sort_keys(comparator)?;
    let mut key_function = (*comparator.body).clone();
    key_function.results = keys.iter().map(|key| key.value).collect();
    let key_function = Region { body: key_function.into(), captures: comparator.captures.clone() };

    let last = b.tensor(inputs[0]).rank() - 1;
    let to_last: Dims = (0..=last).filter(|&other| other != axis).chain([axis]).collect();
    let back = argsort(&to_last);
    let inputs: Vec<Value> = inputs.iter().map(|&input| b.transpose(input, &to_last)).collect();
    let shape = Dims::from(b.shape(inputs[0]));
    let arguments: Vec<Value> = inputs.iter().flat_map(|&input| [input, input]).collect();
    let columns = elementwise(b, &key_function, &arguments, &shape)?;
    // Each pass is stable, so the last key goes first.
    let mut order = None;
    for (number, (key, column)) in keys.iter().zip(columns).enumerate().rev() {
        let column = unsigned_keys(b, column, key.compare_type)?;
        let column = if key.is_ascending { b.unary(UnaryOp::Not, column) } else { column };
        let column = order.map_or(column, |order| b.take_along_axis(column, order, last));
        let k = if number == 0 { kept } else { shape[last] };
        let ranks = positions_of_largest(b, column, k, machine)?;
        order = Some(order.map_or(ranks, |order| b.take_along_axis(order, ranks, last)));
    }
    let order = order?;
    let permute = |&input: &Value| {
        let sorted = b.take_along_axis(input, order, last);
        let mut padding = vec![Padding::default(); shape.len()];
        padding[axis].high = (shape[last] - kept) as i64;
        let sorted = b.transpose(sorted, &back);
        if kept == shape[last] { sorted } else { b.pad_with_zeros(sorted, padding) }
    };
    Some(inputs.iter().map(permute).collect())
}

pub(super) fn top_k(b: &mut Builder, x: Value, k: usize, machine: &MachineModel) -> Option<Values> {
    let keys = unsigned_keys(b, x, CompareType::total(b.tensor(x).dtype))?;
    let order = positions_of_largest(b, keys, k, machine)?;
    Some([b.take_along_axis(x, order, b.shape(x).len() - 1), order].into_iter().collect())
}

/// Returns the positions of each row's `k` largest keys, largest first and ties in order. In a short row, a key's place is
/// the count of those that come before it. That has no branch to mispredict, and a native loop can contain it.
fn positions_of_largest(b: &mut Builder, keys: Value, k: usize, machine: &MachineModel) -> Option<Value> {
    let shape = Dims::from(b.shape(keys));
    let (&length, batch) = shape.split_last()?;
    if length > machine.counted_keys {
        return Some(b.try_emit(Op::TopK { k }, &[keys], Vec::new()).ok()?[1]);
    }
    let grid = |columns| TensorType::new(DType::I32, &[batch, &[length, columns]].concat());
    let [pairs, choices] = [length, k].map(|columns| b.iota(grid(columns), batch.len()));
    Some(formula(b, [keys, pairs, choices], |[keys, pairs, choices]| {
        let (own, other) = (keys.repeated_along(-2, pairs), keys.repeated_along(-1, pairs));
        let wins_ties = pairs.is(Direction::Lt, pairs.position(-1));
        let precedes = other.is(Direction::Gt, own) | (other.equals(own) & wins_ties);
        let places = precedes.like(pairs).total(-2);
        choices.only(places.repeated_along(-1, choices).equals(choices.position(-1))).total(-2)
    }))
}

/// Returns the keys of a comparator of the form `a0 < b0 | a0 == b0 & (a1 < b1 | ...)`, most significant first.
fn sort_keys(comparator: &Region) -> Option<Vec<Key>> {
    use Direction::{Eq, Gt, Lt};
    let body = &comparator.body;
    let (mut keys, mut decision) = (Vec::new(), body.results[0]);
    loop {
        let either = body.operands_of(decision, Op::Binary(BinaryOp::Or));
        let (precedes, tie) = either.map_or((decision, None), |either| (either[0], Some(either[1])));
        let Inst { op, operands: sides, .. } = body.definition(precedes)?;
        let Op::Compare { direction: direction @ (Lt | Gt), compare_type } = *op else { return None };
        let is_ascending = (direction == Lt) == mirrored(comparator, sides[0], sides[1])?;
        keys.push(Key { value: sides[0], compare_type, is_ascending });
        let Some(tie) = tie else { return Some(keys) };
        let &[equal, rest] = body.operands_of(tie, Op::Binary(BinaryOp::And))? else { return None };
        body.operands_of(equal, Op::Compare { direction: Eq, compare_type })
            .filter(|own| **own == **sides)?;
        decision = rest;
    }
}

/// Returns whether `x` reads the left side of a comparison, if `x` and `y` are the same function of its two sides.
fn mirrored(comparator: &Region, x: Value, y: Value) -> Option<bool> {
    const LEFT: u8 = 1;
    const RIGHT: u8 = 2;
    let body = &comparator.body;
    // Each value gets a number for its formula, which is the same for either side, and the set of sides that it reads.
    let mut facts = vec![(0, 0); body.value_count()];
    for (position, param) in body.params.iter().enumerate() {
        let is_argument = position < comparator.arguments().len();
        facts[param.index()] =
            if is_argument { (position / 2, [LEFT, RIGHT][position % 2]) } else { (position, 0) };
    }
    let mut formulas = FxHashMap::default();
    for inst in &body.insts {
        let (&[result], []) = (&inst.results[..], &inst.regions[..]) else { return None };
        let inputs: Vec<usize> = inst.operands.iter().map(|operand| facts[operand.index()].0).collect();
        let sides = inst.operands.iter().fold(0, |sides, operand| sides | facts[operand.index()].1);
        let fresh = body.params.len() + formulas.len();
        facts[result.index()] = (*formulas.entry((&inst.op, inputs)).or_insert(fresh), sides);
    }
    let (x, y) = (facts[x.index()], facts[y.index()]);
    (x.0 == y.0 && x.1 * y.1 == LEFT * RIGHT).then_some(x.1 == LEFT)
}

/// Returns `u32` or `u64` keys that are in the same order as the elements of `x`.
fn unsigned_keys(b: &mut Builder, mut x: Value, compare_type: CompareType) -> Option<Value> {
    // These have no integer of their width, or no sign bit.
    if matches!(b.tensor(x).dtype, DType::F6E2M3FN | DType::F6E3M2FN | DType::F8E8M0FNU) {
        x = b.convert(x, DType::F32);
    }
    let ty = b.tensor(x).clone();
    if ty.dtype.is_complex() {
        return None;
    }
    if compare_type == CompareType::Float {
        // The two zeros are equal, and this makes both positive.
        let zero = b.full(&ty, 0.0);
        x = b.binary(BinaryOp::Add, x, zero);
    }
    if matches!(ty.dtype.kind(), Kind::Signed | Kind::Float) {
        let (word, top) = (DType::of(Kind::Unsigned, ty.dtype.bits())?, ty.dtype.bits() - 1);
        let bits = b.bitcast(x, word);
        let sign = b.constant(Tensor::from_bits(word, 1 << top));
        let mut flip = b.broadcast(sign, &ty.shape, &[]);
        if ty.dtype.is_float() {
            let distance = b.full_like(bits, top as f64);
            let if_negative = b.binary(BinaryOp::ShiftRightArithmetic, bits, distance);
            flip = b.binary(BinaryOp::Or, flip, if_negative);
        }
        x = b.binary(BinaryOp::Xor, bits, flip);
    }
    Some(b.convert(x, if ty.dtype.bits() > 32 { DType::U64 } else { DType::U32 }))
}
