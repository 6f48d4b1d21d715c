//! The choice between help and none, on made-up times.

use std::time::Duration;

use super::Pace;

/// Runs iterations that take these microseconds with help and alone, and returns the share that ran alone.
fn share_alone(pace: &mut Pace, microseconds: [u64; 2]) -> f64 {
    let iteration = |_: &usize| {
        let is_alone = pace.is_alone;
        pace.note(Duration::from_micros(microseconds[usize::from(is_alone)]));
        is_alone
    };
    (0..50_000).filter(iteration).count() as f64 / 50_000.0
}

#[test]
fn a_loop_follows_whichever_way_is_faster() {
    let mut pace = Pace::new(2);
    assert!(share_alone(&mut pace, [10, 18]) < 0.02);
    assert!(share_alone(&mut pace, [30, 18]) > 0.95);
    assert!(share_alone(&mut pace, [10, 18]) < 0.05);
}

#[test]
fn long_steps_are_never_tried_alone() {
    assert_eq!(share_alone(&mut Pace::new(2), [500, 900]), 0.0);
}
