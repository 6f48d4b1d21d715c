//! Finds how much of each array is needed, in a function whose extents vary.
//!
//! Going backwards from the results, each op says which block of its operands it reads for a block of its own. An op that is
//! not understood reads all of them, padding included, which is right for any op and only slow.

use super::classify::{Class, classify};
use crate::common::*;
use crate::compile::nest::{
    Extents, Limits, contracted_size, reduced_sizes, scanned_axis, scattered_sizes, whole,
};
use crate::ir::*;
use crate::machine::MachineModel;

/// A carry whose demand still grows after this many rounds is needed whole.
const MOST_ROUNDS: usize = 4;
/// So is an axis whose size takes more atoms than this to write.
const HEAVIEST_SIZE: usize = 200;

/// The block that is needed of each of some values, unless nothing is.
type Demands = Vec<Option<Extents>>;

/// Returns the limits of a body's values, given the blocks that are needed of its results.
pub(super) fn limits(body: &Body, results: &[Extents], machine: &MachineModel) -> Limits {
    let results = results.iter().cloned().map(Some).collect_vec();
    let demands = Analysis { machine, known: FxHashMap::default() }.of_body(body, &results);
    let needed = body.values().zip(demands).filter_map(|(value, needed)| Some((value, needed?)));
    Limits { needed: needed.filter(|it| it.1.iter().any(Size::varies)).collect(), ..Limits::default() }
}

struct Analysis<'a> {
    machine: &'a MachineModel,
    /// What a region, by its address, needs of its parameters for some demands on its results.
    known: FxHashMap<(usize, Demands), Demands>,
}

/// Adds a reader of a block. Only sizes that vary limit an axis, so that static axes keep their strides.
fn join(demand: &mut Option<Extents>, sizes: &[Size], shape: &[usize]) {
    let along = |(axis, (size, &extent)): (usize, (&Size, &usize))| {
        let joined =
            size.at_least(demand.as_ref().map_or(Size::ZERO, |known| known[axis].clone())).at_most(extent);
        if size.varies() && joined.varies() && joined.weight() <= HEAVIEST_SIZE {
            joined
        } else {
            extent.into()
        }
    };
    *demand = Some(sizes.iter().zip(shape).enumerate().map(along).collect());
}

fn shape(body: &Body, value: Value) -> &[usize] {
    body.ty(value).as_tensor().map_or(&[], |ty| &ty.shape)
}

impl Analysis<'_> {
    fn of_body(&mut self, body: &Body, results: &[Option<Extents>]) -> Demands {
        let mut demands: Demands = vec![None; body.value_count()];
        let add =
            |demands: &mut Demands, values: &mut dyn Iterator<Item = Value>, blocks: &[Option<Extents>]| {
                for (value, sizes) in
                    values.zip(blocks).filter_map(|(value, sizes)| Some((value, sizes.as_ref()?)))
                {
                    join(&mut demands[value.index()], sizes, shape(body, value));
                }
            };
        add(&mut demands, &mut body.results.iter().copied(), results);
        for inst in body.insts.iter().rev() {
            let mut own: Demands =
                inst.results.iter().map(|result| demands[result.index()].clone()).collect();
            if own.iter().any(Option::is_some) || inst.has_effects() {
                let inputs = self.of_inst(body, inst, &mut own);
                inst.results.iter().zip(own).for_each(|(result, own)| demands[result.index()] = own);
                add(&mut demands, &mut inst.inputs(), &inputs);
            }
        }
        demands
    }

    fn of_region(&mut self, region: &Region, results: &[Option<Extents>]) -> Demands {
        let key = (Arc::as_ptr(&region.body).addr(), results.to_vec());
        if !self.known.contains_key(&key) {
            let all = self.of_body(&region.body, results);
            self.known
                .insert(key.clone(), region.body.params.iter().map(|it| all[it.index()].clone()).collect());
        }
        self.known[&key].clone()
    }

    /// Returns what an instruction needs of its inputs. It changes its `own` results' blocks to those that it will compute.
    fn of_inst(&mut self, body: &Body, inst: &Inst, own: &mut Demands) -> Demands {
        let all =
            |values: &mut dyn Iterator<Item = Value>| values.map(|it| Some(whole(body, it))).collect_vec();
        let class = classify(body, inst, self.machine);
        match (class, &inst.op) {
            (Class::Loop, _) => return self.of_loop(body, inst, own),
            (Class::Forward, Op::OptimizationBarrier) => return own.clone(),
            (Class::Branch | Class::Measure, Op::If | Op::Case | Op::Bounded(_)) => {
                for (own, &result) in own.iter_mut().zip(&inst.results) {
                    own.get_or_insert_with(|| whole(body, result));
                }
                let mut captures =
                    inst.regions.iter().flat_map(|region| self.of_region(region, own)).collect_vec();
                if let Op::Bounded(Bounded::Measure { symbol, .. }) = &inst.op {
                    // Outside the region, its symbol has no value.
                    let is_inner = |size: &Size| size.mentions(&|number| Some(number) >= symbol.as_symbol());
                    for sizes in captures.iter_mut().flatten() {
                        *sizes = sizes
                            .iter()
                            .map(|it| if is_inner(it) { Size::ZERO } else { it.clone() })
                            .collect();
                    }
                }
                return [all(&mut inst.operands.iter().copied()), captures].concat();
            }
            (Class::Forward, Op::Bounded(Bounded::Repack { from, to })) => {
                own[0] = Some(to[..].into());
                return vec![Some(from[..].into())];
            }
            (Class::QuantizedProduct, _) => {
                let rows = own[0].clone().expect("its one result is needed");
                own[0] = Some(with_rows(body, inst.result(), &rows));
                let others = inst.operands[1..].iter().map(|&operand| with_rows(body, operand, &rows));
                return [whole(body, inst.operands[0])].into_iter().chain(others).map(Some).collect();
            }
            (Class::Literal | Class::Winograd | Class::Branch | Class::Forward | Class::External, _) => {
                *own = all(&mut inst.results.iter().copied());
                return all(&mut inst.inputs());
            }
            _ => {}
        }
        // The results of one op have one block, on the axes that they share.
        let (first, mut joined) = (shape(body, inst.results[0]), None);
        let shared = free_rank(body, inst).unwrap_or(first.len());
        own.iter().flatten().for_each(|sizes| join(&mut joined, &sizes[..shared], first));
        let mut sizes = whole(body, inst.results[0]).to_vec();
        joined.inspect(|joined| sizes[..shared].clone_from_slice(joined));
        computable(body, inst, &mut sizes);
        let leading = |value: Value| [&sizes[..shared], &whole(body, value)[shared..]].concat();
        *own = inst.results.iter().map(|&result| Some(leading(result).into())).collect();

        let mut inputs = inst.inputs().map(|input| whole(body, input).to_vec()).collect_vec();
        match free_rank(body, inst) {
            Some(_) => inputs = inst.inputs().map(leading).collect(),
            None => read(body, inst, &sizes, &mut inputs),
        }
        inputs.into_iter().map(|sizes| Some(sizes.into())).collect()
    }

    /// A carry has one block throughout, which must serve what follows the loop and every iteration.
    fn of_loop(&mut self, body: &Body, inst: &Inst, carries: &mut Demands) -> Demands {
        for round in 0.. {
            let before = carries.clone();
            let params = [
                self.of_region(&inst.regions[0], &[Some([].into())]),
                self.of_region(&inst.regions[1], carries),
            ];
            for (position, (carry, &result)) in carries.iter_mut().zip(&inst.results).enumerate() {
                let read = params.iter().filter_map(|params| params[position].as_ref());
                read.for_each(|sizes| join(carry, sizes, shape(body, result)));
                if round >= MOST_ROUNDS && before[position].is_some() && *carry != before[position] {
                    *carry = Some(whole(body, result));
                }
            }
            if *carries != before {
                continue;
            } else if !carries.contains(&None) {
                return [&carries[..], &params[0][carries.len()..], &params[1][carries.len()..]].concat();
            }
            for (carry, &result) in carries.iter_mut().zip(&inst.results) {
                carry.get_or_insert_with(|| whole(body, result));
            }
        }
        unreachable!("demands only grow")
    }
}

/// Returns the block of a value that has whole rows, and as many as a `block` of the same rank. A scalar has no rows.
pub(super) fn with_rows(body: &Body, value: Value, block: &[Size]) -> Extents {
    let whole = whole(body, value);
    let leading = whole.len().saturating_sub(1);
    [&block[..leading], &whole[leading..]].concat().into()
}

/// For a routine that runs on a batch of problems, returns how many leading axes make that batch.
fn free_rank(body: &Body, inst: &Inst) -> Option<usize> {
    let first = || body.tensor(inst.operands[0]);
    match &inst.op {
        Op::TopK { .. } => Some(first().rank() - 1),
        Op::Fft { lengths, .. } => Some(first().rank() - lengths.len()),
        Op::Linalg(routine) => Some(routine.batch_rank(first())),
        _ => None,
    }
}

/// Changes a block of an op's result to one that the op's nest can compute.
fn computable(body: &Body, inst: &Inst, sizes: &mut [Size]) {
    let shape = body.shape(inst.results[0]);
    let mut in_full = |axis: usize| sizes[axis] = shape[axis].into();
    match &inst.op {
        &Op::Concatenate { dimension } => in_full(dimension),
        Op::ReduceWindow(_) if let Some((axis, true)) = scanned_axis(body, inst) => in_full(axis),
        Op::Convolution(conv) if conv.feature_group_count * conv.batch_group_count > 1 => {
            in_full(conv.output.feature)
        }
        Op::DynamicUpdateSlice => (0..shape.len())
            .filter(|&axis| body.shape(inst.operands[1])[axis] < shape[axis])
            .for_each(in_full),
        Op::Scatter { dims, .. } => {
            let window = dims.window_sizes(shape.len(), body.shape(inst.operands[inst.results.len() + 1]));
            let is_one_place = |axis: usize| {
                window[axis] == 1
                    && (dims.index_map.contains(&axis) || dims.operand_batching_dims.contains(&axis))
            };
            (0..shape.len())
                .filter(|&axis| window[axis] < shape[axis] && !is_one_place(axis))
                .for_each(in_full)
        }
        Op::Bounded(Bounded::Update { whole, .. }) => sizes.clone_from_slice(whole),
        Op::Bounded(Bounded::Shift { axes, .. }) if inst.operands.len() == 1 => {
            for (size, axis) in sizes.iter_mut().zip(axes) {
                if let Some(axis) = axis.as_ref().filter(|it| !it.moves() && it.size.varies()) {
                    *size = Some(axis.size.at_most(&*size)).filter(Size::varies).unwrap_or(size.clone());
                }
            }
        }
        _ => {}
    }
}

/// Narrows the blocks of an op's `inputs`, which start whole, to what its result's block of `sizes` reads.
fn read(body: &Body, inst: &Inst, sizes: &[Size], inputs: &mut [Vec<Size>]) {
    let extents = |position: usize| body.shape(inst.operands[position]);
    // This is how far the first windows of a count reach into the operand.
    let reach = |count: &Size, window: &WindowAxis| {
        let last =
            (count - 1) * window.stride + window.size.saturating_sub(1) * window.window_dilation - window.low;
        last.div_floor(window.base_dilation as i64) + 1
    };
    let results = inst.results.len();
    match &inst.op {
        op if op.is_elementwise() || matches!(op, Op::BitcastConvert(_)) => {
            inputs.iter_mut().filter(|it| it.len() == sizes.len()).for_each(|it| it.clone_from_slice(sizes))
        }
        Op::Reshape { shape } => inputs[0] = reshaped(sizes, shape, extents(0)),
        _ if let Some(map) = IndexMap::of(body, inst) => {
            for (size, (axis, &extent)) in inputs[0].iter_mut().zip(map.axes.iter().zip(extents(0))) {
                if axis.scale > 0 && extent > 1 && axis.start.is_none_or(|start| start.1 == 0) {
                    *size = (&sizes[axis.from] - 1) * axis.scale + axis.offset + 1;
                }
            }
        }
        Op::Pad(padding) => {
            let along = |(size, it): (&Size, &Padding)| {
                (size - it.low).div_ceil((it.interior as i64).saturating_add(1))
            };
            inputs[0] = sizes.iter().zip(padding).map(along).collect();
        }
        &Op::Concatenate { dimension } => {
            for (axis, size) in sizes.iter().enumerate().filter(|it| it.0 != dimension) {
                inputs.iter_mut().for_each(|input| input[axis] = size.clone());
            }
        }
        Op::DynamicUpdateSlice => {
            inputs[0] = sizes.to_vec();
            let spanned = (0..sizes.len()).filter(|&axis| extents(1)[axis] == extents(0)[axis]);
            spanned.for_each(|axis| inputs[1][axis] = sizes[axis].clone());
        }
        Op::Gather { dims, slice_sizes, .. } => {
            for (axis, &along) in
                dims.operand_window_dims(extents(0).len()).into_iter().zip(&dims.window_dims)
            {
                if !dims.index_map.contains(&axis) || slice_sizes[axis] == extents(0)[axis] {
                    inputs[0][axis] = sizes[along].clone();
                }
            }
            for (along, axis) in dims.index_axes(sizes.len()) {
                inputs[1][axis] = sizes[along].clone();
            }
            for (&axis, &along) in dims.operand_batching_dims.iter().zip(&dims.indices_batching_dims) {
                inputs[0][axis] = inputs[1][along].clone();
            }
        }
        Op::Scatter { dims, .. } => {
            let updates = scattered_sizes(body, inst, sizes);
            dims.index_axes(updates.len())
                .for_each(|(along, axis)| inputs[results][axis] = updates[along].clone());
            inputs[..results].fill(sizes.to_vec());
            inputs[results + 1..=2 * results].fill(updates);
        }
        Op::Reduce { dimensions } => {
            let (mut kept, mut reduced) = (sizes.iter().cloned(), reduced_sizes(body, inst).into_iter());
            let along = |axis: usize| if dimensions.contains(&axis) { reduced.next() } else { kept.next() };
            inputs[..results].fill((0..extents(0).len()).filter_map(along).collect());
        }
        Op::ReduceWindow(window) => inputs[..results]
            .fill(sizes.iter().zip(window).map(|(size, window)| reach(size, window)).collect()),
        Op::DotGeneral(dot) => {
            let (batch, left) = (dot.lhs_batching.len(), dot.lhs_free(extents(0).len()));
            let (own, terms) = (sizes[batch..].split_at(left.len()), reduced_sizes(body, inst));
            let sides = [
                ([&dot.lhs_batching, &left, &dot.lhs_contracting], own.0),
                ([&dot.rhs_batching, &dot.rhs_free(extents(1).len()), &dot.rhs_contracting], own.1),
            ];
            for (input, (axes, free)) in inputs.iter_mut().zip(sides) {
                let all = sizes[..batch].iter().chain(free).chain(&terms);
                axes.into_iter().flatten().zip(all).for_each(|(&axis, size)| input[axis] = size.clone());
            }
        }
        Op::Convolution(conv) => {
            for (spatial, window) in conv.window.iter().enumerate() {
                inputs[0][conv.input.spatial[spatial]] = reach(&sizes[conv.output.spatial[spatial]], window);
            }
            if conv.batch_group_count == 1 {
                inputs[0][conv.input.batch] = sizes[conv.output.batch].clone();
            }
            let features = contracted_size(body, inst, [conv.input.feature, conv.kernel.feature]);
            if conv.feature_group_count == 1 {
                inputs[0][conv.input.feature] = features.clone();
            }
            (inputs[1][conv.kernel.batch], inputs[1][conv.kernel.feature]) =
                (sizes[conv.output.feature].clone(), features);
        }
        Op::Bounded(Bounded::Shift { axes, .. }) => {
            let along =
                |(size, axis): (&Size, &Option<Shift>)| axis.as_ref().map_or(size, |it| &it.size).clone();
            inputs[0] = sizes.iter().zip(axes).map(along).collect();
            inputs[1..].iter_mut().filter(|it| !it.is_empty()).for_each(|it| it.clone_from_slice(sizes));
        }
        Op::Bounded(Bounded::Update { whole, part }) => {
            inputs[..2].clone_from_slice(&[whole.clone(), part.clone()])
        }
        _ => {}
    }
}

/// Returns the block of the shape `to` that holds a block of the shape `from`. In each run of axes that the shapes have in
/// common, only the outermost can be limited.
pub(super) fn reshaped(sizes: &[Size], from: &[usize], to: &[usize]) -> Vec<Size> {
    let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
    let after = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
    let along = |axis: usize| {
        let same_start = (0..from.len()).find(|&it| from[it] > 1 && before(from, it) == before(to, axis));
        match same_start.filter(|_| to[axis] > 1 && !to.contains(&0)) {
            Some(source) => {
                (&sizes[source] * after(from, source)).div_ceil(after(to, axis) as i64).at_most(to[axis])
            }
            None => to[axis].into(),
        }
    };
    (0..to.len()).map(along).collect()
}
