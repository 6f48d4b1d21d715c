//! Finds the loops whose time steps can be blocked for the cache: those that sweep large grids row by row, where each row
//! depends only on rows nearby. It works out how near from the nests' indices, and the executor does the rest.

use super::methods::StepMethods as _;
use super::{Kernel, PlanBuilder};
use crate::common::*;
use crate::compile::nest::{Access, Expr, Index, Nest, Schedule};
use crate::explain;
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Loop, Reach, Step, Sweep, Wavefront, Work};

const NOT_BLOCKED: &str = "the loop's steps are not blocked for the cache";
const TURN: f64 = Wavefront::TURN as f64;

/// What one load or store of a group touches, in one zone of its rows. A buffer is laid around a circle, and so are the rows.
#[derive(Clone, Copy)]
struct Footprint {
    /// Four pairs of a row's place and an element's, in parts of a turn. Each row touches only what lies between them.
    corners: [(f64, f64); 4],
    /// How far the elements move on in a whole turn of the rows.
    speed: f64,
    /// The bytes in a turn. In a stack of grids, these are the bytes of one.
    period: usize,
    is_store: bool,
}

impl PlanBuilder {
    pub(super) fn wavefront(&self, repeated: &Loop, location: &Location) -> Option<Wavefront> {
        let machine = &self.target.machine;
        let (grids, is_sweep) = self.grids(repeated);
        let unshared = |buffer: &BufferId| !grids.contains(buffer);
        if grids.iter().map(|&grid| self.bytes(grid)).sum::<usize>() < machine.wavefront_bytes {
            return None;
        }
        let sweeps = || repeated.body.iter().zip(&is_sweep).filter(|it| *it.1).map(|it| it.0);
        let others = repeated.body.iter().zip(&is_sweep).filter(|it| !*it.1).map(|it| it.0);
        let changing: FxHashSet<BufferId> = others
            .chain(&repeated.condition)
            .flat_map(Step::mentions)
            .filter(|it| it.1)
            .map(|it| it.0)
            .collect();
        let footprints: Option<Vec<_>> = sweeps().map(|step| self.footprints(step, &grids)).collect();
        let is_untested = repeated.condition.iter().flat_map(Step::mentions).all(|it| unshared(&it.0));
        // A callback may keep the memory that it is lent, and the buffers then move.
        let is_call = |step: &Step| matches!(step, Step::Call { .. });
        let calls_out =
            repeated.condition.iter().chain(&repeated.body).flat_map(Step::flattened).any(is_call);
        let conditions = [
            (!calls_out, "one of them calls out of the plan"),
            (is_untested && unshared(&repeated.predicate), "its condition reads what they compute"),
            (footprints.is_some(), "one of them is not generated code"),
        ];
        explain::all_hold(location, NOT_BLOCKED, conditions).then_some(())?;

        let groups =
            sweeps().filter_map(|step| if let Step::Group(group) = step { Some(group) } else { None });
        let groups = groups.zip(footprints?).collect_vec();
        let placed = Placement::of(&groups, &changing);
        let threads = groups.iter().map(|it| it.0.threads).max()?;
        let threads = groups
            .iter()
            .filter(|it| it.0.scratch.is_some())
            .map(|it| it.0.threads)
            .fold(threads, usize::min);
        let (bytes, iteration_lag) = (placed.periods.values().sum::<usize>(), placed.iteration_lag(&groups));
        let lag_in = |cache: usize| (cache as f64 / bytes as f64).min(0.5 / threads as f64);
        let caches = [
            (machine.wavefront_bytes, machine.wavefront_l2_bytes),
            (machine.streamed_bytes, machine.wavefront_l3_bytes / threads),
        ];
        let fitting = caches.into_iter().filter(|it| bytes >= it.0).map(|it| lag_in(it.1));
        let most_lag = { fitting }.find(|&lag| lag >= machine.wavefront_iterations as f64 * iteration_lag);
        let is_long = repeated.trip_count.is_none_or(|count| count >= machine.wavefront_iterations);
        let conditions = [
            (placed.is_consistent && is_long, "they are few, or do not go through their arrays alike"),
            (most_lag.is_some(), "a row depends on others that are too far away"),
        ];
        explain::all_hold(location, NOT_BLOCKED, conditions).then_some(())?;
        let most_lag = most_lag?;
        let remark = format_args!(
            "runs about {:.0} steps of the loop on each strip of its grids",
            most_lag / iteration_lag
        );
        explain::applied(location, remark);
        let (mut placed, most_lag) = (placed.sweeps.into_iter(), (most_lag * TURN) as i64);
        let sweeps = is_sweep.iter().map(|&is_sweep| if is_sweep { placed.next() } else { None }).collect();
        Some(Wavefront { sweeps, most_lag, strip: (most_lag / 3).max(1), threads })
    }

    /// Returns the buffers that a loop's sweeps write, and which of its steps are sweeps. Those are the steps that use a
    /// large array that changes, or anything else that a sweep writes.
    fn grids(&self, repeated: &Loop) -> (FxHashSet<BufferId>, Vec<bool>) {
        let mentions = repeated.body.iter().map(Step::mentions).collect_vec();
        let written =
            |mentions: &[(BufferId, bool)]| mentions.iter().filter(|it| it.1).map(|it| it.0).collect_vec();
        let large = mentions
            .iter()
            .flat_map(|it| written(it))
            .filter(|&it| self.bytes(it) > self.target.machine.copied_operand_bytes);
        let mut grids: FxHashSet<BufferId> =
            large.chain(repeated.swaps.iter().flat_map(|it| [it.0, it.1])).collect();
        let mut is_sweep = vec![false; mentions.len()];
        loop {
            let before = grids.len();
            for (mentions, is_sweep) in mentions.iter().zip(&mut is_sweep) {
                *is_sweep = mentions.iter().any(|it| grids.contains(&it.0));
                grids.extend(written(mentions).into_iter().filter(|_| *is_sweep));
            }
            if grids.len() == before {
                return (grids, is_sweep);
            }
        }
    }

    /// Lists the footprints of each use of a step, in those buffers that are among the `grids`.
    fn footprints(&self, step: &Step, grids: &FxHashSet<BufferId>) -> Option<Vec<Vec<Footprint>>> {
        let Step::Group(group) = step else { return None };
        let of_dispatch = |dispatch: &Dispatch| {
            let Work::Generated(kernel) = dispatch.work else { return None };
            let Kernel::Nest(schedule) = &self.kernels[kernel] else { return None };
            let (mut all, whole) = (vec![Vec::new(); dispatch.uses.len()], &schedule.nest);
            // What a row reads only to discard it, as the wrapped end of a `roll`, is not in its zone's nest.
            let zones = if group.rows == 1 { vec![(0, whole.clone())] } else { whole.zones() };
            for (start, nest) in &zones {
                for access in nest.accesses() {
                    let position = whole
                        .operands
                        .iter()
                        .position(|it| it.buffer == nest.operands[access.operand].buffer)?;
                    let used = dispatch.uses[position];
                    if used.block.is_none() && grids.contains(&used.buffer) {
                        all[position].push(footprint(
                            schedule,
                            group.rows,
                            (*start, nest),
                            &access,
                            used.shift,
                        ));
                    }
                }
            }
            Some(all)
        };
        group.dispatches.iter().map(of_dispatch).collect::<Option<Vec<_>>>().map(|all| all.concat())
    }
}

/// Returns what an access touches in a zone of a nest, whose group has this many rows. Its address is `shift` bytes on.
fn footprint(
    schedule: &Schedule,
    rows: usize,
    (start, nest): (i64, &Nest),
    access: &Access,
    shift: usize,
) -> Footprint {
    let size = access.dtype.size();
    let index = access.index.clone() + (shift / size) as i64;
    let (mut rest, elements) = within_one_grid(nest, index, nest.operands[access.operand].bytes / size);
    // The rows share out this many points of the first dim, of which the last piece of a sweep may lack some.
    let (points, own) = match (schedule.row_dims, schedule.sweep.and_then(|sweep| sweep.piece)) {
        _ if rows == 1 => (1, 1),
        (0, Some(piece)) => (schedule.pieces() * piece, nest.dims[0].extent),
        _ => (schedule.nest.dims[0].extent, nest.dims[0].extent),
    };
    let stride = if own == 1 { 0 } else { nest.stride(&rest, 0) };
    if let Some(variable) = (stride != 0).then(|| nest.variable(0)).flatten() {
        rest = rest - Index::atom(variable) * stride;
    }
    let ((low, high), [point, row]) = (nest.graph.range(&rest), [points, rows].map(|it| 1.0 / it as f64));
    // A point's row starts before it if rows have several points, and after it if points have several rows.
    let (before, after) = match (points.is_multiple_of(rows), rows.is_multiple_of(points)) {
        (true, _) => (row - point, 0.0),
        (false, true) => (0.0, point - row),
        (false, false) => (row, point),
    };
    let at = |x: usize| {
        let (place, offset) = ((start as f64 + x as f64) * point, stride as f64 * x as f64);
        [(place + after, low as f64 + offset), (place - before, high as f64 + offset + 1.0)]
    };
    let [[a, b], [c, d]] = [0, own - 1].map(at);
    let corners = [a, b, c, d].map(|(place, element)| (place, element / elements as f64));
    let speed = stride as f64 * points as f64 / elements as f64;
    Footprint { corners, speed, period: elements * size, is_store: access.is_store }
}

/// Drops the term of an index that chooses among the grids of a stack, and returns it with the elements of one grid.
fn within_one_grid(nest: &Nest, index: Index, elements: usize) -> (Index, usize) {
    let of_term = |&(atom, stride): &(_, i64)| {
        let rest = index.clone() - Index::atom(atom) * stride;
        let is_choice =
            matches!(nest.graph[atom].expr, Expr::Offset { .. }) && nest.graph.is_within(&rest, stride);
        is_choice.then_some((rest, stride as usize))
    };
    index.terms.iter().find_map(of_term).unwrap_or_else(|| (index.clone(), elements))
}

/// Where on the circle the rows of each group lie, and how far from there they reach.
struct Placement {
    sweeps: Vec<Sweep>,
    /// The bytes in a turn of each buffer that some group goes through row by row.
    periods: FxHashMap<BufferId, usize>,
    /// Whether each group moves forwards, and all groups agree on each period.
    is_consistent: bool,
}

type Footprints<'a> = (&'a Group, Vec<Vec<Footprint>>);

fn buffers(group: &Group) -> impl Iterator<Item = (BufferId, bool)> {
    group.dispatches.iter().flat_map(|dispatch| &dispatch.uses).map(|used| (used.buffer, used.written))
}

impl Placement {
    fn of(groups: &[Footprints], changing: &FxHashSet<BufferId>) -> Self {
        let mut placed = Self { sweeps: Vec::new(), periods: FxHashMap::default(), is_consistent: true };
        for (group, footprints) in groups.iter().filter(|it| it.0.rows > 1) {
            for ((buffer, _), footprints) in buffers(group).zip(footprints) {
                placed.periods.extend(footprints.first().map(|first| (buffer, first.period)));
            }
        }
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
    fn iteration_lag(&self, groups: &[Footprints]) -> f64 {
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
