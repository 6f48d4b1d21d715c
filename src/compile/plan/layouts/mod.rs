//! Chooses which axis of each array is innermost in its buffer, for a whole function and the loops in it.
//!
//! A short last axis, such as the 3 of a list of points, leaves most of each vector empty. Axes that the ops tie together
//! form a class, such as the batch of a `vmap`. Where `costs` finds that it pays, a long class goes innermost in all of its
//! arrays at once. No op is rewritten for that: a nest reads and writes any layout, since it computes each address anyway.

mod costs;
mod ties;

use std::cmp::Reverse;

use num_integer::gcd;

use self::ties::{ArrayId, Ties, Work, ordered_axes};
use crate::common::*;
use crate::compile::Target;
use crate::compile::nest::{BodyLayouts, Layout};
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

#[derive(Default)]
pub(super) struct Layouts {
    pub entry: BodyLayouts,
    regions: BodyCache<BodyLayouts>,
}

/// The axes that are tied together, of which each array has its last.
#[derive(Default)]
struct Class {
    axes: Vec<(ArrayId, usize)>,
    /// The greatest common divisor of their extents.
    common_extent: usize,
    /// Whether some op shifts along the axes, as a slice does.
    is_shifted: bool,
    /// Whether some reshape merges them with those before.
    is_merged: bool,
}

impl Layouts {
    pub fn choose(body: &Body, target: &Target) -> Self {
        if !has_candidates(body, &target.machine) {
            return Self::default();
        }
        let mut ties = Ties::of(body, &target.machine);
        let mut layouts = vec![Layout::ROW_MAJOR; ties.arrays.len()];
        let classes = ties.classes(target.machine.vector_axis);
        // Of two classes that would do, the one that moves past fewer elements keeps rows closer together.
        let gains = classes.iter().filter_map(|class| {
            let (gain, moved) = best_move(&mut ties, class, target)?;
            let passed = moved.iter().map(|&(array, axis)| ties.arrays[array].trailing(axis)).max()?;
            Some((gain / f64::from(8 + passed.ilog2()), class))
        });
        // A class that has moved may take away the gain of another, so each is weighed again in its turn.
        for (_, class) in gains.sorted_by(|a, b| b.0.total_cmp(&a.0)) {
            let Some((_, moved)) = best_move(&mut ties, class, target) else { continue };
            for (array, axis) in moved {
                ties.arrays[array].innermost = axis;
                layouts[array] = class.layout(&ties, array, axis, &target.machine);
            }
        }
        let of_body = |first: ArrayId, body: &Body| {
            let own = &layouts[first..first + body.value_count()];
            remark(body, own);
            BodyLayouts::new(own)
        };
        let mut regions = BodyCache::default();
        ties.regions.iter().for_each(|(body, first)| regions.insert(body, of_body(*first, body)));
        Self { entry: of_body(0, body), regions }
    }

    pub fn of(&self, region: &Region) -> BodyLayouts {
        self.regions.get(&region.body).cloned().unwrap_or_default()
    }
}

fn remark(body: &Body, layouts: &[Layout]) {
    for inst in &body.insts {
        if let Some(&result) = inst.results.iter().find(|it| !layouts[it.index()].is_row_major()) {
            let (ty, long) = (body.tensor(result), layouts[result.index()].long);
            explain::applied(&inst.location, format_args!("laid out {ty} with {long} elements innermost"));
        }
    }
}

/// Whether some array has a long axis, and after it a last one that does not fill many vectors, or cannot fill any.
fn has_candidates(body: &Body, machine: &MachineModel) -> bool {
    let is_candidate = |value: &Value| {
        let shape = body.ty(*value).as_tensor().map_or(&[][..], |ty| &ty.shape);
        let mut extents = shape.iter().rev().filter(|&&extent| extent > 1);
        extents.next().is_some_and(|&last| last <= machine.longest_moved_axis)
            && extents.any(|&extent| extent >= machine.vector_axis)
    };
    let has_one = |inst: &Inst| {
        inst.results.iter().any(is_candidate)
            || !ordered_axes(body, inst).is_empty()
            || inst.regions.iter().any(|region| has_candidates(&region.body, machine))
    };
    body.params.iter().any(is_candidate) || body.insts.iter().any(has_one)
}

/// Returns the cycles that it saves to put a class innermost, and the axes to move, if that is worthwhile. It may be best
/// to leave alone the arrays whose rows are long, as those of a network's hidden layers are.
fn best_move(ties: &mut Ties, class: &Class, target: &Target) -> Option<(f64, Vec<(ArrayId, usize)>)> {
    let machine = &target.machine;
    let up_to = |longest: usize| {
        let is_moved = |&(array, axis): &(ArrayId, usize)| {
            let array = &ties.arrays[array];
            axis != array.innermost && array.trailing(axis) <= longest
        };
        class.axes.iter().copied().filter(is_moved).collect_vec()
    };
    let moves = [usize::MAX, machine.vector_axis].map(up_to).into_iter().dedup().filter(|it| !it.is_empty());
    let weigh = |mut moved: Vec<(ArrayId, usize)>| {
        let users =
            moved.iter().flat_map(|it| &ties.arrays[it.0].users).copied().sorted().dedup().collect_vec();
        // Rows that fill their vectors are not worth the memory for a second copy, unless they must be taken in order.
        let is_copied_for_little = |&(array, _): &(ArrayId, usize)| {
            let array = &ties.arrays[array];
            array.shape[array.innermost] > machine.longest_moved_axis
                && array.users.iter().any(|&user| matches!(ties.operations[user].work, Work::RowMajor))
        };
        if moved.iter().any(is_copied_for_little)
            && users.iter().all(|&it| ties.operations[it].ordered.is_empty())
        {
            return None;
        }
        let [before, after] = [(); 2].map(|()| {
            let cycles: f64 = users.iter().map(|&user| ties.cycles(user, target)).sum();
            moved
                .iter_mut()
                .for_each(|(array, axis)| std::mem::swap(&mut ties.arrays[*array].innermost, axis));
            cycles
        });
        let least = (before / machine.layout_gain_divisor as f64).max(machine.layout_gain_cycles as f64);
        (before - after >= least).then_some((before - after, moved))
    };
    moves.filter_map(weigh).max_by(|a, b| a.0.total_cmp(&b.0))
}

impl Class {
    /// The layout in which an axis of this class is innermost. Cutting the axis into blocks keeps the elements of a row
    /// close together, so that threads and groups can still share out the rows.
    fn layout(&self, ties: &Ties, array: ArrayId, axis: usize, machine: &MachineModel) -> Layout {
        let (shape, trailing) = (ties.arrays[array].shape, ties.arrays[array].trailing(axis));
        let common = self.common_extent;
        let long = match (self.is_merged, self.is_shifted) {
            (false, false) => block(common, machine),
            (false, true) => shape[axis],
            (true, false) if common >= 2 * machine.vector_axis => block(common, machine),
            (true, _) => shape[..=axis].iter().product(),
        };
        if trailing == 1 { Layout::ROW_MAJOR } else { Layout { long, trailing } }
    }
}

/// Returns a divisor of the extent that is a good length for the innermost loop, or else the extent.
fn block(extent: usize, machine: &MachineModel) -> usize {
    let lengths = machine.layout_block / 4..=(4 * machine.layout_block).min(extent);
    let lengths = lengths.filter(|&length| length > 1 && extent.is_multiple_of(length));
    let badness = |&it: &usize| (Reverse(gcd(it, machine.vector_axis)), it.abs_diff(machine.layout_block));
    lengths.min_by_key(badness).unwrap_or(extent)
}
