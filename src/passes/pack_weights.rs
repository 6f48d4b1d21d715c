//! Rearranges a product's weights into panels, each one cache line wide, which the routine reads straight through.
//!
//! ```mlir
//! %0 = dot_general %x, %weights    =>    %a = transpose (reshape %weights), dims = [1, 0, 2]
//!                                        %panels = optimization_barrier %a
//!                                        %view = reshape (transpose %panels, dims = [1, 0, 2])
//!                                        %0 = dot_general %x, %view
//! ```
//!
//! The product then takes a view of the panels. A barrier keeps them from being fused away, and they are made only
//! once: while compiling if the weights are constant, and before a loop that does not change them.

use super::Context;
use super::constant_derived::ConstantDerived;
use super::stacked_weights::KnownWeights;
use super::walk::rewrite_functions;
use crate::common::*;
use crate::explain;
use crate::interpret::Counter;
use crate::ir::*;
use crate::machine::MachineModel;
use tracelo_runtime::execute::routines::CACHE_LINE;

pub(super) fn run(program: &Program, Context { machine, .. }: &Context) -> Result<Program> {
    rewrite_functions(program, |body| packed(body, &[], &[], machine))
}

/// The parameters in `constant` are weights, and those in `invariant` are the same in each iteration of the enclosing loop.
fn packed(
    body: &Arc<Body>,
    constant: &[Value],
    invariant: &[Value],
    machine: &MachineModel,
) -> Result<Arc<Body>> {
    if body.find_op(Op::is_product).is_none() {
        return Ok(body.clone());
    }
    let (constant, invariant) = (
        KnownWeights::of(body, constant.iter().copied()),
        ConstantDerived::of(body, invariant.iter().copied()),
    );
    let rewritten = body.rewrite(|out, rewriter, inst| {
        let (operands, mut regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        let columns: usize = match &inst.op {
            op if op.is_control_flow() => {
                for (new, old) in regions.iter_mut().zip(&inst.regions) {
                    let captured = old.captured();
                    let captured = if inst.op == Op::While { captured } else { &[] };
                    let weights = captured
                        .iter()
                        .zip(&old.captures)
                        .filter(|it| constant.is_weight(*it.1) && constant.layer(*it.1) == Some(None));
                    let is_short = !captured.is_empty()
                        && Counter::of(body, inst)
                            .is_some_and(|it| it.trip_count < machine.packed_loop_iterations);
                    let invariant = if is_short { &[] } else { captured };
                    new.body = packed(&old.body, &weights.map(|it| *it.0).collect_vec(), invariant, machine)?;
                }
                return Ok::<_, Error>(Some(rewriter.copy_with(out, inst, regions)));
            }
            Op::DotGeneral(dot) => {
                let shape = out.shape(operands[1]);
                dot.rhs_free(shape.len()).iter().map(|&axis| shape[axis]).product()
            }
            Op::Convolution(conv) => out.shape(operands[1])[conv.kernel.batch],
            _ => return Ok(None),
        };
        let ([left, right], result) = ([0, 1].map(|it| inst.operands[it]), body.tensor(inst.result()));
        let (weights, depth) = (body.tensor(right), body.product_depth(inst));
        let has_rows = result.len().saturating_mul(depth) > weights.len();
        let layer = constant.is_weight(right).then(|| constant.layer(right)).flatten();
        let is_constant = layer.is_some();
        let is_invariant = invariant.is_weight(right) && weights.bytes() <= machine.packed_invariant_bytes;
        let is_float = matches!(weights.dtype, DType::F32 | DType::F64) && weights.dtype == result.dtype;
        let is_steady = is_constant || is_invariant;
        let is_shared = is_constant && weights.bytes() >= machine.single_row_weight_bytes;
        let is_large = weights.bytes() >= machine.panel_weight_bytes && columns >= machine.panel_columns;
        let conditions = [
            (
                is_steady,
                "its right operand is not a constant, a frozen array, or a small invariant of a long loop",
            ),
            (has_rows || is_shared, "it has only one row"),
            (!invariant.contains(left), "its left operand does not change either"),
            (is_float, "it is not all f32 or all f64"),
            (is_large, "its weights are too small"),
            (!is_in_panels(body, right), "its weights are in panels already"),
        ];
        let is_suited = explain::all_hold(&inst.location, inst.op.name(), conditions);
        let keep = |b: &mut Builder, panels: Value| {
            let Some(layer) = layer.flatten() else { return Ok(b.barrier(panels)) };
            let all = layer.for_all(b, panels)?;
            let all = b.barrier(all);
            Ok(layer.of_stack(b, rewriter, all))
        };
        let result = match &inst.op {
            Op::DotGeneral(it) if is_suited => Some(dot(out, it, &operands, columns, &result.shape, &keep)?),
            Op::Convolution(it) if is_suited => convolution(out, it, &operands, columns, &keep)?,
            _ => None,
        };
        result.inspect(|_| {
            explain::applied(&inst.location, format_args!("packed the {weights} weights into panels"))
        });
        Ok(result.map(Values::from))
    });
    Ok(rewritten?.into())
}

/// Puts panels behind a barrier: their whole stack, if they are those of one layer of a `scan`.
type Keep<'a> = &'a dyn Fn(&mut Builder, Value) -> Result<Value>;

fn is_in_panels(body: &Body, weights: Value) -> bool {
    body.definition(weights).is_some_and(|inst| match &inst.op {
        Op::Reshape { .. } => is_in_panels(body, inst.operands[0]),
        Op::Transpose { permutation } => {
            let ty = body.tensor(weights);
            permutation.last() == Some(&(ty.rank() - 1))
                && ty.shape[ty.rank() - 1] * ty.dtype.size() == CACHE_LINE
        }
        _ => false,
    })
}

fn dot(
    b: &mut Builder,
    dot: &Dot,
    operands: &[Value],
    columns: usize,
    shape: &[usize],
    keep: Keep,
) -> Result<Value> {
    let (pairs, batch) =
        (dot.lhs_contracting.iter().zip(&dot.rhs_contracting).sorted(), dot.rhs_batching.len());
    let (lhs_contracting, contracted): (Dims, Dims) = pairs.map(|(&left, &right)| (left, right)).unzip();
    let order = [&dot.rhs_batching[..], &contracted, &dot.rhs_free(b.shape(operands[1]).len())].concat();
    let (ordered, last) = (b.transpose(operands[1], &order), batch + contracted.len());
    let matrix = b.reshape(ordered, &[&b.shape(ordered)[..last], &[columns]].concat());
    let (rhs_batching, rhs_contracting) = ((0..batch).collect(), (batch..last).collect());
    let (dot, weights) = (
        Dot { lhs_contracting, rhs_batching, rhs_contracting, ..dot.clone() },
        in_panels(b, matrix, batch, keep)?,
    );
    let product = b.emit(Op::DotGeneral(dot.into()), &[operands[0], weights]);
    let product = b.slice_axis(product, b.shape(product).len() - 1, 0..columns);
    Ok(b.reshape(product, shape))
}

fn convolution(
    b: &mut Builder,
    conv: &Convolution,
    operands: &[Value],
    columns: usize,
    keep: Keep,
) -> Result<Option<Value>> {
    let TensorType { dtype, shape } = b.tensor(operands[1]);
    let (last, groups) = (shape.len() - 1, conv.feature_group_count * conv.batch_group_count);
    let splits_panels = groups > 1 && !(columns / groups * dtype.size()).is_multiple_of(CACHE_LINE);
    let conditions = [
        (!splits_panels, "its groups would split the panels"),
        (conv.input.feature == last && conv.output.feature == last, "its features are not innermost"),
    ];
    if !explain::all_hold(&b.location, "stablehlo.convolution", conditions) {
        return Ok(None);
    }
    let order = [&conv.kernel.spatial, &[conv.kernel.feature, conv.kernel.batch][..]].concat();
    let matrix = b.transpose(operands[1], &order);
    let (conv, weights) = (
        Convolution { kernel: conv.kernel.transposed(&order), ..conv.clone() },
        in_panels(b, matrix, 0, keep)?,
    );
    let result = b.emit(Op::Convolution(conv.into()), &[operands[0], weights]);
    Ok(Some(b.slice_axis(result, last, 0..columns)))
}

/// Returns a view of the panels of `matrix`, whose axes are `batch` batch axes, then the contracted ones, then the columns.
/// The view has the same axes, with columns of zeros to fill the last panel. If many would be needed, there is one wide panel.
fn in_panels(b: &mut Builder, matrix: Value, batch: usize, keep: Keep) -> Result<Value> {
    let TensorType { dtype, mut shape } = b.tensor(matrix).clone();
    let (last, width) = (shape.len() - 1, CACHE_LINE / dtype.size());
    let (columns, mut padding) = (shape[last], vec![Padding::default(); shape.len()]);
    shape[last] = columns.next_multiple_of(width);
    if shape[last] == width || shape[last] - columns > columns / 8 {
        return keep(b, matrix);
    }
    padding[last].high = (shape[last] - columns) as i64;
    let padded = b.pad_with_zeros(matrix, padding);
    let split = b.reshape(padded, &[&shape[..last], &[shape[last] / width, width]].concat());
    let order: Dims = (0..batch).chain([last]).chain(batch..last).chain([last + 1]).collect();
    let panels = b.transpose(split, &order);
    let panels = keep(b, panels)?;
    let split = b.transpose(panels, &argsort(&order));
    Ok(b.reshape(split, &shape))
}
