//! What each row of a group touches, from the indices of its nests.

use super::super::{Kernel, PlanBuilder};
use crate::common::*;
use crate::compile::nest::{Access, Expr, Index, Nest, Schedule};
use tracelo_runtime::execute::{BufferId, Dispatch, Step, Work};

/// What one load or store of a group touches, in one zone of its rows. A buffer is laid around a circle, and so are the rows.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// Four pairs of a row's place and an element's, in parts of a turn. Each row touches only what lies between them.
    pub corners: [(f64, f64); 4],
    /// How far the elements move on in a whole turn of the rows.
    pub speed: f64,
    /// The bytes in a turn. In a stack of grids, these are the bytes of one.
    pub period: usize,
    pub is_store: bool,
}

impl PlanBuilder {
    /// Lists the footprints of each use of a step, in those buffers that are among the `grids`.
    pub(super) fn footprints(&self, step: &Step, grids: &FxHashSet<BufferId>) -> Option<Vec<Vec<Footprint>>> {
        let Step::Group(group) = step else { return None };
        let of_dispatch = |dispatch: &Dispatch| {
            let Work::Generated(kernel) = dispatch.work else { return None };
            let Kernel::Nest(schedule) = &self.kernels[kernel] else { return None };
            let (mut all, whole) = (vec![Vec::new(); dispatch.uses.len()], &schedule.nest);
            // What a row reads only to discard it, as the wrapped end of a `roll`, is not in its zone's nest.
            let zones = if group.rows == 1 { vec![(0, whole.clone())] } else { whole.zones() };
            for (start, nest) in &zones {
                for access in nest.accesses() {
                    let position = whole.operand_like(&nest.operands[access.operand]);
                    let used = dispatch.uses[position];
                    if used.block.is_none() && grids.contains(&used.buffer) {
                        let found = footprint(schedule, group.rows, (*start, nest), &access, used.shift);
                        all[position].push(found);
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
        (0, Some(piece)) => (schedule.pieces().most() * piece, nest.dims[0].extent),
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
