//! Where a compiled function's time goes.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::common::*;
use crate::compile::plan::methods::DispatchMethods as _;
use tracelo_runtime::execute::{Dispatch, Executor, Plan, Timers};

/// Runs the executor's `plan` for about `duration`, and tabulates the time, arithmetic and traffic of each dispatch.
pub(super) fn profile(
    executor: Executor,
    plan: &Plan,
    arguments: &[Tensor],
    duration: Duration,
) -> Result<String> {
    let timers: Timers = plan.dispatches().map(|dispatch| (dispatch.key(), Default::default())).collect();
    let (start, mut calls, mut executor) = (Instant::now(), 0, executor);
    executor.timers = Some(&timers);
    while calls == 0 || start.elapsed() < duration {
        executor.call(arguments.to_vec())?;
        calls += 1;
    }
    Ok(report(plan, &timers, calls))
}

/// Writes a line for each dispatch, slowest first. A dispatch's time is its share of the wall clock in one call.
fn report(plan: &Plan, timers: &Timers, calls: usize) -> String {
    let measured = |dispatch| {
        let (runs, nanoseconds) = &timers[&Dispatch::key(dispatch)];
        (dispatch, runs.load(Relaxed) as f64, nanoseconds.load(Relaxed).max(1) as f64)
    };
    let mut rows: Vec<_> = plan.dispatches().map(measured).filter(|row| row.1 > 0.0).collect();
    rows.sort_by(|a, b| b.2.total_cmp(&a.2));
    let total: f64 = rows.iter().map(|row| row.2).sum();
    let mut text = format!("{:>9} {:>6} {:>8} {:>7}  kernel\n", "ms", "share", "GFLOP/s", "GB/s");
    for (dispatch, runs, nanoseconds) in rows {
        let (ms, share) = (nanoseconds / 1e6 / calls as f64, 100.0 * nanoseconds / total);
        let (gflops, gigabytes) = (
            dispatch.origin.flops as f64 * runs / nanoseconds,
            dispatch.origin.bytes as f64 * runs / nanoseconds,
        );
        let place = dispatch
            .origin
            .location
            .position()
            .map_or(String::new(), |(file, line, _)| format!(" at {}:{line}", file.escape_debug()));
        let _ = writeln!(
            text,
            "{ms:9.3} {share:5.1}% {gflops:8.1} {gigabytes:7.1}  {}{place}",
            dispatch.summary()
        );
    }
    text
}
