//! The ops between processes. Each member of a collective posts its operands to the others, and then computes its own
//! results from theirs, always in the order of the group.

use std::ops::Add;

use bytemuck::Pod;

use super::{Closure, Datum, reduction};
use crate::channels::Environment;
use crate::common::*;
use crate::devices::{self, Exchange, Process, Queue};
use crate::ir::*;
use crate::tensor::{assemble, convert, whole};
use tracelo_runtime::tensor::Buffer;

/// Returns the groups of `op` that this process is in, as process ids.
fn own_groups(op: &Collective, process: &Process) -> Result<Vec<Vec<usize>>> {
    let Exchange { replicas, partitions, .. } = *process.exchange;
    let has_channel = op.channel.is_some_and(|channel| channel.handle > 0);
    // A listed id stands for `first + id * step`, for each of the `firsts`.
    let (count, step, firsts) = match has_channel {
        true if op.use_global_device_ids => (replicas * partitions, 1, 0..1),
        true if op.kind.spans_partitions() => (replicas, partitions, 0..partitions),
        true => (partitions, 1, process.replica() * partitions..process.replica() * partitions + 1),
        false => (replicas, partitions, process.partition()..process.partition() + 1),
    };
    if let Some(id) = op.groups.iter().flatten().find(|&&id| id >= count as i64) {
        return Err(invalid!("{} names the process {id}, but only {count} run", op.kind.name()));
    }
    let everyone =
        (op.groups.is_empty() && op.kind != CollectiveKind::Permute).then(|| (0..count as i64).collect());
    let members = |ids: &Vec<i64>| -> Vec<usize> {
        let ids = ids.iter().filter_map(|&id| usize::try_from(id).ok());
        firsts.clone().flat_map(|first| ids.clone().map(move |id| first + id * step)).collect()
    };
    Ok(op.groups.iter().chain(&everyone).map(members).filter(|group| group.contains(&process.id)).collect())
}

pub(super) fn collective(
    op: &Collective,
    x: &[Datum],
    closures: &[Closure],
    me: &Process,
) -> Result<Vec<Datum>> {
    let (groups, own) =
        (own_groups(op, me)?, x.iter().map(|x| x.tensor().clone()).collect::<Arc<[Tensor]>>());
    let (targets, sources): (Vec<usize>, Vec<usize>) = if op.kind == CollectiveKind::Permute {
        let ends = |side: usize| {
            groups.iter().filter(|pair| pair[side] == me.id).map(|pair| pair[1 - side]).collect()
        };
        (ends(0), ends(1))
    } else {
        (groups.concat(), groups.concat())
    };
    let parts = match op.kind {
        CollectiveKind::AllGather { count, .. } | CollectiveKind::ReduceScatter { count, .. } => Some(count),
        CollectiveKind::AllToAll { split_count, .. } => Some(split_count),
        CollectiveKind::AllReduce | CollectiveKind::Reduce => Some(sources.len().max(1)),
        CollectiveKind::Broadcast | CollectiveKind::Permute => None,
    };
    if let Some(parts) = parts.filter(|&parts| parts != sources.len() && own.iter().any(|x| x.ty().len() > 0))
    {
        return Err(invalid!("{} needs {parts} process(es), but has {}", op.kind.name(), sources.len()));
    }
    me.exchange.post(targets.iter().map(|&to| Queue::Pair { from: me.id, to }), &own);
    let receive = |&from: &usize| {
        let message = me.receive(Queue::Pair { from, to: me.id })?;
        let fits = message.iter().map(Tensor::ty).eq(own.iter().map(Tensor::ty));
        fits.then_some(message)
            .ok_or_else(|| invalid!("devices {from} and {} are in different collectives", me.id))
    };
    let messages = sources.iter().map(receive).collect::<Result<Vec<_>>>()?;
    let rank = sources.iter().position(|&id| id == me.id).unwrap_or(0);
    let result = |index: usize| {
        let all: Vec<&Tensor> = messages.iter().map(|message| &message[index]).collect();
        let Some(first) = messages.first() else { return Ok(Tensor::zeros(own[index].ty().clone())?) };
        let root = if op.dynamic_root { first[own.len() - 1].elements::<i32>()[index] } else { 0 };
        let outside = || invalid!("the root {root} is outside a group of {}", all.len());
        let root = usize::try_from(root).ok().filter(|&root| root < all.len()).ok_or_else(outside)?;
        match op.kind {
            CollectiveKind::Broadcast | CollectiveKind::Permute => Ok(all[root].clone()),
            CollectiveKind::AllReduce => combine(&all, closures[0]),
            CollectiveKind::Reduce => {
                let total = combine(&all, closures[0])?;
                Ok(if rank == root { total } else { Tensor::zeros(total.ty().clone())? })
            }
            CollectiveKind::AllGather { dimension, count } if all[0].ty().len() == 0 => {
                join(&vec![all[0]; count], dimension)
            }
            CollectiveKind::AllGather { dimension, .. } => join(&all, dimension),
            CollectiveKind::ReduceScatter { dimension, count } => {
                combine(&pieces(&all, dimension, rank, count)?.iter().collect_vec(), closures[0])
            }
            CollectiveKind::AllToAll { split_dimension, concat_dimension, split_count } => join(
                &pieces(&all, split_dimension, rank, split_count)?.iter().collect_vec(),
                concat_dimension,
            ),
        }
    };
    (0..own.len() - usize::from(op.dynamic_root)).map(|index| result(index).map(Datum::Tensor)).collect()
}

/// Cuts each array into `count` parts along `axis`, and returns the part at `rank` of each.
fn pieces(all: &[&Tensor], axis: usize, rank: usize, count: usize) -> Result<Vec<Tensor>> {
    let (everything, size) = (whole(all[0].shape()), all[0].shape()[axis] / count);
    let mut piece = everything.clone();
    piece[axis] = rank * size..(rank + 1) * size;
    all.iter().map(|&x| assemble(x.dtype(), &piece, &[(everything.clone(), x.clone())])).collect()
}

fn join(all: &[&Tensor], axis: usize) -> Result<Tensor> {
    let size = all[0].shape()[axis];
    let block = |first: usize, end: usize| {
        let mut block = whole(all[0].shape());
        block[axis] = first * size..end * size;
        block
    };
    let sources: Vec<_> = all.iter().enumerate().map(|(at, &x)| (block(at, at + 1), x.clone())).collect();
    assemble(all[0].dtype(), &block(0, all.len()), &sources)
}

fn combine(all: &[&Tensor], computation: Closure) -> Result<Tensor> {
    let body = &computation.region.body;
    let ty = all[0].ty().with_dtype(body.tensor(body.results[0]).dtype);
    match (computation.region.as_combiner(), ty.dtype) {
        _ if ty != *all[0].ty() || ty.len() == 0 => {}
        (Some(BinaryOp::Add), DType::F32) => return sum::<f32>(all),
        (Some(BinaryOp::Add), DType::F64) => return sum::<f64>(all),
        _ => {}
    }
    all[1..].iter().try_fold(convert(all[0], ty.dtype)?, |total, next| {
        reduction::map(&[&total, &convert(next, ty.dtype)?], computation, ty.clone())
    })
}

/// Sums arrays of floats in a loop that vectorizes. This is the common case, the all-reduce of gradients.
fn sum<T: Pod + Add<Output = T>>(all: &[&Tensor]) -> Result<Tensor> {
    let mut buffer = Buffer::copy_of(all[0].bytes())?;
    let totals: &mut [T] = bytemuck::cast_slice_mut(buffer.bytes_mut());
    for next in &all[1..] {
        totals.iter_mut().zip(next.elements::<T>()).for_each(|(total, &term)| *total = *total + term);
    }
    Ok(Tensor::new(all[0].ty().clone(), buffer))
}

/// `send`, `recv`, `infeed` and `outfeed` between the processes of `interpreter.run_parallel`.
pub(super) fn transfer(op: &Op, operands: &[Datum], me: &Process) -> Result<Vec<Datum>> {
    let (queue, types) = match op {
        Op::Send(transfer) => {
            let message = operands[..operands.len() - 1].iter().map(|x| x.tensor().clone()).collect();
            me.exchange.post([Queue::Channel(transfer.channel.handle)], &message);
            return Ok(vec![Datum::Token]);
        }
        Op::Recv { transfer, results } => (Queue::Channel(transfer.channel.handle), results),
        Op::Infeed { results, .. } => (Queue::Infeed, results),
        // Nothing reads the outfeed of a test.
        _ => return Ok(vec![Datum::Token]),
    };
    let message = me.receive(queue)?;
    if !message.iter().map(Tensor::ty).eq(types.iter().filter_map(Type::as_tensor)) {
        return Err(invalid!("{} was sent other types than it declares", op.name()));
    }
    Ok(message.iter().cloned().map(Datum::Tensor).chain([Datum::Token]).collect())
}

pub(super) fn run_parallel(
    grid: [usize; 2],
    mut operands: &[Datum],
    closures: &[Closure],
) -> Result<Vec<Datum>> {
    let (exchange, (programs, feeds)) =
        (Exchange::new(grid[0], grid[1]), closures.split_at(grid[0] * grid[1]));
    for feed in feeds {
        exchange.post([Queue::Infeed], &feed.call(Vec::new())?.iter().map(|x| x.tensor().clone()).collect());
    }
    let job = |program: &Closure| {
        let body = program.region.body.clone();
        let arguments = operands.split_off(..body.params.len()).expect("the operands were counted").to_vec();
        move |process| {
            super::run(&body, arguments, &Environment { is_test_process: true, ..Environment::on(process) })
        }
    };
    Ok(devices::run(exchange, programs.iter().map(job).collect())?.concat())
}
