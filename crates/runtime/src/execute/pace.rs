//! Finds out, while a loop runs, whether its short steps are faster with help from other threads or without.
//!
//! A plan cannot know that. Handing a step to another core takes four times as long if the two share no cache, and the
//! system may move a thread at any time. No result depends on the threads, so a loop can now and then try the other way.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::plan::{Loop, Step};

/// A trial lasts this long and this many iterations, which wakes the helpers and moves the data to where it is used.
const TRIAL_TIME: Duration = Duration::from_micros(200);
const TRIAL_ITERATIONS: u32 = 4;
/// A way that keeps winning is left alone for longer and longer, up to this many trials' time.
const LONGEST_STAY: u32 = 128;
/// A step that takes this long with help is always worth sharing.
const LONG_STEP: Duration = Duration::from_micros(40);
const REMEMBERED_LOOPS: usize = 16;

/// What has been learned about one loop.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    /// The loop's address. A stale one only makes for a poor first guess.
    owner: usize,
    shared_steps: u32,
    pub is_alone: bool,
    /// While the other way is being tried, this is the fastest iteration of the usual one.
    to_beat: Option<Duration>,
    stay: u32,
    trials: u32,
    /// The trial so far: its time, its iterations, and the fastest of those.
    trial: (Duration, u32, Option<Duration>),
}

thread_local! {
    static PACES: [Cell<Pace>; REMEMBERED_LOOPS] = Default::default();
}

impl Pace {
    fn new(shared_steps: u32) -> Self {
        Self { shared_steps, stay: 2, ..Self::default() }
    }

    /// Returns what this thread knows of a loop, if it has steps that threads share.
    pub(super) fn of(repeated: &Loop) -> Option<Self> {
        let is_shared = |step: &&Step| matches!(step, Step::Group(group) if group.threads > 1);
        let shared_steps = repeated.body.iter().filter(is_shared).count() as u32;
        (shared_steps > 0 && repeated.wavefront.is_none()).then(|| {
            let owner = std::ptr::from_ref(repeated).addr();
            let known = PACES.with(|all| all.iter().map(Cell::get).find(|it| it.owner == owner));
            Self { owner, shared_steps, ..known.unwrap_or(Self::new(shared_steps)) }
        })
    }

    /// Keeps this for the loop's next run, in place of the loop that ran longest ago.
    pub(super) fn remember(self) {
        PACES.with(|all| {
            let mut moved = self;
            for slot in all {
                moved = slot.replace(moved);
                if moved.owner == self.owner {
                    break;
                }
            }
        })
    }

    pub(super) fn timed<T>(&mut self, iteration: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), iteration());
        self.note(start.elapsed());
        outcome
    }

    /// Takes the time of an iteration into account. Only the fastest of a trial counts, since all noise makes one slower.
    fn note(&mut self, time: Duration) {
        let fastest = self.trial.2.map_or(time, |fastest| fastest.min(time));
        self.trial = (self.trial.0 + time, self.trial.1 + 1, Some(fastest));
        if self.trial.0 < TRIAL_TIME || self.trial.1 < TRIAL_ITERATIONS {
            return;
        }
        (self.trial, self.trials) = (Default::default(), self.trials + 1);
        if let Some(usual) = self.to_beat.take() {
            let has_won = fastest + fastest / 16 < usual;
            self.is_alone ^= !has_won;
            (self.stay, self.trials) = (if has_won { 8 } else { LONGEST_STAY.min(4 * self.stay) }, 0);
        } else if self.trials >= self.stay {
            self.to_beat = (self.is_alone || fastest < LONG_STEP * self.shared_steps).then_some(fastest);
            (self.is_alone, self.trials) = (self.is_alone ^ self.to_beat.is_some(), 0);
        }
    }
}

#[cfg(test)]
#[path = "../../tests/unit/pace.rs"]
mod tests;
