//! Joins a program's host channels to its caller.

use crate::channels::{Environment, HostFunction, LoadedCallback};
use crate::common::*;
use crate::ffi::UserData;
use crate::ir::*;
use crate::runtime::slots::slot;
use tracelo_runtime::tensor::Buffer;

/// The caller's end of the channels, and what it tells foreign handlers, for one call. Each device calls it from its own thread.
pub trait Host: Send + Sync {
    fn send(&self, device: usize, channel: i64, bytes: Vec<u8>) -> Result<()>;
    /// Returns exactly `size` bytes.
    fn recv(&self, device: usize, channel: i64, size: usize) -> Result<Vec<u8>>;
    /// The number by which the caller knows the device at this position.
    fn device_id(&self, device: usize) -> usize;
    fn user_data(&self) -> UserData;
}

/// Makes a callback for each host channel of the program. Each calls the closure at its own position in [`environment`].
pub(super) fn bindings(program: &Program) -> Result<Vec<LoadedCallback>> {
    LoadedCallback::for_each_channel(program, "main", |position, _| slot(position))
}

/// What one device's run needs from the host, with the closures that the bindings call.
pub(super) fn environment(bindings: &[LoadedCallback], host: &Arc<dyn Host>, device: usize) -> Environment {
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
    let (closures, user_data) = (bindings.iter().map(closure).collect(), host.user_data());
    Environment { closures, user_data, device: Some(host.device_id(device)), ..Environment::default() }
}

/// Clears the spare bits of narrow elements in a copy of an array's bytes, as NumPy expects.
pub fn clear_spare_bits(dtype: DType, bytes: &mut [u8]) {
    if dtype.bits() < 8 && dtype.kind() == Kind::Signed {
        bytes.iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1);
    }
}
