//! The one way to learn that work has ended, and whether it has failed.

use std::sync::OnceLock;
use std::time::Duration;

use tracelo_runtime::system::cancellation::{Cancellation, Steering as _, cancelled, checkpoint};
use tracelo_runtime::system::forks;

use crate::common::*;
use crate::devices::Monitor;

/// How long a waiting thread sleeps before it looks whether it should stop waiting.
const WAITING_PERIOD: Duration = Duration::from_millis(10);

type Listener = Box<dyn FnOnce(Result<()>) + Send>;

/// The end of a call, a transfer or a piece of host work. Its clones are the same event, and the default one has
/// already happened.
#[derive(Clone, Default)]
pub struct Event(Option<Arc<State>>);

struct State {
    outcome: OnceLock<Result<()>>,
    listeners: Monitor<Vec<Listener>>,
    /// This can suspend the work, if that is in a queue.
    gate: Option<Cancellation>,
    /// The value of [`forks`] in the process that does the work.
    forks: usize,
}

/// Makes its event happen. If it is dropped unused, the event fails as cancelled.
pub struct Trigger(Arc<State>);

impl Event {
    pub fn pending() -> (Self, Trigger) {
        Self::behind(None)
    }

    pub fn failed(error: Error) -> Self {
        let (event, trigger) = Self::pending();
        trigger.fire(Err(error));
        event
    }

    pub(super) fn behind(gate: Option<Cancellation>) -> (Self, Trigger) {
        let listeners = Monitor::new(Vec::new());
        let state = Arc::new(State { outcome: OnceLock::new(), listeners, gate, forks: forks() });
        (Self(Some(state.clone())), Trigger(state))
    }

    /// How the work has ended, or `None` while it has not.
    pub fn outcome(&self) -> Option<Result<()>> {
        let Some(state) = &self.0 else { return Some(Ok(())) };
        let left_behind = || {
            invalid!("the array was not ready when this process was forked, and only the parent computes it")
        };
        state.outcome.get().cloned().or_else(|| (state.forks != forks()).then(|| Err(left_behind())))
    }

    pub fn has_happened(&self) -> bool {
        self.outcome().is_some()
    }

    /// Calls `listener` when the event happens, on the thread that makes it happen, or now if it has. It takes the
    /// event, since a listener may free the place that a borrowed one is in, before this has returned.
    pub fn listen(self, listener: impl FnOnce(Result<()>) + Send + 'static) {
        let mut listener = Some(listener);
        if let Some(state) = self.0.as_ref().filter(|_| !self.has_happened()) {
            state.listeners.update(|listeners| {
                let early = listener.take_if(|_| state.outcome.get().is_none());
                listeners.extend(early.map(|it| Box::new(it) as Listener));
            });
        }
        if let Some((listener, outcome)) = listener.zip(self.outcome()) {
            listener(outcome);
        }
    }

    /// Lets the work go on, if it was suspended.
    pub fn demand(&self) {
        let gate = self.0.as_ref().filter(|_| !self.has_happened()).and_then(|state| state.gate.as_ref());
        gate.filter(|gate| gate.is_suspended()).inspect(|gate| gate.resume());
    }

    /// Waits for the event, and gives its outcome. It fails early if this thread's own call is cancelled.
    pub fn wait(&self) -> Result<()> {
        self.wait_unless(|| Ok(()))?
    }

    /// Waits for the event's outcome, until `interruption` fails. That is called every few milliseconds.
    pub fn wait_unless(&self, mut interruption: impl FnMut() -> Result<()>) -> Result<Result<()>> {
        loop {
            if let Some(outcome) = self.outcome() {
                return Ok(outcome);
            }
            // A waiter that is itself suspended sleeps here, and so does not wake what it waits for.
            checkpoint()?;
            self.demand();
            if !self.happens_within(WAITING_PERIOD) {
                interruption()?;
            }
        }
    }

    pub(super) fn happens_within(&self, limit: Duration) -> bool {
        let Some(state) = self.0.as_ref().filter(|_| !self.has_happened()) else { return true };
        state.listeners.wait_at_most(Some(limit), |_| state.outcome.get().map(drop)).is_some()
    }
}

impl Trigger {
    /// Gives the event its outcome, unless it has one.
    pub fn fire(&self, outcome: Result<()>) {
        let outcome = self.0.outcome.get_or_init(|| outcome);
        self.0.listeners.update(std::mem::take).into_iter().for_each(|listener| listener(outcome.clone()));
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        if self.0.outcome.get().is_none() {
            self.fire(Err(cancelled()));
        }
    }
}
