//! A timeline in the format of XLA's profiler. The messages have the fields of `xplane.proto` that are used here.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use rustc_hash::FxHashMap;
use tracelo::pjrt::server::{Label, Span, Timeline};

/// Viewers show the planes of the host and of devices only, and this is the name for a device that they do not know.
const PLANE: &str = "/device:CUSTOM:0";

/// The names under which viewers look for an event's details. A detail's id is its position here, plus one.
const STAT_NAMES: [&str; 6] = ["hlo_module", "hlo_op", "tf_op", "source", "flops", "bytes_accessed"];

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
    #[prost(string, repeated, tag = "3")]
    warnings: Vec<String>,
}

#[derive(Message)]
struct Plane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_metadata: BTreeMap<i64, Metadata>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_metadata: BTreeMap<i64, Metadata>,
}

#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(int64, optional, tag = "2")]
    offset_ps: Option<i64>,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
}

#[derive(Clone, Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
    /// The id of the metadata whose name is this detail's text, which is thus stored once.
    #[prost(uint64, optional, tag = "7")]
    reference: Option<u64>,
}

#[derive(PartialEq, Message)]
struct Metadata {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

/// Gives names their ids, which start at one.
#[derive(Default)]
struct Names(FxHashMap<String, i64>);

impl Names {
    fn id(&mut self, name: &str) -> i64 {
        let next = self.0.len() as i64 + 1;
        *self.0.entry(name.into()).or_insert(next)
    }

    fn into_metadata(self) -> BTreeMap<i64, Metadata> {
        self.0.into_iter().map(|(name, id)| (id, Metadata { id, name })).collect()
    }
}

/// Returns the details of a label, in the order of [`STAT_NAMES`].
fn stats(label: &Label, function: &Label, names: &mut Names) -> Vec<Stat> {
    let source = label.source();
    let texts = [Some(&*function.summary), Some(&label.summary), label.op_name(), source.as_deref()];
    let texts = texts.map(|text| (None, text.map(|text| names.id(text) as u64)));
    let numbers = [label.flops, label.bytes].map(|number| ((number > 0).then_some(number as u64), None));
    let values = (1..).zip(texts.into_iter().chain(numbers)).filter(|(_, value)| *value != (None, None));
    values.map(|(metadata_id, (number, reference))| Stat { metadata_id, number, reference }).collect()
}

pub fn serialize(timeline: &Timeline) -> Vec<u8> {
    let (mut event_names, mut stat_names) = (Names::default(), Names::default());
    STAT_NAMES.iter().for_each(|name| _ = stat_names.id(name));
    let mut described = FxHashMap::<[&Label; 2], (i64, Vec<Stat>)>::default();
    let timestamp_ns = timeline.start_time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    let picoseconds = |time: &Duration| time.as_nanos() as i64 * 1000;
    let mut lines = Vec::new();
    for (id, (thread, spans)) in (1..).zip(timeline.threads.values()) {
        let mut events = Vec::with_capacity(spans.len());
        for Span { label, function, offset, duration } in spans {
            let describe = || (event_names.id(&label.title()), stats(label, function, &mut stat_names));
            let (metadata_id, stats) = described.entry([label, function]).or_insert_with(describe).clone();
            let (offset_ps, duration_ps) = (Some(picoseconds(offset)), picoseconds(duration));
            events.push(Event { metadata_id, offset_ps, duration_ps, stats });
        }
        events.sort_by_key(|event| (event.offset_ps, -event.duration_ps));
        lines.push(Line { id, name: format!("Tracelo: {thread}"), timestamp_ns, events });
    }
    let (event_metadata, stat_metadata) = (event_names.into_metadata(), stat_names.into_metadata());
    // With the wheel installed, a program that runs on another backend gets no empty device in its traces.
    let plane =
        (!lines.is_empty()).then(|| Plane { name: PLANE.into(), lines, event_metadata, stat_metadata });
    Space { planes: Vec::from_iter(plane), warnings: Vec::from_iter(timeline.warning()) }.encode_to_vec()
}
