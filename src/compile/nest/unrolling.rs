//! Which dims of a nest are written out as copies of its work, so that the copies share work and registers.

use super::graph::{Expr, Id};
use super::schedule::SHORTEST_REORDERED_REDUCTION;
use super::{Accumulator, Dim, Nest, Role, Sweep};
use crate::ir::BinaryOp;

/// A scatter's window of this many elements is written one by one, since a load soon after a masked store has to wait for it.
pub(crate) const LONGEST_UNROLLED_WINDOW: usize = 3;
/// These bound the time that LLVM takes.
const MOST_UNROLLED_NODES: usize = 600;
const MOST_UNROLLED_STORES: usize = 12;

impl Nest {
    /// Unrolls the short dims that are better not left as loops.
    pub(super) fn without_short_dims(mut self) -> Nest {
        loop {
            let dim = self.short_window().or_else(|| self.short_last_dim());
            let dim = dim.or_else(|| self.has_shared_gathers().then_some(0));
            match dim.map(|dim| self.unrolled(dim).normalized()).or_else(|| self.with_components_unrolled()) {
                Some(unrolled) => self = unrolled,
                None => return self,
            }
        }
    }

    fn is_fixed(&self, dim: usize) -> bool {
        !self.dims[dim].size.varies()
    }

    fn short_window(&self) -> Option<usize> {
        let window = || self.dims_with(Role::Window);
        window().find(|&dim| self.is_fixed(dim)).filter(|_| self.extent(window()) <= LONGEST_UNROLLED_WINDOW)
    }

    /// Finds a short parallel dim, such as the 3 of a list of points. Once it is unrolled, its conditions are constant, its copies
    /// share work, and a longer dim can fill the lanes.
    fn short_last_dim(&self) -> Option<usize> {
        let dim = self.dims_with(Role::Parallel).next_back().filter(|&dim| self.is_fixed(dim))?;
        let extent = self.dims[dim].extent;
        let is_tiny = self.points() <= 8;
        let is_reduced =
            !self.accumulators.is_empty() && self.dims.iter().all(|dim| dim.role != Role::Scanned);
        let worthwhile = is_tiny || extent < 4 || (extent == 4 && is_reduced);
        let fits = extent * self.stores.len() <= 8 && extent * self.graph.len() <= MOST_UNROLLED_NODES;
        // Leading dims of a big nest are better left as its rows.
        let is_leading = dim == 0 && self.points() > 4096 && self.dims.len() > 1;
        (worthwhile && fits && !is_leading).then_some(dim)
    }

    /// Whether the first dim is a few planes, such as an image's colours, that are all gathered from at the same places.
    /// Once unrolled, they share the work on the indices, and the nest has the rows of whatever makes those.
    fn has_shared_gathers(&self) -> bool {
        let [Dim { extent: planes @ 2..=4, role: Role::Parallel, .. }, _, ..] = self.dims[..] else {
            return false;
        };
        let (across, along) = (self.varies_along(0), self.varies_along(self.dims.len() - 1));
        let is_shared = |id: Id| {
            matches!(self.graph[id].expr, Expr::Offset { .. }) && along[id.index()] && !across[id.index()]
        };
        self.stores.len() == 1
            && self.is_fixed(0)
            && self.dims.iter().all(|dim| dim.role == Role::Parallel)
            && planes * self.graph.len() <= 1200
            && self.live().into_iter().any(is_shared)
    }

    /// Unrolls a short dim outside a long one, such as the components of vectors whose batch is innermost, if that leaves
    /// much less work. Each copy then computes only its own part of a concatenation, and what they have in common only once.
    fn with_components_unrolled(&self) -> Option<Nest> {
        let (last, live) = (self.dims_with(Role::Parallel).next_back()?, self.live());
        let in_lanes = self.varies_along(last);
        let is_work = |nest: &Nest, id: Id| !matches!(nest.graph[id].expr, Expr::Var { .. } | Expr::Const(_));
        let work = |nest: &Nest| nest.live().into_iter().filter(|&id| is_work(nest, id)).count();
        let unrolled = |dim: usize| {
            let (extent, varies) = (self.dims[dim].extent, self.varies_along(dim));
            let is_choice = |id: &Id| varies[id.index()] && matches!(self.graph[*id].expr, Expr::InRange(..));
            let shared = live.iter().filter(|id| in_lanes[id.index()] && !varies[id.index()]).count();
            (live.iter().any(is_choice) || 3 * shared >= live.len()).then_some(())?;
            let unrolled = self.unrolled(dim).normalized();
            let size = work(&unrolled);
            (3 * size <= 2 * extent * work(self) && size <= MOST_UNROLLED_NODES).then_some(unrolled)
        };
        let is_short = |&dim: &usize| {
            let extent = self.dims[dim].extent;
            self.is_fixed(dim)
                && extent * self.stores.len() <= MOST_UNROLLED_STORES
                && 2 * extent <= self.dims[last].extent
        };
        let is_plain = self.dims.iter().all(|dim| dim.role == Role::Parallel);
        (0..last).rev().take(if is_plain { 2 } else { 0 }).filter(is_short).find_map(unrolled)
    }

    /// Has a product compute several rows at once, if they then share the vectors of one operand. `registers` is how many
    /// the sums may take. Returns the nest, and the new number of the swept dim.
    pub(super) fn with_rows_jammed(&self, sweep: &Sweep, registers: usize) -> Option<(Nest, usize)> {
        // A shallow product rounds each of its terms, but shares its loads just as well.
        let is_shallow = |sum: &Accumulator| {
            sum.is_rounded_sum
                && matches!(self.graph[sum.element].expr, Expr::Binary(BinaryOp::Mul, ..))
                && (2..SHORTEST_REORDERED_REDUCTION).contains(&self.extent(self.dims_with(Role::Reduced)))
        };
        let is_small_product = matches!(&self.accumulators[..], [sum] if sum.is_product || is_shallow(sum))
            && self.graph.len() <= 24;
        let in_lanes = is_small_product.then(|| self.varies_along(sweep.dim))?;
        let vectors = self.live().into_iter().filter(|id| in_lanes[id.index()]);
        let loads: Vec<Id> = vectors.filter(|&id| matches!(self.graph[id].expr, Expr::Load { .. })).collect();
        // The panels of a single row share no vector, but one alone would wait for each of its additions in turn.
        let is_single_row = self.is_limited() && (0..self.dims.len()).all(|dim| self.is_fixed(dim));
        let rows_along = |dim: usize| {
            let (extent, varies) = (self.dims[dim].extent, self.varies_along(dim));
            let rows = (2..=registers.min(extent)).rfind(|&rows| self.dims[dim].size.is_multiple_of(rows))?;
            (is_single_row || loads.iter().any(|id| !varies[id.index()])).then_some((rows, dim))
        };
        let (rows, dim) =
            self.dims_with(Role::Parallel).filter(|&dim| dim != sweep.dim).filter_map(rows_along).max()?;
        Some(match self.dims[dim].size == rows as i64 {
            true => (self.unrolled(dim), sweep.dim - usize::from(sweep.dim > dim)),
            false => (self.split(dim, rows).unrolled(dim + 1), sweep.dim),
        })
    }
}
