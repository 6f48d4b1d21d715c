//! Values on their way to or from the callbacks on a program's channels.

use std::collections::{BTreeMap, VecDeque};

use crate::common::*;
use crate::tensor::Tensor;

/// A queue for each channel, in which a token is `None`. Each call has a mailbox of its own on each device.
#[derive(Default)]
pub struct Mailbox(Mutex<BTreeMap<u16, VecDeque<Option<Tensor>>>>);

/// A callback's send channels, and its recv channels.
type Channels<'a> = [&'a [u16]; 2];
/// A callback, from the arrays on its send channels to a value for each recv channel.
type Serve<'a> = &'a dyn Fn(Vec<Tensor>) -> Result<Vec<Option<Tensor>>>;

impl Mailbox {
    pub fn has(&self, channel: u16) -> bool {
        self.0.lock().get(&channel).is_some_and(|queue| !queue.is_empty())
    }

    /// Queues a value, and runs the callback if all its operands have then arrived.
    pub fn send(&self, all: Channels, channel: u16, value: Option<Tensor>, serve: Serve) -> Result<()> {
        self.put(channel, value);
        if all[0].iter().all(|&channel| self.has(channel)) { self.deliver(all, serve) } else { Ok(()) }
    }

    pub fn recv(&self, all: Channels, channel: u16, serve: Serve) -> Result<Option<Tensor>> {
        if !self.has(channel) {
            if let Some(missing) = all[0].iter().find(|&&channel| !self.has(channel)) {
                return Err(invalid!(
                    "the recv on channel {channel} would wait forever: nothing has been sent on channel {missing}"
                ));
            }
            self.deliver(all, serve)?;
        }
        Ok(self.take(channel))
    }

    /// Runs the callback on the oldest value of each send channel.
    fn deliver(&self, [sends, recvs]: Channels, serve: Serve) -> Result<()> {
        let results = serve(sends.iter().filter_map(|&channel| self.take(channel)).collect())?;
        recvs.iter().zip(results).for_each(|(&channel, result)| self.put(channel, result));
        Ok(())
    }

    fn put(&self, channel: u16, value: Option<Tensor>) {
        self.0.lock().entry(channel).or_default().push_back(value);
    }

    fn take(&self, channel: u16) -> Option<Tensor> {
        self.0.lock().get_mut(&channel)?.pop_front()?
    }
}
