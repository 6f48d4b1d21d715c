//! Work that runs after its call has returned: compiled functions, transfers and colocated functions, for the library and
//! for each client of the plugin.
//!
//! A queue has a *stream* for each thread that submits work and each [`Lane`]. A stream runs its tasks in order, on a
//! thread that ends when it has been idle for a while. So the calls of one thread keep their order, those of different
//! threads overlap, and a callback that makes calls of its own never waits behind the call that it serves. A task waits
//! for its inputs' events when its turn comes; those were submitted before it, so no two tasks wait for each other.
//!
//! A stream can be *suspended*, which is what Ctrl-C does under JAX. Its tasks then use no core and hold up no later
//! ones, but nothing is lost: they go on when one of their events is [demanded](Event::demand), and are given up when
//! their results are dropped.
#![allow(missing_docs, missing_debug_implementations, reason = "only the plugin uses it from outside")]

mod event;
mod eventual;
mod task;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::thread::{ThreadId, current};
use std::time::{Duration, Instant};

pub use event::{Event, Trigger};
pub use eventual::{Eventual, Promise};
pub use task::Abandon;
use task::{Interest, Task};
use tracelo_runtime::system::PerProcess;
use tracelo_runtime::system::cancellation::{Cancellation, Steering as _};

use crate::common::*;
use crate::devices::{Monitor, STACK_BYTES};

/// A call of at most this many estimated cycles is not worth queueing: waking two threads would add a fifth or more.
pub const QUICK_CYCLES: usize = 1_000_000;
/// A caller waits once this many of its calls are queued, so that their inputs cannot fill the memory.
pub const MOST_QUEUED: usize = 32;

/// How long a stream's thread waits for another task.
const IDLE_LIMIT: Duration = Duration::from_millis(200);
/// How long a stream gets to finish before it is suspended.
const GRACE: Duration = Duration::from_millis(20);

/// Colocated code has a lane of its own, so that loading a batch can overlap training on the last one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    Colocated,
    Compiled,
}

#[derive(Default)]
pub struct Queue(PerProcess<Arc<Mutex<Streams>>>);

type Owner = (ThreadId, Lane);

#[derive(Default)]
struct Streams {
    /// The streams that take new tasks.
    open: FxHashMap<Owner, Arc<Stream>>,
    /// The streams that have been suspended, whether or not they still are, oldest first.
    set_aside: Vec<(Owner, Arc<Stream>)>,
}

struct Stream {
    /// The first task is the one that is running.
    tasks: Monitor<VecDeque<Arc<Task>>>,
    gate: Cancellation,
}

/// A task that has been submitted.
pub struct Submitted<T> {
    pub results: Vec<Eventual<T>>,
    pub event: Event,
}

impl Queue {
    pub const fn new() -> Self {
        Self(PerProcess::new())
    }

    /// Has `work` run after this thread's earlier tasks in the lane. It must give `count` results to its promise.
    pub fn submit<T: Send + Sync + 'static>(
        &self,
        lane: Lane,
        abandon: Abandon,
        count: usize,
        work: impl FnOnce(Promise<T>) + Send + 'static,
    ) -> Result<Submitted<T>> {
        let mut streams = self.0.lock();
        let stream = match streams.open.entry((current().id(), lane)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Stream::start(lane, Arc::clone(&self.0))?),
        };
        let (event, trigger) = Event::behind(Some(stream.gate.clone()));
        let promise = Promise::new(count, trigger);
        let results = promise.results();
        let task = Arc::new(Task::new(event, Box::new(move || work(promise)), &stream.gate, abandon));
        stream.tasks.update(|tasks| tasks.push_back(task.clone()));
        // Work without results is abandoned right here, and dropping it may run any code.
        drop(streams);
        let event = task.event.clone();
        Ok(Submitted { results: results(&event, Arc::new(Interest(task))), event })
    }

    /// If more than `most` of this thread's tasks in the lane are unfinished, returns an event after which fewer are.
    pub fn backlog(&self, lane: Lane, most: usize) -> Option<Event> {
        let stream = self.0.lock().open.get(&(current().id(), lane))?.clone();
        stream.tasks.inspect(|tasks| {
            tasks.retain(|task| !task.event.has_happened());
            tasks.iter().nth_back(most).map(|task| task.event.clone())
        })
    }

    /// Suspends this thread's tasks in the lane, unless they are about to finish. Its later ones start a new stream.
    pub fn suspend(&self, lane: Lane) {
        let (owner, mut streams) = ((current().id(), lane), self.0.lock());
        let open = streams.open.remove_entry(&owner);
        streams.set_aside.extend(open);
        let own = streams.set_aside.iter().filter(|it| it.0 == owner && !it.1.gate.is_suspended());
        let (own, start) = (own.map(|it| it.1.clone()).collect_vec(), Instant::now());
        drop(streams);
        // The newest stream goes first, since its waits would resume the older ones.
        for stream in own.iter().rev() {
            let tasks = stream.unfinished();
            if tasks.iter().any(|task| !task.event.happens_within(GRACE.saturating_sub(start.elapsed()))) {
                stream.gate.suspend();
                tasks.iter().rev().for_each(|task| task.give_up_if_abandoned());
            }
        }
    }

    /// Gives up the tasks of every thread, and waits at most for `limit` until they have stopped.
    pub fn stop(&self, limit: Duration) {
        let streams = self.0.lock();
        let tasks = streams
            .open
            .values()
            .chain(streams.set_aside.iter().map(|it| &it.1))
            .flat_map(|it| it.unfinished())
            .collect_vec();
        drop(streams);
        tasks.iter().rev().for_each(|task| task.give_up());
        let start = Instant::now();
        tasks.iter().for_each(|task| _ = task.event.happens_within(limit.saturating_sub(start.elapsed())));
    }
}

impl Stream {
    fn start(lane: Lane, streams: Arc<Mutex<Streams>>) -> Result<Arc<Self>> {
        let stream = Arc::new(Self { tasks: Monitor::new(VecDeque::new()), gate: Cancellation::new() });
        let (own, name) = (stream.clone(), ["tracelo-colocated", "tracelo-calls"][lane as usize]);
        let thread = std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        match thread.spawn(move || own.serve(&streams)) {
            Ok(_) => Ok(stream),
            Err(error) => Err(error!(Io, "cannot start the thread {name}: {error}").caused_by(error)),
        }
    }

    fn serve(self: Arc<Self>, streams: &Mutex<Streams>) {
        loop {
            while let Some(task) = self.tasks.wait_at_most(Some(IDLE_LIMIT), |tasks| tasks.front().cloned()) {
                task.run();
                self.tasks.inspect(|tasks| tasks.pop_front_if(|first| Arc::ptr_eq(first, &task)));
            }
            // Tasks arrive under this lock, so none can come between the last look and the stream's removal.
            let mut streams = streams.lock();
            if self.tasks.inspect(|tasks| tasks.is_empty()) {
                streams.open.retain(|_, other| !Arc::ptr_eq(other, &self));
                return streams.set_aside.retain(|(_, other)| !Arc::ptr_eq(other, &self));
            }
        }
    }

    fn unfinished(&self) -> Vec<Arc<Task>> {
        self.tasks.inspect(|tasks| tasks.iter().cloned().collect())
    }
}
