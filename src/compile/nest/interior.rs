//! The parts of a nest in which its pads, concatenations and windows need no checks.

use std::ops::Range;

use super::{Expr, Index, Nest, Role};
use crate::common::*;

/// A box of a nest's points.
pub(crate) struct Interior {
    /// The nest over the box alone, whose dims count from its corner. It may have fewer operands.
    pub nest: Nest,
    pub corner: Vec<usize>,
}

impl Nest {
    /// Finds a box that has most of the points, and in which some checks of ranges always come out the same.
    pub fn interior(&self) -> Option<Interior> {
        let mut ranges: Vec<Range<i64>> = self.dims.iter().map(|dim| 0..dim.extent as i64).collect();
        for id in self.live() {
            let Expr::InRange(index, extent) = &self.graph[id].expr else { continue };
            let Some((dim, decided)) = self.decided_ranges(index, *extent) else { continue };
            let within = |it: Range<i64>| it.start.max(ranges[dim].start)..it.end.min(ranges[dim].end);
            let longest = decided.map(within).into_iter().max_by_key(|it| it.end - it.start)?;
            if 2 * (longest.end - longest.start) > self.dims[dim].extent as i64 {
                ranges[dim] = longest;
            }
        }
        let is_smaller = ranges.iter().zip(&self.dims).any(|(range, dim)| *range != (0..dim.extent as i64));
        let corner = ranges.iter().map(|range| range.start as usize).collect();
        is_smaller.then(|| Interior { nest: self.restricted(&ranges), corner })
    }

    /// Cuts the first dim wherever a check of ranges changes, and returns each part's start and its nest.
    pub fn zones(&self) -> Vec<(i64, Nest)> {
        let mut ranges: Vec<Range<i64>> = self.dims.iter().map(|dim| 0..dim.extent as i64).collect();
        let (whole, live) = (ranges[0].clone(), self.live());
        let decided = live.iter().filter_map(|&id| match &self.graph[id].expr {
            Expr::InRange(index, extent) => self.decided_ranges(index, *extent).filter(|it| it.0 == 0),
            _ => None,
        });
        let cuts =
            decided.flat_map(|it| it.1).flat_map(|it| [it.start, it.end]).filter(|it| whole.contains(it));
        let zone = |(start, end)| {
            ranges[0] = start..end;
            (start, self.restricted(&ranges))
        };
        cuts.chain([0, whole.end]).sorted().dedup().tuple_windows().map(zone).collect()
    }

    fn restricted(&self, ranges: &[Range<i64>]) -> Nest {
        let mut dims = self.dims.clone();
        dims.iter_mut().zip(ranges).for_each(|(dim, range)| dim.resize(range.end - range.start));
        self.substituted(dims, 1, |_, vars, dim| vars[dim].clone() + ranges[dim].start)
    }

    /// If one parallel dim decides whether an index is in `0..extent`, returns that dim and its ranges in which the index is
    /// surely below, within and above that.
    fn decided_ranges(&self, index: &Index, extent: i64) -> Option<(usize, [Range<i64>; 3])> {
        let parallel = |&(atom, step): &(_, i64)| match self.graph[atom].expr {
            Expr::Var { dim, .. } if self.dims[dim].role == Role::Parallel => Some((dim, atom, step)),
            _ => None,
        };
        let (dim, atom, step) =
            index.terms.iter().filter_map(parallel).max_by_key(|it| self.dims[it.0].extent)?;
        let (low, high) = self.graph.range(&(index.clone() - Index::atom(atom) * step));
        [low, high, step, extent].iter().all(|&number| i32::try_from(number).is_ok()).then_some(())?;
        // Counting from the other end turns a falling index into a rising one.
        let (low, high) = if step > 0 { (low, high) } else { (extent - 1 - high, extent - 1 - low) };
        let reaching = |distance: i64| num_integer::div_ceil(distance, step.abs());
        let inside = reaching(-low)..reaching(extent - high);
        Some((dim, [0..reaching(-high), inside, reaching(extent - low)..i64::MAX]))
    }
}
