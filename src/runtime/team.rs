//! Shares a step's blocks between the calling thread and rayon's workers.
//!
//! A program is a quick series of short parallel steps, and waking a thread takes longer than many of them.
//! So a worker that has helped stays for a moment, watching for the next. The caller never waits for a
//! worker to arrive, only for blocks that one has taken: a busy or one-thread pool just means less help.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

/// How long a worker waits for another step before it goes back to the pool.
const PATIENCE: Duration = Duration::from_micros(300);

/// Takes a seat, which no other thread has meanwhile, and a block.
type Task<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// Each on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Padded<T>(T);

struct Job<'a> {
    task: Task<'a>,
    /// For each seat, the next block of its share and the end of that. A seat keeps to the same rows from
    /// step to step, where its cache has them, and then helps with the others'.
    shares: SmallVec<[Padded<(AtomicUsize, usize)>; 4]>,
}

/// One calling thread and its helpers.
#[derive(Default)]
struct Team {
    /// The job, and how many there have been.
    posted: Padded<(AtomicPtr<Job<'static>>, AtomicUsize)>,
    /// How many helpers may be looking at the job.
    working: Padded<AtomicUsize>,
}

thread_local! {
    /// This thread's team, and for each helper's seat whether someone has it or is on the way.
    static TEAM: (Arc<Team>, RefCell<Vec<Arc<AtomicBool>>>) = Default::default();
}

/// Runs `task` on every block, and returns when all are done. It must neither block nor panic.
pub(super) fn run(seats: usize, blocks: usize, task: Task) {
    if seats == 1 {
        return (0..blocks).for_each(|block| task(0, block));
    }
    let share = |seat: usize| Padded((AtomicUsize::new(blocks * seat / seats), blocks * (seat + 1) / seats));
    let job = Job { task, shares: (0..seats).map(share).collect() };
    TEAM.with(|(team, taken)| {
        let _withdrawn_at_the_end = team.post(&job);
        let mut taken = taken.borrow_mut();
        for seat in 1..seats {
            if taken.len() < seat {
                taken.push(Arc::default());
            }
            if !taken[seat - 1].load(SeqCst) {
                taken[seat - 1].store(true, SeqCst);
                let (team, is_taken) = (team.clone(), taken[seat - 1].clone());
                rayon::spawn(move || {
                    team.help(seat);
                    is_taken.store(false, SeqCst);
                });
            }
        }
        job.work(0);
    });
}

impl Job<'_> {
    fn work(&self, seat: usize) {
        let Some((before, after)) = self.shares.split_at_checked(seat).filter(|(_, after)| !after.is_empty())
        else {
            return;
        };
        for Padded((next, end)) in after.iter().chain(before) {
            while next.load(Relaxed) < *end {
                let block = next.fetch_add(1, Relaxed);
                if block < *end {
                    (self.task)(seat, block);
                }
            }
        }
    }
}

/// Withdraws the job and waits for the helpers to let go of it.
struct Posting<'a>(&'a Team);

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.0.posted.0.0.store(std::ptr::null_mut(), SeqCst);
        spin_until(|| self.0.working.0.load(SeqCst) == 0, Duration::MAX);
    }
}

impl Team {
    fn post<'a>(&'a self, job: &'a Job) -> Posting<'a> {
        self.posted.0.0.store(std::ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.posted.0.1.fetch_add(1, SeqCst);
        Posting(self)
    }

    fn help(&self, seat: usize) {
        let (job, count) = &self.posted.0;
        loop {
            let seen = count.load(SeqCst);
            self.working.0.fetch_add(1, SeqCst);
            // SAFETY: `Posting` keeps a job alive until it has withdrawn it and then seen nobody working.
            if let Some(job) = unsafe { job.load(SeqCst).as_ref() } {
                job.work(seat);
            }
            self.working.0.fetch_sub(1, SeqCst);
            if !spin_until(|| count.load(Relaxed) != seen, PATIENCE) {
                return;
            }
        }
    }
}

/// Whether `condition` came true in time.
fn spin_until(condition: impl Fn() -> bool, limit: Duration) -> bool {
    let mut since = None;
    loop {
        for _ in 0..512 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
        // The thread that we wait for may need this core.
        std::thread::yield_now();
    }
}
