//! One piece of work that several processes do together, and that fails in all of them or in none.
//!
//! Calls are matched by their order: a thread's n-th call with a set of processes meets the n-th call of the thread
//! with the same name in each of them. Nested calls are counted within their parent, so a failure that skips some
//! leaves the later ones matched.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::ThreadId;

use rustc_hash::FxBuildHasher;

use super::message::{News, Route};
use super::{State, World};
use crate::common::*;

/// The limit on a failure's text, which keeps the message short enough that MPI sends it without waiting for the
/// receiver.
const MOST_CAUSE_CHARACTERS: usize = 900;

type Counts = FxHashMap<Vec<usize>, u64>;

/// The counts of outermost calls, for each thread name.
static THREADS: Mutex<Vec<Named>> = Mutex::new(Vec::new());

struct Named {
    name: String,
    counts: Counts,
    /// The thread that last used the name, and how many of its calls are open.
    thread: ThreadId,
    open: usize,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) };
}

/// A call's place in the order of calls. The call itself may run later, on another thread.
pub(crate) struct Ticket {
    id: u64,
    /// The ranks that take part, in increasing order and including this process.
    members: Vec<usize>,
    parent: Result<Arc<Call>, usize>,
}

pub(crate) struct Call {
    ticket: Ticket,
    what: String,
    fingerprint: u64,
    children: Mutex<Counts>,
}

impl Ticket {
    pub fn take(members: impl IntoIterator<Item = usize>) -> Result<Self> {
        let members = members.into_iter().sorted().dedup().collect_vec();
        let next =
            |counts: &mut Counts| *counts.entry(members.clone()).and_modify(|count| *count += 1).or_default();
        if let Some(parent) = CURRENT.with_borrow(Clone::clone) {
            let id = FxBuildHasher.hash_one((parent.ticket.id, &members, next(&mut parent.children.lock())));
            return Ok(Self { id, members, parent: Ok(parent) });
        }
        let (mut threads, thread) = (THREADS.lock(), std::thread::current());
        let name = thread.name().unwrap_or_default();
        let position = threads.iter().position(|it| it.name == name).unwrap_or_else(|| {
            let counts = Counts::default();
            threads.push(Named { name: name.into(), counts, thread: thread.id(), open: 0 });
            threads.len() - 1
        });
        let named = &mut threads[position];
        require!(
            named.open == 0 || named.thread == thread.id(),
            invalid!(
                "two threads named {name:?} compute across processes at once; give each a name of its own"
            )
        );
        (named.thread, named.open) = (thread.id(), named.open + 1);
        let id = FxBuildHasher.hash_one((name, &members, next(&mut named.counts)));
        Ok(Self { id, members, parent: Err(position) })
    }

    pub(super) fn any_is_open() -> bool {
        THREADS.lock().iter().any(|named| named.open > 0)
    }

    /// Does `work`, and waits until the other processes have done theirs. All must have the same `fingerprint`. `what`
    /// names the call in error messages.
    pub fn run<T>(
        self,
        what: &str,
        fingerprint: u64,
        work: impl FnOnce(&Arc<Call>) -> Result<T>,
    ) -> Result<T> {
        let (world, what) = (World::joined(), format!("{what:.200}"));
        let call =
            Arc::new(Call { ticket: self, what: what.clone(), fingerprint, children: Mutex::default() });
        call.tell(News::Begun { what, fingerprint });
        let outer = CURRENT.replace(Some(call.clone()));
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&call)));
        CURRENT.set(outer);
        call.tell(News::Ended(match &outcome {
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some((error.kind() as usize, cause(world.rank, error))),
            Err(_) => Some((ErrorKind::Internal as usize, cause(world.rank, "it panicked"))),
        }));
        let verdict = world.wait(|state| {
            let ended = &state.inboxes.entry(call.ticket.id).or_default().ended;
            let is_over = call.peers().all(|peer| ended.contains(&peer) || state.gone.contains(&peer));
            let is_skipped = call.ticket.parent.as_ref().is_ok_and(|parent| parent.failure(state).is_some());
            let failure = (is_over || is_skipped || state.broken.is_some()).then(|| call.failure(state))?;
            state.inboxes.remove(&call.ticket.id);
            Some(failure)
        });
        outcome
            .unwrap_or_else(|panic| resume_unwind(panic))
            .and_then(|result| verdict.map_or(Ok(result), Err))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Err(position) = self.parent {
            THREADS.lock()[position].open -= 1;
        }
    }
}

/// Formats a failure for the other processes. One that came from another process keeps that process's rank.
fn cause(rank: usize, error: impl fmt::Display) -> String {
    let text = error.to_string();
    let text =
        text.find("in process ").map_or(format!("in process {rank}: {text}"), |start| text[start..].into());
    text.chars().take(MOST_CAUSE_CHARACTERS).collect()
}

impl Call {
    fn peers(&self) -> impl Iterator<Item = usize> {
        self.ticket.members.iter().copied().filter(|&member| member != World::joined().rank)
    }

    fn tell(&self, news: News) {
        self.peers().for_each(|peer| World::joined().send(peer, self.ticket.id, news.clone(), &[]));
    }

    /// Returns the reason why the call cannot succeed, if the other processes have reported one so far.
    fn failure(&self, state: &mut State) -> Option<Error> {
        let inherited = self.ticket.parent.as_ref().ok().and_then(|parent| parent.failure(state));
        let inbox = state.inboxes.get(&self.ticket.id);
        let stray = inbox.and_then(|inbox| inbox.begun.iter().find(|it| it.2 != self.fingerprint));
        let own = &self.what;
        let mismatch = stray.map(|(peer, what, _)| {
            let other = if what == own { "another one, or other types or constants" } else { what };
            invalid!("the processes are in different calls: this one runs {own}, and process {peer} {other}")
        });
        let is_missing = |peer: &usize| {
            state.gone.contains(peer) && !inbox.is_some_and(|inbox| inbox.ended.contains(peer))
        };
        let exited = |peer| error!(Io, "process {peer} has exited without finishing {own}");
        let reported = inbox.and_then(|inbox| inbox.failure.clone());
        let known = state.broken.clone().or(mismatch).or(reported).or(inherited);
        known.or_else(|| self.peers().find(is_missing).map(exited))
    }

    /// Sends one copy of the arrays to a process, which delivers them on each of the `routes`.
    pub fn send(&self, to: usize, routes: Vec<Route>, tensors: &[Tensor]) {
        World::joined().send(to, self.ticket.id, News::Data(routes), tensors);
    }

    /// Tells the other processes that the device `sender` will send no more, although its process goes on.
    pub fn leave(&self, sender: usize) {
        self.tell(News::Left(sender));
    }

    /// Waits for the oldest arrays on a route that starts in the process `from`, unless `give_up` returns an error.
    /// Returns `None` if the route's sender has finished without sending any.
    pub fn receive(
        &self,
        from: usize,
        route: Route,
        give_up: impl Fn() -> Option<Error>,
    ) -> Result<Option<Arc<[Tensor]>>> {
        World::joined().wait(|state| {
            if let Some(failure) = self.failure(state).or_else(&give_up) {
                return Some(Err(failure));
            }
            let inbox = state.inboxes.get_mut(&self.ticket.id)?;
            match inbox.data.iter().position(|data| data.0 == route) {
                Some(found) => Some(Ok(inbox.data.remove(found).map(|data| data.1))),
                None => (inbox.ended.contains(&from) || inbox.left.contains(&route.0)).then_some(Ok(None)),
            }
        })
    }

    /// Waits for the arrays that the process `from` has [sent](Self::send) to this one, on the route between their
    /// ranks.
    pub fn receive_from(&self, from: usize) -> Result<Arc<[Tensor]>> {
        let found = self.receive(from, (from, World::joined().rank), || None)?;
        found.ok_or_else(|| internal!("process {from} has left out its part of {}", self.what))
    }

    /// Broadcasts the bytes that `make` returns in the process `from`.
    pub fn share(&self, from: usize, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        if from != World::joined().rank {
            return Ok(self.receive_from(from)?[0].bytes().into());
        }
        let bytes = make()?;
        let tensor = [Tensor::from_vec(TensorType::new(DType::U8, &[bytes.len()]), bytes.clone())];
        self.peers().for_each(|peer| self.send(peer, vec![(from, peer)], &tensor));
        Ok(bytes)
    }
}
