//! The hand-written synchronization, under every interleaving that `loom` finds.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::execute::devices::{Exchange, Process, Queue};
use crate::execute::team::Team;
use crate::tensor::{DType, Tensor};

fn model(check: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(check);
}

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
    model(|| {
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

fn on_two_devices<T: 'static>(job: fn(&Process) -> T) -> [T; 2] {
    let exchange = Arc::new(Exchange::new(1, 2));
    let [first, second] = [0, 1].map(|id| Process { id, exchange: exchange.clone() });
    let other = thread::spawn(move || job(&second));
    [job(&first), other.join().unwrap()]
}

#[test]
fn devices_exchange_messages_in_order() {
    model(|| {
        let received = on_two_devices(|me| {
            for value in [me.id, me.id + 10] {
                let message = [Tensor::scalar(DType::U8, value as f64)].into();
                me.exchange.post([Queue::Pair { from: me.id, to: 1 - me.id }], &message);
            }
            let received = [(); 2]
                .map(|()| me.receive(Queue::Pair { from: 1 - me.id, to: me.id }).unwrap()[0].bits_at(0));
            me.exchange.leave(me.id, None);
            received
        });
        assert_eq!(received, [[1, 11], [0, 10]]);
    });
}

#[test]
fn a_wait_that_cannot_end_fails() {
    model(|| {
        let both_wait = on_two_devices(|me| {
            let outcome = me.receive(Queue::Infeed);
            me.exchange.leave(me.id, outcome.as_ref().err());
            outcome.is_err()
        });
        assert_eq!(both_wait, [true; 2]);
    });
    model(|| {
        on_two_devices(|me| match me.id {
            0 => assert!(
                me.receive(Queue::Infeed).unwrap_err().to_string().contains("no device is going to send")
            ),
            _ => me.exchange.leave(me.id, None),
        });
    });
    model(|| {
        on_two_devices(|me| match me.id {
            0 => assert_eq!(me.receive(Queue::Infeed).unwrap_err().to_string(), "broken"),
            _ => me.exchange.leave(me.id, Some(&invalid!("broken"))),
        });
    });
}
