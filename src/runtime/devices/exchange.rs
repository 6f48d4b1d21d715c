//! Ordered messages between the processes of one call. A failure, or a wait that cannot end, releases them all.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Monitor;
use crate::error::{Error, ErrorKind, Result};
use crate::ir::Tensor;

/// A grid of replicas by partitions, and the messages under way in it.
pub(crate) struct Exchange {
    pub replicas: usize,
    pub partitions: usize,
    state: Monitor<State>,
}

/// One member of the grid. Its id is its row-major position.
#[derive(Clone)]
pub(crate) struct Process {
    pub id: usize,
    pub exchange: Arc<Exchange>,
}

/// A queue of messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mailbox {
    Pair { from: usize, to: usize },
    Channel(i64),
    Infeed,
}

struct State {
    /// Those for each process, then those for any.
    messages: Vec<VecDeque<(Mailbox, Arc<[Tensor]>)>>,
    /// What each process waits for in vain.
    blocked: Vec<Option<Mailbox>>,
    /// The processes that have neither left nor blocked.
    running: usize,
    failure: Option<Error>,
}

impl Exchange {
    pub fn new(replicas: usize, partitions: usize) -> Self {
        let count = replicas * partitions;
        let (messages, blocked) = (vec![VecDeque::new(); count + 1], vec![None; count]);
        Self {
            replicas,
            partitions,
            state: Monitor::new(State { messages, blocked, running: count, failure: None }),
        }
    }

    /// Puts the message in each mailbox. It never blocks.
    pub fn post(&self, mailboxes: impl IntoIterator<Item = Mailbox>, message: &Arc<[Tensor]>) {
        self.state.update(|state| {
            for mailbox in mailboxes {
                state.queue(mailbox).push_back((mailbox, message.clone()));
                for wanted in state.blocked.iter_mut().filter(|wanted| **wanted == Some(mailbox)) {
                    *wanted = None;
                    state.running += 1;
                }
            }
        });
    }

    pub(super) fn leave(&self, failure: Option<&Error>) {
        self.state.update(|state| {
            state.running = state.running.saturating_sub(1);
            state.failure = state.failure.take().or(failure.cloned());
        });
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.state.wait(|state| Some(state.failure.clone()))
    }
}

impl State {
    fn queue(&mut self, mailbox: Mailbox) -> &mut VecDeque<(Mailbox, Arc<[Tensor]>)> {
        let owner = if let Mailbox::Pair { to, .. } = mailbox { to } else { self.blocked.len() };
        &mut self.messages[owner]
    }
}

impl Process {
    /// The only process of a program that runs on one device.
    pub fn alone() -> Self {
        Self { id: 0, exchange: Exchange::new(1, 1).into() }
    }

    pub fn replica(&self) -> usize {
        self.id / self.exchange.partitions
    }

    pub fn partition(&self) -> usize {
        self.id % self.exchange.partitions
    }

    /// Waits for the mailbox's oldest message.
    pub fn receive(&self, mailbox: Mailbox) -> Result<Arc<[Tensor]>> {
        self.exchange.state.wait(|state| {
            if let Some(failure) = &state.failure {
                return Some(Err(failure.clone()));
            }
            let queue = state.queue(mailbox);
            if let Some(found) = queue.iter().position(|message| message.0 == mailbox) {
                return queue.remove(found).map(|message| Ok(message.1));
            }
            if state.blocked[self.id].replace(mailbox).is_none() {
                state.running -= 1;
            }
            (state.running == 0).then(|| {
                let message = format!("device {} waits for data that no device is going to send", self.id);
                Err(Error::new(ErrorKind::InvalidArgument, message))
            })
        })
    }
}
