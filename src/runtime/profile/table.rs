//! The time, arithmetic and memory traffic of each kernel, summed over many calls.

use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Label, Labels, Sampler};
use crate::common::*;
use tracelo_runtime::execute::{Activity, Executor, Observer, Plan};

struct Totals<'a> {
    /// How often each activity has run, and its nanoseconds of the wall clock.
    measured: FxHashMap<Activity, [AtomicU64; 2]>,
    sampler: Option<&'a Sampler<'a>>,
}

struct Row {
    label: Arc<Label>,
    runs: u64,
    nanoseconds: f64,
}

impl Observer for Totals<'_> {
    fn ran(&self, activity: Activity, _start: Instant, duration: Duration, peers: usize) {
        let [runs, nanoseconds] = &self.measured[&activity];
        runs.fetch_add(1, Relaxed);
        nanoseconds.fetch_add(duration.as_nanos() as u64 / peers as u64, Relaxed);
    }

    fn probe(&self, activity: Activity) -> Option<*mut u8> {
        self.sampler?.probe(activity)
    }
}

/// Runs the executor's `plan` for about `duration`, and writes a line for each kernel and call, slowest first. With a
/// `sampler`, the executor's code must be the probed one.
pub(in crate::runtime) fn tabulate(
    executor: Executor,
    (plan, labels): (&Plan, &Labels),
    sampler: Option<&Sampler>,
    arguments: &[Tensor],
    duration: Duration,
) -> Result<String> {
    let totals = Totals { measured: labels.keys().map(|&it| (it, Default::default())).collect(), sampler };
    let (start, executor) = (Instant::now(), executor.observed_by(&totals));
    let run = || {
        let mut calls = 0;
        while calls == 0 || start.elapsed() < duration {
            executor.call(arguments.to_vec())?;
            calls += 1;
        }
        Ok(calls)
    };
    let calls = sampler.map_or_else(run, |sampler| sampler.during(run))?;
    Ok(report(totals.rows(plan, labels), calls))
}

impl Totals<'_> {
    fn rows(&self, plan: &Plan, labels: &Labels) -> Vec<Row> {
        let row = |(activity, label): (&Activity, &Arc<Label>)| {
            let [runs, nanoseconds] = self.measured[activity].each_ref().map(|it| it.load(Relaxed));
            (*activity, Row { label: label.clone(), runs, nanoseconds: nanoseconds as f64 })
        };
        let (mut whole, mut rows) = (labels.iter().map(row).collect::<FxHashMap<_, _>>(), Vec::new());
        for dispatch in plan.dispatches() {
            let parts = self.sampler.map(|sampler| sampler.parts(dispatch)).unwrap_or_default();
            if !parts.is_empty()
                && let Some(Row { nanoseconds, .. }) = whole.remove(&dispatch.activity())
            {
                let part = |(label, runs, share)| Row {
                    label: Arc::new(label),
                    runs,
                    nanoseconds: nanoseconds * share,
                };
                rows.extend(parts.into_iter().map(part));
            }
        }
        rows.extend(whole.into_values());
        rows
    }
}

/// A row's time is its share of the wall clock in one call.
fn report(mut rows: Vec<Row>, calls: usize) -> String {
    rows.retain(|row| row.runs > 0 && row.nanoseconds > 0.0);
    rows.sort_by(|a, b| b.nanoseconds.total_cmp(&a.nanoseconds));
    let total: f64 = rows.iter().map(|row| row.nanoseconds).sum();
    let mut text = format!("{:>11} {:>6} {:>8} {:>7}  kernel\n", "ms", "share", "GFLOP/s", "GB/s");
    for Row { label, runs, nanoseconds } in rows {
        let (ms, share) = (nanoseconds / 1e6 / calls as f64, 100.0 * nanoseconds / total);
        let [gflops, gigabytes] =
            [label.flops, label.bytes].map(|each| each as f64 * runs as f64 / nanoseconds);
        let place = label.source().map_or(String::new(), |source| format!(" at {source}"));
        let _ =
            writeln!(text, "{ms:11.6} {share:5.1}% {gflops:8.1} {gigabytes:7.1}  {}{place}", label.title());
    }
    text
}
