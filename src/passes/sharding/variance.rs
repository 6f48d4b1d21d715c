//! Finds the axes of the mesh along which each value of a manual computation varies.
//!
//! One analysis answers two questions. A value's *type* is what JAX calls its varying manual axes, and it decides how
//! derivatives are summed: along the other axes, the devices share one value. Whether the devices *may hold different
//! numbers* decides if a result can be called replicated. The answers differ after a `tracelo.vary` or an `all_gather`,
//! which gives each device a value of its own, but with equal numbers in it.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use crate::common::*;
use crate::ir::*;

/// A set of a mesh's axes, as bits. Axes of size 1 are not counted, so a mesh has fewer than 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct AxisSet(u64);

/// The axes that the enclosing manual computations have made manual. Outside them, there are none.
#[derive(Clone, Default)]
pub(crate) struct ManualAxes {
    pub mesh: Arc<LogicalMesh>,
    pub all: AxisSet,
}

/// The axes along which a collective moves data.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub axes: AxisSet,
    /// Whether each device receives from all the others along those axes. For a permutation, whether each receives from
    /// one.
    pub is_complete: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    Type,
    Numbers,
}

/// The analysis. It caches results by the address of each body, so it must not outlive the bodies.
pub(crate) struct Variance {
    pub manual: ManualAxes,
    question: Question,
    known: FxHashMap<(*const Body, Vec<AxisSet>), Vec<AxisSet>>,
}

/// Finds the first result that is declared replicated along a manual axis although it may differ along it, and returns
/// its position and that axis. `operands` has the `outer` axes along which each operand varies.
pub(crate) fn unproven_replication(
    manual: &Manual,
    body: &Body,
    outer: &ManualAxes,
    operands: &[AxisSet],
) -> Option<(usize, usize)> {
    let mut numbers = Variance { question: Question::Numbers, ..Variance::new(outer.and(manual)) };
    let split = |shardings| AxisSet::split_by(manual, shardings);
    let results = numbers.results(body, joined(operands, &split(&manual.inputs)));
    let own = AxisSet::of(&manual.mesh, manual.axes.iter().copied());
    let unproven =
        results.into_iter().zip(split(&manual.outputs)).map(|(found, split)| (found & own) - split);
    unproven.enumerate().find_map(|(position, axes)| Some((position, *axes.list(&manual.mesh).first()?)))
}

impl AxisSet {
    pub fn of(mesh: &LogicalMesh, axes: impl IntoIterator<Item = usize>) -> Self {
        let bits = axes.into_iter().filter_map(|axis| Self::countable(mesh).position(|it| it == axis));
        Self(bits.fold(0, |set, bit| set | 1 << bit))
    }

    /// For each of the shardings, the manual axes that it splits by.
    pub fn split_by(manual: &Manual, shardings: &[TensorSharding]) -> Vec<Self> {
        let own = |sharding: &TensorSharding| Self::of(&manual.mesh, sharding.along(&manual.axes).axes());
        shardings.iter().map(own).collect()
    }

    pub fn union(sets: &[Self]) -> Self {
        sets.iter().copied().fold(Self::default(), BitOr::bitor)
    }

    pub fn list(self, mesh: &LogicalMesh) -> Dims {
        Self::countable(mesh).enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1).map(|it| it.1).collect()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    fn countable(mesh: &LogicalMesh) -> impl Iterator<Item = usize> {
        mesh.axes.iter().positions(|axis| axis.1 > 1).take(u64::BITS as usize)
    }
}

impl BitOr for AxisSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for AxisSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for AxisSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for AxisSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl ManualAxes {
    /// Returns the axes that are manual inside `manual`, which is nested in the current computation.
    pub fn and(&self, manual: &Manual) -> Self {
        let own = AxisSet::of(&manual.mesh, manual.axes.iter().copied());
        Self { mesh: manual.mesh.clone(), all: self.all | own }
    }

    pub fn reach(&self, collective: &Collective) -> Reach {
        let (mesh, groups) = (&*self.mesh, &collective.groups);
        if self.all.is_empty() || !collective.lists_partitions() || groups.is_empty() {
            return Reach { axes: self.all, is_complete: false };
        }
        let positions = |group: &Vec<i64>| group.iter().map(|&id| mesh.position(id as usize)).collect_vec();
        let groups: FxHashSet<Vec<usize>> = groups.iter().map(positions).collect();
        // An axis is left alone if no group spans it, and the groups are the same at each place along it.
        let is_left_alone = |axis: usize| {
            let (stride, size) = (mesh.stride(axis), mesh.axes[axis].1);
            let place = |&position: &usize| mesh.part(&[axis], position);
            let next = |at: &usize| (at - place(at) * stride).wrapping_add((place(at) + 1) % size * stride);
            groups.iter().all(|group| {
                group.iter().map(place).all_equal() && groups.contains(&group.iter().map(next).collect_vec())
            })
        };
        let spanned: Dims = AxisSet::countable(mesh).filter(|&axis| !is_left_alone(axis)).collect();
        let axes = AxisSet::of(mesh, spanned.iter().copied());
        let is_complete = match collective.kind {
            CollectiveKind::Permute => groups.len() == mesh.size(),
            _ => groups.iter().all(|group| group.len() == mesh.parts(&spanned)),
        };
        Reach { axes: axes & self.all, is_complete: is_complete && (axes - self.all).is_empty() }
    }
}

fn joined(a: &[AxisSet], b: &[AxisSet]) -> Vec<AxisSet> {
    a.iter().zip(b).map(|(&a, &b)| a | b).collect()
}

/// Adds to `sets` what `step` makes of them, until a fixed point is reached.
fn settled(mut sets: Vec<AxisSet>, mut step: impl FnMut(&[AxisSet]) -> Vec<AxisSet>) -> Vec<AxisSet> {
    loop {
        let next = joined(&sets, &step(&sets));
        if next == sets {
            return sets;
        }
        sets = next;
    }
}

impl Variance {
    /// Starts an analysis that finds types.
    pub fn new(manual: ManualAxes) -> Self {
        Self { manual, question: Question::Type, known: FxHashMap::default() }
    }

    /// Returns the axes along which each value of `body` varies.
    pub fn values(&mut self, body: &Body, params: &[AxisSet]) -> Vec<AxisSet> {
        let mut axes = vec![AxisSet::default(); body.value_count()];
        body.params.iter().zip(params).for_each(|(param, &set)| axes[param.index()] = set);
        self.extend(body, 0, &mut axes);
        axes
    }

    /// Fills in `axes` for the results of the instructions from the `first` on.
    pub fn extend(&mut self, body: &Body, first: usize, axes: &mut [AxisSet]) {
        for inst in &body.insts[first..] {
            let results = self.inst(body, inst, &inst.inputs().map(|it| axes[it.index()]).collect_vec());
            inst.results.iter().zip(results).for_each(|(result, set)| axes[result.index()] = set);
        }
    }

    pub fn results(&mut self, body: &Body, params: Vec<AxisSet>) -> Vec<AxisSet> {
        let key = (std::ptr::from_ref(body), params);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let axes = self.values(body, &key.1);
        let results = body.results.iter().map(|result| axes[result.index()]).collect_vec();
        self.known.entry(key).or_insert(results).clone()
    }

    /// Returns the axes of the results of `inst`'s region at `position`. `inputs` has the axes of all of `inst`'s
    /// inputs.
    pub fn region(
        &mut self,
        (inst, inputs): (&Inst, &[AxisSet]),
        position: usize,
        arguments: &[AxisSet],
    ) -> Vec<AxisSet> {
        self.results(&inst.regions[position].body, [arguments, &inputs[inst.captures_of(position)]].concat())
    }

    pub fn inst(&mut self, body: &Body, inst: &Inst, inputs: &[AxisSet]) -> Vec<AxisSet> {
        let (operands, all) = (&inputs[..inst.operands.len()], |set| vec![set; inst.results.len()]);
        let (site, wants_type) = ((inst, inputs), self.question == Question::Type);
        match &inst.op {
            Op::While => settled(operands.into(), |carry| {
                joined(&self.region(site, 1, carry), &all(self.region(site, 0, carry)[0]))
            }),
            Op::If | Op::Case => (0..inst.regions.len())
                .fold(all(operands[0]), |found, branch| joined(&found, &self.region(site, branch, &[]))),
            Op::Manual(manual) => {
                let mut inner = Self { question: self.question, ..Self::new(self.manual.and(manual)) };
                let params = joined(operands, &AxisSet::split_by(manual, &manual.inputs));
                let results = inner.results(&inst.regions[0].body, params);
                results.into_iter().map(|set| set & self.manual.all).collect()
            }
            Op::Derivative(Derivative::Vary) if wants_type => {
                let sum = inst.regions[1].body.find_op(|op| matches!(op, Op::Collective(_)));
                let Some(Op::Collective(sum)) = sum.map(|inst| &inst.op) else { return operands.into() };
                joined(operands, &all(self.manual.reach(sum).axes))
            }
            // The equation, not the way to solve it, says what the solution depends on.
            Op::Derivative(Derivative::LinearSolve | Derivative::Root) if wants_type => {
                settled(operands.into(), |unknown| self.region(site, 1, unknown))
            }
            Op::Derivative(Derivative::Fused) if wants_type => self.region(site, 1, operands),
            Op::Call { .. } | Op::Composite(_) | Op::Fusible(_) | Op::Derivative(_)
                if !inst.regions.is_empty() =>
            {
                self.region(site, 0, operands)
            }
            Op::OptimizationBarrier => operands.into(),
            Op::Collective(collective) => all(self.collective(collective, AxisSet::union(inputs))),
            Op::DynamicSlice { .. } if let Some(table) = own_entries(body, inst) => {
                all(self.of_table(&table))
            }
            _ if inst.has_effects() || inst.find_op(Op::depends_on_device).is_some() => all(self.manual.all),
            _ => all(AxisSet::union(inputs)),
        }
    }

    fn collective(&self, collective: &Collective, given: AxisSet) -> AxisSet {
        use CollectiveKind::*;
        let Reach { axes, is_complete } = self.manual.reach(collective);
        let evens_out = match collective.kind {
            AllReduce => true,
            AllGather { .. } => self.question == Question::Numbers,
            Permute => self.question == Question::Numbers && (given & axes).is_empty(),
            ReduceScatter { .. } | AllToAll { .. } | Broadcast | Reduce => false,
        };
        if evens_out && is_complete { given - axes } else { given | axes }
    }

    /// The axes along which the devices have unequal entries in `table`.
    fn of_table(&self, table: &[i64]) -> AxisSet {
        let ManualAxes { mesh, all } = &self.manual;
        let is_even = |line: &Vec<i64>| line.iter().map(|&device| table.get(device as usize)).all_equal();
        let is_uneven = |&axis: &usize| !mesh.groups(&[axis]).iter().all(is_even);
        AxisSet::of(mesh, all.list(mesh).into_iter().filter(is_uneven))
    }
}

/// Returns the table that `inst` indexes by the partition's id, if it is the slice that [`Builder::own_entry`] emits.
fn own_entries(body: &Body, inst: &Inst) -> Option<Vec<i64>> {
    let &[table, index] = &inst.operands[..] else { return None };
    body.operands_of(index, Op::PartitionId)?;
    let is_lookup = body.tensor(table).dtype == DType::I64 && body.shape(inst.result()) == [1];
    Some(body.literal(table).filter(|_| is_lookup)?.to_tensor().ok()?.elements().to_vec())
}
