//! Puts the rows of a loop's groups on one circle.

use super::TURN;
use super::footprints::Footprint;
use crate::common::*;
use tracelo_runtime::execute::{BufferId, Group, Reach, Sweep};

/// Where on the circle the rows of each group lie, and how far from there they reach.
pub(super) struct Placement {
    pub sweeps: Vec<Sweep>,
    /// The bytes in a turn of each buffer that some group goes through row by row.
    pub periods: FxHashMap<BufferId, usize>,
    /// Whether each group moves forwards, and all groups agree on each period.
    pub is_consistent: bool,
}

/// A group, and the footprints of each of its uses.
type Footprints<'a> = (&'a Group, Vec<Vec<Footprint>>);

fn buffers(group: &Group) -> impl Iterator<Item = (BufferId, bool)> {
    group.dispatches.iter().flat_map(|dispatch| &dispatch.uses).map(|used| (used.buffer, used.written))
}

impl Placement {
    /// `changing` are the buffers that other steps write. `swapped` are those that trade places, each with its bytes.
    pub fn of(
        groups: &[Footprints],
        changing: &FxHashSet<BufferId>,
        swapped: impl Iterator<Item = (BufferId, usize)>,
    ) -> Self {
        let mut placed = Self { sweeps: Vec::new(), periods: FxHashMap::default(), is_consistent: true };
        for (group, footprints) in groups.iter().filter(|it| it.0.rows > 1) {
            for ((buffer, _), footprints) in buffers(group).zip(footprints) {
                placed.periods.extend(footprints.first().map(|first| (buffer, first.period)));
            }
        }
        // Buffers that take one another's memory must lie on the circle alike.
        placed.periods.extend(swapped);
        // A buffer that only single rows use, such as a probe's readings, lies wherever the first of them does.
        let mut places: FxHashMap<BufferId, f64> = FxHashMap::default();
        for (group, footprints) in groups {
            let uses = || buffers(group).map(|it| it.0).zip(footprints);
            let swept = || uses().filter(|it| placed.periods.contains_key(&it.0));
            let anchor =
                swept().flat_map(|it| it.1).max_by_key(|it| (it.speed > 0.0, it.is_store, it.period));
            let (known, speed) =
                (|| uses().find_map(|it| places.get(&it.0).copied()), anchor.map_or(0.0, |it| it.speed));
            let first = anchor
                .map(|it| it.corners[0].1 - speed * it.corners[0].0)
                .or_else(known)
                .unwrap_or(0.0)
                .rem_euclid(1.0);
            let has_period = |(buffer, all): (BufferId, &Vec<Footprint>)| {
                all.iter().all(|it| it.period == placed.periods[&buffer])
            };
            placed.is_consistent &= (0.0..2.0).contains(&speed) && swept().all(has_period);
            let span = |footprint: &Footprint| {
                let distances = footprint.corners.into_iter().map(|(row, element)| element - speed * row);
                distances.minmax().into_option().expect("there are corners")
            };
            // Each row's place is rounded, by less than one unit for each row before it.
            let slack = group.rows as i64 + 4;
            let reach = |(buffer, footprints): (BufferId, &Vec<Footprint>)| {
                let spans = match footprints[..] {
                    [] => return if changing.contains(&buffer) { Reach::Copied } else { Reach::Unshared },
                    _ if placed.periods.contains_key(&buffer) => footprints.iter().map(span).collect(),
                    _ => vec![[*places.entry(buffer).or_insert(first); 2].into()],
                };
                let nearest = |(low, high): (f64, f64)| {
                    let turns = first + ((low + high) / 2.0 - first).round();
                    [low, high].map(|end| ((end - turns).clamp(-2.0, 2.0) * TURN) as i64)
                };
                let (low, high) =
                    spans.into_iter().flat_map(nearest).minmax().into_option().expect("it is used");
                Reach::Within { low: low - slack, high: high + slack }
            };
            let (reaches, step) = (uses().map(reach).collect(), (speed * TURN / group.rows as f64) as i64);
            placed.sweeps.push(Sweep { first: (first * TURN) as i64, step: step.max(1), reaches });
        }
        placed
    }

    /// Estimates the part of a turn by which each iteration lags behind the one before.
    pub fn iteration_lag(&self, groups: &[Footprints]) -> f64 {
        let mut lags: FxHashMap<BufferId, i64> = FxHashMap::default();
        let mut furthest = 0;
        for ((group, _), sweep) in groups.iter().zip(&self.sweeps) {
            let within = |((buffer, written), reach): (_, &Reach)| match *reach {
                Reach::Within { low, high } => Some((buffer, written, high.max(-low))),
                Reach::Unshared | Reach::Copied => None,
            };
            let uses = buffers(group).zip(&sweep.reaches).filter_map(within).collect_vec();
            let lag = uses
                .iter()
                .map(|(buffer, _, reach)| lags.get(buffer).unwrap_or(&0) + reach)
                .max()
                .unwrap_or(0);
            lags.extend(uses.iter().filter(|it| it.1).map(|it| (it.0, lag)));
            furthest = furthest.max(lag);
        }
        furthest as f64 / TURN
    }
}
