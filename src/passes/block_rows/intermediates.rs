//! Finds the arrays that grow with the square of a length, and the axis along which their rows are independent.

use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;
use crate::passes::factors::Factors;

/// Large values that are computed from each other, with the instructions that make and read them.
pub(super) struct Intermediate {
    /// The number of rows, and the elements of one matrix.
    pub rows: usize,
    pub elements: usize,
    /// The factor that runs along the rows in each instruction, by its position.
    pub factors: FxHashMap<usize, usize>,
    /// The values that need exist only one block at a time, each with its axis of rows.
    pub inner: FxHashMap<Value, usize>,
    /// The small values that the rest of the body reads.
    pub exits: Vec<Value>,
}

#[derive(Clone, Copy)]
struct Origin {
    /// The position of a product that the value comes from.
    seed: usize,
    /// A value that is not large is a statistic of large ones, such as each row's maximum.
    is_large: bool,
}

pub(super) fn intermediates(body: &Body, machine: &MachineModel) -> Vec<Intermediate> {
    if !body.insts.iter().any(|inst| sides(body, inst, machine).is_some()) {
        return Vec::new();
    }
    let origins = origins(body, machine);
    let is_large = |value: Value| origins[value.index()].is_some_and(|origin| origin.is_large);
    // A statistic stays inside only if a large value needs it.
    let (mut is_inner, mut is_exit) = (vec![false; body.value_count()], vec![false; body.value_count()]);
    body.results.iter().for_each(|result| is_exit[result.index()] = true);
    let (mut members, mut parents) = (Vec::new(), (0..body.insts.len()).collect_vec());
    for (position, inst) in body.insts.iter().enumerate().rev() {
        let is_member = inst.inputs().any(is_large)
            || inst.results.iter().any(|&it| is_large(it) || is_inner[it.index()]);
        for input in inst.inputs() {
            match body.position(input).filter(|_| is_member && origins[input.index()].is_some()) {
                Some(source) => {
                    let (own, theirs) = (root(&mut parents, position), root(&mut parents, source));
                    (is_inner[input.index()], parents[own.max(theirs)]) = (true, own.min(theirs));
                }
                None => is_exit[input.index()] = true,
            }
        }
        members.extend(is_member.then_some(position));
    }
    let connected = members.into_iter().rev().into_group_map_by(|&position| root(&mut parents, position));
    let intermediate = |(seed, members): (usize, Vec<usize>)| {
        let results = members.iter().flat_map(|&position| &body.insts[position].results).copied();
        let exits = results.filter(|result| is_exit[result.index()]).collect_vec();
        let ends_in_product =
            exits.iter().any(|&it| matches!(body.definition(it).map(|it| &it.op), Some(Op::DotGeneral(_))));
        let (location, product) = (&body.insts[seed].location, body.insts[seed].results.first().copied()?);
        let sides = sides(body, &body.insts[seed], machine)?;
        let subject = format_args!("the {} is stored whole", body.tensor(product));
        let decline = |why: fmt::Arguments| explain::declined(location, format_args!("{subject}: {why}"));
        let mut insts = members.iter().map(|&position| &body.insts[position]);
        if let Some(inst) = insts.find(|it| !is_understood(it)) {
            decline(format_args!("{} at {} cannot run on a block of it", inst.op.name(), inst.location));
            return None;
        }
        let conditions = [
            (!exits.iter().any(|&it| is_large(it)), "the function or a region needs all of it"),
            (ends_in_product, "no product makes it small again"),
        ];
        explain::all_hold(location, subject, conditions).then_some(())?;
        let found = sides.into_iter().find_map(|axis| {
            let (rows, elements) =
                (body.shape(product)[axis], sides.iter().map(|&it| body.shape(product)[it]).product());
            let (inner, exits) = ([(product, axis)].into_iter().collect(), exits.clone());
            Intermediate { rows, elements, factors: FxHashMap::default(), inner, exits }
                .spread(body, &members, &is_inner)
        });
        if found.is_none() {
            decline(format_args!("its readers mix both its rows and its columns"));
        }
        found
    };
    connected.into_iter().sorted().filter_map(intermediate).collect()
}

/// Whether [`Factors`] says all that there is to know about running the instruction on a block of rows.
fn is_understood(inst: &Inst) -> bool {
    let is_known = match inst.op {
        Op::DotGeneral(_) | Op::Reduce { .. } | Op::ReduceWindow(_) => true,
        Op::Pad(_) | Op::Concatenate { .. } | Op::DynamicUpdateSlice | Op::BitcastConvert(_) => true,
        Op::Gather { .. } | Op::Scatter { .. } | Op::Sort { .. } | Op::TopK { .. } => true,
        // The results of a larger barrier have nothing to do with each other.
        Op::OptimizationBarrier => inst.operands.len() == 1,
        _ => inst.op.is_elementwise() || inst.op.is_view(),
    };
    is_known && !inst.has_effects()
}

/// Whether the instruction's result is the sum of what it gives for each block of a factor that it reduces.
fn is_sum_of_blocks(body: &Body, inst: &Inst) -> bool {
    let adds = match (&inst.op, &inst.operands[..]) {
        // Otherwise the product would round or wrap once, after the whole sum.
        (Op::DotGeneral(dot), &[left, _]) => body.tensor(left).dtype == dot.dtype,
        (Op::Reduce { .. }, &[_, init]) => {
            inst.regions[0].as_combiner() == Some(BinaryOp::Add)
                && body.splat(init).is_some_and(|zero| zero.bits_at(0) == 0)
        }
        _ => false,
    };
    adds && body.tensor(inst.result()).dtype.bits() >= 32
}

/// Returns the two long axes of the result, if this is a product that is much larger than its operands.
fn sides(body: &Body, inst: &Inst, machine: &MachineModel) -> Option<[usize; 2]> {
    let Op::DotGeneral(dot) = &inst.op else { return None };
    let ([left, right], result) =
        ([0, 1].map(|it| body.tensor(inst.operands[it])), body.tensor(inst.result()));
    let (batch, split) = (dot.lhs_batching.len(), left.rank() - dot.lhs_contracting.len());
    let longest = |axes: std::ops::Range<usize>| {
        axes.max_by_key(|&axis| result.shape[axis])
            .filter(|&axis| result.shape[axis] >= machine.intermediate_side)
    };
    let is_large = result.bytes() >= machine.intermediate_bytes
        && result.len() / machine.intermediate_growth >= left.len() + right.len();
    is_large.then(|| Some([longest(batch..split)?, longest(split..result.rank())?]))?
}

fn origins(body: &Body, machine: &MachineModel) -> Vec<Option<Origin>> {
    let mut origins: Vec<Option<Origin>> = vec![None; body.value_count()];
    for (position, inst) in body.insts.iter().enumerate() {
        let Some(ty) = inst.results.first().and_then(|&result| body.ty(result).as_tensor()) else { continue };
        let source =
            inst.inputs().filter_map(|input| origins[input.index()]).max_by_key(|origin| origin.is_large);
        let is_pure =
            inst.inputs().all(|input| origins[input.index()].is_some() || body.splat(input).is_some());
        let origin = match source {
            _ if sides(body, inst, machine).is_some() => Some(Origin { seed: position, is_large: true }),
            Some(Origin { seed, is_large: reads_large }) if reads_large || is_pure => {
                let is_large = ty.len() > body.tensor(body.insts[seed].result()).len() / 2;
                (is_large || !matches!(inst.op, Op::DotGeneral(_))).then_some(Origin { seed, is_large })
            }
            _ => None,
        };
        inst.results.iter().for_each(|result| origins[result.index()] = origin);
    }
    origins
}

/// Returns the first position of the set that `position` is in.
fn root(parents: &mut [usize], mut position: usize) -> usize {
    while parents[position] != position {
        parents[position] = parents[parents[position]];
        position = parents[position];
    }
    position
}

impl Intermediate {
    /// Follows the axis of rows from one value to all the others. It fails where an op mixes rows, unless that op sums
    /// them on the way out.
    fn spread(mut self, body: &Body, members: &[usize], is_inner: &[bool]) -> Option<Self> {
        let mut pending = members.to_vec();
        while !pending.is_empty() {
            let waiting = pending.len();
            for position in std::mem::take(&mut pending) {
                let (inst, factors) = (&body.insts[position], Factors::of(body, &body.insts[position]));
                let places = || factors.places(inst);
                let known = places().find_map(|(value, mapping)| Some(mapping[*self.inner.get(&value)?]));
                let Some(factor) = known else {
                    pending.push(position);
                    continue;
                };
                let factor = factor.filter(|&it| factors.is_blockwise(body, inst, it, self.rows))?;
                let has_rows = factors.results.iter().all(|mapping| mapping.contains(&Some(factor)));
                (has_rows || is_sum_of_blocks(body, inst)).then_some(())?;
                for (value, mapping) in places().filter(|place| is_inner[place.0.index()]) {
                    let axis = mapping.iter().position(|&it| it == Some(factor))?;
                    (*self.inner.entry(value).or_insert(axis) == axis).then_some(())?;
                }
                self.factors.insert(position, factor);
            }
            // The rows do not reach an op that only captures them.
            (pending.len() < waiting).then_some(())?;
            pending.reverse();
        }
        Some(self)
    }
}
