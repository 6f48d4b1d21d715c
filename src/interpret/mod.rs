//! The reference interpreter, which runs each op as the specification defines it.
//!
//! It is the oracle for generated code, the constant folder, the engine for small eager ops, and the fallback
//! for rare ops and dtypes. Narrow floats are rounded after every op. The ops on single elements are in [`reference`].

mod batch_norm;
mod collective;
mod constants;
mod counter;
pub(crate) mod custom_call;
mod fft;
mod indexing;
mod layout;
mod linalg;
mod product;
mod reduction;
mod scalar;

pub(crate) use constants::{constant_of, is_running_total};
pub(crate) use counter::Counter;
pub(crate) use product::accumulator;
pub(crate) use reduction::check_scalar_body;

use crate::channels::Environment;
use crate::common::*;
use crate::ir::*;
use crate::tensor::{reverse, transpose};
use tracelo_runtime::reference;
use tracelo_runtime::system::StandardFloats;
use tracelo_runtime::tensor::Buffer;

/// A value at run time.
#[derive(Clone, Debug, derive_more::From)]
pub(crate) enum Datum {
    #[from]
    Tensor(Tensor),
    Token,
    Tuple(Vec<Datum>),
}

impl Datum {
    /// Passes the tensors that the value consists of to `sink`, in order.
    pub fn into_tensors(self, sink: &mut dyn FnMut(Tensor)) {
        match self {
            Datum::Tensor(tensor) => sink(tensor),
            Datum::Token => {}
            Datum::Tuple(parts) => parts.into_iter().for_each(|part| part.into_tensors(sink)),
        }
    }

    /// Builds a value of type `ty` from the tensors that `source` returns in order.
    pub fn from_tensors(ty: &Type, source: &mut dyn FnMut(&TensorType) -> Result<Tensor>) -> Result<Datum> {
        Ok(match ty {
            Type::Tensor(ty) => Datum::Tensor(source(ty)?),
            Type::Token => Datum::Token,
            Type::Open(_) => unreachable!("types are static before anything runs"),
            Type::Tuple(parts) => Datum::Tuple(
                parts.iter().map(|part| Datum::from_tensors(part, source)).collect::<Result<_>>()?,
            ),
        })
    }

    /// The value of an operand that verification has shown to be a tensor.
    pub fn tensor(&self) -> &Tensor {
        match self {
            Datum::Tensor(tensor) => tensor,
            Datum::Token | Datum::Tuple(_) => unreachable!("the op's constraints require a tensor"),
        }
    }
}

/// A region with the values that it captures.
#[derive(Clone, Copy)]
struct Closure<'a> {
    region: &'a Region,
    captures: &'a [Datum],
    env: &'a Environment,
}

impl Closure<'_> {
    fn call(&self, mut arguments: Vec<Datum>) -> Result<Vec<Datum>> {
        arguments.extend_from_slice(self.captures);
        run(&self.region.body, arguments, self.env)
    }
}

/// Runs a body on arguments of its parameters' types.
pub(crate) fn run(body: &Body, arguments: Vec<Datum>, env: &Environment) -> Result<Vec<Datum>> {
    let mut last_use = vec![0; body.value_count()];
    for (position, inst) in body.insts.iter().enumerate() {
        inst.values().for_each(|value| last_use[value.index()] = position);
    }
    body.results.iter().for_each(|result| last_use[result.index()] = usize::MAX);

    let mut values = vec![Datum::Token; body.value_count()];
    body.params.iter().zip(arguments).for_each(|(param, argument)| values[param.index()] = argument);
    for (position, inst) in body.insts.iter().enumerate() {
        let inputs: Vec<Datum> = inst.inputs().map(|input| values[input.index()].clone()).collect();
        for (result, datum) in inst.results.iter().zip(evaluate(inst, &inputs, env)?) {
            values[result.index()] = datum;
        }
        for value in inst.values().filter(|value| last_use[value.index()] == position) {
            values[value.index()] = Datum::Token;
        }
    }
    Ok(body.results.iter().map(|result| values[result.index()].clone()).collect())
}

/// Like [`run`], with the arguments and the results flattened to their tensors.
pub(crate) fn run_flat(body: &Body, arguments: Vec<Tensor>, env: &Environment) -> Result<Vec<Tensor>> {
    let (mut arguments, mut results) = (arguments.into_iter(), Vec::new());
    let mut next = |_: &TensorType| Ok(arguments.next().expect("an argument for each tensor"));
    let arguments =
        body.params.iter().map(|&it| Datum::from_tensors(body.ty(it), &mut next)).collect::<Result<_>>()?;
    run(body, arguments, env)?.into_iter().for_each(|result| result.into_tensors(&mut |it| results.push(it)));
    Ok(results)
}

/// Runs one instruction. `inputs` are in the order of [`Inst::inputs`].
pub(crate) fn evaluate(inst: &Inst, inputs: &[Datum], env: &Environment) -> Result<Vec<Datum>> {
    let _floats = StandardFloats::enter();
    let (operands, mut rest) = inputs.split_at(inst.operands.len());
    let mut closures = Vec::new();
    for region in &inst.regions {
        let captures = rest.split_off(..region.captures.len()).expect("the inputs end with the captures");
        closures.push(Closure { region, captures, env });
    }
    control(inst, operands, &closures, env).map_err(|error| error.at(&inst.location))
}

/// Applies an op that has no regions, and that computes one tensor from these alone.
pub(crate) fn fold(op: &Op, operands: &[Tensor]) -> Result<Tensor> {
    let _floats = StandardFloats::enter();
    Ok(compute(op, &operands.iter().collect_vec(), &[])?.remove(0))
}

/// Checks, before a body runs, for ops that are sure to fail when they are reached.
pub(crate) fn check_supported(body: &Body) -> Result<()> {
    let failure = body.find_map(&mut BodyCache::default(), |inst| {
        let checked = match &inst.op {
            Op::CustomCall(call) if call.site.is_none() => custom_call::lookup(&call.target).map(drop),
            Op::Reduce { .. } | Op::ReduceWindow(_) => reduction::check_scalar_body(&inst.regions[0]),
            _ => Ok(()),
        };
        Some(checked.err()?.at(&inst.location))
    });
    failure.map_or(Ok(()), Err)
}

/// Runs control flow and the ops on tuples and tokens. This is the function that recurses, so it is kept apart from
/// `compute` to keep its stack frame small.
fn control(inst: &Inst, operands: &[Datum], closures: &[Closure], env: &Environment) -> Result<Vec<Datum>> {
    let holds = |datum: &Datum| datum.tensor().bytes()[0] != 0;
    match &inst.op {
        Op::If => closures[usize::from(!holds(&operands[0]))].call(Vec::new()),
        Op::Case => {
            let index = usize::try_from(operands[0].tensor().elements::<i32>()[0]).unwrap_or(usize::MAX);
            closures[index.min(closures.len() - 1)].call(Vec::new())
        }
        Op::While => {
            let mut carry = operands.to_vec();
            while holds(&closures[0].call(carry.clone())?[0]) {
                tracelo_runtime::system::cancellation::checkpoint()?;
                carry = closures[1].call(carry)?;
            }
            Ok(carry)
        }
        Op::Call { .. } | Op::Composite(_) | Op::Derivative(_) => match closures.first() {
            Some(function) => function.call(operands.to_vec()),
            None => Ok(operands.to_vec()),
        },
        Op::CustomCall(call) => custom_call::run(call, operands, env),
        Op::Fusible(_)
        | Op::Pack(_)
        | Op::Unpack(_)
        | Op::Deferred(_)
        | Op::Bounded(_)
        | Op::Extent(_)
        | Op::ModuleCall(_) => Err(internal!("{} was not lowered", inst.op.name())),
        Op::Callback(callback) => call_host(callback, env, operands),
        Op::OptimizationBarrier => Ok(operands.to_vec()),
        Op::Tuple => Ok(vec![Datum::Tuple(operands.to_vec())]),
        Op::GetTupleElement { index } => match &operands[0] {
            Datum::Tuple(parts) => Ok(vec![parts[*index].clone()]),
            Datum::Tensor(_) | Datum::Token => unreachable!("the op's constraints require a tuple"),
        },
        Op::AfterAll => Ok(vec![Datum::Token]),
        Op::ShardingConstraint(_) | Op::Reshard(_) => Ok(operands.to_vec()),
        Op::Manual(_) => Err(unsupported!("a manual computation runs only once it is partitioned")),
        Op::RunParallel(grid) => collective::run_parallel(*grid, operands, closures),
        Op::Collective(op) => collective::collective(op, operands, closures, &env.process()),
        Op::ReplicaId => Ok(vec![Tensor::scalar(DType::U32, env.process().replica() as f64).into()]),
        Op::PartitionId => Ok(vec![Tensor::scalar(DType::U32, env.process().partition() as f64).into()]),
        op @ (Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. })
            if env.is_test_process =>
        {
            collective::transfer(op, operands, &env.process())
        }
        Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. } => {
            Err(unsupported!("{} cannot be run", inst.op.name()))
        }
        op => {
            let tensors: Vec<&Tensor> = operands.iter().map(Datum::tensor).collect();
            Ok(compute(op, &tensors, closures)?.into_iter().map(Datum::Tensor).collect())
        }
    }
}

/// Runs an op that takes and returns only tensors.
fn compute(op: &Op, x: &[&Tensor], closures: &[Closure]) -> Result<Vec<Tensor>> {
    let types = result_types(op, x, closures)?;
    let ty = || types[0].clone();
    if !op.has_effects() && types.iter().all(|ty| ty.len() == 0) {
        return types.into_iter().map(|ty| Ok(Tensor::zeros(ty)?)).collect();
    }
    let single = match op {
        Op::Constant(literal) => literal.to_tensor()?,
        Op::Iota { dimension, .. } => layout::iota(ty(), *dimension)?,
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare { .. }
        | Op::Select
        | Op::Clamp
        | Op::Fma
        | Op::Convert(_)
        | Op::ReducePrecision { .. } => {
            reference::apply(op.as_elementwise().expect("it is one of these"), x, ty())?
        }
        Op::BitcastConvert(_) => reference::bitcast_convert(x[0], ty())?,
        Op::Map { .. } => reduction::map(x, closures[0], ty())?,
        Op::BroadcastInDim { dimensions, .. } => layout::broadcast_in_dim(x[0], dimensions, ty())?,
        Op::Reshape { shape } => x[0].reshaped(shape),
        Op::Transpose { permutation } => transpose(x[0], permutation)?,
        Op::Reverse { dimensions } => reverse(x[0], dimensions)?,
        Op::Slice { starts, strides, .. } => layout::slice(x[0], starts, strides, ty())?,
        Op::Pad(padding) => layout::pad(x[0], x[1], padding, ty())?,
        Op::Concatenate { dimension } => layout::concatenate(x, *dimension, ty())?,
        Op::GetDimensionSize { dimension } => Tensor::scalar(DType::I32, x[0].shape()[*dimension] as f64),
        Op::DynamicSlice { .. } => indexing::dynamic_slice(x[0], &x[1..], ty())?,
        Op::DynamicUpdateSlice => indexing::dynamic_update_slice(x[0], x[1], &x[2..])?,
        Op::Gather { dims, slice_sizes, .. } => indexing::gather(dims, slice_sizes, x[0], x[1], ty())?,
        Op::Scatter { dims, .. } => return indexing::scatter(dims, x, closures[0], &types),
        Op::Dynamic { op, ty } => {
            let (data, shapes) = x.split_at(op.data_operands());
            let types: Vec<Type> = data.iter().map(|x| x.ty().clone().into()).collect();
            let shapes: Vec<Tensor> = shapes.iter().copied().cloned().collect();
            return compute(&op.static_twin(&types, &shapes, ty)?, data, closures);
        }
        Op::Reduce { dimensions } => return reduction::reduce(dimensions, x, closures[0], &types),
        Op::ReduceWindow(window) => return reduction::reduce_window(window, x, closures[0], &types),
        Op::SelectAndScatter(window) => reduction::select_and_scatter(window, x, closures, ty())?,
        Op::Sort { dimension, .. } => return reduction::sort(*dimension, x, closures[0]),
        Op::TopK { k } => return reduction::top_k(*k, x[0], &types),
        Op::DotGeneral(dot) => product::dot_general(dot, x[0], x[1], ty())?,
        Op::Convolution(convolution) => product::convolution(convolution, x[0], x[1], ty())?,
        Op::Fft { kind, lengths } => fft::fft(*kind, lengths, x[0], ty())?,
        Op::Cholesky { lower } => linalg::cholesky(x[0], *lower)?,
        Op::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
            linalg::triangular_solve(x[0], x[1], *left_side, *lower, *unit_diagonal, *transpose)?
        }
        Op::Linalg(routine) => return linalg::routine(*routine, x, types),
        Op::BatchNorm { kind, epsilon, feature_index } => {
            return batch_norm::batch_norm(*kind, epsilon.get(), *feature_index, x);
        }
        Op::Rng { distribution, .. } => reference::rng(*distribution, x[0], x[1], ty())?,
        Op::RngBitGenerator { algorithm, ty } => return reference::rng_bit_generator(*algorithm, x[0], ty),
        Op::ReplicaId | Op::PartitionId | Op::RunParallel(_) | Op::Bounded(_) => unreachable!(),
        Op::ShardingConstraint(_)
        | Op::Reshard(_)
        | Op::Manual(_)
        | Op::Deferred(_)
        | Op::Extent(_)
        | Op::ModuleCall(_) => {
            unreachable!()
        }
        Op::Check(check) => {
            let expected = check.expected.as_ref().map_or_else(|| Ok(x[1].clone()), Literal::to_tensor)?;
            return reference::check(check.name(), check.closeness, x[0], &expected).map(|()| Vec::new());
        }
        Op::If | Op::Case | Op::While | Op::Call { .. } | Op::Composite(_) | Op::CustomCall(_) => {
            unreachable!()
        }
        Op::OptimizationBarrier | Op::Tuple | Op::GetTupleElement { .. } | Op::AfterAll => unreachable!(),
        Op::Callback(_) | Op::Fusible(_) | Op::Pack(_) | Op::Unpack(_) | Op::Derivative(_) => unreachable!(),
        Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. } | Op::Collective(_) => {
            unreachable!()
        }
    };
    Ok(vec![single])
}

fn result_types(op: &Op, x: &[&Tensor], closures: &[Closure]) -> Result<Vec<TensorType>> {
    let types: Vec<Type> = x.iter().map(|x| x.ty().clone().into()).collect();
    let regions: Vec<Region> = closures.iter().map(|closure| closure.region.clone()).collect();
    let results = infer(op, &types.iter().collect_vec(), &regions)?;
    Ok(results.iter().filter_map(|ty| ty.as_tensor().cloned()).collect())
}

fn call_host(callback: &Callback, env: &Environment, operands: &[Datum]) -> Result<Vec<Datum>> {
    let mut buffers =
        callback.results.iter().map(|ty| Buffer::recycled(ty.bytes())).collect::<Result<Vec<_>, _>>()?;
    let tensors = operands.iter().map(Datum::tensor);
    let operands = tensors.map(|tensor| (tensor.ty().clone().into(), tensor.bytes(), Some(tensor.clone())));
    crate::channels::call(callback, env, operands, buffers.iter_mut().map(Buffer::bytes_mut))?;
    let results = callback.results.iter().zip(buffers);
    Ok(results.map(|(ty, buffer)| Tensor::new(ty.clone(), buffer).into()).collect())
}
