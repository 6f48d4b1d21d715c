//! Turns the ops that have no kernel into the records of a file, which holds no IR.

use crate::channels::{HostType, LoadedCallback};
use crate::common::*;
use crate::compile::External;
use crate::interpret::custom_call;
use crate::ir::*;
use tracelo_runtime::file::{self, Action, Callee, Channel, Writer};

/// The names by which a host serves the feeds.
pub(super) const INFEED: &str = "infeed";
pub(super) const OUTFEED: &str = "outfeed";

fn tensors(types: &[Type]) -> Vec<TensorType> {
    types.iter().flat_map(Type::tensors).cloned().collect()
}

pub(super) fn callee(external: &External, file: &mut Writer) -> Result<Callee> {
    let External { inst, input_types, output_types } = external;
    let (inputs, outputs) = (tensors(input_types), tensors(output_types));
    let action = match &inst.op {
        Op::Send(_) if let Some(channel) = channel(external)? => Action::Send(channel.id()),
        Op::Recv { .. } if let Some(channel) = channel(external)? => Action::Recv(channel.id()),
        op if let Some((name, attributes)) = name(op) => {
            let attributes =
                attributes.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
            Action::Named { name: name.into(), attributes }
        }
        Op::BitcastConvert(_) => Action::Bitcast,
        Op::Rng { distribution, .. } => Action::Rng(*distribution),
        Op::RngBitGenerator { algorithm, .. } => Action::RngBitGenerator(*algorithm),
        Op::CustomCall(_) if inputs.len() == 2 && matches!(&outputs[..], [ty] if ty.rank() == 0) => {
            Action::CheckEq
        }
        Op::Check(check) => {
            let expected = check.expected.as_ref().map(Literal::to_tensor).transpose()?;
            let (name, closeness) = (check.name().into(), check.closeness);
            Action::Check { name, closeness, expected: expected.map(|it| file.blob(&it)) }
        }
        op => {
            let why = match op {
                Op::Collective(_) | Op::RunParallel(_) | Op::Send(_) | Op::Recv { .. } => {
                    "it needs several devices"
                }
                Op::Callback(_) => "it has no closure; lower the module first, so that it has channels",
                _ => "only the interpreter runs it",
            };
            let (name, types) = (op.name(), inputs.iter().format(", "));
            return Err(unsupported!("{name} of ({types}) cannot be compiled ahead of time: {why}")
                .at(&inst.location));
        }
    };
    Ok(Callee { action, inputs, outputs, location: inst.location.clone() })
}

/// Returns the name by which the host serves an op, if it does, and the attributes that the host is shown.
fn name(op: &Op) -> Option<(&str, Attributes)> {
    match op {
        Op::CustomCall(call) if &*call.target != custom_call::CHECK_EQ => {
            Some((&call.target, call.config.clone()))
        }
        Op::Infeed { .. } => Some((INFEED, Vec::new())),
        Op::Outfeed { .. } => Some((OUTFEED, Vec::new())),
        _ => None,
    }
}

/// Lists the names that must be bound before a call. A call back into Python is left out: in a function that can run
/// here at all, it is on an error path.
pub(super) fn needed_names(externals: &[External]) -> Vec<String> {
    let names = externals.iter().filter_map(|external| Some(name(&external.inst.op)?.0));
    names.filter(|name| !custom_call::is_python_callback(name)).unique().map_into().collect()
}

fn channel(External { inst, input_types, output_types }: &External) -> Result<Option<Channel>> {
    let (transfer, is_send, types) = match &inst.op {
        Op::Send(transfer) if transfer.is_host_transfer => (transfer, true, input_types),
        Op::Recv { transfer, .. } if transfer.is_host_transfer => (transfer, false, output_types),
        _ => return Ok(None),
    };
    match (u16::try_from(transfer.channel.handle), tensors(types).into_iter().at_most_one()) {
        (Ok(id), Ok(ty)) => Ok(Some(Channel::of(id, is_send, ty))),
        _ => Err(unsupported!("{} must carry at most one array, on a channel below 65536", inst.op.name())
            .at(&inst.location)),
    }
}

pub(super) fn channels(externals: &[External]) -> Result<Vec<Channel>> {
    let mut channels = std::collections::BTreeMap::new();
    for external in externals {
        let Some(own) = channel(external)? else { continue };
        let first = channels.entry(own.id()).or_insert_with(|| own.clone());
        require!(*first == own, type_error!("here {own}, but elsewhere {first}").at(&external.inst.location));
    }
    Ok(channels.into_values().collect())
}

/// Whether the function has any of the callback's channels. Those that it has must carry the callback's types.
pub(super) fn is_served(LoadedCallback(loaded): &LoadedCallback, channels: &[Channel]) -> Result<bool> {
    let mut is_served = false;
    for (is_send, ids, types) in
        [(true, &loaded.sends, &loaded.operands), (false, &loaded.recvs, &loaded.results)]
    {
        for (&id, ty) in ids.iter().zip(types) {
            let Some(channel) = channels.iter().find(|channel| channel.id() == id) else { continue };
            let own = Channel::of(id, is_send, ty.ty.as_tensor().cloned());
            require!(*channel == own, type_error!("in the program {channel}, but for its callback {own}"));
            is_served = true;
        }
    }
    Ok(is_served)
}

pub(super) fn arrays(types: &[HostType]) -> Vec<TensorType> {
    types.iter().filter_map(|ty| ty.ty.as_tensor().cloned()).collect()
}

/// Returns the file's record of a closure, if the closure serves any of the channels.
pub(super) fn callback(
    callback: &LoadedCallback,
    channels: &[Channel],
    save: fn(&LoadedCallback) -> Option<Vec<u8>>,
) -> Result<Option<file::Callback>> {
    let loaded = &callback.0;
    Ok(is_served(callback, channels)?.then(|| file::Callback {
        name: loaded.function.name().into(),
        sends: loaded.sends.clone(),
        recvs: loaded.recvs.clone(),
        is_triggered: loaded.traced.as_ref().is_some_and(|traced| traced.is_triggered),
        results: arrays(loaded.traced.as_ref().map_or(&loaded.results, |traced| &traced.results)),
        saved: save(callback),
    }))
}
