//! When each kernel ran, and on which thread, for every call that the process makes while it is being recorded.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{ThreadId, current};
use std::time::{Duration, Instant, SystemTime};

use indexmap::IndexMap;
use serde_json::json;

use super::{Label, Labels};
use crate::common::*;
use tracelo_runtime::error::printable;
use tracelo_runtime::execute::{Activity, Executor, Observer};
use tracelo_runtime::system::PerProcess;

/// A timeline keeps this many spans, which take about 50 MB. Viewers cannot show many more.
const MOST_SPANS: usize = 1_000_000;

static RECORDINGS: PerProcess<Mutex<Vec<Arc<Mutex<Timeline>>>>> = PerProcess::new();
/// The length of `RECORDINGS`, which a call can read without a lock.
static RECORDING_COUNT: AtomicUsize = AtomicUsize::new(0);

pub struct Timeline {
    pub start_time: SystemTime,
    start: Instant,
    /// Each thread's name and spans. A span comes after those inside it.
    pub threads: IndexMap<ThreadId, (String, Vec<Span>)>,
    /// How many spans there were, with those that came too late to be kept.
    count: usize,
}

pub struct Span {
    pub label: Arc<Label>,
    /// The label of the whole call, whose summary is the function's name.
    pub function: Arc<Label>,
    /// The time from the start of the timeline.
    pub offset: Duration,
    pub duration: Duration,
}

/// Calls are recorded for as long as this lives.
pub struct Recording(Arc<Mutex<Timeline>>);

impl Recording {
    pub fn start() -> Self {
        let timeline = Timeline {
            start_time: SystemTime::now(),
            start: Instant::now(),
            threads: IndexMap::new(),
            count: 0,
        };
        let timeline = Arc::new(Mutex::new(timeline));
        RECORDINGS.lock().push(timeline.clone());
        RECORDING_COUNT.fetch_add(1, Relaxed);
        Self(timeline)
    }

    pub fn finish(self) -> Timeline {
        let mut timeline = self.0.lock();
        Timeline { threads: std::mem::take(&mut timeline.threads), ..*timeline }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        RECORDINGS.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
        RECORDING_COUNT.fetch_sub(1, Relaxed);
    }
}

/// Makes a call, and adds it to any timelines that are being recorded.
pub(in crate::runtime) fn recorded<'a>(
    executor: Executor,
    name: &str,
    labels: impl FnOnce() -> &'a Labels,
    arguments: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    if RECORDING_COUNT.load(Relaxed) == 0 {
        return executor.call(arguments);
    }
    let function = Arc::new(Label { summary: printable(name), ..Label::default() });
    let (recorder, start) = (Recorder { labels: labels(), function }, Instant::now());
    scopeguard::defer!(recorder.record(&recorder.function, start, start.elapsed()));
    executor.observed_by(&recorder).call(arguments)
}

struct Recorder<'a> {
    labels: &'a Labels,
    function: Arc<Label>,
}

impl Observer for Recorder<'_> {
    fn ran(&self, activity: Activity, start: Instant, duration: Duration, _peers: usize) {
        self.record(&self.labels[&activity], start, duration);
    }
}

impl Recorder<'_> {
    fn record(&self, label: &Arc<Label>, start: Instant, duration: Duration) {
        for timeline in RECORDINGS.lock().iter() {
            let timeline = &mut *timeline.lock();
            let Some(offset) = start.checked_duration_since(timeline.start) else { continue };
            timeline.count += 1;
            if timeline.count <= MOST_SPANS {
                let new = || (current().name().unwrap_or("caller").to_owned(), Vec::new());
                let span = Span { label: label.clone(), function: self.function.clone(), offset, duration };
                timeline.threads.entry(current().id()).or_insert_with(new).1.push(span);
            }
        }
    }
}

impl Timeline {
    /// Says how many spans were left out, if any were.
    pub fn warning(&self) -> Option<String> {
        let lost = self.count.checked_sub(MOST_SPANS).filter(|&lost| lost > 0)?;
        Some(format!("the trace has only the first {MOST_SPANS} kernels that ran, and lacks {lost} more"))
    }

    /// Writes Chrome's JSON format of trace events, which Perfetto opens. Its times are in microseconds.
    pub fn to_json(&self) -> String {
        let of_thread = |(thread, (name, spans)): (usize, &(String, Vec<Span>))| {
            let event = |Span { label, offset, duration, .. }: &Span| {
                let [start, duration] = [offset, duration].map(|time| time.as_nanos() as f64 / 1e3);
                let details = json!({"source": label.source(), "flops": label.flops, "bytes": label.bytes});
                json!({"ph": "X", "pid": 1, "tid": thread, "name": label.title(), "ts": start, "dur": duration, "args": details})
                    .to_string()
            };
            let name =
                json!({"ph": "M", "pid": 1, "tid": thread, "name": "thread_name", "args": {"name": name}});
            [name.to_string()].into_iter().chain(spans.iter().map(event)).join(",\n")
        };
        let events = (1..).zip(self.threads.values()).map(of_thread).join(",\n");
        format!("{{\"warning\": {}, \"traceEvents\": [\n{events}\n]}}\n", json!(self.warning()))
    }
}
