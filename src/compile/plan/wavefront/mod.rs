//! Finds the loops whose time steps can be blocked for the cache: those that sweep large grids row by row, where each row
//! depends only on rows nearby. It works out how near from the nests' indices, and the executor does the rest.

mod footprints;
mod placement;

use self::placement::Placement;
use super::PlanBuilder;
use crate::common::*;
use crate::explain;
use tracelo_runtime::execute::{BufferId, Loop, Step, Wavefront};

const NOT_BLOCKED: &str = "the loop's steps are not blocked for the cache";
const TURN: f64 = Wavefront::TURN as f64;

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
        let swapped = repeated.swaps.iter().flat_map(|it| [it.0, it.1]).map(|it| (it, self.bytes(it)));
        let placed = Placement::of(&groups, &changing, swapped);
        // A group's scratch memory is only for as many threads as it was planned for.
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
}
