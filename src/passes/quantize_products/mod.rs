//! Makes one quantized product of each product or convolution whose constant weights are narrow, however their decoding is spelled.
//! Fusible dtypes and `!quant.uniform` have become such spellings by now.
//!
//! ```mlir
//! %0 = convert %bytes : i8 -> f32            %panels = composite "tracelo.pack_panels" %bytes, %scales
//! %1 = multiply %0, (broadcast %scales)  =>  %2 = composite "tracelo.quantized_dot" %panels, %x
//! %2 = dot_general %x, %1
//! ```
//!
//! If the other operand is spelled so too, integers are multiplied. Nothing is rounded that the program does not round.
//! `precompute-panels` then evaluates the packing, with all that leads up to it.

mod dequantized;
mod emitting;
mod matching;
mod panels;
mod product;
mod ranges;
mod rounding;
mod views;
mod weights;

pub(crate) use emitting::patches;
pub(super) use panels::{is_packing, unpacked_values};
pub(crate) use product::QuantizedDot;
pub(crate) use rounding::{LEAST_GROUP, rounded};

use self::dequantized::Facts;
use self::emitting::Emitter;
use self::matching::{Match, Rows};
use super::Context;
use super::stacked_weights::KnownWeights;
use super::walk::rewrite_functions;
use crate::common::*;
use crate::explain;
use crate::ir::*;

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Products,
    RoundedInputs,
}

pub(super) fn run(program: &Program, context: &Context) -> Result<Program> {
    rewrite_functions(program, |body| rewritten(body, context, Goal::Products))
}

pub(super) fn round_activations(program: &Program, context: &Context) -> Result<Program> {
    rewrite_functions(program, |body| rewritten(body, context, Goal::RoundedInputs))
}

fn rewritten(body: &Arc<Body>, context: &Context, goal: Goal) -> Result<Arc<Body>> {
    if body.find_op(Op::is_data).is_none() || body.find_op(Op::is_product).is_none() {
        return Ok(body.clone());
    }
    let (facts, known) = (Facts::of(body), KnownWeights::of(body, []));
    let matches = body
        .insts
        .iter()
        .filter_map(|inst| Some((*inst.results.first()?, Match::of(&facts, &known, inst, context)?)));
    let matches: std::collections::BTreeMap<usize, Match> =
        matches.map(|(result, it)| (result.index(), it)).collect();
    let mut emitter =
        Emitter { facts: &facts, panels: FxHashMap::default(), decompositions: FxHashMap::default() };
    let rewritten = body.rewrite(|out, rewriter, inst| {
        if inst.op.is_control_flow() {
            let regions =
                inst.regions.iter().map(|region| with_own_weights(region, &facts, &known, context, goal));
            let recaptured = |it: Region| Region { captures: rewriter.all(&it.captures).to_vec(), ..it };
            let regions = regions.map_ok(recaptured).try_collect()?;
            return Ok::<_, Error>(Some(rewriter.copy_with(out, inst, regions)));
        }
        let result = match (inst.results.first().and_then(|it| matches.get(&it.index())), goal) {
            (Some(it), Goal::Products) => Some(emitter.product(out, rewriter, inst, it)?),
            (None, Goal::Products) => {
                emitter.gather(out, rewriter, inst, matches.values().map(|it| &it.weights))?
            }
            (Some(it), Goal::RoundedInputs) => with_rounded_input(out, rewriter, inst, it)?,
            (None, Goal::RoundedInputs) => None,
        };
        Ok(result.map(Values::from))
    })?;
    Ok(remove_dead_code(rewritten).into())
}

/// Rewrites a region. Weights that are decoded before it are decoded in it instead, if that lets its products take them all.
fn with_own_weights(
    region: &Region,
    facts: &Facts,
    known: &KnownWeights,
    context: &Context,
    goal: Goal,
) -> Result<Region> {
    let (outer, body) = (facts.body, &region.body);
    let is_decoded = |it: Value| {
        known.layer(it) == Some(None)
            && outer.literal(it).is_none()
            && outer.ty(it).as_tensor().is_some_and(|ty| {
                ty.bytes() >= context.machine.panel_weight_bytes && facts.dequantized(it, ty.dtype).is_some()
            })
    };
    let decoded =
        region.captures.iter().copied().filter(|&it| known.contains(it) && is_decoded(it)).collect_vec();
    if !decoded.is_empty() {
        let mut b = Builder::default();
        let mut arguments = b.params(body.types(&body.params));
        for (argument, capture) in
            arguments.iter_mut().rev().zip(region.captures.iter().rev()).filter(|it| decoded.contains(it.1))
        {
            let (computation, leaves) = outer.computing(*capture, |_| false);
            let constants = leaves
                .iter()
                .filter_map(|&leaf| outer.literal(leaf))
                .map(|it| b.constant(it.clone()))
                .collect_vec();
            *argument = b.inline(&computation, &constants)[0];
        }
        let results = b.inline(body, &arguments);
        let moved = Arc::new(b.finish(&results));
        let quantized = rewritten(&moved, context, Goal::Products)?;
        let (inner, readers) = (
            KnownWeights::of(&quantized, []),
            quantized.remaining_readers(|it| quantized.definition(it).is_some_and(is_packing)),
        );
        let is_left = |it: Value| {
            let is_computed = readers[it.index()] > 0
                && inner.contains(it)
                && quantized.definition(it).is_some_and(|inst| !inst.op.is_view());
            is_computed
                && decoded.iter().any(|&own| {
                    outer.tensor(own).len() <= quantized.tensor(it).len()
                        && outer.tensor(own).dtype == quantized.tensor(it).dtype
                })
        };
        if !quantized.values().any(is_left) {
            let body = if goal == Goal::Products { quantized } else { rewritten(&moved, context, goal)? };
            return Ok(Region::live(Arc::unwrap_or_clone(body), region.captures.clone()));
        }
    }
    Ok(Region { body: rewritten(body, context, goal)?, captures: region.captures.clone() })
}

/// A convolution is left alone, since the largest magnitude of an image whose size varies would have to leave out its padding.
fn with_rounded_input(
    b: &mut Builder,
    rewriter: &Rewriter,
    inst: &Inst,
    it: &Match,
) -> Result<Option<Value>> {
    let weights = &it.weights;
    if !(matches!(it.rows, Rows::Floats) && weights.parts.is_integer() && it.convolution.is_none()) {
        return Ok(None);
    }
    let (mut operands, side) = (rewriter.all(&inst.operands), usize::from(it.is_swapped));
    let axes = it.arrangement.contracted_axes();
    operands[side] = rounded(b, operands[side], axes, Some(weights.group.max(LEAST_GROUP)))?;
    explain::applied(&inst.location, format_args!("rounded the input of {} to 8 bits", inst.op.name()));
    Ok(Some(b.emit(inst.op.clone(), &operands)))
}
