//! Sorts by a key become one library routine, the `top_k` of unsigned integers, with ordinary ops around it.

use rustc_hash::FxHashMap;

use super::expand::elementwise;
use crate::ir::{
    BinaryOp, Builder, CompareType, DType, Dims, Direction, IndexingDims, Kind, Op, Region, Tensor, UnaryOp,
    Value, Values,
};
use crate::runtime::nest::is_native;

/// A sort whose comparator is `key(a) < key(b)` or `key(a) > key(b)`.
pub(super) fn sort(b: &mut Builder, inputs: &[Value], axis: usize, comparator: &Region) -> Option<Values> {
    let body = &comparator.body;
    let decision = body.definition(body.results[0])?;
    let Op::Compare { direction: direction @ (Direction::Lt | Direction::Gt), compare_type } = decision.op
    else {
        return None;
    };
    let first_is_left = mirrored(comparator, decision.operands[0], decision.operands[1])?;
    let mut key_function = (**body).clone();
    key_function.results = vec![decision.operands[0]];
    let key_function = Region { body: key_function.into(), captures: comparator.captures.clone() };

    let rank = b.tensor(inputs[0]).rank();
    let to_last: Dims = (0..rank).filter(|&other| other != axis).chain([axis]).collect();
    let back: Dims =
        (0..rank).map(|old| to_last.iter().position(|&axis| axis == old).expect("a permutation")).collect();
    let inputs: Vec<Value> = inputs.iter().map(|&input| b.transpose(input, &to_last)).collect();
    let shape = Dims::from(b.shape(inputs[0]));
    let arguments: Vec<Value> = inputs.iter().flat_map(|&input| [input, input]).collect();
    let keys = elementwise(b, &key_function, &arguments, &shape)?[0];
    let mut keys = unsigned_keys(b, keys, compare_type)?;
    if (direction == Direction::Lt) == first_is_left {
        keys = b.unary(UnaryOp::Not, keys);
    }
    let order = b.try_emit(Op::TopK { k: shape[rank - 1] }, &[keys], Vec::new()).ok()?[1];
    let permute = |&input: &Value| {
        let sorted = take(b, input, order);
        b.transpose(sorted, &back)
    };
    Some(inputs.iter().map(permute).collect())
}

pub(super) fn top_k(b: &mut Builder, x: Value, k: usize) -> Option<Values> {
    let dtype = b.tensor(x).dtype;
    let keys = unsigned_keys(
        b,
        x,
        if dtype.is_float() { CompareType::TotalOrder } else { CompareType::natural(dtype) },
    )?;
    let order = b.emit_with(Op::TopK { k }, &[keys], Vec::new())[1];
    Some([take(b, x, order), order].into_iter().collect())
}

/// If `x` and `y` are the same function of the two sides of a comparison: whether `x` is of the left.
fn mirrored(comparator: &Region, x: Value, y: Value) -> Option<bool> {
    const LEFT: u8 = 1;
    const RIGHT: u8 = 2;
    let body = &comparator.body;
    // For each value, a number for its formula, whichever side that reads, and the sides that it reads.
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

/// `u32` or `u64` keys in the same order.
fn unsigned_keys(b: &mut Builder, mut x: Value, compare_type: CompareType) -> Option<Value> {
    let ty = b.tensor(x).clone();
    if !is_native(ty.dtype) || ty.dtype.is_complex() || ty.len() == 0 {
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

/// The elements of each row of `x` at that row of `positions`.
fn take(b: &mut Builder, x: Value, positions: Value) -> Value {
    let last = b.tensor(x).rank() - 1;
    let (rows, along): (Dims, Dims) = ((0..last).collect(), [last].into_iter().collect());
    let dims = IndexingDims {
        window_dims: Dims::new(),
        collapsed_dims: along.clone(),
        operand_batching_dims: rows.clone(),
        indices_batching_dims: rows,
        index_map: along,
        index_vector_dim: last + 1,
    };
    b.emit(
        Op::Gather {
            dims: dims.into(),
            slice_sizes: Dims::from_elem(1, last + 1),
            indices_are_sorted: false,
        },
        &[x, positions],
    )
}
