//! Serves a callback whose transfers are spread over a program.

use super::{Environment, HostOutput, HostType, HostView, LoadedCallback};
use crate::common::*;
use tracelo_runtime::tensor::Buffer;

impl LoadedCallback {
    pub(crate) fn send(&self, env: &Environment, channel: u16, operand: Option<&HostView>) -> Result<()> {
        let value = operand.map(|view| view.to_tensor()).transpose()?;
        env.mailbox
            .send([&self.0.sends, &self.0.recvs], channel, value, &|operands| self.serve(env, operands))
    }

    /// Whether a `recv` needs no further `send`.
    pub(crate) fn can_recv(&self, env: &Environment, channel: u16) -> bool {
        self.0.sends.is_empty() || env.mailbox.has(channel)
    }

    pub(crate) fn recv(
        &self,
        env: &Environment,
        channel: u16,
        result: Option<&mut HostOutput>,
    ) -> Result<()> {
        let value = env
            .mailbox
            .recv([&self.0.sends, &self.0.recvs], channel, &|operands| self.serve(env, operands))?;
        result.zip(value).map_or(Ok(()), |(result, tensor)| result.set_tensor(&tensor))
    }

    /// Runs the closure on the arrays among its operands. A result that is a token is `None`.
    pub(crate) fn serve(&self, env: &Environment, operands: Vec<Tensor>) -> Result<Vec<Option<Tensor>>> {
        let operands: Vec<_> =
            operands.into_iter().map(|tensor| (HostType::of(tensor.ty().clone()), tensor)).collect();
        let views: Vec<_> = operands
            .iter()
            .map(|(ty, tensor)| HostView { ty, bytes: tensor.bytes(), shared: Some(tensor) })
            .collect();
        let mut results = Vec::new();
        for ty in &self.0.results {
            results.push((HostType::of(ty.ty.clone()), Buffer::recycled(ty.byte_size())?));
        }
        let arrays = results.iter_mut().enumerate().filter(|(_, (ty, _))| ty.dtype().is_some());
        let outputs =
            arrays.map(|(position, (ty, buffer))| HostOutput::new(ty, position, buffer.bytes_mut()));
        self.run(env, &views, &mut outputs.collect_vec())?;
        let result =
            |(ty, buffer): (HostType, _)| ty.ty.as_tensor().map(|ty| Tensor::new(ty.clone(), buffer));
        Ok(results.into_iter().map(result).collect())
    }
}
