//! Emits a nest's expressions at one point, or at one vector of points. A value that is the same in every lane stays a
//! scalar. Any access that the index ranges do not prove in bounds is masked or clamped.

use super::elementwise::register_type;
use super::kernel::{I32, I64, IntTest, Intrinsic, Scalar};
use super::strided::Strided;
use super::writer::{Reg, Writer};
use crate::common::*;
use crate::compile::nest::{Accumulator, Expr, Id, Index, Nest, Store, WIDEST_SHUFFLED_STRIDE};
use crate::ir::*;
use tracelo_runtime::reference::ScalarFunction;

/// The position in the loop nest at which code is being emitted.
#[derive(Clone)]
pub(super) struct Frame {
    /// The counter of each open loop. For the vectorized dim, it is the position of the first lane.
    pub vars: Vec<Option<Reg>>,
    pub lanes: Option<Lanes>,
    /// Which piece of the vectorized dim this row is.
    pub piece: Reg,
    /// A dim, and the distance along it at which each load should prefetch.
    pub ahead: Option<(usize, i64)>,
    /// In a scan that is summed in blocks, the total of all that came before this block.
    pub earlier: Option<Vec<Reg>>,
}

#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub dim: usize,
    pub count: usize,
    /// How many of the lanes lie inside the dim, if that is known.
    pub inside: Option<usize>,
    /// The mask of those, unless all do.
    pub mask: Option<Reg>,
    /// Whether a store of only those lanes should use the mask.
    pub masks_stores: bool,
}

impl Frame {
    pub fn at(&self, dim: usize, position: Reg) -> Frame {
        let mut frame = self.clone();
        frame.vars[dim] = Some(position);
        frame
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.map_or(1, |lanes| lanes.count)
    }

    pub fn mask(&self) -> Option<Reg> {
        self.lanes?.mask
    }
}

pub(super) struct Evaluator<'a> {
    pub nest: &'a Nest,
    pub pointers: &'a [Reg],
    /// The address of the symbols, if the nest has sizes.
    pub table: Option<Reg>,
}

impl Evaluator<'_> {
    pub fn values(&self, writer: &mut Writer, frame: &Frame, ids: impl Iterator<Item = Id>) -> Vec<Reg> {
        let ids: Vec<Id> = ids.collect();
        self.point(writer, frame, &[], &[]).evaluate(&ids)
    }

    pub fn combine(&self, writer: &mut Writer, frame: &Frame, state: &[Reg], incoming: &[Reg]) -> Vec<Reg> {
        let ids: Vec<Id> = self.nest.accumulators.iter().map(|accumulator| accumulator.combined).collect();
        let combined = self.point(writer, frame, state, incoming).evaluate(&ids);
        combined.into_iter().zip(state).map(|(next, old)| writer.splat(next, old.ty.lanes)).collect()
    }

    pub fn elements(&self, writer: &mut Writer, frame: &Frame) -> Vec<Reg> {
        self.values(writer, frame, self.nest.accumulators.iter().map(|a| a.element))
    }

    /// Returns the accumulators' state after combining it with the element at this point.
    pub fn advance(&self, writer: &mut Writer, frame: &Frame, state: &[Reg]) -> Vec<Reg> {
        let accumulators = &self.nest.accumulators;
        let factors = |accumulator: &Accumulator| match self.nest.graph[accumulator.element].expr {
            Expr::Binary(BinaryOp::Mul, x, y) if accumulator.is_product => Some([x, y]),
            _ => None,
        };
        let Some(factors) = accumulators.iter().map(factors).collect::<Option<Vec<_>>>() else {
            let elements = self.elements(writer, frame);
            return self.combine(writer, frame, state, &elements);
        };
        let factors = self.values(writer, frame, factors.into_iter().flatten());
        let add = |(pair, &sum): (&[Reg], &Reg)| {
            let [x, y] = [pair[0], pair[1]].map(|factor| writer.splat(factor, sum.ty.lanes));
            writer.intrinsic(Intrinsic::FMulAdd, [x, y, sum])
        };
        factors.chunks(2).zip(state).map(add).collect()
    }

    pub fn store(&self, writer: &mut Writer, frame: &Frame, state: &[Reg]) {
        let mut point = self.point(writer, frame, state, &[]);
        // All loads are emitted before any store, since one store may overwrite what another store's value reads.
        let values = self.nest.stores.iter().flat_map(|store| store.guard.into_iter().chain([store.value]));
        point.evaluate(&values.chain(self.stored_atoms()).collect_vec());
        if point.store_interleaved() {
            return;
        }
        for store in &self.nest.stores {
            let (value, guard) = (point.in_memory(store.value), store.guard.map(|guard| point.known[&guard]));
            point.store(store.operand, &store.index, value, guard);
        }
    }

    /// Reads back the state that `store` wrote.
    pub fn reload(&self, writer: &mut Writer, frame: &Frame) -> Vec<Reg> {
        let mut point = self.point(writer, frame, &[], &[]);
        point.evaluate(&self.stored_atoms().collect_vec());
        let load =
            |store: &Store| point.load(store.operand, &store.index, self.nest.graph[store.value].dtype);
        self.nest.stores.iter().map(load).collect()
    }

    fn stored_atoms(&self) -> impl Iterator<Item = Id> {
        self.nest.stores.iter().flat_map(|store| &store.index.terms).map(|term| term.0)
    }

    fn point<'a>(
        &'a self,
        writer: &'a mut Writer,
        frame: &'a Frame,
        state: &'a [Reg],
        incoming: &'a [Reg],
    ) -> Point<'a> {
        let (known, calls) = (FxHashMap::default(), FxHashMap::default());
        let Evaluator { nest, pointers, table } = *self;
        Point { writer, nest, pointers, table, frame, state, incoming, known, calls }
    }
}

struct Point<'a> {
    writer: &'a mut Writer,
    nest: &'a Nest,
    pointers: &'a [Reg],
    table: Option<Reg>,
    frame: &'a Frame,
    state: &'a [Reg],
    incoming: &'a [Reg],
    known: FxHashMap<Id, Reg>,
    calls: FxHashMap<(ScalarFunction, &'a [Id]), Vec<Reg>>,
}

/// An index, split up by how it changes from lane to lane.
struct LaneIndices {
    /// The scalar part, at the first lane.
    first: Reg,
    stride: i64,
    /// The terms that are vectors themselves, each with its coefficient.
    irregular: Vec<(Reg, i64)>,
}

impl LaneIndices {
    fn is_uniform(&self) -> bool {
        self.stride == 0 && self.irregular.is_empty()
    }
}

fn memory_type(register: Scalar) -> Scalar {
    if register.bits() < 8 { Scalar::Int(8) } else { register }
}

impl Point<'_> {
    fn evaluate(&mut self, roots: &[Id]) -> Vec<Reg> {
        for id in self.nest.graph.reachable(roots.iter().copied()) {
            let value = self.node(id);
            self.known.insert(id, value);
        }
        roots.iter().map(|root| self.known[root]).collect()
    }

    fn node(&mut self, id: Id) -> Reg {
        let graph = &self.nest.graph;
        let (dtype, known) = (graph[id].dtype, &self.known);
        match &graph[id].expr {
            Expr::Var { dim, .. } => self.frame.vars[*dim].expect("a variable is used inside its loop"),
            Expr::Div(index, divisor) => self.quotient(index, *divisor).1,
            Expr::Mod(index, divisor) => {
                let (dividend, quotient) = self.quotient(index, *divisor);
                let whole = self.writer.mul(quotient, *divisor);
                self.writer.sub(dividend, whole)
            }
            Expr::Offset { value, min, max } => self.offset(known[value], graph[*value].dtype, *min, *max),
            Expr::Const(bits) => self.writer.constant(register_type(dtype).times(1), *bits),
            Expr::Position(index) => {
                let position = self.index(index, 0);
                self.writer.resize(position, register_type(dtype), true)
            }
            Expr::Size(size) => self.size(size),
            Expr::Times(atom, size) => {
                let (factor, size) = (self.index(&Index::atom(*atom), 0), self.size(size));
                let factor = self.writer.resize(factor, I64, true);
                self.writer.mul(factor, size)
            }
            Expr::Clamped(index, highest) => {
                let position = self.index(index, highest.most() as i64);
                let highest = self.size_like(&highest.at_least(0), position);
                let raised = self.writer.intrinsic_with(Intrinsic::SMax, position, 0);
                self.writer.intrinsic(Intrinsic::SMin, [raised, highest])
            }
            Expr::InRange(index, extent) => self.in_range(index, &(*extent).into()),
            Expr::Within(index, size) => self.in_range(index, size),
            Expr::Load { operand, index } => self.load(*operand, index, dtype),
            Expr::Unary(op, x) => self.writer.unary(*op, dtype, known[x]),
            Expr::Binary(op, x, y) => self.writer.binary(*op, dtype, known[x], known[y]),
            Expr::Compare(direction, compare_type, x, y) => {
                self.writer.compare(*direction, *compare_type, graph[*x].dtype, [known[x], known[y]])
            }
            Expr::Select(predicate, x, y) => self.writer.select(known[predicate], known[x], known[y]),
            Expr::Fma(a, b, c) => self.writer.fma(known[a], known[b], known[c]),
            Expr::Convert(x) => self.writer.convert(known[x], graph[*x].dtype, dtype),
            Expr::Bitcast(x) if graph[*x].dtype.bits() != dtype.bits() => {
                self.writer.resize(known[x], register_type(dtype), false)
            }
            Expr::Bitcast(x) => self.writer.bitcast(known[x], register_type(dtype)),
            Expr::Pair(..) => unreachable!("complex values are stored and reduced by their parts"),
            Expr::Part { function, arguments, part } => {
                let values: Vec<Reg> = arguments.iter().map(|argument| known[argument]).collect();
                let evaluate = || self.writer.complex_function(*function, &values, self.frame.mask());
                self.calls.entry((*function, arguments)).or_insert_with(evaluate)[*part]
            }
            Expr::Accumulated(number) => self.state[*number],
            Expr::Incoming(number) => self.incoming[*number],
        }
    }

    fn offset(&mut self, value: Reg, dtype: DType, min: i64, max: i64) -> Reg {
        let is_narrow = dtype.bits() <= 32 && i32::try_from(min).is_ok() && i32::try_from(max).is_ok();
        let signed = dtype.kind() == Kind::Signed;
        let value = self.writer.resize(value, if is_narrow { I32 } else { I64 }, signed);
        if signed {
            self.writer.clamp(value, min, max)
        } else {
            self.writer.intrinsic_with(Intrinsic::UMin, value, max)
        }
    }

    /// Returns the dividend, and the quotient rounded down.
    fn quotient(&mut self, index: &Index, divisor: i64) -> (Reg, Reg) {
        let dividend = self.index(index, divisor);
        if self.nest.graph.range(index).0 >= 0 {
            return (dividend, self.writer.udiv(dividend, divisor));
        }
        (dividend, self.writer.div_floor(dividend, divisor))
    }

    fn size(&mut self, size: &Size) -> Reg {
        self.writer.size(size, self.table)
    }

    /// Returns a size in the type of the positions beside it, which must hold it.
    fn size_like(&mut self, size: &Size, positions: Reg) -> Reg {
        if let Some(number) = size.as_number() {
            return self.writer.constant(positions.ty.scalar.times(1), number as u64);
        }
        let wide = self.size(size);
        self.writer.resize(wide, positions.ty.scalar, true)
    }

    fn in_range(&mut self, index: &Index, size: &Size) -> Reg {
        let position = self.narrow_index(index, size.most() as i64, 16);
        let size = self.size_like(size, position);
        self.writer.icmp(IntTest::Ult, position, size)
    }

    /// Moves positions that are outside an operand of this length to its last element.
    fn clamped_into(&mut self, positions: Reg, length: &Size) -> Reg {
        let last = self.size_like(&(length - 1).at_least(0), positions);
        self.writer.intrinsic(Intrinsic::UMin, [positions, last])
    }

    fn lane_indices(&mut self, index: &Index) -> LaneIndices {
        let swept = self.frame.lanes.and_then(|lanes| self.nest.variable(lanes.dim));
        let mut indices = LaneIndices { first: self.writer.int(0), stride: 0, irregular: Vec::new() };
        // Atoms are sorted by their loops, so the writer can hoist the outer part of the sum out of the inner loops.
        for &(atom, coefficient) in &index.terms {
            let value = self.known[&atom];
            if value.ty.lanes > 1 {
                indices.irregular.push((value, coefficient));
                continue;
            }
            if Some(atom) == swept {
                indices.stride = coefficient;
            }
            let value = self.writer.resize(value, I64, true);
            let term = self.writer.mul(value, coefficient);
            indices.first = self.writer.add(indices.first, term);
        }
        indices.first = self.writer.add(indices.first, index.constant);
        indices
    }

    /// Returns the index in each lane, in a type that also holds `bound`.
    fn index(&mut self, index: &Index, bound: i64) -> Reg {
        self.narrow_index(index, bound, 32)
    }

    /// Like `index`, but a vector gets the narrowest sufficient type of at least `least_bits` that still fills a
    /// register.
    fn narrow_index(&mut self, index: &Index, bound: i64, least_bits: u8) -> Reg {
        let indices = self.lane_indices(index);
        if indices.is_uniform() {
            return indices.first;
        }
        let (low, high) = self.nest.graph.range(index);
        let least_bits = if self.frame.lane_count() > 16 { least_bits } else { 32 };
        let holds =
            |&bits: &u8| [low, high, bound].iter().all(|&limit| matches!(limit >> (bits - 1), 0 | -1));
        let scalar = [least_bits, 32].into_iter().find(holds).map_or(I64, Scalar::Int);
        let mut sum = self.writer.resize(indices.first, scalar, true);
        if indices.stride != 0 {
            let step = |lane: usize| indices.stride.wrapping_mul(lane as i64);
            let steps = self.writer.table(scalar.times(self.frame.lane_count()), step);
            sum = self.writer.add(sum, steps);
        }
        for (value, coefficient) in indices.irregular {
            let value = self.writer.resize(value, scalar, true);
            let term = self.writer.mul(value, coefficient);
            sum = self.writer.add(sum, term);
        }
        sum
    }

    fn load(&mut self, operand: usize, index: &Index, dtype: DType) -> Reg {
        let (base, scalar) = (self.pointers[operand], memory_type(register_type(dtype)));
        let settled = !self.nest.operands[operand].written;
        let length = &self.nest.length(operand, dtype.size());
        let is_in_bounds = self.nest.is_below(index, length);
        let indices = self.lane_indices(index);
        let loaded = if indices.is_uniform() {
            let position =
                if is_in_bounds { indices.first } else { self.clamped_into(indices.first, length) };
            let address = self.writer.address(base, position, scalar);
            self.writer.load(scalar.times(1), address, None, settled)
        } else {
            let strided = self.strided(&indices, WIDEST_SHUFFLED_STRIDE);
            // Few CPUs can mask a load of narrow elements, and the masks would take several registers. So such a load
            // reads a copy instead, whenever it would leave the buffer. So does a strided one, whose mask would have to be spread.
            let may_copy =
                !is_in_bounds && strided.as_ref().is_some_and(|it| dtype.size() < 4 || it.stride > 1);
            let is_plain = settled && self.frame.mask().is_none() && self.frame.ahead.is_none();
            let before = index.constant.rem_euclid(indices.stride.max(1));
            let (low, high) = self.nest.graph.range(index);
            let has_gaps_inside =
                is_in_bounds && low >= before && length.is_at_least(high - before + indices.stride.max(1));
            match strided {
                Some(strided) if strided.stride > 1 && is_plain && has_gaps_inside => {
                    strided.load_with_gaps(self.writer, base, scalar, before)
                }
                Some(strided) if may_copy => {
                    let whole = strided.in_whole_vectors();
                    let address = whole.copy_if_outside(self.writer, base, scalar, (length, self.table));
                    let loaded = self.writer.load(scalar.times(whole.length()), address, None, false);
                    strided.pick(self.writer, loaded)
                }
                Some(mut strided) => {
                    let inside = (!is_in_bounds).then(|| self.in_range(index, length));
                    let mask = self.writer.both(self.frame.mask(), inside);
                    if !is_in_bounds {
                        // A masked load from an unmapped page is very slow, so a span that is all outside goes to the middle.
                        let span = strided.length() as i64;
                        let shifted = self.writer.add(strided.first, span);
                        let (end, middle) =
                            (self.size(&(length + 2 * span)), self.size(&length.div_floor(2)));
                        let is_outside = self.writer.icmp(IntTest::Ugt, shifted, end);
                        strided.first = self.writer.select(is_outside, middle, strided.first);
                    }
                    let (address, mask) = strided.locate(self.writer, base, scalar, mask);
                    let ahead = |(dim, steps)| self.nest.stride(index, dim).wrapping_mul(steps);
                    let distance = self.frame.ahead.map_or(0, ahead);
                    let lines = (0..strided.length() as i64).step_by(64 / dtype.size());
                    for line in lines.filter(|_| distance != 0) {
                        self.writer.prefetch(address, distance.wrapping_add(line), scalar);
                    }
                    let loaded = self.writer.load(scalar.times(strided.length()), address, mask, settled);
                    strided.pick(self.writer, loaded)
                }
                None => {
                    let Lanes { count, inside, .. } =
                        self.frame.lanes.expect("the index varies from lane to lane");
                    // Every lane is read unless it is known to be beyond the dim.
                    let (is_in_bounds, inside) = (is_in_bounds && inside.is_some(), inside.unwrap_or(count));
                    let (base, positions) = if is_in_bounds && indices.irregular.is_empty() {
                        let steps = (0..inside as i64)
                            .map(|lane| self.writer.int(lane * indices.stride))
                            .collect_vec();
                        (self.writer.address(base, indices.first, scalar), steps)
                    } else {
                        let mut all = self.index(index, length.most() as i64);
                        if !is_in_bounds {
                            all = self.clamped_into(all, length);
                        }
                        (base, (0..inside).map(|lane| self.writer.shuffle(all, all, [lane])).collect())
                    };
                    self.writer.gather(scalar.times(count), base, &positions, settled)
                }
            }
        };
        match dtype {
            DType::Bool => self.writer.icmp(IntTest::Ne, loaded, 0),
            _ => self.writer.resize(loaded, register_type(dtype), false),
        }
    }

    /// Returns a node's value as it is stored. One of fewer than 8 bits is extended to a byte.
    fn in_memory(&mut self, id: Id) -> Reg {
        let (value, signed) = (self.known[&id], self.nest.graph[id].dtype.kind() == Kind::Signed);
        self.writer.resize(value, memory_type(value.ty.scalar), signed)
    }

    fn store(&mut self, operand: usize, index: &Index, value: Reg, guard: Option<Reg>) {
        let (base, scalar) = (self.pointers[operand], value.ty.scalar);
        let value = self.writer.splat(value, self.frame.lane_count());
        let (branch, lane_guard) =
            (guard.filter(|guard| guard.ty.lanes == 1), guard.filter(|guard| guard.ty.lanes > 1));
        let (indices, mask) = (self.lane_indices(index), self.writer.both(self.frame.mask(), lane_guard));
        let is_dense = indices.stride == 1 && indices.irregular.is_empty() && lane_guard.is_none();
        let unmasked = self.lanes_to_store_unmasked().filter(|_| is_dense);
        let (value, (address, mask)) = match self.strided(&indices, 1) {
            _ if value.ty.lanes == 1 => (value, (self.writer.address(base, indices.first, scalar), None)),
            Some(strided) => {
                (strided.pick(self.writer, value), strided.locate(self.writer, base, scalar, mask))
            }
            None => {
                let positions = self.index(index, 0);
                let positions = self.writer.splat(positions, value.ty.lanes);
                (value, (self.writer.address(base, positions, scalar), mask))
            }
        };
        let store = |writer: &mut Writer| {
            match unmasked {
                Some(count) => writer.store_first(value, address, count),
                None => writer.store(value, address, mask),
            }
            Vec::new()
        };
        match branch {
            Some(condition) => self.writer.usually(condition, store),
            None => store(self.writer),
        };
    }

    /// Merges the stores into one if they interleave to fill a contiguous range, as the parts of complex numbers do.
    /// Returns whether it did.
    fn store_interleaved(&mut self) -> bool {
        let (stores, lanes) = (&self.nest.stores, self.frame.lane_count());
        let (first, count) = (&stores[0], stores.len());
        let is_plain = |store: &&Store| store.operand == first.operand && store.guard.is_none();
        let turn = |turn| stores.iter().filter(is_plain).find(|it| it.index == first.index.clone() + turn);
        let indices = self.lane_indices(&first.index);
        let Some(turns) = (0..count as i64).map(turn).collect::<Option<Vec<_>>>() else { return false };
        if count == 1 || indices.stride != count as i64 || !indices.irregular.is_empty() {
            return false;
        }
        let mut parts: Vec<Reg> = turns.iter().map(|store| self.in_memory(store.value)).collect();
        let scalar = parts[0].ty.scalar;
        parts = parts.into_iter().map(|part| self.writer.splat(part, lanes)).collect();
        while parts.len() > 1 {
            let join =
                |pair: &[Reg]| self.writer.shuffle(pair[0], pair[pair.len() - 1], 0..2 * pair[0].ty.lanes);
            parts = parts.chunks(2).map(join).collect();
        }
        let places = 0..count * lanes;
        let picks = places.clone().map(|at| at % count * lanes + at / count);
        let value = self.writer.shuffle(parts[0], parts[0], picks);
        let mask = self.frame.mask().map(|mask| self.writer.shuffle(mask, mask, places.map(|at| at / count)));
        let address = self.writer.address(self.pointers[first.operand], indices.first, scalar);
        match self.lanes_to_store_unmasked() {
            Some(inside) => self.writer.store_first(value, address, inside * count),
            None => self.writer.store(value, address, mask),
        }
        true
    }

    fn lanes_to_store_unmasked(&self) -> Option<usize> {
        self.frame.lanes.filter(|lanes| lanes.mask.is_some() && !lanes.masks_stores)?.inside
    }

    fn strided(&self, indices: &LaneIndices, widest_stride: i64) -> Option<Strided> {
        let LaneIndices { first, stride, .. } = *indices;
        let is_regular =
            indices.irregular.is_empty() && (stride == -1 || (1..=widest_stride).contains(&stride));
        is_regular.then(|| Strided { first, stride, lanes: self.frame.lane_count() })
    }
}
