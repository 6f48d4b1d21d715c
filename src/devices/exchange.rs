//! Ordered messages between the devices of one call, which StableHLO calls processes. A failure or a deadlock wakes
//! them all with an error.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering};

use super::Monitor;
use crate::common::*;
use crate::devices::processes::Call;

/// A grid of replicas by partitions, and the messages under way in it.
pub(crate) struct Exchange {
    pub replicas: usize,
    pub partitions: usize,
    pub run_id: RunId,
    state: Monitor<State>,
    remote: Option<Remote>,
}

/// A number that the devices of one call share, and that no other call in this process has. The default is a new one.
#[derive(Clone, Copy)]
pub(crate) struct RunId(pub i64);

impl Default for RunId {
    fn default() -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The connection to the members that run in other operating-system processes.
struct Remote {
    call: Arc<Call>,
    /// For each member, the rank of the process that runs it, or `None` for this process.
    owners: Vec<Option<usize>>,
}

/// One member of the grid. Its id is its row-major position.
#[derive(Clone)]
pub(crate) struct Process {
    pub id: usize,
    pub exchange: Arc<Exchange>,
}

/// A queue of messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Queue {
    Pair { from: usize, to: usize },
    Channel(i64),
    Infeed,
}

struct State {
    /// The pending messages for each member, followed by those that any member may take.
    messages: Vec<VecDeque<(Queue, Arc<[Tensor]>)>>,
    /// For each member that is blocked, the empty queue that it waits on.
    blocked: Vec<Option<Queue>>,
    /// The number of members that have neither left nor blocked. At zero, any wait is a deadlock.
    running: usize,
    failure: Option<Error>,
}

impl Exchange {
    pub fn new(replicas: usize, partitions: usize) -> Self {
        let count = replicas * partitions;
        let (messages, blocked) = (vec![VecDeque::new(); count + 1], vec![None; count]);
        let state = Monitor::new(State { messages, blocked, running: count, failure: None });
        Self { replicas, partitions, run_id: RunId::default(), state, remote: None }
    }

    /// Makes an exchange of one replica, some of whose partitions run in the other processes that `owners` names.
    pub fn across(call: Arc<Call>, owners: Vec<Option<usize>>) -> Self {
        let exchange = Self::new(1, owners.len());
        exchange.state.update(|state| state.running -= owners.iter().flatten().count());
        Self { remote: Some(Remote { call, owners }), ..exchange }
    }

    /// The members that run in this process.
    pub(super) fn own_ids(&self) -> impl Iterator<Item = usize> {
        (0..self.replicas * self.partitions).filter(|&id| self.owner(id).is_none())
    }

    fn owner(&self, id: usize) -> Option<(&Call, usize)> {
        self.remote.as_ref().and_then(|remote| Some((&*remote.call, remote.owners[id]?)))
    }

    /// Puts the message in each queue. This blocks only while MPI sends it to another process.
    pub fn post(&self, queues: impl IntoIterator<Item = Queue>, message: &Arc<[Tensor]>) {
        let mut routes = Vec::new();
        self.state.update(|state| {
            for queue in queues {
                if let Queue::Pair { from, to } = queue
                    && let Some((_, owner)) = self.owner(to)
                {
                    routes.push((owner, (from, to)));
                    continue;
                }
                state.messages(queue).push_back((queue, message.clone()));
                for wanted in state.blocked.iter_mut().filter(|wanted| **wanted == Some(queue)) {
                    *wanted = None;
                    state.running += 1;
                }
            }
        });
        if let Some(Remote { call, .. }) = &self.remote {
            for (owner, routes) in routes.into_iter().into_group_map() {
                call.send(owner, routes, message);
            }
        }
    }

    pub fn leave(&self, id: usize, failure: Option<&Error>) {
        let others_go_on = self.state.update(|state| {
            state.running = state.running.saturating_sub(1);
            state.failure = state.failure.take().or(failure.cloned());
            state.running > 0 && state.failure.is_none()
        });
        // If no other member goes on here, the end of the call tells the other processes, along with the cause.
        self.remote.iter().filter(|_| others_go_on).for_each(|remote| remote.call.leave(id));
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.state.wait(|state| Some(state.failure.clone()))
    }
}

impl State {
    fn messages(&mut self, queue: Queue) -> &mut VecDeque<(Queue, Arc<[Tensor]>)> {
        let owner = if let Queue::Pair { to, .. } = queue { to } else { self.blocked.len() };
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

    /// Waits for the queue's oldest message.
    pub fn receive(&self, queue: Queue) -> Result<Arc<[Tensor]>> {
        let in_vain = || invalid!("device {} waits for data that no device is going to send", self.id);
        if let Queue::Pair { from, to } = queue
            && let Some((call, owner)) = self.exchange.owner(from)
        {
            return call.receive(owner, (from, to), || self.exchange.failure())?.ok_or_else(in_vain);
        }
        self.exchange.state.wait(|state| {
            if let Some(failure) = &state.failure {
                return Some(Err(failure.clone()));
            }
            let messages = state.messages(queue);
            if let Some(found) = messages.iter().position(|message| message.0 == queue) {
                return messages.remove(found).map(|message| Ok(message.1));
            }
            if state.blocked[self.id].replace(queue).is_none() {
                state.running -= 1;
            }
            (state.running == 0).then(|| Err(in_vain()))
        })
    }
}
