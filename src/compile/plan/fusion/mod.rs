//! Which values are stored. Every other is computed where it is read, inside a stored value's nest.
//!
//! Walking backwards, each value knows the demands of its readers. It is fused into them if that computes
//! each element about once, or if it is so cheap that recomputing beats a round trip through memory.

mod accesses;

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use self::accesses::{
    is_scalar_scatter, repeats_within_a_matrix, takes_a_column, turns_rows_into_columns, views_weights,
};
use super::branches::updated_capture;
use super::classify::{Class, classify, is_widening};
use crate::common::*;
use crate::compile::nest::{Limits, reduced_shape, scanned_axis};
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

/// These bound the time that planning and LLVM take: how many readings of one value are told apart, how many ops one nest
/// has, and how many parts of a concatenation it chooses among.
const MOST_DEMANDS: usize = 24;
const MOST_OPS_IN_A_NEST: usize = 400;
const MOST_FUSED_PARTS: usize = 8;

const READ_BY_A_ROUTINE: &str = "a built-in routine reads it from memory";

pub(super) struct Fusion {
    pub classes: Vec<Class>,
    /// Whether each instruction is a `pad` or a concatenation that is written part by part, if it is stored.
    in_parts: Vec<bool>,
    /// Whether each is a shift that only gives its operand another name.
    is_renaming: Vec<bool>,
    values: Vec<Demands>,
}

/// One nest's reading of a value, at one pattern of indices.
#[derive(Clone, Copy)]
struct Demand {
    nest: usize,
    pattern: u64,
    evaluations: usize,
    /// How many times the code is written out.
    copies: usize,
    /// Whether the nest can choose its loop order to suit this value alone.
    any_order: bool,
    /// Whether the nest needs most of these evaluations, and does not just choose another part of a concatenation.
    is_used: bool,
    /// Whether the nest goes through the elements one by one, without vectors.
    is_scalar: bool,
}

#[derive(Clone, Default)]
struct Demands {
    stored: bool,
    /// A built-in routine reads the value, so it must be a strided view of memory.
    viewed: bool,
    /// One of the routines that read it cannot widen its elements as it reads.
    viewed_as_stored: bool,
    /// The value is a product that writes its only reader, a transposition, instead of itself.
    absorbed: bool,
    readers: usize,
    /// The position of the last instruction that reads it, which for a result is past the end.
    last_reader: usize,
    fused: SmallVec<[Demand; 1]>,
    /// The value has more demands than `fused` may list.
    overflowed: bool,
    last_nest: usize,
}

impl Fusion {
    pub fn new(body: &Body, limits: &Limits, machine: &MachineModel) -> Fusion {
        explain::phase("fuse", || Self::decide(body, limits, machine))
    }

    fn decide(body: &Body, limits: &Limits, machine: &MachineModel) -> Fusion {
        let is_renaming = body.insts.iter().map(|inst| limits.is_unchanged_by(body, inst)).collect_vec();
        let class =
            |(inst, &is_renaming)| if is_renaming { Class::View } else { classify(body, inst, machine) };
        let classes = body.insts.iter().zip(&is_renaming).map(class).collect();
        let in_parts = body.insts.iter().map(|inst| Self::has_parts(body, inst, limits, machine)).collect();
        let mut fusion =
            Fusion { classes, in_parts, is_renaming, values: vec![Demands::default(); body.value_count()] };
        let reads =
            body.insts.iter().enumerate().flat_map(|(at, inst)| inst.inputs().map(move |it| (at, it)));
        for (position, value) in reads.chain(body.results.iter().map(|&result| (usize::MAX, result))) {
            let own = &mut fusion.values[value.index()];
            (own.readers, own.last_reader) = (own.readers + 1, position);
        }
        body.results.iter().for_each(|&result| fusion.store(result));
        fusion.reclassify(body);
        let (cheap, deadlines) =
            (fusion.cheap_values(body, machine.recomputed_cycles), fusion.deadlines(body));
        let mut sizes = vec![0; body.insts.len()];
        for (position, inst) in body.insts.iter().enumerate().rev() {
            if !matches!(fusion.classes[position], Class::View | Class::Compute(_)) {
                fusion.demand_for_root(body, position, machine);
                continue;
            }
            let own = &fusion.values[inst.result().index()];
            let is_full = own.fused.iter().any(|demand| sizes[demand.nest] > MOST_OPS_IN_A_NEST);
            let reason = match own.last_nest >= deadlines[position] {
                true => Some("an array that it reads is overwritten before its readers run"),
                false => {
                    fusion.reason_to_store(body, position, cheap[inst.result().index()], is_full, machine)
                }
            };
            if !own.stored {
                remark(body, position, fusion.classes[position], own, reason);
            }
            if reason.is_some() {
                fusion.store(inst.result());
            }
            let own = fusion.values[inst.result().index()].clone();
            if own.stored {
                fusion.demand_for_root(body, position, machine);
                continue;
            }
            own.fused.iter().for_each(|demand| sizes[demand.nest] += demand.copies);
            fusion.pass_on(body, position, &own);
        }
        fusion
    }

    pub fn is_stored(&self, value: Value) -> bool {
        self.values[value.index()].stored
    }

    pub fn is_absorbed(&self, value: Value) -> bool {
        self.values[value.index()].absorbed
    }

    pub fn is_read(&self, value: Value) -> bool {
        self.values[value.index()].readers > 0
    }

    pub fn is_last_reader(&self, body: &Body, inst: &Inst, value: Value) -> bool {
        body.position(inst.results[0]) == Some(self.values[value.index()].last_reader)
    }

    /// How many times over a nest reads each element, as a softmax reads a row's maximum.
    pub fn rereads(&self, body: &Body, value: Value) -> usize {
        let most = self.values[value.index()].fused.iter().map(|demand| demand.evaluations).max();
        most.unwrap_or(0) / body.tensor(value).len()
    }

    /// Whether a stored concatenation is written part by part, or a `pad` as its fill and then its elements.
    pub fn is_in_parts(&self, body: &Body, inst: &Inst) -> bool {
        body.position(inst.results[0]).is_some_and(|position| self.in_parts[position])
    }

    fn has_parts(body: &Body, inst: &Inst, limits: &Limits, machine: &MachineModel) -> bool {
        let len = || body.tensor(inst.result()).len();
        match &inst.op {
            // A few columns are better interleaved in registers than each written with strides.
            &Op::Concatenate { dimension } => {
                let width: usize = body.shape(inst.result())[dimension..].iter().product();
                inst.operands.len() > MOST_FUSED_PARTS || (len() > 4096 && width >= 4)
            }
            // A vector with holes in it would be gathered lane by lane, unless its row splits into a few elements at a time.
            Op::Pad(padding) => {
                let last = body.shape(inst.operands[0]).iter().rposition(|&extent| extent > 1);
                let splits = |axis: usize| {
                    padding[axis].interior < 3
                        && body.shape(inst.result())[axis].is_multiple_of(padding[axis].interior + 1)
                };
                last.is_some_and(|axis| !splits(axis))
                    && padding.iter().all(|axis| axis.low >= 0 && axis.high >= 0)
                    && len() >= machine.spread_elements
                    && padding
                        .iter()
                        .zip(&*limits.needed(body, inst.result()))
                        .all(|it| *it.0 == Padding::default() || !it.1.varies())
            }
            _ => false,
        }
    }

    fn store(&mut self, value: Value) {
        self.values[value.index()].stored = true;
    }

    fn view(&mut self, value: Value, reader: usize) {
        let demands = &mut self.values[value.index()];
        (demands.viewed, demands.last_nest) = (true, demands.last_nest.max(reader));
    }

    /// Whether generated code has the value as an immediate.
    fn is_splat(&self, body: &Body, value: Value) -> bool {
        body.splat(value).and(body.position(value)).is_some_and(|it| self.classes[it] == Class::View)
    }

    /// Makes the choices that depend on what else reads a value.
    fn reclassify(&mut self, body: &Body) {
        for (position, inst) in body.insts.iter().enumerate() {
            let Some(&first) = inst.operands.first() else { continue };
            let is_shared = self.values[first.index()].readers > 1;
            match &inst.op {
                // Updating most of an array that is still needed would copy it first, for nothing.
                Op::DynamicUpdateSlice
                    if self.classes[position] == Class::Update
                        && is_shared
                        && 2 * body.tensor(inst.operands[1]).len() > body.tensor(first).len() =>
                {
                    self.classes[position] = Class::Compute(8);
                }
                Op::Transpose { permutation } if !is_shared => {
                    let Some(source) =
                        body.position(first).filter(|&source| self.classes[source] == Class::Product)
                    else {
                        continue;
                    };
                    let innermost = *permutation.last().expect("a product has axes");
                    if matches!(&body.insts[source].op, Op::DotGeneral(dot) if innermost >= dot.lhs_batching.len() && body.shape(first)[innermost] >= 8)
                    {
                        self.classes[position] = Class::Product;
                        self.values[first.index()].absorbed = true;
                    }
                }
                _ => {}
            }
        }
    }

    /// Returns for each value the cycles that it takes, if they are few and it reads at most one array as large as itself.
    fn cheap_values(&self, body: &Body, most_cycles: usize) -> Vec<Option<usize>> {
        // Reading a value takes these cycles, and reads this many large arrays.
        let mut reads = vec![(0, 1); body.value_count()];
        let mut cheap = vec![None; body.value_count()];
        for (inst, class) in body.insts.iter().zip(&self.classes) {
            let (Class::View | Class::Compute(_), &[result]) = (class, &inst.results[..]) else { continue };
            let len = body.tensor(result).len();
            let mut total = (if let Class::Compute(cost) = class { *cost } else { 0 }, 0);
            for (position, &operand) in inst.operands.iter().enumerate() {
                if body.tensor(operand).len() * 2 > len && !inst.operands[..position].contains(&operand) {
                    total = (total.0 + reads[operand.index()].0, total.1 + reads[operand.index()].1);
                }
            }
            cheap[result.index()] = (total.0 <= most_cycles && total.1 <= 1).then_some(total.0);
            // A costly value with several readers will be stored, so they pay only for reading it.
            if cheap[result.index()].is_some() || self.values[result.index()].readers == 1 {
                reads[result.index()] = (total.0.min(most_cycles + 1), total.1.min(2));
            }
        }
        cheap
    }

    /// Returns for each instruction the position by which it must have run: that of an op that overwrites a large
    /// array from which it reads a little. Fusing it any later would force a copy of the array.
    fn deadlines(&self, body: &Body) -> Vec<usize> {
        let base = |value: Value| body.without_reshape(value);
        let (mut overwritten, mut deadlines) =
            (vec![usize::MAX; body.value_count()], vec![usize::MAX; body.insts.len()]);
        for (position, inst) in body.insts.iter().enumerate().rev() {
            match self.classes[position] {
                Class::Update | Class::Loop => {
                    inst.operands[..inst.results.len()]
                        .iter()
                        .for_each(|&operand| overwritten[base(operand).index()] = position);
                }
                Class::Branch => {
                    let captures = (0..inst.results.len()).filter_map(|result| updated_capture(inst, result));
                    captures.for_each(|capture| overwritten[base(capture).index()] = position);
                }
                Class::View | Class::Compute(_) => {
                    let large = inst.operands.iter().filter(|&&operand| {
                        body.tensor(operand).len() >= 64.max(2 * body.tensor(inst.result()).len())
                    });
                    deadlines[position] =
                        large.map(|&operand| overwritten[base(operand).index()]).min().unwrap_or(usize::MAX);
                }
                _ => {}
            }
        }
        deadlines
    }

    /// Returns why a value cannot be computed inside its readers' nests, if it cannot.
    fn reason_to_store(
        &self,
        body: &Body,
        position: usize,
        cheap: Option<usize>,
        is_full: bool,
        machine: &MachineModel,
    ) -> Option<&'static str> {
        let inst = &body.insts[position];
        let (own, len) = (&self.values[inst.result().index()], body.tensor(inst.result()).len());
        if self.classes[position] == Class::View {
            let is_shift = matches!(inst.op, Op::Bounded(Bounded::Shift { .. }));
            let is_strided = is_shift || (inst.op.is_view() && !repeats_within_a_matrix(body, inst));
            let is_read_along_rows = own.overflowed || own.fused.iter().any(|demand| !demand.any_order);
            return (own.viewed && !is_strided).then_some(READ_BY_A_ROUTINE).or_else(|| {
                let is_reread = len >= machine.reread_column
                    && own.fused.iter().any(|it| it.is_used && it.evaluations / machine.rereads >= len);
                let is_slow = (turns_rows_into_columns(body, inst)
                    && is_read_along_rows
                    && !views_weights(body, inst, machine))
                    || (is_reread && takes_a_column(body, inst));
                is_slow.then_some("reading it through strides would miss the cache at every element")
            });
        }
        let evaluations = own.fused.iter().fold(0usize, |sum, demand| sum.saturating_add(demand.evaluations));
        let copies: usize = own.fused.iter().map(|demand| demand.copies).sum();
        let is_read_once = evaluations <= len + len / 4 && copies <= MOST_DEMANDS;
        // A scalar is computed once, before the loops.
        let is_computed_once = if len == 1 { own.fused.len() <= 1 } else { is_read_once };
        let is_repeated = evaluations / machine.rereads >= len
            && (machine.least_reread_bytes..=machine.most_reread_bytes)
                .contains(&len.saturating_mul(size_of::<f32>()));
        // A small value that is read in many different orders would be computed in the innermost loop for most of them.
        let is_read_in_many_orders = own.fused.len() >= machine.reread_orders
            && evaluations >= machine.reread_points.max(len.saturating_mul(machine.rereads.pow(2)))
            && body.tensor(inst.result()).bytes() <= machine.most_reread_bytes
            && len > 1;
        let is_cheap = !is_read_in_many_orders
            && cheap.is_some_and(|cost| cost <= machine.recomputed_cycles / 2 || !is_repeated);
        let has_many_parts =
            matches!(inst.op, Op::Concatenate { .. }) && inst.operands.len() > MOST_FUSED_PARTS;
        // The routines skip the zeros around a convolution's input.
        let is_border = matches!(inst.op, Op::Bounded(Bounded::Shift { is_neutral: true, .. }))
            && body.is_full_of(inst.operands[1], 0.0);
        let is_viewed = if is_widening(body, inst) { own.viewed_as_stored } else { own.viewed && !is_border };
        let is_recomputed = !is_computed_once || own.overflowed;
        let reasons = [
            (is_viewed, READ_BY_A_ROUTINE),
            (is_full, "the kernel that reads it has too many ops already"),
            (
                len > 1 && own.fused.iter().any(|it| it.is_scalar),
                "a scatter would compute it without vectors",
            ),
            (has_many_parts, "it has too many parts"),
            (matches!(inst.op, Op::Pad(_)) && self.in_parts[position], "its rows have holes"),
            (!is_cheap && is_recomputed, "it is costly, and would be computed more than once"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Gives the operands of a fused instruction the demands of its readers.
    fn pass_on(&mut self, body: &Body, position: usize, own: &Demands) {
        let inst = &body.insts[position];
        let len = body.tensor(inst.result()).len().max(1);
        let keeps_pattern = inst.op.is_elementwise()
            || self.is_renaming[position]
            || matches!(inst.op, Op::Reshape { .. } | Op::BitcastConvert(_));
        let is_conversion = matches!(inst.op, Op::Convert(_));
        let large_operands = inst.operands.iter().filter(|&&operand| body.splat(operand).is_none()).count();
        for (number, operand) in inst.inputs().enumerate() {
            for demand in &own.fused {
                let (evaluations, copies) = match &inst.op {
                    op @ (Op::Reduce { .. } | Op::ReduceWindow(_) | Op::DotGeneral(_))
                        if number == 0 || matches!(op, Op::DotGeneral(_)) =>
                    {
                        let elements: usize = reduced_shape(body, inst).iter().product();
                        (demand.evaluations.saturating_mul(elements), demand.copies * elements)
                    }
                    // A short axis is unrolled, and each copy then computes only its own part.
                    &Op::Concatenate { dimension }
                        if body.shape(inst.result())[dimension] <= 4
                            && !demand.any_order
                            && !demand.is_scalar =>
                    {
                        (
                            demand.evaluations.div_ceil(len).saturating_mul(body.tensor(operand).len()),
                            demand.copies,
                        )
                    }
                    Op::Gather { .. } if number == 1 => (
                        demand.evaluations.div_ceil(len).saturating_mul(body.tensor(operand).len()),
                        demand.copies,
                    ),
                    _ => (demand.evaluations, demand.copies),
                };
                let changed = || FxBuildHasher.hash_one((demand.pattern, position, number));
                let pattern = if keeps_pattern { demand.pattern } else { changed() };
                let any_order = demand.any_order && large_operands == 1;
                let is_used = demand.is_used && !matches!(inst.op, Op::Concatenate { .. } | Op::Pad(_));
                self.add(operand, Demand { pattern, evaluations, copies, any_order, is_used, ..*demand });
            }
            let is_known_start = number > 0 && self.is_splat(body, operand);
            let theirs = &mut self.values[operand.index()];
            theirs.viewed |= own.viewed && !is_known_start;
            theirs.viewed_as_stored |= own.viewed_as_stored || (own.viewed && (number > 0 || is_conversion));
            theirs.overflowed |= own.overflowed;
            theirs.last_nest = theirs.last_nest.max(own.last_nest);
        }
    }

    fn add(&mut self, value: Value, demand: Demand) {
        let demands = &mut self.values[value.index()];
        demands.last_nest = demands.last_nest.max(demand.nest);
        match demands.fused.iter().position(|it| (it.nest, it.pattern) == (demand.nest, demand.pattern)) {
            Some(same) => demands.fused[same].any_order &= demand.any_order,
            None if demands.fused.len() == MOST_DEMANDS => demands.overflowed = true,
            None => demands.fused.push(demand),
        }
    }

    /// Makes the demands of an instruction that is a step of its own.
    fn demand_for_root(&mut self, body: &Body, position: usize, machine: &MachineModel) {
        let (inst, class) = (&body.insts[position], self.classes[position]);
        let len = |value: Value| body.tensor(value).len();
        let plain = Demand {
            nest: position,
            pattern: 0,
            evaluations: 0,
            copies: 1,
            any_order: false,
            is_used: true,
            is_scalar: false,
        };
        let demand = |pattern: usize, evaluations| Demand { pattern: pattern as u64, evaluations, ..plain };
        if inst.results.first().is_some_and(|&result| self.is_absorbed(result)) {
            return inst.operands.iter().for_each(|&operand| self.view(operand, position));
        }
        inst.results.iter().for_each(|&result| self.store(result));
        let is_alias = matches!(inst.op, Op::Reshape { .. }) || self.is_renaming[position];
        if matches!(class, Class::View | Class::Compute(_)) && !is_alias && !self.in_parts[position] {
            let viewed = turns_rows_into_columns(body, inst);
            let fused = (!viewed).then(|| demand(0, len(inst.result()))).into_iter().collect();
            let own = Demands {
                fused,
                viewed,
                viewed_as_stored: viewed,
                last_nest: position,
                ..Demands::default()
            };
            return self.pass_on(body, position, &own);
        }
        for (number, input) in inst.inputs().enumerate() {
            match (class, &inst.op) {
                (Class::Product, Op::Transpose { .. }) => {}
                (Class::View, _) if number > 0 => {}
                (Class::Product, _) => self.view(input, position),
                // A loop fills its carry itself.
                (Class::Loop, _) if number < inst.operands.len() && self.is_splat(body, input) => {}
                (Class::Compute(_), _) => self.add(input, demand(number, len(input))),
                (Class::Update, _) if number >= inst.results.len() => {
                    let is_scalar = is_scalar_scatter(body, inst, machine);
                    self.add(input, Demand { is_scalar, ..demand(number, len(input)) })
                }
                (Class::Reduction, Op::ReduceWindow(_)) if scanned_axis(body, inst).is_none() => {
                    let points = reduced_shape(body, inst)
                        .into_iter()
                        .fold(len(inst.results[0]), usize::saturating_mul);
                    self.add(input, demand(0, points));
                }
                (Class::Reduction, _) => self.add(input, Demand { any_order: true, ..demand(0, len(input)) }),
                (Class::SmallProduct, _) => {
                    let points = len(inst.result()).saturating_mul(body.product_depth(inst));
                    // A vector that meets a large matrix would be computed again for every few columns.
                    if points >= machine.large_matrix_elements
                        && points / len(input) >= machine.long_row
                        && body.splat(input).is_none()
                    {
                        self.store(input);
                    }
                    self.add(input, Demand { any_order: true, ..demand(number, points) });
                }
                _ => self.store(input),
            }
        }
    }
}

/// Says into which readers an op was fused, or why it is stored. A view that is fused is no work, and is not worth a remark.
fn remark(body: &Body, position: usize, class: Class, own: &Demands, reason_to_store: Option<&str>) {
    let Inst { op, location, .. } = &body.insts[position];
    if let Some(reason) = reason_to_store {
        explain::declined(location, format_args!("{} is stored: {reason}", op.name()));
    } else if class != Class::View {
        for reader in own.fused.iter().map(|demand| &body.insts[demand.nest]) {
            let (name, place) = (reader.op.name(), &reader.location);
            explain::applied(location, format_args!("fused {} into {name} at {place}", op.name()));
        }
    }
}
