//! Finds the product of a masked softmax, and writes it again for a window of its keys.

use super::window::{Window, filled};
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::Factors;
use crate::passes::softmax::Softmax;
use tracelo_runtime::tensor::Codec;

/// A mask must give a score below this. Even in `f64`, the exponential of half of it is zero.
const HIGHEST_HIDDEN_SCORE: f64 = -4000.0;
/// A bias of at most this hides its key, unless the score is itself at the edge of overflow.
const HIGHEST_HIDING_BIAS: f64 = f32::MIN as f64 / 4.0;
/// At most this many ops before the scores or the values are computed inside the window.
const DEEPEST: usize = 24;
/// This many ops are searched for the axes along which a mask repeats.
const DEEPEST_IN_A_MASK: usize = 8;

pub(super) struct Attention<'a> {
    body: &'a Body,
    product: &'a Inst,
    /// The axis of keys in each of the product's operands.
    axes: [usize; 2],
    pub keys: usize,
    /// How many rows of weights meet each matrix of values.
    pub queries: usize,
    pub softmax: Softmax,
    quotient: Value,
    /// The values from the masked scores to the product, each with the count of readers that it has among those ops.
    inner: Vec<(Value, usize)>,
    /// The mask before it is broadcast.
    pub mask: Tracked,
    pub hiding: Hiding,
}

/// How a mask hides a key.
#[derive(Clone, Copy)]
pub(super) enum Hiding {
    /// Where it is `is_hidden`, a `select` gives this score.
    Select { is_hidden: bool, score: f64 },
    /// It is a bias, which hides a key where it is at most this.
    Bias(f64),
}

/// An array, and where it has some axes of the scores.
#[derive(Clone)]
pub(super) struct Tracked {
    pub value: Value,
    pub keys: usize,
    /// The other axes whose sizes vary, each with its size.
    pub varying: Vec<(usize, Size)>,
}

/// Returns the axis of each operand that an axis of the result follows element by element, if the op works that way.
fn operand_axes(body: &Body, inst: &Inst, axis: usize) -> Option<Vec<Option<usize>>> {
    let factors = Factors::of(body, inst);
    let factor = factors.results[0][axis]?;
    let is_blockwise = factors.is_blockwise(body, inst, factor, body.shape(inst.results[0])[axis]);
    is_blockwise
        .then(|| factors.operands.iter().map(|it| it.iter().position(|&own| own == Some(factor))).collect())
}

/// Whether an array is known to repeat itself along an axis, as a mask does along the heads.
fn repeats_along(body: &Body, value: Value, axis: usize, depth: usize) -> bool {
    body.definition(value).filter(|_| depth > 0).is_some_and(|inst| match &inst.op {
        Op::Constant(literal) => literal.as_splat().is_some(),
        Op::Iota { dimension, .. } => *dimension != axis,
        op if op.is_elementwise() || op.is_view() => operand_axes(body, inst, axis).is_some_and(|axes| {
            let repeats = |(&operand, axis): (_, Option<_>)| {
                axis.is_none_or(|it| repeats_along(body, operand, it, depth - 1))
            };
            inst.operands.iter().zip(axes).all(repeats)
        }),
        _ => false,
    })
}

impl Tracked {
    /// Returns the shape of the array without its repetitions along the static axes other than the keys.
    pub fn distinct_shape(&self, body: &Body) -> Dims {
        let is_free = |axis: usize| axis != self.keys && self.varying.iter().all(|it| it.0 != axis);
        let repeats = |axis: usize| is_free(axis) && repeats_along(body, self.value, axis, DEEPEST_IN_A_MASK);
        let extents = body.shape(self.value).iter().enumerate();
        extents.map(|(axis, &extent)| if repeats(axis) { extent.min(1) } else { extent }).collect()
    }

    /// Returns the array that this one rearranges, or converts from one float to another.
    fn source(&self, body: &Body) -> Option<Self> {
        let inst = body.definition(self.value)?;
        let is_copy = match inst.op {
            Op::Convert(to) => {
                to.is_float() && to.bits() >= 16 && body.tensor(inst.operands[0]).dtype.is_float()
            }
            ref op => matches!(op, Op::Reshape { .. } | Op::Transpose { .. } | Op::BroadcastInDim { .. }),
        };
        let along = |axis: usize| Some(operand_axes(body, is_copy.then_some(inst)?, axis)?[0]);
        let (keys, mut varying) = (along(self.keys)??, Vec::new());
        for (axis, size) in &self.varying {
            varying.extend(along(*axis)?.map(|axis| (axis, size.clone())));
        }
        Some(Self { value: inst.operands[0], keys, varying })
    }

    fn sources(self, body: &Body) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |it| it.source(body))
    }
}

impl<'a> Attention<'a> {
    pub fn of(body: &'a Body, product: &'a Inst) -> Option<Self> {
        let Op::DotGeneral(dot) = &product.op else { return None };
        let (&[left], &[right]) = (&dot.lhs_contracting[..], &dot.rhs_contracting[..]) else { return None };
        (0..2).find_map(|side| Self::with_weights_on(body, product, [left, right], side))
    }

    fn with_weights_on(body: &'a Body, product: &'a Inst, axes: [usize; 2], side: usize) -> Option<Self> {
        let mut inner = Vec::new();
        let weights = Tracked { value: product.operands[side], keys: axes[side], varying: Vec::new() };
        let as_softmax = |it: Tracked| Some((Softmax::of(body, it.value)?, it));
        let (softmax, quotient) =
            weights.sources(body).inspect(|it| inner.push((it.value, 1))).find_map(as_softmax)?;
        let (ty, exponent) =
            (body.tensor(softmax.scores), body.definition(softmax.exponentials)?.operands[0]);
        (quotient.keys + 1 == ty.rank() && ty.dtype.is_float() && ty.dtype.bits() >= 16).then_some(())?;
        inner.extend([(softmax.exponentials, 2), (exponent, 1)]);

        let scores = Tracked { value: softmax.scores, keys: quotient.keys, varying: softmax.varying.clone() };
        let count = |it: &Tracked| (it.value, if it.value == softmax.scores { 2 } else { 1 });
        let masked = scores.sources(body).inspect(|it| inner.push(count(it))).last()?;
        let (mask, hiding) = mask_of(body, &masked)?;
        let keys = ty.shape[quotient.keys];
        let Op::DotGeneral(dot) = &product.op else { return None };
        let shape = body.shape(product.operands[side]);
        let free = if side == 0 { dot.lhs_free(shape.len()) } else { dot.rhs_free(shape.len()) };
        let queries = free.iter().map(|&axis| shape[axis]).product();
        Some(Self {
            body,
            product,
            axes,
            keys,
            queries,
            softmax,
            quotient: quotient.value,
            inner,
            mask,
            hiding,
        })
    }

    pub fn is_private(&self, readers: &[usize]) -> bool {
        self.inner.iter().all(|&(value, count)| readers[value.index()] == count)
    }

    /// Returns a body that gives the product for the keys in the window, or for all, and whether all the others have no weight in it.
    /// The values are what its parameters stand for.
    pub fn within(&self, window: Option<&Window>, readers: &[usize]) -> (Body, Vec<Value>) {
        let along = |axis: usize| window.map(|it| (axis, it.size()));
        let (b, leaves, written) =
            (Builder::at(self.product.location.clone()), Vec::new(), FxHashMap::default());
        let mut writer = Writer { body: self.body, readers, window, b, leaves, written };
        let (shape, last) = (self.body.shape(self.quotient), self.body.shape(self.quotient).len() - 1);
        let scores =
            writer.copy(self.softmax.scores, last, DEEPEST).expect("the scores are a select or a sum");
        let b = &mut writer.b;
        let of_rows = |b: &mut Builder, op: BinaryOp, x: Value, neutral: f64| {
            let x = filled(b, x, along(last).as_slice(), neutral);
            let reduced = b.reduce_from(op, x, neutral, &[last]);
            (reduced, b.broadcast(reduced, shape, &(0..last).collect_vec()))
        };
        let (maxima, repeated) = of_rows(b, BinaryOp::Max, scores, f64::NEG_INFINITY);
        let exponents = b.binary(BinaryOp::Sub, scores, repeated);
        let exponentials = b.unary(UnaryOp::Exp, exponents);
        let sums = of_rows(b, BinaryOp::Add, exponentials, 0.0).1;
        let weights = b.binary(BinaryOp::Div, exponentials, sums);
        writer.written.insert((self.quotient, Some(last)), weights);

        let operands = [0, 1].map(|side| {
            let operand = writer.provide(self.product.operands[side], Some(self.axes[side]), DEEPEST);
            filled(&mut writer.b, operand, along(self.axes[side]).as_slice(), 0.0)
        });
        let b = &mut writer.b;
        let product = b.emit(self.product.op.clone(), &operands);
        let (Hiding::Select { score, .. } | Hiding::Bias(score)) = self.hiding;
        let floor = b.full_like(maxima, score / 2.0);
        let is_above = b.compare(Direction::Gt, maxima, floor);
        let is_above = filled(b, is_above, &self.softmax.varying, 1.0);
        let is_exact = b.reduce_from(BinaryOp::And, is_above, 1.0, &(0..last).collect_vec());
        (writer.b.finish(&[product, is_exact]), writer.leaves)
    }
}

fn mask_of(body: &Body, scores: &Tracked) -> Option<(Tracked, Hiding)> {
    let (inst, ty) = (body.definition(scores.value)?, body.tensor(scores.value));
    let origin = |value: Value| Tracked { value, ..scores.clone() }.sources(body).last().expect("it is one");
    match (&inst.op, &inst.operands[..]) {
        (Op::Select, &[mask, on_true, on_false]) if body.shape(mask) == &ty.shape[..] => {
            [(true, on_true), (false, on_false)].into_iter().find_map(|(is_hidden, fill)| {
                let score = Codec::new(ty.dtype).real(body.splat(fill)?.bits_at(0));
                (score <= HIGHEST_HIDDEN_SCORE).then(|| (origin(mask), Hiding::Select { is_hidden, score }))
            })
        }
        // A bias that is no mask would be searched in vain, so it must look like one.
        (Op::Binary(BinaryOp::Add), operands) => operands.iter().map(|&it| origin(it)).find_map(|bias| {
            let own = body.tensor(bias.value);
            let is_chosen = |inst: &Inst| matches!(inst.op, Op::Select | Op::Binary(BinaryOp::Mul));
            let is_mask = own.len() < ty.len() && body.definition(bias.value).is_none_or(is_chosen);
            let is_wide = |dtype: DType| matches!(dtype, DType::BF16 | DType::F32 | DType::F64);
            (is_mask && is_wide(own.dtype) && is_wide(ty.dtype))
                .then_some((bias, Hiding::Bias(HIGHEST_HIDING_BIAS)))
        }),
        _ => None,
    }
}

/// Copies ops so that their axis of keys starts at the window. The planner then computes only the window's part of each.
struct Writer<'a> {
    body: &'a Body,
    readers: &'a [usize],
    window: Option<&'a Window>,
    b: Builder,
    leaves: Vec<Value>,
    written: FxHashMap<(Value, Option<usize>), Value>,
}

impl Writer<'_> {
    fn provide(&mut self, value: Value, keys: Option<usize>, depth: usize) -> Value {
        if let Some(&known) = self.written.get(&(value, keys)) {
            return known;
        }
        let body = self.body;
        let is_cheap = |inst: &Inst| inst.op.is_view() || self.readers[value.index()] == 1;
        let new = match keys {
            _ if body.splat(value).is_some() => {
                self.b.constant(body.literal(value).expect("a splat").clone())
            }
            Some(axis) => {
                let is_copied = depth > 0 && body.definition(value).is_some_and(is_cheap);
                is_copied.then(|| self.copy(value, axis, depth - 1)).flatten().unwrap_or_else(|| {
                    let whole = self.provide(value, None, 0);
                    self.window.map_or(whole, |it| it.shifted(&mut self.b, whole, axis))
                })
            }
            None => self.b.param(body.ty(*self.leaves.push_mut(value)).clone()),
        };
        *self.written.entry((value, keys)).or_insert(new)
    }

    fn copy(&mut self, value: Value, axis: usize, depth: usize) -> Option<Value> {
        let is_understood = |inst: &&Inst| {
            inst.op.is_elementwise()
                || inst.op.is_view()
                || matches!(inst.op, Op::DotGeneral(_) | Op::DynamicSlice { .. })
        };
        let inst = self.body.definition(value).filter(is_understood)?;
        let axes = operand_axes(self.body, inst, axis)?;
        let operands =
            inst.operands.iter().zip(axes).map(|(&it, axis)| self.provide(it, axis, depth)).collect_vec();
        self.b.location = inst.location.clone();
        Some(self.b.emit(inst.op.clone(), &operands))
    }
}
