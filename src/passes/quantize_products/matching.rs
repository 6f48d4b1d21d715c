//! Decides whether a product or a convolution becomes a quantized product, and of which kind.

use num_integer::gcd;
use tracelo_runtime::execute::routines::{Activations, CHUNK};

use super::dequantized::{Dequantized, Facts, Integers, Narrow};
use super::views::{Arrangement, Viewed};
use super::weights::Weights;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::passes::Context;
use crate::passes::stacked_weights::KnownWeights;

/// No deeper sum of products of differences of bytes is sure to fit an `i32`.
const DEEPEST: usize = 1 << 15;
/// Each tap of a convolution is copied by a kernel of its own, which this bounds.
const MOST_TAPS: usize = 49;

const DECLINED: &str = "no quantized product";

/// A product whose weights have been recognized.
pub(super) struct Match<'a> {
    pub weights: Weights,
    /// Whether the weights are the first operand.
    pub is_swapped: bool,
    /// The other operand. That of a convolution is arranged with its features last, and then cut into patches.
    pub input: Value,
    pub arrangement: Arrangement,
    pub convolution: Option<&'a Convolution>,
    pub rows: Rows,
}

pub(super) enum Rows {
    Floats,
    /// Each sum is one of integers, which the scales of its row and its column then multiply.
    Integers {
        values: Integers,
        zeros: Option<Integers>,
        scales: [Option<Viewed>; 2],
    },
    /// Each group's sum is scaled by itself.
    Scaled {
        values: Integers,
        scale: Option<Viewed>,
    },
}

impl Rows {
    pub fn activations(&self) -> Activations {
        match self {
            Self::Floats => Activations::Floats,
            Self::Integers { .. } => Activations::Integers,
            Self::Scaled { .. } => Activations::Scaled,
        }
    }
}

/// Returns the number nearest to zero whose distances from the integers all fit an `i8`.
pub(super) fn centre(values: &Integers) -> i64 {
    let [low, high] = values.shifted();
    0.clamp(high - i64::from(i8::MAX), low - i64::from(i8::MIN))
}

fn is_plain_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::BF16 | DType::F16)
}

impl<'a> Match<'a> {
    pub fn of(facts: &Facts, known: &KnownWeights, inst: &'a Inst, context: &Context) -> Option<Self> {
        let (body, machine) = (facts.body, &context.machine);
        inst.op.is_product().then_some(())?;
        let is_swapped = matches!(inst.op, Op::DotGeneral(_)) && !known.contains(inst.operands[1]);
        let [input, mut weights] =
            [usize::from(is_swapped), usize::from(!is_swapped)].map(|it| inst.operands[it]);
        let result = body.tensor(inst.result());
        (known.contains(weights)
            && !known.contains(input)
            && result.len() > 0
            && body.tensor(input).len() > 0)
            .then_some(())?;
        let ([arrangement, mut of_weights], convolution) = arrangements(body, inst, is_swapped);
        // `assign-layouts` has put a barrier behind each operand of a convolution that it has transposed.
        let unstored = |value: Value| match body.operands_of(value, Op::OptimizationBarrier) {
            Some(&[transposed]) if convolution.is_some() => transposed,
            _ => value,
        };
        weights = of_weights.absorb_transpositions(body, unstored(weights));
        let parts =
            facts.dequantized(weights, result.dtype).filter(|it| !facts.is_stored_wide(it.narrow.array()));
        let is_spelled = (
            parts.is_some() || known.is_weight(weights),
            "its weights are not `(integers - zeros) * scales + offsets`",
        );
        explain::all_hold(&inst.location, DECLINED, [is_spelled]);
        let parts = parts?;

        let (stored, group) = (parts.narrow.array().source, facts.group(&parts, &of_weights));
        let is_pair_of_bf16 = inst.operands.iter().all(|&it| body.tensor(it).dtype == DType::BF16);
        let layer = known.layer(weights)?;
        let mut it = Self {
            weights: Weights { parts, arrangement: of_weights, group, layer },
            is_swapped,
            input,
            arrangement,
            convolution,
            rows: Rows::Floats,
        };
        let ([columns, depth], is_integer) = (it.weights.extents(body), it.weights.parts.is_integer());
        let bytes = columns * depth * size_of::<f32>();
        if let Some(input) = facts.dequantized(unstored(input), result.dtype).filter(|_| is_integer) {
            it.take_integers(facts, input);
        }
        let has_types = match it.rows {
            Rows::Floats => is_plain_float(body.tensor(input).dtype) && is_plain_float(result.dtype),
            Rows::Scaled { .. } => is_plain_float(result.dtype),
            Rows::Integers { .. } => {
                is_plain_float(result.dtype) || inst.values().all(|it| body.tensor(it).dtype.is_integer())
            }
        };
        let is_plain_convolution = |conv: &Convolution| {
            conv.feature_group_count * conv.batch_group_count == 1
                && conv.window.iter().all(|axis| axis.base_dilation == 1 && !axis.reversed)
                && conv.window.iter().map(|axis| axis.size).product::<usize>() <= MOST_TAPS
                && body.shape(input)[conv.input.feature] >= machine.bordered_features
        };
        let conditions = [
            (
                !matches!(&inst.op, Op::DotGeneral(dot) if !dot.lhs_batching.is_empty()),
                "it has a batch of weights",
            ),
            (has_types, "it is not of 8-bit integers, f32, bf16 or f16"),
            (body.tensor(stored).len() >= columns * depth, "its weights repeat themselves"),
            (is_integer || known.is_weight(stored), "its weights are computed in a narrow float"),
            (
                is_integer || !(is_pair_of_bf16 && context.multiplies_bf16_pairs),
                "it multiplies pairs of bf16",
            ),
            (
                group == depth || group.is_multiple_of(CHUNK),
                "no broadcast shows its groups to be multiples of 16 weights",
            ),
            ((machine.long_axis..=DEEPEST).contains(&depth), "it is too shallow or too deep"),
            (
                columns >= machine.panel_columns && bytes >= machine.panel_weight_bytes,
                "its weights are too small",
            ),
            (result.len() > columns || bytes >= machine.single_row_weight_bytes, "it has only one row"),
            (convolution.is_none() || is_integer, "the matrix routine widens a convolution's floats itself"),
            (
                convolution.is_none_or(is_plain_convolution),
                "it has groups, holes, too many taps or too few features",
            ),
        ];
        explain::all_hold(&inst.location, DECLINED, conditions).then_some(it)
    }

    /// Multiplies the input's integers instead of its floats, if its scales and zero points allow that.
    fn take_integers(&mut self, facts: &Facts, input: Dequantized) {
        let [_, depth] = self.weights.extents(facts.body);
        let group = match self.convolution {
            // A patch has one scale only if its image has.
            Some(conv) => {
                let image = Arrangement::new(&[conv.input.batch], &self.arrangement.order[1..]);
                let is_uniform = facts.group(&input, &image) == image.shape(facts.body.shape(self.input))[1];
                let is_padded = conv.window.iter().any(|axis| axis.low > 0 || axis.high > 0);
                let holds_zero = |it: &Integers| i8::try_from(-centre(it)).is_ok();
                let can_be_padded =
                    matches!(&input.narrow, Narrow::Integers { values, zeros: None } if holds_zero(values));
                if is_uniform && (can_be_padded || !is_padded) { depth } else { return }
            }
            None => facts.group(&input, &self.arrangement),
        };
        let Dequantized { narrow: Narrow::Integers { values, zeros }, scale, offset: None } = input else {
            return;
        };
        let (group, own) = (gcd(group, self.weights.group), &mut self.weights);
        if group == depth && own.parts.offset.is_none() {
            self.rows = Rows::Integers { values, zeros, scales: [scale, own.parts.scale.take()] };
        } else if (group == depth || group.is_multiple_of(CHUNK)) && zeros.is_none() && centre(&values) == 0 {
            (self.rows, own.group) = (Rows::Scaled { values, scale }, group);
        }
    }
}

/// Returns how the input and the weights are taken as matrices. A product's terms go in the order in which the weights have them.
fn arrangements<'a>(
    body: &Body,
    inst: &'a Inst,
    is_swapped: bool,
) -> ([Arrangement; 2], Option<&'a Convolution>) {
    match &inst.op {
        Op::Convolution(conv) => {
            let input =
                Arrangement::new(&prefixed(conv.input.batch, &conv.input.spatial), &[conv.input.feature]);
            let kernel = Arrangement::new(
                &[conv.kernel.batch],
                &[&conv.kernel.spatial[..], &[conv.kernel.feature]].concat(),
            );
            ([input, kernel], Some(conv))
        }
        Op::DotGeneral(dot) => {
            let contracted = [&dot.lhs_contracting, &dot.rhs_contracting];
            let order = argsort(contracted[usize::from(!is_swapped)]);
            let of_side = |side: usize| {
                let free = (0..body.shape(inst.operands[side]).len())
                    .filter(|axis| !contracted[side].contains(axis));
                Arrangement::new(&free.collect_vec(), &permuted::<_, Dims>(contracted[side], &order))
            };
            ([usize::from(is_swapped), usize::from(!is_swapped)].map(of_side), None)
        }
        _ => unreachable!("not a product"),
    }
}
