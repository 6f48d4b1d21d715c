//! Finds the product of a masked softmax, and writes it again for a window of its keys.

use super::window::{Run, filled};
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::Factors;
use crate::passes::softmax::{Softmax, without_fill};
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
    /// The product's operands without the zeros in their padding, and the axis of keys in each.
    operands: [(Value, usize); 2],
    /// Which of them is the weights.
    side: usize,
    /// The most keys that there can be.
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

/// An axis of queries whose size varies, and along which the mask does not repeat.
pub(super) struct Queries {
    pub size: Size,
    /// Its place in the scores, in the weights as the product takes them, in the mask and in the product.
    in_scores: usize,
    in_weights: usize,
    pub in_mask: usize,
    pub in_product: usize,
    /// The size of each axis of the product.
    pub product: Vec<Size>,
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
        let [left, right] = [0, 1].map(|it| without_fill(body, product.operands[it], axes[it], 0.0));
        let operands = [(left.0, axes[0]), (right.0, axes[1])];
        inner.extend(left.1.varies().then_some((product.operands[side], 1)));
        let weights = Tracked { value: operands[side].0, keys: axes[side], varying: Vec::new() };
        let as_softmax = |it: Tracked| Some((Softmax::of(body, it.value)?, it));
        let (softmax, quotient) =
            weights.sources(body).inspect(|it| inner.push((it.value, 1))).find_map(as_softmax)?;
        let (ty, exponent) =
            (body.tensor(softmax.scores), body.definition(softmax.exponentials)?.operands[0]);
        (quotient.keys + 1 == ty.rank() && ty.dtype.is_float() && ty.dtype.bits() >= 16).then_some(())?;
        (left.1 == softmax.length && right.1 == softmax.length).then_some(())?;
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
            operands,
            side,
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

    /// Returns the longest axis of queries whose size varies, unless the mask is the same all along it.
    pub fn varying_queries(&self) -> Option<Queries> {
        let (body, (weights, keys)) = (self.body, self.operands[self.side]);
        let only = |value: Value, keys: usize, axis: usize| Tracked {
            value,
            keys,
            varying: vec![(axis, Size::ZERO)],
        };
        let mut product = body.shape(self.product.result()).iter().map(|&it| Size::from(it)).collect_vec();
        let (mut found, mut count) = (Vec::new(), 0);
        for (in_product, size) in product.iter_mut().enumerate() {
            let Some(in_weights) = operand_axes(body, self.product, in_product)?[self.side] else { continue };
            let quotient = only(weights, keys, in_weights).sources(body).find(|it| it.value == self.quotient);
            let Some(&(in_scores, _)) = quotient.as_ref().and_then(|it| it.varying.first()) else { continue };
            let Some((_, own)) = self.softmax.varying.iter().find(|it| it.0 == in_scores) else { continue };
            (*size, count) = (own.clone(), count + 1);
            let is_free = operand_axes(body, self.product, in_product)?[1 - self.side].is_none();
            let masked = only(self.softmax.scores, body.shape(self.quotient).len() - 1, in_scores)
                .sources(body)
                .last()?;
            let mask =
                mask_of(body, &masked).map(|it| it.0).filter(|it| is_free && it.value == self.mask.value);
            let in_mask = mask.and_then(|it| Some(it.varying.first()?.0));
            let in_mask =
                in_mask.filter(|&axis| !repeats_along(body, self.mask.value, axis, DEEPEST_IN_A_MASK));
            found.extend(in_mask.map(|in_mask| (own.clone(), in_scores, in_weights, in_mask, in_product)));
        }
        let (size, in_scores, in_weights, in_mask, in_product) =
            found.into_iter().max_by_key(|it| it.0.most())?;
        (count == self.softmax.varying.len()).then_some(Queries {
            size,
            in_scores,
            in_weights,
            in_mask,
            in_product,
            product,
        })
    }

    /// Returns a body that gives the product for a run of the keys and one of the queries, or for all, and whether the other keys
    /// have no weight in it. The values are what its parameters stand for.
    pub fn within(
        &self,
        keys: Option<&Run>,
        queries: Option<(&Queries, &Run)>,
        readers: &[usize],
    ) -> (Body, Vec<Value>) {
        let length = keys.map_or(&self.softmax.length, |run| &run.size);
        let along = |axis: usize| length.varies().then(|| (axis, length.clone()));
        let (b, leaves, written) =
            (Builder::at(self.product.location.clone()), Vec::new(), FxHashMap::default());
        let runs = [keys, queries.map(|it| it.1)];
        let mut writer = Writer { body: self.body, readers, runs, b, leaves, written };
        let (shape, last) = (self.body.shape(self.quotient), self.body.shape(self.quotient).len() - 1);
        let in_scores = [Some(last), queries.map(|it| it.0.in_scores)];
        let scores =
            writer.copy(self.softmax.scores, in_scores, DEEPEST).expect("the scores are a select or a sum");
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
        writer.written.insert((self.quotient, in_scores), weights);

        let operands = [0, 1].map(|side| {
            let ((operand, axis), rows) = (self.operands[side], queries.filter(|_| side == self.side));
            let operand = writer.provide(operand, [Some(axis), rows.map(|it| it.0.in_weights)], DEEPEST);
            filled(&mut writer.b, operand, along(axis).as_slice(), 0.0)
        });
        let b = &mut writer.b;
        let product = b.emit(self.product.op.clone(), &operands);
        let (Hiding::Select { score, .. } | Hiding::Bias(score)) = self.hiding;
        let floor = b.full_like(maxima, score / 2.0);
        let is_above = b.compare(Direction::Gt, maxima, floor);
        let rows = queries
            .map_or(self.softmax.varying.clone(), |(it, run)| run.among(&self.softmax.varying, it.in_scores));
        let is_above = filled(b, is_above, &rows, 1.0);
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

/// Where an array has its axis of keys, and its axis of queries.
type Axes = [Option<usize>; 2];

/// Copies ops so that their keys and their queries start at the runs. The planner then computes only that part of each.
struct Writer<'a> {
    body: &'a Body,
    readers: &'a [usize],
    runs: [Option<&'a Run>; 2],
    b: Builder,
    leaves: Vec<Value>,
    written: FxHashMap<(Value, Axes), Value>,
}

impl Writer<'_> {
    fn provide(&mut self, value: Value, axes: Axes, depth: usize) -> Value {
        if let Some(&known) = self.written.get(&(value, axes)) {
            return known;
        }
        let body = self.body;
        let is_cheap = |inst: &Inst| inst.op.is_view() || self.readers[value.index()] == 1;
        let new = match (body.splat(value), axes) {
            (Some(_), _) => self.b.constant(body.literal(value).expect("a splat").clone()),
            (None, [None, None]) => self.b.param(body.ty(*self.leaves.push_mut(value)).clone()),
            (None, [keys, _]) => {
                let is_copied = depth > 0
                    && body
                        .definition(value)
                        .is_some_and(|it| is_cheap(it) && (keys.is_some() || it.op.is_view()));
                is_copied.then(|| self.copy(value, axes, depth - 1)).flatten().unwrap_or_else(|| {
                    let whole = self.provide(value, [None; 2], 0);
                    let runs = self.runs.into_iter().zip(axes).filter_map(|(run, axis)| run.zip(axis));
                    runs.fold(whole, |x, (run, axis)| run.shifted(&mut self.b, x, axis))
                })
            }
        };
        *self.written.entry((value, axes)).or_insert(new)
    }

    fn copy(&mut self, value: Value, axes: Axes, depth: usize) -> Option<Value> {
        let is_understood = |inst: &&Inst| {
            inst.op.is_elementwise()
                || inst.op.is_view()
                || matches!(inst.op, Op::DotGeneral(_) | Op::DynamicSlice { .. })
        };
        let inst = self.body.definition(value).filter(is_understood)?;
        let of_operands = |axis: Option<usize>| {
            axis.map_or(Some(vec![None; inst.operands.len()]), |it| operand_axes(self.body, inst, it))
        };
        let (keys, queries) = (of_operands(axes[0])?, of_operands(axes[1])?);
        let operands = itertools::izip!(&inst.operands, keys, queries);
        let operands =
            operands.map(|(&it, keys, queries)| self.provide(it, [keys, queries], depth)).collect_vec();
        self.b.location = inst.location.clone();
        Some(self.b.emit(inst.op.clone(), &operands))
    }
}
