//! Expands compound ops into the ones that the planner compiles. An op that is left alone is interpreted.
//!
//! ```mlir
//! %0 = sort %x { compare LT }    =>    %keys = (%x as unsigned integers in the opposite order)
//!                                      %1, %positions = top_k %keys
//!                                      %0 = gather %x, %positions
//! ```

mod bits;
mod contractions;
mod in_loops;
mod matrices;
mod partial_scatters;
mod phases;
mod pooling;
mod random_bits;
mod running_totals;
mod sorting;
mod substitution;
mod tap_products;

pub(super) use in_loops::{clamp, scatter_rows, with_vector_axis};
pub(super) use matrices::cholesky_by_routine;
pub(super) use pooling::select_and_scatter;
pub(super) use tap_products::has_tap_products;

use super::Context;
use super::walk::rewrite_functions;
use crate::common::*;
use crate::explain;
use crate::interpret::check_scalar_body;
use crate::ir::*;
use crate::machine::{MachineModel, is_scalar_code};

pub(super) fn run(program: &Program, Context { machine, .. }: &Context) -> Result<Program> {
    let mut done = BodyCache::default();
    rewrite_functions(program, |body| Ok(expanded(body, machine, &mut done)))
}

fn expanded(body: &Arc<Body>, machine: &MachineModel, done: &mut BodyCache<Arc<Body>>) -> Arc<Body> {
    if let Some(known) = done.get(body) {
        return known.clone();
    }
    let kept = sorting::kept_prefixes(body);
    let rule = |out: &mut Builder, rewriter: &mut Rewriter, inst: &Inst| {
        let (operands, mut regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        let is_control = inst.op.is_control_flow() || matches!(inst.op, Op::Call { .. });
        if is_control || becomes_a_loop(&inst.op, &regions) {
            regions.iter_mut().for_each(|region| region.body = expanded(&region.body, machine, done));
        }
        if is_control {
            return Ok::<_, std::convert::Infallible>(Some(rewriter.copy_with(out, inst, regions)));
        }
        let types: Option<Vec<_>> =
            inst.results.iter().map(|&result| body.ty(result).as_tensor().cloned()).collect();
        let Some(types) = types else { return Ok(None) };
        if let (Op::Dynamic { op, .. }, Some(Ok(twin))) = (&inst.op, body.static_twin(inst)) {
            let data = &operands[..op.data_operands()];
            let expanded = expand(out, &twin, data, &[], &types, machine);
            return Ok(expanded.or_else(|| Some(out.emit_with(twin, data, Vec::new()))));
        }
        let before = out.insts.len();
        let results = match (&inst.op, inst.results.first().and_then(|first| kept.get(first))) {
            (Op::Sort { dimension, .. }, Some(&kept)) => {
                sorting::sort(out, &operands, *dimension, &regions[0], kept, machine)
            }
            (op, _) => expand(out, op, &operands, &regions, &types, machine),
        };
        let written =
            || out.insts[before..].iter().map(|it| it.op.name()).filter(|&it| it != "stablehlo.constant");
        if results.is_some() && !written().eq([inst.op.name()]) {
            let names = fmt::from_fn(|f| write!(f, "{}", written().unique().format(", ")));
            explain::applied(&inst.location, format_args!("expanded {} into [{names}]", inst.op.name()));
        }
        Ok(results)
    };
    let Ok(rewritten) = body.rewrite(rule).map(Arc::new);
    done.insert(body, rewritten.clone());
    rewritten
}

/// Whether the op combines elements by a region that a nest cannot hold.
fn becomes_a_loop(op: &Op, regions: &[Region]) -> bool {
    matches!(op, Op::Reduce { .. } | Op::ReduceWindow(_) | Op::Scatter { .. })
        && !is_scalar_code(&regions[0].body)
        && check_scalar_body(&regions[0]).is_ok()
}

fn expand(
    b: &mut Builder,
    op: &Op,
    x: &[Value],
    regions: &[Region],
    types: &[TensorType],
    machine: &MachineModel,
) -> Option<Values> {
    if let Some(results) = of_no_elements(b, op, x, types) {
        return Some(results);
    }
    let is_loop = becomes_a_loop(op, regions);
    let single = match op {
        Op::Reduce { dimensions } if is_loop => {
            let size = |(axis, &extent)| if dimensions.contains(&axis) { extent } else { 1 };
            let window = b.shape(x[0]).iter().enumerate().map(size).map(WindowAxis::of_size).collect_vec();
            return in_loops::windows(b, &window, x, &regions[0], types).ok();
        }
        Op::ReduceWindow(window) if is_loop => {
            return in_loops::windows(b, window, x, &regions[0], types).ok();
        }
        Op::Scatter { dims, .. } if is_loop => return scatter_rows(b, dims, x, &regions[0], types).ok(),
        Op::GetDimensionSize { dimension } => b.scalar(DType::I32, b.shape(x[0])[*dimension] as f64),
        Op::Map { .. } => return elementwise(b, &regions[0], x, &types[0].shape),
        Op::BitcastConvert(_) => bits::regrouped(b, x[0], &types[0])?,
        Op::RngBitGenerator { algorithm, .. } => {
            return random_bits::generated(b, *algorithm, x[0], &types[1]);
        }
        Op::Rng { distribution, .. } => random_bits::drawn(b, *distribution, [x[0], x[1]], &types[0])?,
        Op::DotGeneral(dot) => contractions::dot(b, dot, x[0], x[1], machine),
        Op::Convolution(conv) => contractions::convolution(b, conv, [x[0], x[1]], &types[0], machine)?,
        Op::Reduce { dimensions } => narrow_reduction(b, dimensions, x, &regions[0], &types[0])?,
        Op::ReduceWindow(window) => running_totals::running_total(b, window, x, &regions[0])
            .or_else(|| pooling::spread_sum(b, window, x, &regions[0]))?,
        Op::Slice { .. } | Op::Pad(_) => running_totals::cropped(b, op, x[0])?,
        Op::Scatter { .. } if x.iter().zip(types).any(|(&input, ty)| b.tensor(input) != ty) => {
            let promoted = x.iter().enumerate().map(|(position, &operand)| {
                let ty = types.get(position % (types.len() + 1));
                ty.map_or(operand, |ty| b.convert(operand, ty.dtype))
            });
            let promoted: Values = promoted.collect();
            return Some(b.emit_with(op.clone(), &promoted, regions.to_vec()));
        }
        Op::Scatter { dims, .. } => {
            let in_runs = partial_scatters::in_runs(b, dims, x, &regions[0], machine);
            return in_runs.map(Values::from).or_else(|| scatter(b, dims, x, &regions[0], types));
        }
        &Op::Sort { dimension, .. } => {
            return sorting::sort(b, x, dimension, &regions[0], types[0].shape[dimension], machine);
        }
        Op::SelectAndScatter(window) => {
            pooling::select_by_asking(b, window, x, regions, types[0].dtype, machine)
                .or_else(|| select_and_scatter(b, window, x, regions, &types[0]))?
        }
        &Op::Linalg(Routine::Svd { full, vectors }) if !(full && vectors) => {
            return matrices::svd_by_qr(b, x[0], vectors, types, machine);
        }
        &Op::Linalg(routine @ Routine::TriangularSolve { .. }) => {
            substitution::solved(b, routine, [x[0], x[1]], machine)?
        }
        Op::Cholesky { lower } => cholesky_by_routine(b, *lower, x[0]),
        &Op::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
            let (transposed, adjoint) =
                (transpose != Transposition::None, transpose == Transposition::Adjoint);
            let routine = Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint };
            let wide = [x[0], x[1]].map(|x| b.convert(x, types[0].dtype.widened()));
            let solved = substitution::solved(b, routine, wide, machine)
                .unwrap_or_else(|| b.linalg(routine, &wide)[0]);
            b.convert(solved, types[0].dtype)
        }
        Op::TopK { k } => return sorting::top_k(b, x[0], *k, machine),
        Op::BatchNorm { kind, epsilon, feature_index } => {
            return Some(batch_norm(b, *kind, epsilon.get(), *feature_index, x));
        }
        _ => return None,
    };
    Some(single.into())
}

/// Returns the results of an op that has no elements to combine.
pub(super) fn of_no_elements(b: &mut Builder, op: &Op, x: &[Value], types: &[TensorType]) -> Option<Values> {
    let is_empty = |value: Value| b.tensor(value).len() == 0;
    match op {
        Op::DotGeneral(_) | Op::Convolution(_) if is_empty(x[0]) || is_empty(x[1]) || types[0].len() == 0 => {
            Some(b.full(&types[0], 0.0).into())
        }
        Op::Sort { .. } | Op::TopK { .. } | Op::ReduceWindow(_) if types[0].len() == 0 => {
            Some(types.iter().map(|ty| b.full(ty, 0.0)).collect())
        }
        Op::Fft { .. } if is_empty(x[0]) => Some(b.full(&types[0], 0.0).into()),
        Op::Reduce { .. } if is_empty(x[0]) => {
            let fill = |(ty, &init): (&TensorType, &Value)| {
                let init = b.convert(init, ty.dtype);
                b.broadcast(init, &ty.shape, &[])
            };
            Some(types.iter().zip(&x[types.len()..]).map(fill).collect())
        }
        Op::Scatter { .. } if is_empty(x[0]) || is_empty(x[types.len() + 1]) => {
            Some(types.iter().zip(x).map(|(ty, &input)| b.convert(input, ty.dtype)).collect())
        }
        _ => None,
    }
}

/// Finds the extremum of floats of at most 8 bits in `f32`, so that it is not rounded again after every element.
fn narrow_reduction(
    b: &mut Builder,
    axes: &[usize],
    x: &[Value],
    combiner: &Region,
    ty: &TensorType,
) -> Option<Value> {
    let (op, &[operand, init]) = (combiner.as_combiner()?, x) else { return None };
    let is_narrow = ty.dtype.is_float() && ty.dtype.bits() <= 8 && b.tensor(operand).dtype == ty.dtype;
    if !is_narrow || !matches!(op, BinaryOp::Max | BinaryOp::Min) {
        return None;
    }
    let [operand, init] = [operand, init].map(|x| b.convert(x, DType::F32));
    let reduced = b.reduce(op, operand, init, axes);
    Some(b.convert(reduced, ty.dtype))
}

/// Applies a region of scalar ops to whole arrays.
fn elementwise(b: &mut Builder, region: &Region, arguments: &[Value], shape: &[usize]) -> Option<Values> {
    if !is_scalar_code(&region.body) {
        return None;
    }
    let captures: Vec<Value> =
        region.captures.iter().map(|&capture| b.broadcast(capture, shape, &[])).collect();
    let mut rewriter = Rewriter::new(&region.body, &[arguments, &captures].concat());
    for inst in &region.body.insts {
        let result = match &inst.op {
            Op::Constant(literal) => b.constant(Literal::splat(literal.as_splat()?.clone(), shape)),
            op => b.emit(op.clone(), &rewriter.all(&inst.operands)),
        };
        rewriter.bind(&inst.results, &[result]);
    }
    Some(rewriter.results())
}

/// A scatter that writes one block at a known place needs no indices.
fn scatter(
    b: &mut Builder,
    dims: &IndexingDims,
    x: &[Value],
    combiner: &Region,
    types: &[TensorType],
) -> Option<Values> {
    let (inputs, indices, update) = (&x[..types.len()], x[types.len()], x[types.len() + 1]);
    let (&[input], [ty]) = (inputs, types) else { return None };
    let is_one_index = |known: &&Literal| known.ty().len() == dims.index_map.len() && known.ty().len() > 0;
    let known = b.literal(indices).filter(is_one_index)?.to_tensor().ok()?;
    let sizes = dims.window_sizes(ty.rank(), b.shape(update));
    let mut starts = Dims::from_elem(0, ty.rank());
    for (&axis, start) in dims.index_map.iter().zip(known.to_indices().ok()?) {
        starts[axis] = start.try_into().ok()?;
    }
    let limits: Dims = starts.iter().zip(&sizes).map(|(start, size)| start + size).collect();
    if limits.iter().zip(&ty.shape).any(|(limit, extent)| limit > extent) {
        return None;
    }
    let (old, new) = (b.slice(input, &starts, &limits), b.reshape(update, &sizes));
    let new = b.convert(new, ty.dtype);
    let mut operands = vec![input, elementwise(b, combiner, &[old, new], &sizes)?[0]];
    operands.extend(starts.iter().map(|&start| b.constant(Tensor::from_bits(DType::I64, start as u128))));
    Some(b.emit_with(Op::DynamicUpdateSlice, &operands, Vec::new()))
}

/// Narrow floats keep their statistics in `f32`.
pub(super) fn batch_norm(
    b: &mut Builder,
    kind: BatchNormKind,
    epsilon: f64,
    axis: usize,
    x: &[Value],
) -> Values {
    let dtype = b.tensor(x[0]).dtype;
    let wide: Values = x.iter().map(|&x| b.convert(x, dtype.widened())).collect();
    let results = wide_batch_norm(b, kind, epsilon, axis, &wide);
    results.into_iter().map(|result| b.convert(result, dtype)).collect()
}

fn wide_batch_norm(b: &mut Builder, kind: BatchNormKind, epsilon: f64, axis: usize, x: &[Value]) -> Values {
    use BinaryOp::{Add, Div, Mul, Sub};
    let ty = b.tensor(x[0]).clone();
    let others: Dims = (0..ty.rank()).filter(|&other| other != axis).collect();
    let with = |b: &mut Builder, op, whole, per_feature| {
        let broadcast = b.broadcast(per_feature, &ty.shape, &[axis]);
        b.binary(op, whole, broadcast)
    };
    let sum = |b: &mut Builder, whole| b.reduce_from(Add, whole, 0.0, &others);
    let count = b.full_like(x[1], others.iter().map(|&other| ty.shape[other] as f64).product());
    let mean_of = |b: &mut Builder, whole| {
        let total = sum(b, whole);
        b.binary(Div, total, count)
    };
    let given = (kind != BatchNormKind::Training).then_some(if kind == BatchNormKind::Grad { 2 } else { 3 });
    let mean = given.map_or_else(|| mean_of(b, x[0]), |first| x[first]);
    let centred = with(b, Sub, x[0], mean);
    let square = b.unary(UnaryOp::Square, centred);
    let variance = given.map_or_else(|| mean_of(b, square), |first| x[first + 1]);
    let epsilon = b.full_like(variance, epsilon);
    let padded = b.binary(Add, variance, epsilon);
    let deviation = b.unary(UnaryOp::Sqrt, padded);
    let normalized = with(b, Div, centred, deviation);
    if kind != BatchNormKind::Grad {
        let scaled = with(b, Mul, normalized, x[1]);
        let results = [with(b, Add, scaled, x[2]), mean, variance];
        return results[..if kind == BatchNormKind::Training { 3 } else { 1 }].into();
    }
    let weighted = b.binary(Mul, x[4], normalized);
    let (mean_gradient, mean_weighted) = (mean_of(b, x[4]), mean_of(b, weighted));
    let (shifted, along) = (with(b, Sub, x[4], mean_gradient), with(b, Mul, normalized, mean_weighted));
    let (projected, gain) = (b.binary(Sub, shifted, along), b.binary(Div, x[1], deviation));
    [with(b, Mul, projected, gain), sum(b, weighted), sum(b, x[4])].into_iter().collect()
}
