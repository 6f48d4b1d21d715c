//! Finds the host channels that a program uses.

use super::{HostFunction, HostType, LoadedCallback};
use crate::common::*;
use crate::ir::*;

impl LoadedCallback {
    /// Makes a callback for each host channel of a function with static shapes. `function` gets its position and its id.
    pub(crate) fn for_each_channel(
        program: &Program,
        entry: &str,
        function: impl Fn(usize, u16) -> HostFunction,
    ) -> Result<Vec<Self>> {
        let mut channels = indexmap::IndexMap::new();
        let (mut bodies, mut seen) = (vec![&program.function(entry)?.body], FxHashSet::default());
        while let Some(body) = bodies.pop() {
            for inst in body.insts.iter().filter(|inst| inst.has_effects()) {
                bodies
                    .extend(inst.regions.iter().map(|it| &it.body).filter(|it| seen.insert(Arc::as_ptr(it))));
                let (transfer, types) = match &inst.op {
                    Op::Send(transfer) if transfer.is_host_transfer => (transfer, body.types(&inst.operands)),
                    Op::Recv { transfer, .. } if transfer.is_host_transfer => {
                        (transfer, body.types(&inst.results))
                    }
                    _ => continue,
                };
                let (Ok(channel), [Type::Tensor(ty), _]) =
                    (u16::try_from(transfer.channel.handle), &types[..])
                else {
                    let error =
                        unsupported!("{} must carry one array, on a channel below 65536", inst.op.name());
                    return Err(error.at(&inst.location));
                };
                channels.insert(channel, (matches!(inst.op, Op::Send(_)), HostType::of(ty.clone())));
            }
        }
        let bind = |(position, (channel, (is_send, ty))): (usize, (u16, (bool, HostType)))| match is_send {
            true => Self::new(function(position, channel), &[ty], &[], &[channel], &[]),
            false => Self::new(function(position, channel), &[], &[ty], &[], &[channel]),
        };
        channels.into_iter().enumerate().map(bind).collect()
    }
}
