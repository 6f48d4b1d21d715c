//! Joins a program's host channels to its caller.

use crate::channels::{HostFunction, HostType, LoadedCallback};
use crate::common::*;
use crate::ir::*;
use crate::runtime::slots::slot;
use tracelo_runtime::tensor::Buffer;

/// The caller's end of the channels, for one call. Each device calls it from its own thread.
pub trait Host: Send + Sync {
    fn send(&self, device: usize, channel: i64, bytes: Vec<u8>) -> Result<()>;
    /// Returns exactly `size` bytes.
    fn recv(&self, device: usize, channel: i64, size: usize) -> Result<Vec<u8>>;
}

/// Makes a callback for each host channel of the program. Each calls the closure at its own position in [`closures`].
pub(super) fn bindings(program: &Program) -> Result<Vec<LoadedCallback>> {
    let mut channels = indexmap::IndexMap::new();
    let (mut bodies, mut seen) = (vec![&program.function("main")?.body], FxHashSet::default());
    while let Some(body) = bodies.pop() {
        for inst in body.insts.iter().filter(|inst| inst.has_effects()) {
            bodies.extend(inst.regions.iter().map(|it| &it.body).filter(|it| seen.insert(Arc::as_ptr(it))));
            let (transfer, types) = match &inst.op {
                Op::Send(transfer) if transfer.is_host_transfer => (transfer, body.types(&inst.operands)),
                Op::Recv { transfer, .. } if transfer.is_host_transfer => {
                    (transfer, body.types(&inst.results))
                }
                _ => continue,
            };
            let (Ok(channel), [Type::Tensor(ty), _]) = (u16::try_from(transfer.channel.handle), &types[..])
            else {
                let error = unsupported!("{} must carry one array, on a channel below 65536", inst.op.name());
                return Err(error.at(&inst.location));
            };
            channels.insert(channel, (matches!(inst.op, Op::Send(_)), HostType::of(ty.clone())));
        }
    }
    let bind = |(position, (channel, (is_send, ty))): (usize, (u16, (bool, HostType)))| match is_send {
        true => LoadedCallback::new(slot(position), &[ty], &[], &[channel], &[]),
        false => LoadedCallback::new(slot(position), &[], &[ty], &[], &[channel]),
    };
    channels.into_iter().enumerate().map(bind).collect()
}

/// The closures that the bindings call on one device.
pub(super) fn closures(
    bindings: &[LoadedCallback],
    host: &Arc<dyn Host>,
    device: usize,
) -> Vec<HostFunction> {
    let closure = |binding: &LoadedCallback| {
        let (host, channel) =
            (host.clone(), binding.0.sends.iter().chain(&binding.0.recvs).map(|&it| i64::from(it)).sum());
        HostFunction::from_fn("host", move |_, operands, results| {
            for operand in operands {
                let mut bytes = operand.bytes.to_vec();
                operand.ty.dtype().inspect(|&dtype| clear_spare_bits(dtype, &mut bytes));
                host.send(device, channel, bytes)?;
            }
            for result in results {
                let buffer = Buffer::copy_of(&host.recv(device, channel, result.bytes.len())?)?;
                let ty = result.ty.ty.as_tensor().expect("a channel carries an array");
                result.set_tensor(&Tensor::from_raw(ty.clone(), buffer))?;
            }
            Ok(())
        })
    };
    bindings.iter().map(closure).collect()
}

/// Clears the spare bits of narrow elements in a copy of an array's bytes, as NumPy expects.
pub fn clear_spare_bits(dtype: DType, bytes: &mut [u8]) {
    if dtype.bits() < 8 && dtype.kind() == Kind::Signed {
        bytes.iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1);
    }
}
