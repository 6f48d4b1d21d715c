//! Moves parts of an array between processes. Each process works out the whole plan, so only the data is sent.

use std::hash::BuildHasher;

use super::Placed;
use crate::common::*;
use crate::devices::processes::{Ticket, World};
use crate::tensor::{IndexDomain, assemble, overlap};

/// Returns blocks that cover what this process wants. `wanted` lists the blocks that every process wants, and each
/// process that holds or wants a part must call this.
pub(crate) fn fetch(array: &Placed, wanted: Vec<(usize, IndexDomain)>) -> Result<Vec<(IndexDomain, Tensor)>> {
    let (own, blocks) = (World::joined().rank, array.sharding.indices(&array.ty.shape)?);
    let mut holders = indexmap::IndexMap::<&IndexDomain, Vec<usize>>::new();
    for (block, device) in blocks.iter().zip(array.sharding.devices()) {
        holders.entry(block).or_default().push(device.process_index());
    }
    // Each move is a sender, a receiver and a block. Replicas share the work of sending.
    let mut moves = Vec::new();
    for ((to, target), (block, holders)) in wanted.iter().unique().cartesian_product(&holders) {
        let missing = overlap(block, target).filter(|_| !holders.contains(to));
        moves.extend(missing.map(|part| (holders[to % holders.len()], *to, part)));
    }
    let members = moves.iter().flat_map(|it| [it.0, it.1]).collect_vec();
    if !members.contains(&own) {
        return array.sources();
    }
    let fingerprint = rustc_hash::FxBuildHasher.hash_one((&array.ty, &moves));
    Ticket::take(members)?.run(&format!("the transfer of a {}", array.ty), fingerprint, |call| {
        let mut sources = array.sources()?;
        for (_, to, part) in moves.iter().filter(|it| it.0 == own) {
            call.send(*to, vec![(own, *to)], &[assemble(array.ty.dtype, part, &sources)?]);
        }
        for (from, _, part) in moves.iter().filter(|it| it.1 == own) {
            sources.push((part.clone(), call.receive_from(*from)?[0].clone()));
        }
        Ok(sources)
    })
}
