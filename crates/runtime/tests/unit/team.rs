//! The team's synchronization, under every interleaving that `loom` finds. No other unit test may run a plan.

use loom::cell::UnsafeCell;
use loom::thread;

use super::*;

/// Memory whose every access `loom` checks for a race.
struct Unguarded([UnsafeCell<usize>; 2]);

// SAFETY: `loom` stops the test before two threads touch a cell at once.
unsafe impl Sync for Unguarded {}

impl Unguarded {
    fn add_one(&self, cell: usize) -> usize {
        // SAFETY: as above.
        self.0[cell].with_mut(|count| unsafe { count.replace(*count + 1) })
    }
}

#[test]
fn a_team_runs_each_block_once_and_steps_follow_each_other() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let (team, cells) = (Arc::new(Team::default()), Unguarded(Default::default()));
        let helper = team.clone();
        let helper = thread::spawn(move || [helper.help(1), helper.help(1)]);
        for step in 0..2 {
            // The second step swaps the cells between the threads.
            team.lead(2, 2, &|_, block| assert_eq!(cells.add_one(block ^ step), step), || ());
        }
        assert_eq!([0, 1].map(|cell| cells.add_one(cell)), [2, 2]);
        helper.join().unwrap();
    });
}
