//! Changes to a nest's loops that keep its meaning. Each is a substitution for the loop variables.

use std::cmp::Reverse;

use super::graph::{Expr, Graph, Id, Node};
use super::index::Index;
use super::{Accumulator, Dim, Nest, Operand, Role, Store};
use crate::extent::Size;
use tracelo_runtime::execute::BufferId;

/// A last dim whose size varies is merged with the one before only if it is a multiple of at least this.
const SHORTEST_MERGED_ROW: i64 = 8;

/// Whether `product` is `a * b`. Numbers wrap, as they do in an index.
fn is_product(product: &Size, a: &Size, b: &Size) -> bool {
    a.as_number().zip(b.as_number()).map_or_else(|| *product == a * b, |(a, b)| *product == a.wrapping_mul(b))
}

impl Nest {
    /// Splits the dims that reshapes divide, orders them by role and then as the result lies in memory, and merges those
    /// that walk memory together.
    pub fn normalized(&self) -> Nest {
        let mut nest = self.reordered(|dim| self.dims[dim].role);
        while let Some((dim, inner)) = nest.divided_dim() {
            nest = nest.split(dim, inner);
        }
        let place = |dim: usize| {
            let (role, store) = (nest.dims[dim].role, nest.stores.first());
            let is_free = matches!(role, Role::Parallel | Role::Window);
            (
                role,
                Reverse(store.filter(|_| is_free).map(|store| nest.stride(&store.index, dim).unsigned_abs())),
            )
        };
        if !(0..nest.dims.len()).is_sorted_by_key(place) {
            nest = nest.reordered(place);
        }
        for outer in (0..nest.dims.len().saturating_sub(1)).rev() {
            if nest.walk_together(outer, outer + 1) {
                let mut dims = nest.dims.clone();
                let inner = dims.remove(outer + 1);
                dims[outer].resize(inner.size * &nest.dims[outer].size);
                nest = nest.substituted(dims, 1, |_, vars, old| match old == outer {
                    true => Index::default(),
                    false => vars[old - usize::from(old > outer)].clone(),
                });
            }
        }
        nest
    }

    /// Sorts the dims, and drops those that have only one point.
    fn reordered<Key: Ord>(&self, key: impl Fn(usize) -> Key) -> Nest {
        let mut order: Vec<usize> = (0..self.dims.len()).filter(|&dim| self.dims[dim].extent > 1).collect();
        order.sort_by_key(|&dim| key(dim));
        let mut dims: Vec<Dim> = order.iter().map(|&dim| self.dims[dim].clone()).collect();
        if dims.iter().all(|dim| dim.role != Role::Ordered) {
            dims.iter_mut().filter(|dim| dim.role == Role::Window).for_each(|dim| dim.role = Role::Parallel);
        }
        self.substituted(dims, 1, |_, vars, old| {
            order.iter().position(|&dim| dim == old).map(|new| vars[new].clone()).unwrap_or_default()
        })
    }

    /// Splits one dim into two, of which the second has the extent `inner`.
    pub fn split(&self, dim: usize, inner: usize) -> Nest {
        let mut dims = self.dims.clone();
        dims[dim].resize(self.dims[dim].size.div_floor(inner as i64));
        dims.insert(dim + 1, Dim::new(inner, dims[dim].role));
        self.substituted(dims, 1, |_, vars, old| match old == dim {
            true => vars[dim].clone() * inner as i64 + vars[dim + 1].clone(),
            false => vars[old + usize::from(old > dim)].clone(),
        })
    }

    /// Makes the runs of `inner` points of a parallel dim the outermost loop.
    pub fn in_runs(&self, dim: usize, inner: usize) -> Nest {
        self.split(dim, inner).reordered(|other| other != dim)
    }

    /// Keeps only the first point of some parallel dims.
    pub fn at_first_of(&self, dropped: &[usize]) -> Nest {
        let kept: Vec<usize> = (0..self.dims.len()).filter(|dim| !dropped.contains(dim)).collect();
        let image = |_, vars: &[Index], old| {
            kept.binary_search(&old).map(|new| vars[new].clone()).unwrap_or_default()
        };
        self.substituted(kept.iter().map(|&dim| self.dims[dim].clone()).collect(), 1, image).normalized()
    }

    /// Replaces a parallel dim by a copy of the work for each of its points.
    pub fn unrolled(&self, dim: usize) -> Nest {
        let mut dims = self.dims.clone();
        let copies = dims.remove(dim).extent;
        self.substituted(dims, copies, |copy, vars, old| match old == dim {
            true => Index::constant(copy as i64),
            false => vars[old - usize::from(old > dim)].clone(),
        })
    }

    /// Splits a reduction into two nests. The first reduces runs of `run` points of the outermost
    /// reduced dim, in parallel, into buffers that `allocate` provides. The second reduces those.
    pub fn in_two_passes(&self, run: usize, mut allocate: impl FnMut(&Size) -> BufferId) -> (Nest, Nest) {
        let reduced = self.dims_with(Role::Reduced).next().expect("a reduction");
        let size = &self.dims[reduced].size;
        let (runs, outputs) = (size.div_ceil(run as i64), self.size(0..reduced));

        let mut dims = self.dims.clone();
        dims[reduced].resize(size.at_most(run));
        dims.insert(0, Dim::new(&runs, Role::Parallel));
        let mut first = self.substituted(dims, 1, |_, vars, old| match old == reduced {
            true => vars[0].clone() * run as i64 + vars[old + 1].clone(),
            false => vars[old + 1].clone(),
        });
        let mut dims = self.dims[..reduced].to_vec();
        dims.push(Dim::new(&runs, Role::Reduced));
        let mut second =
            self.substituted(dims, 1, |_, vars, old| vars[..reduced].get(old).cloned().unwrap_or_default());

        let position = first.row_major([0]) * run as i64 + first.row_major([reduced + 1]);
        let inside = first.graph.within(position, size);
        let (written_at, read_at) =
            (first.row_major(0..=reduced), second.row_major([reduced].into_iter().chain(0..reduced)));
        first.stores.clear();
        for (number, (partial, total)) in
            first.accumulators.iter_mut().zip(&mut second.accumulators).enumerate()
        {
            partial.init = partial.identity.expect("only a reduction that can be reordered is split");
            partial.element = first.graph.select(inside, partial.element, partial.init);
            let dtype = first.graph[partial.init].dtype;
            let bytes = &runs * &outputs * dtype.size();
            let (buffer, operand) = (allocate(&bytes), first.operands.len());
            first.operands.push(Operand::new(buffer, bytes.clone(), true));
            second.operands.push(Operand::new(buffer, bytes, false));
            let value = first.graph.node(Expr::Accumulated(number), dtype);
            first.stores.push(Store { operand, index: written_at.clone(), value, guard: None });
            (total.element, total.is_product) = (second.graph.load(operand, read_at.clone(), dtype), false);
        }
        (first.normalized(), second.normalized())
    }

    fn row_major(&mut self, dims: impl IntoIterator<Item = usize>) -> Index {
        dims.into_iter().fold(Index::default(), |outer, dim| {
            self.graph.times(&outer, &self.dims[dim].size) + self.graph.var(dim, self.dims[dim].extent)
        })
    }

    /// Finds a dim whose variable is divided by a factor of its extent, and returns it with that factor.
    fn divided_dim(&self) -> Option<(usize, usize)> {
        self.live().into_iter().find_map(|id| {
            let (Expr::Div(index, divisor) | Expr::Mod(index, divisor)) = &self.graph[id].expr else {
                return None;
            };
            index.terms.iter().find_map(|&(atom, coefficient)| {
                let Expr::Var { dim, extent } = self.graph[atom].expr else { return None };
                let inner = (divisor / num_integer::gcd(*divisor, coefficient)) as usize;
                let can_split = self.dims[dim].role != Role::Scanned && self.dims.len() < 16;
                (can_split && 1 < inner && inner < extent && self.dims[dim].size.is_multiple_of(inner))
                    .then_some((dim, inner))
            })
        })
    }

    fn walk_together(&self, outer: usize, inner: usize) -> bool {
        let live = self.live();
        let computed = live.iter().filter_map(|&id| self.graph[id].expr.as_index());
        let step = &self.dims[inner].size;
        // Whole rows could not be cut out of the merged dim again, and neighbouring kernels share their blocks by those.
        let has_uneven_rows =
            inner + 1 == self.dims.len() && step.varies() && step.content() < SHORTEST_MERGED_ROW;
        self.dims[outer].role == self.dims[inner].role
            && !has_uneven_rows
            && self.extent([outer, inner]) < 1 << 62
            && computed
                .chain(self.stores.iter().map(|store| &store.index))
                .all(|index| is_product(&self.slope(index, outer), &self.slope(index, inner), step))
    }

    /// Builds a nest over `dims` that does this one's work `copies` times. `image` gives an old dim's variable in a
    /// copy, in terms of the new variables. Dead nodes and unused operands are dropped.
    pub(super) fn substituted(
        &self,
        dims: Vec<Dim>,
        copies: usize,
        image: impl Fn(usize, &[Index], usize) -> Index,
    ) -> Nest {
        let mut nest = Nest { dims, ..Nest::default() };
        let vars: Vec<Index> =
            (0..nest.dims.len()).map(|dim| nest.graph.var(dim, nest.dims[dim].extent)).collect();
        let mut operands = vec![usize::MAX; self.operands.len()];
        for access in self.accesses() {
            if operands[access.operand] == usize::MAX {
                operands[access.operand] = nest.operands.len();
                nest.operands.push(self.operands[access.operand].clone());
            }
        }
        let live = self.live();
        for copy in 0..copies {
            let first_accumulator = nest.accumulators.len();
            let mut images = Images(vec![Index::default(); self.graph.len()]);
            for &id in &live {
                images.0[id.index()] = match self.graph[id].expr {
                    Expr::Var { dim, .. } => image(copy, &vars, dim),
                    _ => images.rebuild(&mut nest.graph, &self.graph[id], &operands, first_accumulator),
                };
            }
            nest.accumulators.extend(self.accumulators.iter().map(|old| Accumulator {
                init: images.node(old.init),
                element: images.node(old.element),
                combined: images.node(old.combined),
                identity: old.identity.map(|identity| images.node(identity)),
                ..*old
            }));
            for old in &self.stores {
                let (index, value) = (images.index(&nest.graph, &old.index), images.node(old.value));
                let guard = old.guard.map(|guard| images.node(guard));
                let guard = guard.filter(|&guard| nest.graph.integer_constant(guard) != Some(1));
                nest.stores.push(Store { operand: operands[old.operand], index, value, guard });
            }
        }
        nest
    }
}

/// What each old node has become. An atom may become any index, and any other node is an index of one term.
struct Images(Vec<Index>);

impl Images {
    fn node(&self, old: Id) -> Id {
        self.0[old.index()].terms[0].0
    }

    fn index(&self, graph: &Graph, old: &Index) -> Index {
        let terms = old.terms.iter().map(|&(atom, coefficient)| self.0[atom.index()].clone() * coefficient);
        graph.recombine(terms.fold(Index::constant(old.constant), |sum, term| sum + term))
    }

    fn rebuild(&self, graph: &mut Graph, node: &Node, operands: &[usize], first_accumulator: usize) -> Index {
        let (expr, dtype) = (&node.expr, node.dtype);
        let index = expr.as_index().map(|index| self.index(graph, index)).unwrap_or_default();
        let new = |old| self.node(old);
        let expr = match *expr {
            Expr::Var { .. } => unreachable!("variables are substituted"),
            Expr::Div(_, divisor) => return graph.div_mod(&index, divisor).0,
            Expr::Mod(_, divisor) => return graph.div_mod(&index, divisor).1,
            Expr::Offset { value, min, max } => return graph.offset(new(value), min, max),
            Expr::Size(ref size) => return graph.size(size),
            Expr::Times(atom, ref size) => return graph.times(&self.0[atom.index()], size),
            Expr::Clamped(_, ref highest) => return graph.clamped(index, highest),
            Expr::Within(_, ref size) => return Index::atom(graph.within(index, size)),
            Expr::Position(_) => return Index::atom(graph.position(index, dtype)),
            Expr::InRange(_, extent) => return Index::atom(graph.in_range(index, extent)),
            Expr::Binary(op, x, y) => return Index::atom(graph.binary(op, new(x), new(y))),
            Expr::Select(predicate, x, y) => {
                return Index::atom(graph.select(new(predicate), new(x), new(y)));
            }
            Expr::Const(bits) => Expr::Const(bits),
            Expr::Load { operand, .. } => Expr::Load { operand: operands[operand], index },
            Expr::Unary(op, x) => Expr::Unary(op, new(x)),
            Expr::Compare(direction, compare_type, x, y) => {
                Expr::Compare(direction, compare_type, new(x), new(y))
            }
            Expr::Fma(a, b, c) => Expr::Fma(new(a), new(b), new(c)),
            Expr::Convert(x) => Expr::Convert(new(x)),
            Expr::Bitcast(x) => Expr::Bitcast(new(x)),
            Expr::Pair(x, y) => Expr::Pair(new(x), new(y)),
            Expr::Part { function, ref arguments, part } => {
                Expr::Part { function, arguments: arguments.iter().copied().map(new).collect(), part }
            }
            Expr::Accumulated(number) => Expr::Accumulated(first_accumulator + number),
            Expr::Incoming(number) => Expr::Incoming(first_accumulator + number),
        };
        Index::atom(graph.node(expr, dtype))
    }
}
