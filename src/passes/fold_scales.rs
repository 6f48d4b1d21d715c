//! Multiplies together the constant scales that follow a product one after the other, as a batch norm's do.
//!
//! ```mlir
//! %0 = convolution %x, %weights          %0 = convolution %x, %weights
//! %1 = subtract %0, %means         =>    %1 = subtract %0, %means
//! %2 = divide %1, %deviations            %2 = multiply %1, %gains_over_deviations
//! %3 = multiply %2, %gains
//! ```
//!
//! This only reorders a product. A scale moves neither into the weights nor across a shift: terms that cancel in the
//! sum could then overflow, or be rounded before they cancel.

use super::constant_derived::ConstantDerived;
use super::walk::rewrite_bodies;
use crate::channels::Environment;
use crate::common::*;
use crate::explain;
use crate::interpret;
use crate::ir::*;
use crate::tensor::convert;

/// Scales whose computation has a larger array than this are not evaluated, and so are left alone.
const MOST_EVALUATED_ELEMENTS: usize = 1 << 16;

/// A value that comes from a product by constant scales and shifts.
#[derive(Clone)]
struct Chain {
    /// The axis of the product's features.
    axis: usize,
    /// The product, or the last shift.
    unscaled: Value,
    /// The multiplications and divisions since, each with the array that it spreads along the features.
    scales: Vec<(BinaryOp, Value)>,
}

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_product = |inst: &Inst| inst.op.is_product();
    rewrite_bodies(program, is_product, |body| {
        let chains = chains(body);
        if chains.is_empty() {
            return Ok(body.clone());
        }
        let rewritten = body.rewrite(|out, rewriter, inst| {
            let chain = inst.results.first().and_then(|result| chains.get(result));
            Ok::<_, Error>(chain.and_then(|it| it.combined(out, rewriter)).map(Values::from))
        });
        Ok(remove_dead_code(rewritten?))
    })
}

/// Finds the chains that end in several scales. The key of each is its last value.
fn chains(body: &Body) -> FxHashMap<Value, Chain> {
    let (derived, readers) = (ConstantDerived::of(body, []), body.live_readers());
    let mut chains = FxHashMap::<Value, Chain>::default();
    for inst in &body.insts {
        if let Some(axis) = feature_axis(body, inst).filter(|_| derived.is_weight(inst.operands[1])) {
            chains.insert(inst.result(), Chain { axis, unscaled: inst.result(), scales: Vec::new() });
        }
        let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div)) = inst.op else {
            continue;
        };
        for side in (0..1 + usize::from(op.is_commutative())).filter(|_| readers[inst.result().index()] > 0) {
            let (own, other) = (inst.operands[side], inst.operands[1 - side]);
            let is_private = readers[own.index()] == 1 && derived.contains(other);
            let Some(&Chain { axis, .. }) = chains.get(&own).filter(|_| is_private) else { continue };
            let Some(source) = spread_along(body, other, axis) else { continue };
            let mut chain = Chain { axis, unscaled: inst.result(), scales: Vec::new() };
            if matches!(op, BinaryOp::Mul | BinaryOp::Div) {
                chain = chains.remove(&own).expect("it has just been found");
                chain.scales.push((op, source));
            }
            chains.insert(inst.result(), chain);
        }
    }
    chains.retain(|_, chain| chain.scales.len() > 1);
    chains
}

/// Returns the axis of a product's result that runs along the weights' features, if its scales may be reordered.
fn feature_axis(body: &Body, inst: &Inst) -> Option<usize> {
    let (axis, precision, dtype) = match &inst.op {
        Op::Convolution(conv) => (conv.output.feature, &conv.precision, conv.dtype),
        Op::DotGeneral(dot) => (body.shape(inst.result()).len().checked_sub(1)?, &dot.precision, dot.dtype),
        _ => return None,
    };
    (matches!(dtype, DType::F32 | DType::F64) && !precision.contains(&Precision::Highest)).then_some(axis)
}

/// Returns a splat, or an array of the elements along `axis`, if `value` changes only along that axis.
fn spread_along(body: &Body, value: Value, axis: usize) -> Option<Value> {
    let inst = body.definition(value)?;
    let is_along =
        |shape: &[usize], axes: &[usize]| shape.iter().zip(axes).all(|(&it, &own)| it == 1 || own == axis);
    match &inst.op {
        Op::BroadcastInDim { dimensions, .. } => {
            Some(inst.operands[0]).filter(|&x| is_along(body.shape(x), dimensions))
        }
        _ if body.splat(value).is_some() || body.tensor(value).len() == body.shape(value)[axis] => {
            Some(value)
        }
        _ => None,
    }
}

impl Chain {
    fn combined(&self, b: &mut Builder, rewriter: &Rewriter) -> Option<Value> {
        let ty = rewriter.source.tensor(self.unscaled);
        let features = Some(ty.shape[self.axis]).filter(|&count| count <= MOST_EVALUATED_ELEMENTS)?;
        let is_normal =
            |it: f64| if ty.dtype == DType::F32 { (it as f32).is_normal() } else { it.is_normal() };
        let mut totals = vec![1.0f64; features];
        for &(op, source) in &self.scales {
            let scales = elements(rewriter.source, source)?;
            for (total, &scale) in totals.iter_mut().zip(scales.iter().cycle()) {
                // Whole numbers may divide exactly, where a product with the rounded reciprocal would not.
                let may_be_exact = scale.fract() == 0.0 && scale.to_bits() << 12 != 0;
                let next = if op == BinaryOp::Mul { *total * scale } else { *total / scale };
                let is_in_range = is_normal(next) || (next == 0.0 && (*total == 0.0 || scale == 0.0));
                let conditions = [
                    (is_in_range && scale.is_finite(), "their product would overflow or vanish"),
                    (op == BinaryOp::Mul || !may_be_exact, "a division by a whole number may be exact"),
                ];
                explain::all_hold(&b.location, "the scales stay apart", conditions).then_some(())?;
                *total = next;
            }
        }
        let totals = Tensor::from_vec(TensorType::new(DType::F64, &[features]), totals);
        let totals = b.constant(convert(&totals, ty.dtype).ok()?);
        explain::applied(&b.location, format_args!("made one scale of {}", self.scales.len()));
        let spread = b.broadcast(totals, &ty.shape, &[self.axis]);
        Some(b.binary(BinaryOp::Mul, rewriter.get(self.unscaled), spread))
    }
}

/// Returns the elements of a value that is derived from constants, or the one of a splat, unless they take long to compute.
fn elements(body: &Body, value: Value) -> Option<Vec<f64>> {
    let tensor = body.splat(value).cloned().or_else(|| {
        let (computation, leaves) = body.computing(value, |_| false);
        (computation.largest_array() <= MOST_EVALUATED_ELEMENTS).then_some(())?;
        let arguments =
            leaves.iter().map(|&leaf| body.literal(leaf)?.to_tensor().ok()).collect::<Option<_>>()?;
        interpret::run_flat(&computation, arguments, &Environment::default()).ok()?.pop()
    })?;
    Some(convert(&tensor, DType::F64).ok()?.elements::<f64>().to_vec())
}
