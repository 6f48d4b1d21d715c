//! Effects happen on one device, which then broadcasts their results.

use super::CommonMesh;
use crate::channels::LoadedCallback;
use crate::common::*;
use crate::devices::Device;
use crate::interpret::custom_call::is_python_callback;
use crate::ir::*;

/// Whether `op` is a callback of JAX's with `partitioned=True`, which each device calls with the shards that it has.
pub(super) fn takes_shards(op: &Op) -> bool {
    matches!(op, Op::CustomCall(call) if &*call.target == "xla_ffi_partitioned_python_cpu_callback")
}

/// Returns the position of the one device that should run `op`, if running it on every device would repeat an effect or
/// give different results.
pub(super) fn sole_device(op: &Op, common: &CommonMesh, callbacks: &[LoadedCallback]) -> Option<usize> {
    let named = match op {
        Op::Callback(callback) => callback.device(),
        Op::Send(transfer) | Op::Recv { transfer, .. } => {
            let has_channel = |it: &&LoadedCallback| {
                it.0.sends.iter().chain(&it.0.recvs).any(|&id| i64::from(id) == transfer.channel.handle)
            };
            callbacks.iter().find(has_channel).and_then(|it| it.0.traced.as_ref()?.device.as_ref())
        }
        op if takes_shards(op) => return None,
        // JAX promises that even a pure callback is called once, on whole arrays.
        Op::CustomCall(call) if is_python_callback(&call.target) => None,
        op if op.has_effects() && !matches!(op, Op::Check(_)) => None,
        _ => return None,
    };
    // A module that was read names no devices, so each position in its mesh is the device with that id.
    let position = |named: &Device| match common.mesh.devices() {
        Some(devices) => devices.iter().position(|device| device == named),
        None => Some(named.id()).filter(|&id| id < common.mesh.size()),
    };
    (common.mesh.size() > 1).then(|| named.and_then(position).unwrap_or(0))
}

/// Emits effects that only the device at `root` runs, and broadcasts their results. They share one branch, so that a
/// callback's transfers stay together.
pub(super) fn once(
    out: &mut Builder,
    rewriter: &mut Rewriter,
    effects: &[&Inst],
    root: usize,
    devices: usize,
) {
    let (body, location) = (rewriter.source, &effects[0].location);
    let outer: Values =
        effects.iter().flat_map(|it| it.inputs()).filter(|&it| rewriter.find(it).is_some()).collect();
    let made: Values = effects.iter().flat_map(|inst| inst.results.iter().copied()).collect();
    let ([mut active, mut idle], mut inner) =
        ([(); 2].map(|()| Builder::at(location.clone())), Rewriter::unbound(body));
    inner.bind(&outer, &active.params(body.types(&outer)));
    for inst in effects {
        inner.copy(&mut active, inst);
        active.shard(None);
    }
    let active =
        Region { body: active.finish(&inner.all(&made)).into(), captures: rewriter.all(&outer).to_vec() };
    let stand_ins: Values = made.iter().map(|&result| nothing(&mut idle, body.ty(result))).collect();
    out.location = location.clone();
    let (position, chosen) = (out.emit(Op::PartitionId, &[]), out.scalar(DType::U32, root as f64));
    let is_chosen = out.compare(Direction::Eq, position, chosen);
    let results = out.emit_with(Op::If, &[is_chosen], vec![active, Region::closed(idle.finish(&stand_ins))]);
    let group = (0..devices).map(|offset| ((root + offset) % devices) as i64).collect();
    let broadcast =
        Op::Collective(Collective::between_partitions(CollectiveKind::Broadcast, vec![group]).into());
    rewriter
        .bind(&made, &results.into_iter().map(|result| shared(out, result, &broadcast)).collect::<Values>());
}

fn nothing(b: &mut Builder, ty: &Type) -> Value {
    match ty {
        Type::Tensor(ty) => b.full(ty, 0.0),
        Type::Token | Type::Open(_) => b.emit(Op::AfterAll, &[]),
        Type::Tuple(parts) => {
            let parts: Values = parts.iter().map(|part| nothing(b, part)).collect();
            b.emit(Op::Tuple, &parts)
        }
    }
}

fn shared(b: &mut Builder, value: Value, broadcast: &Op) -> Value {
    let Type::Tuple(parts) = b.ty(value).clone() else {
        return if *b.ty(value) == Type::Token { value } else { b.emit(broadcast.clone(), &[value]) };
    };
    let part = |index| {
        let part = b.emit(Op::GetTupleElement { index }, &[value]);
        shared(b, part, broadcast)
    };
    let parts: Values = (0..parts.len()).map(part).collect();
    b.emit(Op::Tuple, &parts)
}
