//! Values on their way to or from a callback whose transfers are spread over a program.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::MutexGuard;

use super::{Environment, HostOutput, HostType, HostView, LoadedCallback};
use crate::ir::*;
use crate::tensor::Buffer;

/// Each execution, on each device, has its own. A token waits as `None`.
#[derive(Default)]
pub(crate) struct Mailbox(Mutex<BTreeMap<u16, VecDeque<Option<Tensor>>>>);

impl Mailbox {
    fn queues(&self) -> MutexGuard<'_, BTreeMap<u16, VecDeque<Option<Tensor>>>> {
        self.0.lock()
    }

    fn put(&self, channel: u16, value: Option<Tensor>) {
        self.queues().entry(channel).or_default().push_back(value);
    }

    fn has(&self, channel: u16) -> bool {
        self.queues().get(&channel).is_some_and(|queue| !queue.is_empty())
    }

    fn take(&self, channel: u16) -> Option<Tensor> {
        self.queues().get_mut(&channel)?.pop_front()?
    }
}

impl LoadedCallback {
    pub(crate) fn send(&self, env: &Environment, channel: u16, operand: Option<&HostView>) -> Result<()> {
        env.mailbox.put(channel, operand.map(|view| view.to_tensor()).transpose()?);
        if self.0.sends.iter().all(|&channel| env.mailbox.has(channel)) { self.deliver(env) } else { Ok(()) }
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
        if !env.mailbox.has(channel) {
            if let Some(missing) = self.0.sends.iter().find(|&&channel| !env.mailbox.has(channel)) {
                return Err(invalid!(
                    "the recv on channel {channel} would wait forever: nothing has been sent on channel {missing}"
                ));
            }
            self.deliver(env)?;
        }
        result.zip(env.mailbox.take(channel)).map_or(Ok(()), |(result, tensor)| result.set_tensor(&tensor))
    }

    /// Runs the closure on the oldest value of each send channel.
    fn deliver(&self, env: &Environment) -> Result<()> {
        let operands = self.0.sends.iter().filter_map(|&channel| env.mailbox.take(channel));
        let operands: Vec<_> = operands.map(|tensor| (HostType::of(tensor.ty().clone()), tensor)).collect();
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
        for (&channel, (ty, buffer)) in self.0.recvs.iter().zip(results) {
            env.mailbox.put(channel, ty.ty.as_tensor().map(|ty| Tensor::new(ty.clone(), buffer)));
        }
        Ok(())
    }
}
