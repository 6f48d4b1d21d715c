//! The processes that `mpirun` has started, which all run the same program.
//!
//! No thread is dedicated to messages: a thread that waits for one fetches all that have arrived.

mod call;
#[cfg_attr(not(feature = "mpi"), path = "no_link.rs")]
mod link;
mod message;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use call::{Call, Ticket};
use link::Link;
use message::{Inbox, Message, News};

use crate::common::*;

/// The environment variables by which the launchers of MPICH, Open MPI and Slurm give a process its rank.
const RANK_VARIABLES: [&str; 3] = ["PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"];

/// How long an exit waits for the calls that other threads have not finished.
const GRACE: Duration = Duration::from_secs(5);

static WORLD: LazyLock<Result<Option<World>>> = LazyLock::new(World::start);

pub(crate) struct World {
    pub rank: usize,
    pub count: usize,
    link: Link,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inboxes: FxHashMap<u64, Inbox>,
    /// The processes that are exiting.
    gone: FxHashSet<usize>,
    /// The error after which no more messages can be received.
    broken: Option<Error>,
}

impl World {
    /// Returns the world, and joins the other processes on first use. A process that runs alone has none.
    pub fn get() -> Result<Option<&'static Self>> {
        WORLD.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    /// Returns the world, for a caller that has a device of it and so knows that it exists.
    pub fn joined() -> &'static Self {
        Self::get().ok().flatten().expect("only a world makes such devices")
    }

    fn start() -> Result<Option<Self>> {
        if RANK_VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
            return Ok(None);
        }
        let (link, rank, count) = Link::start(leave)?;
        Ok(Some(Self { rank, count, link, state: Mutex::default() }))
    }

    /// Sends a message, and returns once MPI is done with the data.
    fn send(&self, to: usize, call: u64, news: News, tensors: &[Tensor]) {
        let header = Message::header(call, news, tensors);
        let mut backoff = Backoff::default();
        self.link.send(to, &header, tensors, || {
            self.fetch();
            backoff.pause();
        });
    }

    fn fetch(&self) {
        // Messages are filed under the link's lock, so that they keep their order.
        self.link.receive(|from, message| {
            let mut state = self.state.lock();
            match message {
                Ok(Message { news: News::Goodbye, .. }) => drop(state.gone.insert(from)),
                Ok(message) => state.inboxes.entry(message.call).or_default().file(from, message),
                Err(error) => state.broken = Some(error),
            }
        });
    }

    fn wait<T>(&self, mut attempt: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut backoff = Backoff::default();
        loop {
            self.fetch();
            if let Some(found) = attempt(&mut self.state.lock()) {
                return found;
            }
            backoff.pause();
        }
    }
}

/// Runs at exit. It tells the other processes, so that none waits for this one in vain, and ends MPI with them.
extern "C" fn leave() {
    let Ok(Some(world)) = World::get() else { return };
    let since = Instant::now();
    world.wait(|_| (!Ticket::any_is_open() || since.elapsed() > GRACE).then_some(()));
    (0..world.count).filter(|&to| to != world.rank).for_each(|to| world.send(to, 0, News::Goodbye, &[]));
    world.link.stop(world.wait(|state| match state.broken {
        Some(_) => Some(false),
        None => (state.gone.len() + 1 == world.count).then_some(true),
    }));
}

/// Paces a polling loop, which only yields at first, and sleeps once the wait grows long.
#[derive(Default)]
struct Backoff(Option<Instant>);

impl Backoff {
    fn pause(&mut self) {
        match self.0.get_or_insert_with(Instant::now).elapsed() {
            waited if waited < Duration::from_millis(2) => std::thread::yield_now(),
            waited => std::thread::sleep((waited / 32).min(Duration::from_millis(1))),
        }
    }
}
