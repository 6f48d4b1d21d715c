//! Type inference: for each op, one function checks its constraints and returns its result types.
//!
//! Messages cite the specification's numbers: `(C2)` is a constraint, `(I1)` the type of an input.

mod bounded;
mod communication;
mod control;
mod elementwise;
mod indexing;
mod linalg;
mod open;
mod reduction;
mod routines;
mod shape;
mod sharding;

use super::{Bounded, DType, Op, Region, TensorType, Type, Types};
use crate::common::*;
use crate::extent::is_traceable;

pub(crate) use open::check_open;

/// A broken constraint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{op}: {message}")]
pub(crate) struct TypeError {
    pub op: &'static str,
    pub message: String,
}

type Checked<T> = Result<T, String>;

/// The result types of an op, or the first constraint that it breaks.
pub(crate) fn infer(op: &Op, operands: &[&Type], regions: &[Region]) -> Result<Types, TypeError> {
    let checked = || {
        if let Some(count) = region_count(op) {
            require!(regions.len() == count, "takes {count} region(s), but has {}", regions.len());
        }
        let results = apply_rule(op, operands, regions)?;
        results.iter().try_for_each(addressable)?;
        Ok(results)
    };
    checked().map_err(|mut message: String| {
        if !operands.is_empty() {
            message += &format!(" (operands: {})", list(operands.iter().copied()));
        }
        TypeError { op: op.name(), message }
    })
}

fn apply_rule(op: &Op, operands: &[&Type], regions: &[Region]) -> Checked<Types> {
    let single = match op {
        Op::Constant(literal) => tensors::<0>(operands).map(|_| literal.ty().clone()),
        Op::Iota { ty, dimension } => tensors::<0>(operands).and_then(|_| shape::iota(ty, *dimension)),
        Op::Unary(op) => elementwise::unary(*op, tensors(operands)?),
        Op::Binary(op) => elementwise::binary(*op, tensors(operands)?),
        Op::Compare { compare_type, .. } => elementwise::compare(*compare_type, tensors(operands)?),
        Op::Select => elementwise::select(tensors(operands)?),
        Op::Clamp => elementwise::clamp(tensors(operands)?),
        Op::Fma => elementwise::fma(tensors(operands)?),
        Op::Convert(dtype) => tensors(operands).map(|[x]| x.with_dtype(*dtype)),
        Op::BitcastConvert(dtype) => elementwise::bitcast_convert(*dtype, tensors(operands)?),
        Op::ReducePrecision { exponent_bits, .. } => {
            elementwise::reduce_precision(*exponent_bits, tensors(operands)?)
        }
        Op::Map { dimensions } => elementwise::map(dimensions, &all_tensors(operands)?, &regions[0]),
        Op::BroadcastInDim { shape, dimensions } => {
            shape::broadcast_in_dim(shape, dimensions, tensors(operands)?)
        }
        Op::Reshape { shape } => shape::reshape(shape, tensors(operands)?),
        Op::Transpose { permutation } => shape::transpose(permutation, tensors(operands)?),
        Op::Reverse { dimensions } => shape::reverse(dimensions, tensors(operands)?),
        Op::Slice { starts, limits, strides } => shape::slice(starts, limits, strides, tensors(operands)?),
        Op::Pad(padding) => shape::pad(padding, tensors(operands)?),
        Op::Concatenate { dimension } => shape::concatenate(*dimension, &all_tensors(operands)?),
        Op::GetDimensionSize { dimension } => shape::get_dimension_size(*dimension, tensors(operands)?),
        Op::Extent(_) => tensors::<0>(operands).map(|_| TensorType::scalar(DType::I64)),
        Op::ModuleCall(call) => return Ok(call.results.iter().cloned().map(Type::from).collect()),
        Op::DynamicSlice { sizes } => indexing::dynamic_slice(sizes, &all_tensors(operands)?),
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(&all_tensors(operands)?),
        Op::Gather { dims, slice_sizes, .. } => indexing::gather(dims, slice_sizes, tensors(operands)?),
        Op::Scatter { dims, .. } => return indexing::scatter(dims, &all_tensors(operands)?, &regions[0]),
        Op::Dynamic { op, ty } => shape::dynamic(op, ty, operands),
        Op::Reduce { dimensions } => {
            return reduction::reduce(dimensions, &all_tensors(operands)?, &regions[0]);
        }
        Op::ReduceWindow(window) => {
            return reduction::reduce_window(window, &all_tensors(operands)?, &regions[0]);
        }
        Op::SelectAndScatter(window) => reduction::select_and_scatter(window, tensors(operands)?, regions),
        Op::Sort { dimension, .. } => {
            return reduction::sort(*dimension, &all_tensors(operands)?, &regions[0]);
        }
        Op::TopK { k } => return reduction::top_k(*k, tensors(operands)?),
        Op::DotGeneral(dot) => linalg::dot_general(dot, tensors(operands)?),
        Op::Convolution(convolution) => linalg::convolution(convolution, tensors(operands)?),
        Op::Fft { kind, lengths } => linalg::fft(*kind, lengths, tensors(operands)?),
        Op::Cholesky { .. } => linalg::cholesky(tensors(operands)?),
        Op::TriangularSolve { left_side, .. } => linalg::triangular_solve(*left_side, tensors(operands)?),
        Op::Linalg(routine) => return routines::routine(*routine, &all_tensors(operands)?),
        Op::BatchNorm { kind, feature_index, .. } => {
            return reduction::batch_norm(*kind, *feature_index, &all_tensors(operands)?);
        }
        Op::Rng { distribution, shape } => elementwise::rng(*distribution, shape, tensors(operands)?),
        Op::RngBitGenerator { algorithm, ty } => {
            return elementwise::rng_bit_generator(*algorithm, ty, tensors(operands)?);
        }
        Op::If => return control::branches(DType::Bool, tensors(operands)?, regions),
        Op::Case => return control::branches(DType::I32, tensors(operands)?, regions),
        Op::While => return control::while_loop(operands, &regions[0], &regions[1]),
        Op::Call { .. } => return control::call(operands, &regions[0]),
        Op::Composite(composite) => return control::composite(composite, operands, &regions[0]),
        Op::CustomCall(call) => return Ok(call.results.iter().cloned().collect()),
        Op::Derivative(op) => return control::derivative(*op, operands, regions),
        Op::Fusible(fusible) => return control::fusible(fusible, operands, &regions[0]),
        Op::Pack(packing) => return control::packing(packing, operands, packing.results.len()),
        Op::Unpack(packing) => return control::packing(packing, operands, operands.len()),
        Op::OptimizationBarrier => return Ok(operands.iter().copied().cloned().collect()),
        Op::Tuple => return Ok([Type::Tuple(operands.iter().copied().cloned().collect())].into()),
        Op::GetTupleElement { index } => return control::get_tuple_element(*index, operands),
        Op::Callback(callback) => return communication::callback(callback, operands),
        Op::AfterAll => return communication::after_all(operands),
        Op::Send(transfer) => return communication::send(Some(transfer), operands),
        Op::Recv { transfer, results } => return communication::recv(Some(transfer), results, operands),
        Op::Infeed { results, .. } => return communication::recv(None, results, operands),
        Op::Outfeed { .. } => return communication::send(None, operands),
        Op::ReplicaId | Op::PartitionId => tensors::<0>(operands).map(|_| TensorType::scalar(DType::U32)),
        Op::Collective(collective) => {
            return communication::collective(collective, &all_tensors(operands)?, regions);
        }
        Op::ShardingConstraint(split) | Op::Reshard(split) => sharding::constraint(split, tensors(operands)?),
        Op::Manual(manual) => return sharding::manual(manual, operands, &regions[0]),
        Op::Bounded(op) => return bounded::bounded(op, operands, regions),
        Op::Deferred(deferred) => return Ok(deferred.results.iter().cloned().collect()),
        Op::RunParallel(grid) => return sharding::run_parallel(*grid, operands, regions),
        Op::Check(check) => return control::check(check, &all_tensors(operands)?),
    };
    Ok([single?.into()].into())
}

/// The number of regions that the op must have, or `None` if it varies.
fn region_count(op: &Op) -> Option<usize> {
    match op {
        Op::Case | Op::Collective(_) | Op::CustomCall(_) | Op::Derivative(_) => None,
        Op::RunParallel(_) | Op::Deferred(_) => None,
        Op::If | Op::While | Op::SelectAndScatter(_) => Some(2),
        Op::Map { .. } | Op::Scatter { .. } | Op::Reduce { .. } | Op::ReduceWindow(_) => Some(1),
        Op::Sort { .. } | Op::Call { .. } | Op::Composite(_) | Op::Fusible(_) | Op::Manual(_) => Some(1),
        Op::Bounded(Bounded::Measure { .. }) => Some(1),
        _ => Some(0),
    }
}

fn addressable(ty: &Type) -> Checked<()> {
    if let Type::Tensor(tensor) = ty {
        require!(is_traceable(tensor), "the result {tensor} is too large to address");
    }
    Ok(())
}

fn all_tensors<'a>(operands: &[&'a Type]) -> Checked<SmallVec<[&'a TensorType; 4]>> {
    operands.iter().map(|ty| ty.as_tensor().ok_or_else(|| format!("takes tensors, not a {ty}"))).collect()
}

fn tensors<'a, const N: usize>(operands: &[&'a Type]) -> Checked<[&'a TensorType; N]> {
    all_tensors(operands)?[..]
        .try_into()
        .map_err(|_| format!("takes {N} operand(s), but has {}", operands.len()))
}

fn list<'a>(types: impl IntoIterator<Item = &'a Type>) -> String {
    types.into_iter().join(", ")
}

/// Checks that `axes` are below `rank` and distinct.
fn distinct_axes(what: &str, axes: impl IntoIterator<Item = usize>, rank: usize) -> Checked<()> {
    let mut seen = SmallVec::<[bool; 16]>::from_elem(false, rank);
    for axis in axes {
        require!(axis < rank, "{what}: axis {axis} is out of range for rank {rank}");
        require!(!std::mem::replace(&mut seen[axis], true), "{what}: axis {axis} is repeated");
    }
    Ok(())
}

/// Checks a region's arguments and results.
fn signature(what: &str, region: &Region, arguments: &[Type], results: &[Type]) -> Checked<()> {
    let sides = [("take", region.arguments(), arguments), ("return", &region.body.results[..], results)];
    for (verb, values, wanted) in sides {
        let found = values.iter().map(|&value| region.body.ty(value));
        require!(
            found.clone().eq(wanted),
            "{what} must {verb} ({}), but {verb}s ({})",
            list(wanted),
            list(found)
        );
    }
    Ok(())
}

fn scalar(dtype: DType) -> Type {
    TensorType::scalar(dtype).into()
}

/// Checks a region that combines two groups of scalars like `inputs`, and returns the dtypes that it computes in.
fn combiner(what: &str, region: &Region, inputs: &[&TensorType]) -> Checked<SmallVec<[DType; 2]>> {
    combiner_of_shape(what, region, inputs, &[])
}

fn combiner_of_shape(
    what: &str,
    region: &Region,
    inputs: &[&TensorType],
    shape: &[usize],
) -> Checked<SmallVec<[DType; 2]>> {
    let (body, count) = (&region.body, inputs.len());
    let (takes, returns) = (region.arguments().len(), body.results.len());
    require!(takes == 2 * count, "{what} must take {} arguments, but takes {takes}", 2 * count);
    require!(returns == count, "{what} must return {count} value(s), but returns {returns}");
    let mut dtypes = SmallVec::<[DType; 2]>::new();
    for (input, &result) in inputs.iter().zip(&body.results) {
        let returned = body.ty(result);
        let tensor =
            returned.as_tensor().ok_or_else(|| format!("{what} must return tensors, not {returned}"))?;
        let (from, to) = (input.dtype, tensor.dtype);
        let same_family = from.kind() == to.kind() || (from.is_integer() && to.is_integer());
        require!(
            same_family && from.bits() <= to.bits(),
            "{what} returns {to}, to which the element type {from} cannot be promoted"
        );
        dtypes.push(to);
    }
    let types: SmallVec<[Type; 4]> =
        dtypes.iter().chain(&dtypes).map(|&dtype| TensorType::new(dtype, shape).into()).collect();
    signature(what, region, &types, &types[..count])?;
    Ok(dtypes)
}

/// Checks that an extent is in range. Its arithmetic saturates, so one that has overflowed is not.
fn extent(extent: Extent) -> Checked<usize> {
    require!(
        extent.number().is_none_or(|it| (0..1 << 56).contains(&it)),
        "an extent of {extent} is out of range"
    );
    Ok(extent.stored())
}

/// The extent of `size` elements with `dilation - 1` holes between neighbours.
fn dilated(size: usize, dilation: usize) -> Checked<Extent> {
    extent(Extent::from(size).dilated(dilation)).map(Extent::from)
}

impl From<TypeError> for Error {
    fn from(error: TypeError) -> Self {
        Self::new(ErrorKind::Type, error.to_string())
    }
}
