//! Shares a step's blocks between the calling thread and rayon's workers.
//!
//! A program is a quick series of short parallel steps, and waking a thread takes longer than many of them.
//! So a worker that has helped stays for a moment, watching for the next. The caller never waits for a
//! worker to arrive, only for blocks that one has taken: a busy or one-thread pool just means less help.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::common::*;
use crate::system::cancellation::{self, Cancellation, Steering as _};
use crate::system::{self, PerProcess};
use crossbeam_utils::CachePadded;

// In the unit tests these are `loom`'s, which tries every interleaving.
#[cfg(test)]
use loom::{
    sync::atomic::{AtomicPtr, AtomicUsize},
    thread::yield_now,
};
#[cfg(not(test))]
use std::{
    sync::atomic::{AtomicPtr, AtomicUsize},
    thread::yield_now,
};

/// How long a worker waits for another step before it goes back to the pool.
const PATIENCE: Duration = Duration::from_micros(300);
/// How often a waiting thread looks before it lets another have the core.
const SPINS: usize = if cfg!(test) { 1 } else { 512 };

/// Takes a number that no other thread has meanwhile, and a block.
type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

struct Job<'a> {
    task: Task<'a>,
    cancellation: Option<&'a Cancellation>,
    /// For each thread, the next block of its share and the end of that. A thread keeps to the same rows from
    /// step to step, where its cache has them, and then helps with the others'.
    shares: SmallVec<[CachePadded<(AtomicUsize, usize)>; 4]>,
}

/// One calling thread and its helpers.
#[derive(Default)]
pub(crate) struct Team {
    /// The job, and how many there have been.
    posted: CachePadded<(AtomicPtr<Job<'static>>, AtomicUsize)>,
    /// [`OPEN`] while there is a job, plus [`HELPER`] for each helper that is looking.
    door: CachePadded<AtomicUsize>,
}

const OPEN: usize = 1;
const HELPER: usize = 2;

/// For each helper's number, whether a worker has it or is on the way.
type Taken = RefCell<Vec<Arc<AtomicBool>>>;

thread_local! {
    static TEAM: PerProcess<(Arc<Team>, Taken)> = const { PerProcess::new() };
}

/// Runs `task` on every block, and returns when all are done. It must neither block nor panic.
pub(crate) fn run(threads: usize, blocks: usize, task: Task) {
    if threads == 1 {
        return (0..blocks).for_each(|block| task(0, block));
    }
    TEAM.with(|own| {
        let (team, taken) = &**own;
        team.lead(threads, blocks, task, || {
            let mut taken = taken.borrow_mut();
            let count = taken.len().max(threads - 1);
            taken.resize_with(count, Arc::default);
            for (thread, is_taken) in (1..threads).zip(taken.iter()).filter(|it| !it.1.load(Acquire)) {
                is_taken.store(true, Relaxed);
                let (team, is_taken) = (team.clone(), is_taken.clone());
                system::threads::offer(move || {
                    let mut seen = team.help(thread);
                    while spin_until(|| team.posted.1.load(Relaxed) != seen, PATIENCE) {
                        seen = team.help(thread);
                    }
                    is_taken.store(false, Release);
                });
            }
        })
    });
}

impl Team {
    /// Posts a job, has `recruit` call for help, and works until the job is done and no helper can see it.
    pub(crate) fn lead(&self, threads: usize, blocks: usize, task: Task, recruit: impl FnOnce()) {
        let share = |thread: usize| {
            (AtomicUsize::new(blocks * thread / threads), blocks * (thread + 1) / threads).into()
        };
        cancellation::with_current(|cancellation| {
            let job = Job { task, cancellation, shares: (0..threads).map(share).collect() };
            self.posted.0.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
            self.door.fetch_add(OPEN, Release);
            self.posted.1.fetch_add(1, Release);
            scopeguard::defer! {
                self.door.fetch_sub(OPEN, Relaxed);
                spin_until(|| self.door.load(Acquire) == 0, Duration::MAX);
            }
            recruit();
            job.work(0);
        })
    }

    /// Works on the job, if there is one. Returns how many had been posted before it looked.
    pub(crate) fn help(&self, thread: usize) -> usize {
        let seen = self.posted.1.load(Acquire);
        if self.door.fetch_add(HELPER, Acquire) & OPEN != 0 {
            // SAFETY: `lead` keeps the job alive until it has closed the door, and then seen every helper leave.
            let job = unsafe { &*self.posted.0.load(Relaxed) };
            cancellation::on_behalf_of(job.cancellation, || job.work(thread));
        }
        self.door.fetch_sub(HELPER, Release);
        seen
    }
}

impl Job<'_> {
    fn work(&self, thread: usize) {
        let Some((before, after @ [_, ..])) = self.shares.split_at_checked(thread) else { return };
        for (next, end) in after.iter().chain(before).map(|share| &**share) {
            while next.load(Relaxed) < *end {
                // The leader goes through every share, so it does what is left once the call is resumed.
                if thread > 0 && self.cancellation.is_some_and(Cancellation::is_suspended) {
                    return;
                }
                let block = next.fetch_add(1, Relaxed);
                if block < *end {
                    (self.task)(thread, block);
                }
            }
        }
    }
}

/// Whether `condition` came true in time.
fn spin_until(condition: impl Fn() -> bool, limit: Duration) -> bool {
    let mut since = None;
    loop {
        for _ in 0..SPINS {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        // The thread that we wait for may need this core.
        yield_now();
    }
}

#[cfg(test)]
#[path = "../../tests/unit/team.rs"]
mod tests;
