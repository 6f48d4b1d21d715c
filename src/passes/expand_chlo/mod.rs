//! Makes each op of `chlo`, which no portable artifact can hold, a composite of that name over plain StableHLO.
//!
//! XLA and Tracelo know these composites, and run the op itself. Other consumers run the decomposition, which
//! computes in double precision.
//!
//! ```mlir
//! %0 = chlo.erf %x    =>    %0 = stablehlo.composite "chlo.erf" %x {decomposition = @chlo.erf, version = 1 : i32}
//! ```

mod complex;

use super::term::{Term, formula};
use super::transform::function;
use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::reference::special::{self, Arithmetic};

pub(super) fn run(program: &Program) -> Result<Program> {
    let mut decompositions: FxHashMap<(Op, Vec<Type>), Arc<Body>> = FxHashMap::default();
    let is_wanted = |inst: &Inst| inst.op.name().starts_with("chlo.");
    replace_ops(program, is_wanted, |b, rewriter, inst| {
        let operands = rewriter.all(&inst.operands);
        let key = (inst.op.clone(), b.types(&operands));
        if !decompositions.contains_key(&key) {
            let body = function(key.1.clone(), |b, x| Ok(decompose(b, &inst.op, x)))?;
            decompositions.insert(key.clone(), super::run_on_body(&[super::Pass::Cse], &body.into())?);
        }
        let k =
            if let Op::TopK { k } = inst.op { Some(("k".into(), format!("{k} : i64").into())) } else { None };
        let composite = Composite::named(inst.op.name(), k.into_iter().collect(), 1);
        let results = b.emit_with(composite, &operands, vec![Region::closed(decompositions[&key].clone())]);
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })
}

fn decompose(b: &mut Builder, op: &Op, x: &[Value]) -> Values {
    let dtype = b.tensor(x[0]).dtype;
    let widen = |b: &mut Builder, x| b.convert(x, if dtype.is_complex() { DType::C128 } else { DType::F64 });
    let result = match *op {
        Op::TopK { k } => return top_k(b, x[0], k),
        Op::Binary(BinaryOp::NextAfter) => next_after(b, x[0], x[1]),
        Op::Unary(UnaryOp::Square) => b.binary(BinaryOp::Mul, x[0], x[0]),
        Op::Unary(op) => {
            let wide = widen(b, x[0]);
            formula(b, [wide], |[x]| match op {
                _ if dtype.is_complex() => complex::unary(op, x),
                UnaryOp::Conj => x,
                UnaryOp::IsInf => x.apply(UnaryOp::Abs).equals(f64::INFINITY),
                UnaryOp::IsPosInf => x.equals(f64::INFINITY),
                UnaryOp::IsNegInf => x.equals(f64::NEG_INFINITY),
                _ => special::unary(op, x).expect("a special function"),
            })
        }
        Op::Binary(op) => {
            let wide = [x[0], x[1]].map(|x| widen(b, x));
            formula(b, wide, |[x, y]| special::binary(op, x, y).expect("a special function"))
        }
        _ => unreachable!("{} is not in chlo", op.name()),
    };
    let is_test = b.tensor(result).dtype == DType::Bool;
    if is_test { result.into() } else { b.convert(result, dtype).into() }
}

impl Arithmetic for Term<'_> {
    // Many consumers predate `stablehlo.fma`.
    const IS_FUSED: bool = false;

    fn constant(self, value: f64) -> Self {
        Term::constant(self, value)
    }

    fn unary(self, op: UnaryOp) -> Self {
        self.apply(op)
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.with(op, other)
    }

    fn compare(self, direction: Direction, other: Self) -> Self {
        self.is(direction, other)
    }

    fn select(self, if_true: Self, if_false: Self) -> Self {
        if_false.unless(self, if_true)
    }

    fn fma(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    fn copysign(self, sign: Self) -> Self {
        // The reciprocal shows the sign of a zero.
        let size = self.apply(UnaryOp::Abs);
        size.unless((sign + 1.0 / sign).is(Direction::Lt, 0.0), -size)
    }
}

fn top_k(b: &mut Builder, x: Value, k: usize) -> Values {
    let ty = b.tensor(x).clone();
    let (dimension, mut order) = (ty.rank() - 1, Builder::default());
    let pairs =
        [ty.dtype, ty.dtype, DType::I32, DType::I32].map(|dtype| order.param(TensorType::scalar(dtype)));
    let compare_type = CompareType::total(ty.dtype);
    let is_first = order.emit(Op::Compare { direction: Direction::Gt, compare_type }, &pairs[..2]);
    let positions = b.iota(ty.with_dtype(DType::I32), dimension);
    let comparator = Region::closed(order.finish(&[is_first]));
    let sorted = b.emit_with(Op::Sort { dimension, is_stable: true }, &[x, positions], vec![comparator]);
    sorted.into_iter().map(|all| b.slice_axis(all, dimension, 0..k)).collect()
}

/// Neighbouring floats of one sign have neighbouring bits.
fn next_after(b: &mut Builder, x: Value, y: Value) -> Value {
    let dtype = b.tensor(x).dtype;
    let integer = DType::of(Kind::Unsigned, dtype.bits()).unwrap_or(DType::U8);
    let (bits, one) = (b.bitcast(x, integer), b.full(&b.tensor(x).with_dtype(integer), 1.0));
    let neighbours = [b.binary(BinaryOp::Add, bits, one), b.binary(BinaryOp::Sub, bits, one), one];
    let [larger, smaller, least] = neighbours.map(|bits| b.bitcast(bits, dtype));
    formula(b, [x, y, larger, smaller, least], |[x, y, larger, smaller, least]| {
        let grows = x.is(Direction::Lt, y).with(BinaryOp::Xor, x.is(Direction::Lt, 0.0));
        let from_zero = least.unless(y.is(Direction::Lt, 0.0), -least);
        let next = smaller.unless(grows, larger).unless(x.equals(0.0), from_zero).unless(x.equals(y), y);
        next.unless(x.is(Direction::Ne, x), x).unless(y.is(Direction::Ne, y), y)
    })
}
