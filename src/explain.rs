//! Tells the user what a compilation did: `--remarks` and `--time-passes`.
//!
//! [`Explain::report`] collects a report while one function compiles, and prints it in one piece, so that the reports of
//! several threads do not interleave. Passes and planner add to it through the functions here, which cost one look at a
//! thread-local when nobody has asked.

use std::cell::RefCell;
use std::fmt::{Display, Write as _};
use std::io::Write as _;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};

use crate::common::*;

/// What to print about a compilation. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Explain {
    pub remarks: bool,
    pub time_passes: bool,
}

struct Report {
    wanted: Explain,
    /// An unrolled loop says the same about one line many times, so each remark is kept once.
    remarks: IndexSet<(Location, String)>,
    /// How often each phase ran, and how long it took without the phases inside it.
    phases: IndexMap<&'static str, (usize, Duration)>,
    /// The innermost phase that is running, and when its clock last started.
    current: (&'static str, Instant),
}

/// The phase that gets the time which no other accounts for.
const OUTSIDE_PHASES: &str = "other";

thread_local! {
    static REPORT: RefCell<Option<Report>> = const { RefCell::new(None) };
}

impl Explain {
    /// Runs `compile`, and prints to standard error what this thread reported meanwhile, even if it fails. A compilation
    /// inside it, such as that of a callback, has a report of its own or none.
    pub fn report<T>(self, title: impl Display, compile: impl FnOnce() -> T) -> T {
        let report = (self != Self::default()).then(|| Report {
            wanted: self,
            remarks: IndexSet::new(),
            phases: IndexMap::new(),
            current: (OUTSIDE_PHASES, Instant::now()),
        });
        // A thread that is ending has no report to keep.
        let Ok(outer) = REPORT.try_with(|current| current.replace(report)) else { return compile() };
        scopeguard::defer! {
            if let Some(report) = REPORT.replace(outer) {
                // A closed standard error must not fail the compilation.
                let _ = std::io::stderr().write_all(report.into_text(title).as_bytes());
            }
        }
        compile()
    }
}

impl Report {
    /// Charges the time so far to the current phase, starts the clock of `phase`, and returns the one that it interrupts.
    fn switch_to(&mut self, phase: &'static str) -> &'static str {
        let (interrupted, since) = std::mem::replace(&mut self.current, (phase, Instant::now()));
        self.phases.entry(interrupted).or_default().1 += self.current.1 - since;
        interrupted
    }

    fn into_text(mut self, title: impl Display) -> String {
        self.switch_to(OUTSIDE_PHASES);
        let mut text = String::new();
        if !self.remarks.is_empty() {
            _ = writeln!(text, "remarks on {title}");
            // The sort is stable, so the remarks on one op stay in the order of the passes.
            let in_source_order = self.remarks.iter().sorted_by_key(|(location, _)| location.position());
            in_source_order.for_each(|(location, remark)| _ = writeln!(text, "{location}: {remark}"));
        }
        if self.wanted.time_passes {
            let total: Duration = self.phases.values().map(|phase| phase.1).sum();
            let (_, rest) = self.phases.shift_remove(OUTSIDE_PHASES).unwrap_or_default();
            _ = writeln!(text, "time to compile {title}\n        ms   share   runs  pass or phase");
            for (name, (runs, time)) in
                self.phases.into_iter().chain([(OUTSIDE_PHASES, (1, rest)), ("total", (1, total))])
            {
                let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
                _ = writeln!(text, "{:10.3} {share:6.1}% {runs:6}  {name}", time.as_secs_f64() * 1e3);
            }
        }
        text
    }
}

fn with_report<T>(change: impl FnOnce(&mut Report) -> T) -> Option<T> {
    REPORT.try_with(|report| report.borrow_mut().as_mut().map(change)).ok()?
}

/// Runs `work` as the pass or phase `name`, which gets its time and signs its remarks.
pub(crate) fn phase<T>(name: &'static str, work: impl FnOnce() -> T) -> T {
    let interrupted = with_report(|report| {
        report.phases.entry(name).or_default().0 += 1;
        report.switch_to(name)
    });
    let result = work();
    interrupted.and_then(|outer| with_report(|report| report.switch_to(outer)));
    result
}

/// Remarks that the current pass or phase has done something to the op at `location`.
pub(crate) fn applied(location: &Location, what: impl Display) {
    remark(location, "applied", what);
}

/// Remarks that the current pass or phase has left the op at `location` alone, and why.
pub(crate) fn declined(location: &Location, why: impl Display) {
    remark(location, "declined", why);
}

/// Whether every condition of a rewrite holds. The first that does not is remarked on, with the reason beside it.
pub(crate) fn all_hold<const N: usize>(
    location: &Location,
    subject: impl Display,
    conditions: [(bool, &str); N],
) -> bool {
    let unmet = conditions.into_iter().find(|(holds, _)| !holds);
    unmet.inspect(|(_, reason)| declined(location, format_args!("{subject}: {reason}"))).is_none()
}

fn remark(location: &Location, outcome: &str, message: impl Display) {
    with_report(|report| {
        if report.wanted.remarks {
            report.remarks.insert((location.clone(), format!("{} {outcome}: {message}", report.current.0)));
        }
    });
}
