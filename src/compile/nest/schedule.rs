//! How to run a nest: which dim fills the vector lanes, and which dims make the rows that threads share.

use super::graph::{Expr, Id};
use super::{Access, Dim, Index, Nest, Role};
use crate::common::*;
use crate::compile::Target;
use crate::ir::*;
use crate::machine::{binary_cycles, unary_cycles};

/// A nest, ready for the code generator. Its kernel runs any range of its rows.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub nest: Nest,
    /// The number of leading dims whose points, in row-major order, are the rows.
    pub row_dims: usize,
    pub sweep: Option<Sweep>,
    /// Roughly the cycles that all rows take.
    pub cost: usize,
    /// Whether the result has taken over the memory of an operand, which is known once buffers are merged.
    pub is_in_place: bool,
    /// Whether it pays to have code of its own for the [`Nest::interior`].
    pub splits_interior: bool,
    /// Whether the rows are so short that those along the last of their dims should share the work of finding their place.
    pub has_short_rows: bool,
    /// Whether the CPU has a fast masked store. That of AVX2 takes a dozen cycles on some, and the others have none.
    pub masks_stores: bool,
    /// The number of rows before a banded sweep is cut into pieces, which would read memory in short runs.
    whole_rows: usize,
    /// The most terms that a rounded sum adds in a row.
    pub(super) longest_chain: usize,
}

/// The vectorized dim, and how its loop is cut up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sweep {
    pub dim: usize,
    pub lanes: usize,
    /// The lanes of one register, of which there may be several in `lanes`.
    pub register_lanes: usize,
    /// If set, the dim is cut into pieces of this many points, the last one shorter, and each is a row.
    pub piece: Option<usize>,
    /// If set, the reduction proceeds this many elements at a time across the whole sweep, keeping its state in
    /// the result. Memory is then read along a few rows rather than down every column.
    pub band: Option<usize>,
}

/// The widest stride at which a vector is shuffled out of one contiguous load, instead of gathered.
pub(crate) const WIDEST_SHUFFLED_STRIDE: i64 = 4;
/// The shortest reduction that may be reordered. A shorter one would gain no time, and only round differently.
pub(super) const SHORTEST_REORDERED_REDUCTION: usize = 10;
const ENOUGH_ROWS: usize = 8;

/// Roughly the cycles that a load or a store of a vector takes, whose lanes are a `stride` apart or else anywhere.
pub(crate) fn access_cycles(stride: Option<i64>, lanes: usize) -> usize {
    match stride {
        Some(0 | 1) => 1,
        Some(-1) => 2,
        Some(stride @ 2..=WIDEST_SHUFFLED_STRIDE) => 2 * stride as usize,
        _ => 3 * lanes,
    }
}

impl Schedule {
    /// Schedules a nest. `natural_row` is the last extent of the result before dims were merged. `rereads` is how often
    /// each element of the result is read: a result whose elements each serve a whole row of its consumers needs rows
    /// as short as theirs.
    pub fn new(mut nest: Nest, target: &Target, natural_row: usize, rereads: usize) -> Self {
        let (vector_bytes, longest_chain) = (target.isa.vector_bytes(), target.machine.longest_chain);
        nest = nest.without_short_dims();
        let scalar = (nest.estimate(None, 1), None);
        let vectors = (0..nest.dims.len()).rev().filter(|&dim| nest.can_sweep(dim)).map(|dim| {
            let lanes = nest.lanes(dim, vector_bytes);
            (
                nest.estimate(Some(dim), lanes),
                Some(Sweep { dim, lanes, register_lanes: lanes, piece: None, band: None }),
            )
        });
        let (cycles, mut sweep) =
            vectors.chain([scalar]).min_by_key(|candidate| candidate.0).expect("a scalar schedule");

        let mut row_dims = nest.dims_with(Role::Parallel).count();
        let mut banded_rows = None;
        if let Some(chosen) = &mut sweep {
            let band = nest.band(chosen).filter(|&band| nest.allows_bands(band, longest_chain));
            // Bands are for an operand that comes from memory, and several rows at once for one that is in cache.
            let is_cached = nest.traffic() <= target.machine.l2_block_bytes;
            let may_jam = (band.is_none() || is_cached) && nest.points() >= target.machine.jammed_points;
            // The sums may take half of the registers.
            let (narrower, registers) =
                (nest.interleaving(chosen, vector_bytes).min(2), if vector_bytes == 64 { 16 } else { 8 });
            let rows = if nest.dims[chosen.dim].role == Role::Reduced { 4 } else { registers / narrower };
            match may_jam.then(|| nest.with_rows_jammed(chosen, rows.min(8))).flatten() {
                Some(jammed) => ((nest, chosen.dim), chosen.lanes) = (jammed, chosen.lanes * narrower),
                None => {
                    chosen.band = band;
                    chosen.lanes *= nest.interleaving(chosen, vector_bytes);
                }
            }
            row_dims = nest.dims_with(Role::Parallel).count();
            banded_rows = chosen.band.map(|_| nest.extent(0..chosen.dim));
            if nest.dims[chosen.dim].role == Role::Parallel {
                row_dims = chosen.dim;
                let size = nest.dims[chosen.dim].size.clone();
                match nest.piece(chosen, natural_row, rereads) {
                    Some(1) => (row_dims, sweep) = (row_dims + 1, None),
                    Some(piece) if size.is_multiple_of(piece) => {
                        nest = nest.split(chosen.dim, piece);
                        (row_dims, chosen.dim) = (row_dims + 1, chosen.dim + 1);
                        chosen.lanes = chosen.lanes.min(piece.next_power_of_two());
                    }
                    piece => chosen.piece = piece,
                }
            }
        }
        // Finding a row's place takes divisions, which would be most of the work of one scalar point.
        if sweep.is_none()
            && !nest.is_limited()
            && row_dims == nest.dims.len()
            && row_dims > 1
            && nest.extent(0..row_dims - 1) >= ENOUGH_ROWS
        {
            row_dims -= 1;
        }
        let whole_rows = banded_rows.unwrap_or(nest.extent(0..row_dims));
        let cost = cycles.saturating_add(nest.traffic() / target.machine.kernel_bytes_per_cycle);
        let has_vectors = |it: Sweep| nest.dims[it.dim].role == Role::Parallel && it.band.is_none();
        let splits_interior = nest.points() >= target.machine.interior_points
            && sweep.is_some_and(has_vectors)
            && !nest.has_sizes();
        let has_short_rows = row_dims > 1
            && nest.points() >= target.machine.interior_points
            && nest.extent(row_dims..nest.dims.len()) <= target.machine.short_row_points
            && sweep.is_none_or(|it| it.piece.is_none());
        Self {
            cost,
            splits_interior,
            has_short_rows,
            masks_stores: vector_bytes == 64,
            nest,
            row_dims,
            sweep,
            is_in_place: false,
            whole_rows,
            longest_chain,
        }
    }

    pub fn rows(&self) -> Size {
        self.nest.size(0..self.row_dims) * self.pieces()
    }

    pub fn pieces(&self) -> Size {
        let pieces =
            self.sweep.and_then(|sweep| Some(self.nest.dims[sweep.dim].size.div_ceil(sweep.piece? as i64)));
        pieces.unwrap_or(1.into())
    }

    /// Whether the lanes that are left over are done by a last whole vector that overlaps the one before.
    /// That needs no mask and no second copy of the code, but computing a point twice must be harmless.
    pub fn overlaps_last_vector(&self) -> bool {
        self.sweep.is_some_and(|Sweep { dim, lanes, piece, band, .. }| {
            let Dim { extent, role, ref size } = self.nest.dims[dim];
            let is_result = |access: &Access| !access.is_store && self.nest.operands[access.operand].written;
            let reads_result = self.nest.accesses().iter().any(is_result);
            role == Role::Parallel
                && !size.varies()
                && extent > lanes
                && !extent.is_multiple_of(lanes)
                && piece.or(band).is_none()
                && !reads_result
                && !self.is_in_place
        })
    }

    /// Returns the length of the runs for [`Nest::in_two_passes`], if this is a long reduction with too few results to
    /// share between threads. The length depends on shapes alone, so results do not vary with the thread count.
    pub fn run_length(&self, least_points: usize) -> Option<usize> {
        let nest = &self.nest;
        let extent = nest.dims[nest.dims_with(Role::Reduced).next()?].extent;
        let outputs = nest.extent(nest.dims_with(Role::Parallel));
        let runs = (nest.points() / least_points)
            .min(nest.points() / outputs / 32)
            .min((nest.traffic() / 128).min(1 << 16) / outputs)
            .min(extent)
            .min(256);
        let has_rows = self.whole_rows >= ENOUGH_ROWS && !nest.is_reduced_outermost();
        if !nest.can_reorder() || has_rows || runs < 4 {
            return None;
        }
        let run = extent.div_ceil(runs);
        let rounded = run.next_multiple_of(if run > 1024 { 64 } else { 1 });
        Some((run..=2 * run).find(|&run| extent.is_multiple_of(run)).unwrap_or(rounded))
    }
}

impl Nest {
    /// Whether the largest operand has a reduced dim outermost, so that a few rows of results would each read all over it.
    fn is_reduced_outermost(&self) -> bool {
        let accesses = self.accesses();
        let largest = accesses.iter().max_by_key(|access| self.operands[access.operand].bytes);
        let outermost = largest
            .and_then(|it| (0..self.dims.len()).max_by_key(|&dim| self.stride(it.index, dim).unsigned_abs()));
        outermost == self.dims_with(Role::Reduced).next()
            && self.extent(self.dims_with(Role::Parallel)) <= 8 * ENOUGH_ROWS
    }

    fn can_sweep(&self, dim: usize) -> bool {
        match self.dims[dim].role {
            Role::Parallel => self.dims_with(Role::Ordered).next().is_none(),
            Role::Window => true,
            Role::Ordered => false,
            Role::Reduced | Role::Scanned => {
                let is_coarse = |id: Id| self.graph[id].dtype.widened() != self.graph[id].dtype;
                let reduced = self.points() / self.extent(self.dims_with(Role::Parallel));
                let is_coarse = self.accumulators.iter().any(|accumulator| is_coarse(accumulator.init));
                self.can_reorder() && reduced >= if is_coarse { 1024 } else { SHORTEST_REORDERED_REDUCTION }
            }
        }
    }

    /// For each node, whether it changes along `dim`.
    pub(super) fn varies_along(&self, dim: usize) -> Vec<bool> {
        let mut varies = vec![false; self.graph.len()];
        for id in self.live() {
            varies[id.index()] = match &self.graph[id].expr {
                Expr::Var { dim: own, .. } => *own == dim,
                Expr::Accumulated(_) | Expr::Incoming(_) => true,
                expr => expr.inputs().iter().any(|input| varies[input.index()]),
            };
        }
        varies
    }

    /// Returns enough lanes to fill a register with elements of the size that most of the work is on.
    fn lanes(&self, dim: usize, vector_bytes: usize) -> usize {
        let varies = self.varies_along(dim);
        let mut counts = [0usize; 9];
        for id in self.live().into_iter().filter(|id| varies[id.index()]) {
            match (&self.graph[id].expr, self.graph[id].dtype) {
                (Expr::Var { .. } | Expr::Div(..) | Expr::Mod(..) | Expr::Offset { .. }, _) => {}
                (Expr::Times(..) | Expr::Clamped(..), _) | (_, DType::Bool) => {}
                (_, dtype) => counts[dtype.widened().size()] += 1,
            }
        }
        let size = [1, 2, 8, 4].into_iter().max_by_key(|&size| counts[size]).expect("four sizes");
        (vector_bytes / size).min(self.dims[dim].extent.next_power_of_two())
    }

    /// Estimates the cycles that the nest takes with `lanes` along `dim`.
    fn estimate(&self, dim: Option<usize>, lanes: usize) -> usize {
        let varies = dim.map(|dim| self.varies_along(dim)).unwrap_or_else(|| vec![false; self.graph.len()]);
        let access_cost = |index: &Index, is_store: bool| {
            let own = dim.and_then(|dim| self.variable(dim));
            let is_irregular = index.terms.iter().any(|term| varies[term.0.index()] && Some(term.0) != own);
            let stride = own.map_or(0, |own| index.coefficient(own));
            let leaves_gaps = is_store && stride > 1 && self.stores.len() != stride as usize;
            access_cycles((!is_irregular && !leaves_gaps).then_some(stride), lanes)
        };
        let node_cost = |id: Id| match &self.graph[id].expr {
            Expr::Var { .. } | Expr::Const(_) | Expr::Accumulated(_) | Expr::Incoming(_) => 0,
            Expr::Size(_) | Expr::Times(..) => 0,
            Expr::Load { index, .. } => access_cost(index, false),
            Expr::Unary(op, _) => unary_cycles(*op),
            Expr::Binary(op, ..) => binary_cycles(*op),
            Expr::Div(..) | Expr::Mod(..) => 4,
            Expr::Part { .. } => 40,
            _ => 1,
        };
        let work: usize = self.live().into_iter().map(node_cost).sum();
        let stores: usize = self.stores.iter().map(|store| access_cost(&store.index, true)).sum();

        let in_vectors = |points: usize| match dim.map(|dim| self.dims[dim].extent) {
            Some(extent) => points / extent * extent.div_ceil(lanes),
            None => points,
        };
        let (steps, outputs) = (in_vectors(self.points()), self.extent(self.dims_with(Role::Parallel)));
        let tree = 3 * lanes.ilog2() as usize * self.accumulators.len();
        let (stores_made, per_store) = match dim.map(|dim| self.dims[dim].role) {
            Some(Role::Reduced) => (outputs, stores + tree),
            Some(Role::Scanned) => (steps, stores + tree),
            _ if self.dims_with(Role::Reduced).next().is_some() => (in_vectors(outputs), stores),
            _ => (steps, stores),
        };
        steps.saturating_mul(work + 1).saturating_add(stores_made.saturating_mul(per_store))
    }

    /// How many registers to work on at once, so that one long chain of dependent ops is not the limit.
    fn interleaving(&self, sweep: &Sweep, vector_bytes: usize) -> usize {
        let extent = self.dims[sweep.dim].extent;
        let reads_bytes = self.accesses().iter().any(|access| access.dtype.size() == 1);
        let is_long_chain = |id: &Id| {
            matches!(self.graph[*id].expr, Expr::Unary(UnaryOp::Erf | UnaryOp::Erfc, _))
                && self.graph[*id].dtype == DType::F32
        };
        let is_slow = |id: &Id| matches!(self.graph[*id].expr, Expr::Unary(op, _) if unary_cycles(op) >= 24);
        let is_large = self.points() >= 1 << 16;
        let is_worth_copies = vector_bytes >= 32 && self.points() >= 2048;
        let is_slow_within = |size| self.graph.code_size() <= size && self.live().iter().any(is_slow);
        let addresses = || self.accesses().iter().map(|access| &access.index.terms).unique().count();

        let most = match (self.dims[sweep.dim].role, self.graph.len() * self.accumulators.len()) {
            (Role::Parallel, 0) if is_worth_copies && is_slow_within(100) => 4,
            (Role::Parallel, 0)
                if is_large && (is_slow_within(128) || self.live().iter().any(is_long_chain)) =>
            {
                2
            }
            // So many addresses do not fit the registers, and each step has to load them.
            (Role::Parallel, 0) if is_large && addresses() > 16 => 2,
            (Role::Scanned, _) | (_, 0) => 1,
            // A band's rows compete for the cache, so a cache line of bytes is best consumed at once.
            (_, ..=16) if sweep.band.is_some() && reads_bytes && extent.is_multiple_of(8 * sweep.lanes) => 8,
            (_, ..=64) if sweep.band.is_some() && reads_bytes => 4,
            (_, ..=16) => 4,
            (_, ..=64) => 2,
            _ => 1,
        };
        // Each result of a sweep along the reduced dim ends in a tree over all the lanes, which must stay a small part
        // of the work.
        let least_steps = if self.dims[sweep.dim].role == Role::Reduced { 4 } else { 1 };
        // LLVM carries a vector of booleans around a loop lane by lane, if it has more than a register has bytes.
        let carries_booleans = self.accumulators.iter().any(|it| self.graph[it.init].dtype == DType::Bool);
        let most_lanes = if carries_booleans { vector_bytes } else { 64 };
        // A short row of a sum would be one masked vector of them all.
        let Dim { size, role, .. } = &self.dims[sweep.dim];
        let may_be_short = *role == Role::Reduced && size.varies() && self.dims[0].role == Role::Parallel;
        let suits = |&factor: &usize| {
            factor <= most
                && (!may_be_short || size.is_multiple_of(factor * sweep.lanes))
                && factor * sweep.lanes * least_steps <= extent
                && factor * sweep.lanes <= most_lanes
                && extent.next_multiple_of(factor * sweep.lanes) - extent <= extent / 4 + sweep.lanes
        };
        [8, 4, 2].into_iter().find(suits).unwrap_or(1)
    }

    fn band(&self, sweep: &Sweep) -> Option<usize> {
        let reduced = self.dims.len() - 1;
        let is_large = self.points() >= 1 << 18;
        let is_large_sum =
            is_large && self.dims.iter().all(|dim| matches!(dim.role, Role::Parallel | Role::Reduced));
        let is_column_reduction = self.dims[reduced].role >= Role::Reduced
            && (self.dims[reduced - usize::from(reduced > 0)].role == Role::Parallel || is_large_sum)
            && self.dims[sweep.dim].role == Role::Parallel;
        let (width, depth) = (self.dims[sweep.dim].extent, self.dims[reduced].extent);
        let accesses = self.accesses();
        let stride = |access: &Access| self.stride(access.index, reduced).unsigned_abs() as usize;
        let walks_down = accesses.iter().any(|access| stride(access) >= width);
        // Rows that lie a multiple of 2 KiB apart, and those that are fetched ahead, all fall into one or two sets of the L1 cache.
        let collides = |access: &Access| {
            stride(access) >= width && stride(access).is_multiple_of(2048 / access.dtype.size())
        };
        let is_deep = depth > if is_large { 7 } else { 16 };
        // The results are written by the bands, so there must be one.
        let has_terms = self.dims.iter().all(|dim| dim.role != Role::Reduced || dim.size.is_at_least(1));
        (is_column_reduction
            && has_terms
            && walks_down
            && width > 4 * sweep.lanes
            && is_deep
            && width * depth > 4096)
            .then(|| if accesses.iter().any(collides) { 4 } else { 8 })
    }

    /// Returns the length of the pieces to cut a parallel sweep into, if it should make more rows.
    fn piece(&self, sweep: &Sweep, natural_row: usize, rereads: usize) -> Option<usize> {
        // The dims around may have only the fewest points that they can.
        let Dim { extent, ref size, .. } = self.dims[sweep.dim];
        let rows = self.size(0..sweep.dim).range().0.max(1) as usize;
        let work_per_point = self.extent(sweep.dim + 1..self.dims.len());
        if rereads >= 8 && work_per_point == 1 && size.varies() && size.content() < 8 {
            return Some(1);
        }
        if rereads >= 8 && rows == 1 && work_per_point == 1 && extent > sweep.lanes {
            // Half-empty vectors, or scalar code, pay off only if the consumers' rows are long.
            let shortest = (512 / rereads).clamp(1, sweep.lanes);
            if let Some(piece) = (shortest..=sweep.lanes).rev().find(|&piece| size.is_multiple_of(piece)) {
                return Some(piece);
            }
        }
        if sweep.band.is_some() {
            let piece = extent.div_ceil(ENOUGH_ROWS.div_ceil(rows)).max(256).next_multiple_of(sweep.lanes);
            return (piece < extent).then_some(piece);
        }
        // Where dims were merged, pieces of whole rows let neighbouring kernels share their blocks.
        let shortest = (256 / work_per_point).max(sweep.lanes);
        let has_merged_rows = size.is_multiple_of(natural_row) && natural_row < extent;
        let unit = if has_merged_rows { natural_row } else { sweep.lanes };
        let longest = (8 * shortest).max(unit);
        let candidates = || {
            (unit..=longest).step_by(unit).filter(|&piece| piece >= shortest && size.is_multiple_of(piece))
        };
        let whole_vectors =
            candidates().find(|&piece| piece.is_multiple_of(sweep.lanes) || piece >= 16 * sweep.lanes);
        // Rows whose count varies cannot be taken several at a time.
        let shortest_row = if size.varies() { sweep.register_lanes } else { 4 * sweep.lanes };
        let piece = whole_vectors
            .or(candidates().last())
            .or((unit >= shortest_row && unit == natural_row && size.is_multiple_of(unit)).then_some(unit));
        let piece = piece.filter(|piece| rows * extent / piece >= ENOUGH_ROWS || *piece <= 8 * shortest);
        let needs_rows = rows < 4 * ENOUGH_ROWS && extent >= 16 * shortest;
        match piece {
            Some(piece) if piece < extent && (needs_rows || unit == natural_row) => Some(piece),
            _ => needs_rows.then_some((4 * shortest).next_multiple_of(sweep.lanes)),
        }
    }
}
