//! Loop nests: what a fused group of ops computes, as scalar expressions of the loop variables.
//!
//! `elements` gives each fusible op's value at an index. `roots` and `reductions` put the loops of a stored result
//! around that, `reshape` merges and splits those loops, `schedule` chooses how to run them, and `summation` keeps
//! long sums accurate. Where extents vary, `limits` says how far the loops go, and `reach` where the indices then lie.

mod arithmetic;
mod elements;
mod graph;
mod index;
mod interior;
mod layout;
mod limits;
mod reach;
mod reductions;
mod reshape;
mod roots;
mod schedule;
mod summation;
mod unrolling;

pub(crate) use elements::NestBuilder;
pub(crate) use graph::{Expr, Graph, Id};
pub(crate) use index::Index;
pub(crate) use interior::Interior;
pub(crate) use layout::{BodyLayouts, Layout};
pub(crate) use limits::{Extents, Limits, contracted_size, reduced_sizes, scattered_sizes, whole};
pub(crate) use reductions::{reduced_shape, scanned_axis};
pub(crate) use schedule::{Schedule, Sweep, WIDEST_SHUFFLED_STRIDE, access_cycles};
pub(crate) use unrolling::LONGEST_UNROLLED_WINDOW;

use crate::common::*;
use tracelo_runtime::execute::BufferId;

/// Nested loops. At each point of its parallel dims, a nest starts its accumulators, combines an element into them at
/// each point of its reduced dims, and then stores.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nest {
    pub graph: Graph,
    /// The loops, outermost first, in the order of [`Role`].
    pub dims: Vec<Dim>,
    pub operands: Vec<Operand>,
    pub accumulators: Vec<Accumulator>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dim {
    pub size: Size,
    /// The size's capacity, by which the nest is scheduled.
    pub extent: usize,
    pub role: Role,
}

impl Dim {
    pub fn new(size: impl Into<Size>, role: Role) -> Self {
        let size = size.into();
        Self { extent: size.capacity(), size, role }
    }

    fn resize(&mut self, size: impl Into<Size>) {
        *self = Self::new(size, self.role);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// The dim's points are independent.
    Parallel,
    /// The dim's points may store to the same place, so they run in order. The indices of a scatter are such a dim.
    Ordered,
    /// The dim's points are independent within one point of the ordered dims, as those of a scatter's window are.
    Window,
    Reduced,
    /// The dim's points are reduced, with a store after every element.
    Scanned,
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub buffer: BufferId,
    /// The buffer's size in bytes, and the most that this can be.
    pub size: Size,
    pub bytes: usize,
    pub written: bool,
}

impl Operand {
    fn new(buffer: BufferId, size: Size, written: bool) -> Self {
        Self { buffer, bytes: size.most(), size, written }
    }
}

/// One real number of a reduction's state.
#[derive(Clone, Debug)]
pub(crate) struct Accumulator {
    pub init: Id,
    pub element: Id,
    /// The next state, in terms of `Accumulated` and `Incoming`.
    pub combined: Id,
    /// The combiner's identity, which is known only if elements may be combined in any order.
    pub identity: Option<Id>,
    /// Whether the accumulator is a sum that rounds at each step, so that a long one must be taken in a tree.
    pub is_rounded_sum: bool,
    /// Whether the accumulator is the long sum of a matrix product, which may use fused multiply-adds.
    pub is_product: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub operand: usize,
    pub index: Index,
    pub value: Id,
    /// A condition on the store. Where it is false nothing is stored, and where it is true the index is in bounds.
    pub guard: Option<Id>,
}

/// A load or a store.
pub(crate) struct Access<'a> {
    pub operand: usize,
    pub index: &'a Index,
    pub dtype: DType,
    pub is_store: bool,
}

impl Nest {
    /// Adds the stores of an element's real parts.
    fn store(&mut self, operand: usize, index: Index, value: Id, guard: Option<Id>) {
        self.operands[operand].written = true;
        let parts = self.graph.parts(value);
        for (part, &value) in parts.iter().enumerate() {
            let index = index.clone() * parts.len() as i64 + part as i64;
            self.stores.push(Store { operand, index, value, guard });
        }
    }

    /// Returns the position of an operand of a nest that was derived from this one.
    pub fn operand_like(&self, other: &Operand) -> usize {
        self.operands.iter().position(|own| own.buffer == other.buffer).expect("no operand is ever added")
    }

    /// The nodes that the stores depend on, inputs first.
    pub fn live(&self) -> Vec<Id> {
        let stored = self.stores.iter().flat_map(|store| {
            store.index.terms.iter().map(|term| term.0).chain([store.value]).chain(store.guard)
        });
        let nodes = |it: &Accumulator| [it.init, it.element, it.combined].into_iter().chain(it.identity);
        self.graph.reachable(stored.chain(self.accumulators.iter().flat_map(nodes)))
    }

    pub fn accesses(&self) -> Vec<Access<'_>> {
        let loads = self.live().into_iter().filter_map(|id| match &self.graph[id].expr {
            Expr::Load { operand, index } => {
                Some(Access { operand: *operand, index, dtype: self.graph[id].dtype, is_store: false })
            }
            _ => None,
        });
        let stores = self.stores.iter().map(|store| Access {
            operand: store.operand,
            index: &store.index,
            dtype: self.graph[store.value].dtype,
            is_store: true,
        });
        loads.chain(stores).collect()
    }

    /// The variable of a dim, if anything has used it.
    pub fn variable(&self, dim: usize) -> Option<Id> {
        self.graph.find(Expr::Var { dim, extent: self.dims[dim].extent }, DType::I64)
    }

    pub fn dims_with(&self, role: Role) -> impl DoubleEndedIterator<Item = usize> + '_ {
        (0..self.dims.len()).filter(move |&dim| self.dims[dim].role == role)
    }

    pub fn extent(&self, dims: impl IntoIterator<Item = usize>) -> usize {
        dims.into_iter().fold(1, |product, dim| product.saturating_mul(self.dims[dim].extent))
    }

    pub fn points(&self) -> usize {
        self.extent(0..self.dims.len())
    }

    /// The bytes that the nest reads and writes, counting each once.
    pub fn traffic(&self) -> usize {
        let mut touched = vec![0usize; self.operands.len()];
        for access in self.accesses() {
            touched[access.operand] =
                touched[access.operand].saturating_add(self.points().saturating_mul(access.dtype.size()));
        }
        self.operands.iter().zip(touched).map(|(operand, touched)| operand.bytes.min(touched)).sum()
    }

    /// Whether the elements of the reduced dims may be combined in any order.
    pub fn can_reorder(&self) -> bool {
        !self.accumulators.is_empty()
            && self.accumulators.iter().all(|accumulator| accumulator.identity.is_some())
    }

    /// Whether the result may overwrite `operand`: each point reads only what it then writes.
    pub fn can_overwrite(&self, operand: usize) -> bool {
        let is_written_here = |load: &Access| {
            self.stores.iter().any(|store| {
                store.index == *load.index && self.graph[store.value].dtype.size() == load.dtype.size()
            })
        };
        self.dims.iter().all(|dim| dim.role == Role::Parallel)
            && self.operands.iter().filter(|operand| operand.written).count() == 1
            && self.accesses().iter().filter(|access| access.operand == operand).all(is_written_here)
    }

    /// Whether the nest writes every element of `operand`, and reads none.
    pub fn fills(&self, operand: usize) -> bool {
        let accesses = self.accesses();
        let own = || accesses.iter().filter(|access| access.operand == operand);
        let bytes_per_point: usize = own().map(|access| access.dtype.size()).sum();
        own().all(|access| access.is_store)
            && self.stores.iter().all(|store| store.guard.is_none())
            && self.points().saturating_mul(bytes_per_point) == self.operands[operand].bytes
    }

    /// Makes the stores to a write-only operand start at index 0, and returns how many bytes its address must move
    /// instead. Kernels that differ only in where they write are then the same code.
    pub fn rebase(&mut self, operand: usize) -> usize {
        let accesses = self.accesses();
        let own = || accesses.iter().filter(|access| access.operand == operand);
        let Some(first) =
            own().next().filter(|_| self.accumulators.is_empty() && own().all(|access| access.is_store))
        else {
            return 0;
        };
        let (elements, size) = (first.index.constant.max(0), first.dtype.size());
        for store in self.stores.iter_mut().filter(|store| store.operand == operand) {
            store.index.constant -= elements;
        }
        elements as usize * size
    }
}
