//! Tokens, transfers and collectives.

use super::{Checked, all_tensors, combiner};
use crate::ir::*;

pub(super) fn callback(callback: &Callback, operands: &[&Type]) -> Checked<Types> {
    all_tensors(operands)?;
    require!(callback.kind != CallbackKind::Pure || !callback.ordered, "a pure callback cannot be ordered");
    require!(
        callback.kind != CallbackKind::Debug || callback.results.is_empty(),
        "a debug callback has no results"
    );
    Ok(callback.results.iter().cloned().map(Type::from).collect())
}

pub(super) fn after_all(operands: &[&Type]) -> Checked<Types> {
    require!(operands.iter().all(|ty| **ty == Type::Token), "(I1) takes only tokens");
    Ok([Type::Token].into())
}

/// Checks a `send`, or an `outfeed` if there is no `transfer`.
pub(super) fn send(transfer: Option<&Transfer>, operands: &[&Type]) -> Checked<Types> {
    let [data @ .., Type::Token] = operands else {
        return Err("(I2) the last operand must be a token".into());
    };
    all_tensors(data)?;
    channel_type(transfer, 2)?;
    Ok([Type::Token].into())
}

/// Checks a `recv`, or an `infeed` if there is no `transfer`.
pub(super) fn recv(transfer: Option<&Transfer>, results: &[Type], operands: &[&Type]) -> Checked<Types> {
    require!(operands == [&Type::Token], "(I1) takes one token");
    let [data @ .., Type::Token] = results else { return Err("the last result must be a token".into()) };
    require!(data.iter().all(|ty| ty.as_tensor().is_some()), "the results before the token must be tensors");
    channel_type(transfer, 3)?;
    Ok(results.iter().cloned().collect())
}

fn channel_type(transfer: Option<&Transfer>, with_host: i64) -> Checked<()> {
    let Some(Transfer { channel, is_host_transfer, .. }) = transfer else { return Ok(()) };
    let expected = if *is_host_transfer { with_host } else { 1 };
    require!(channel.kind == expected, "the channel's type must be {expected}, not {}", channel.kind);
    Ok(())
}

pub(super) fn collective(op: &Collective, inputs: &[&TensorType], regions: &[Region]) -> Checked<Types> {
    let reduces = matches!(
        op.kind,
        CollectiveKind::AllReduce | CollectiveKind::Reduce | CollectiveKind::ReduceScatter { .. }
    );
    require!(regions.len() == usize::from(reduces), "has the wrong number of regions, {}", regions.len());
    let (inputs, roots) = inputs.split_at(inputs.len().saturating_sub(op.dynamic_root.into()));
    let one_each = TensorType::new(DType::I32, &[inputs.len()]);
    require!(roots.iter().all(|&roots| *roots == one_each), "the roots must be a {one_each}");
    require!(!inputs.is_empty(), "needs at least one operand");
    require!(
        !op.use_global_device_ids || op.channel.is_some_and(|channel| channel.handle > 0),
        "use_global_device_ids needs a positive channel id"
    );
    groups(op)?;
    let result = |&x: &&TensorType| {
        let mut result = x.clone();
        if let [region] = regions {
            result.dtype = combiner("the computation", region, &[x])?[0];
        }
        let (split, joined) = match op.kind {
            CollectiveKind::AllGather { dimension, count } => (None, Some((dimension, count))),
            CollectiveKind::ReduceScatter { dimension, count } => (Some((dimension, count)), None),
            CollectiveKind::AllToAll { split_dimension, concat_dimension, split_count } => {
                (Some((split_dimension, split_count)), Some((concat_dimension, split_count)))
            }
            CollectiveKind::AllReduce | CollectiveKind::Broadcast | CollectiveKind::Permute => (None, None),
            CollectiveKind::Reduce => (None, None),
        };
        for (axis, count) in split.into_iter().chain(joined) {
            require!(axis < x.rank(), "(C1) axis {axis} is out of range");
            require!(count > 0, "the number of parts must be positive");
        }
        if let Some((axis, count)) = split {
            require!(x.shape[axis] % count == 0, "(C2) axis {axis} cannot be split into {count} parts");
            result.shape[axis] /= count;
        }
        if let Some((axis, count)) = joined {
            result.shape[axis] = result.shape[axis].saturating_mul(count);
        }
        Ok(result.into())
    };
    inputs.iter().map(result).collect()
}

fn groups(op: &Collective) -> Checked<()> {
    let distinct = |ids: &mut dyn Iterator<Item = i64>| {
        let mut seen = FxHashSet::default();
        for id in ids {
            require!(id >= 0, "the process id {id} is negative");
            require!(seen.insert(id), "the process id {id} is repeated");
        }
        Ok(seen)
    };
    if op.kind == CollectiveKind::Permute {
        require!(op.groups.iter().all(|pair| pair.len() == 2), "(C1) source_target_pairs must hold pairs");
        return (0..2).try_for_each(|side| distinct(&mut op.groups.iter().map(|pair| pair[side])).map(drop));
    }
    // Where groups may differ in size, the shorter ones are padded with -1.
    let is_padding =
        |id: i64| id == -1 && matches!(op.kind, CollectiveKind::AllReduce | CollectiveKind::Reduce);
    let ids = distinct(&mut op.groups.iter().flatten().copied().filter(|&id| !is_padding(id)))?;
    require!(!op.use_global_device_ids || !ids.is_empty(), "use_global_device_ids needs replica groups");
    if op.kind != CollectiveKind::Broadcast {
        require!(ids.iter().all(|&id| (id as usize) < ids.len()), "replica_groups must list every id from 0");
    }
    if let CollectiveKind::AllToAll { split_count, .. } = op.kind {
        require!(
            !op.groups.is_empty() && op.groups.iter().all(|group| group.len() == split_count),
            "(C8) each replica group must have split_count = {split_count} members"
        );
    }
    Ok(())
}
