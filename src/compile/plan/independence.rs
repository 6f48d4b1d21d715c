//! Finds the iterations of a loop that may run at the same time.
//!
//! A loop qualifies if it counts, and touches each of its other carries only in blocks whose places follow from the
//! count: a loop over tiles, or a `scan` with no state. The places are computed here for every iteration, so nothing is
//! taken on trust, and iterations whose blocks overlap keep their order.

use std::ops::Range;

use super::classify::Class;
use super::fusion::Fusion;
use crate::common::*;
use crate::compile::nest::Limits;
use crate::interpret::Counter;
use crate::ir::*;
use crate::machine::MachineModel;
use crate::tensor::{IndexDomain, row_major_strides};

/// This limits the time that the analysis takes. Beyond it a loop just runs in order.
const MOST_CELLS: usize = 1 << 22;
/// The verifier compares a block with this many of those that start after it.
const MOST_COMPARED_BLOCKS: usize = 256;

/// A counted loop that touches its carries only one block at a time.
pub(super) struct Blockwise<'a> {
    pub counter: Counter,
    step: &'a Body,
    accesses: Vec<Access<'a>>,
}

/// A `dynamic_slice` or `dynamic_update_slice` of a carry.
struct Access<'a> {
    carry: usize,
    starts: &'a [Value],
    sizes: &'a [usize],
    is_write: bool,
}

pub(super) struct Order {
    /// The iterations of a wave touch nothing in common, and need only earlier waves to have run.
    pub waves: Vec<Vec<usize>>,
    /// For each carry, whether its initial value is never read and wholly overwritten.
    pub is_replaced: Vec<bool>,
}

impl<'a> Blockwise<'a> {
    pub fn of(body: &Body, inst: &'a Inst, machine: &MachineModel) -> Option<Self> {
        let counter = Counter::of(body, inst).filter(|it| it.trip_count >= 2)?;
        let (step, carried) = (&*inst.regions[1].body, inst.operands.len());
        let arrays = || (0..carried).filter(|&carry| carry != counter.position);
        // `carries` says which carry each value is a version of, and `latest` has the last version of each carry.
        let mut carries: FxHashMap<Value, usize> =
            arrays().map(|carry| (step.params[carry], carry)).collect();
        let (mut latest, mut accesses) = (step.params[..carried].to_vec(), Vec::new());
        for inst in &step.insts {
            if inst.inputs().skip(1).any(|input| carries.contains_key(&input)) {
                return None;
            }
            let Some(&carry) = inst.inputs().next().and_then(|first| carries.get(&first)) else { continue };
            match &inst.op {
                Op::DynamicSlice { sizes } => {
                    accesses.push(Access { carry, starts: &inst.operands[1..], sizes, is_write: false });
                }
                Op::DynamicUpdateSlice if inst.operands[0] == latest[carry] => {
                    let (starts, sizes) = (&inst.operands[2..], step.shape(inst.operands[1]));
                    accesses.push(Access { carry, starts, sizes, is_write: true });
                    carries.insert(inst.result(), carry);
                    latest[carry] = inst.result();
                }
                _ => return None,
            }
        }
        let is_blockwise = !step.has_effects()
            && arrays().all(|carry| {
                step.results[carry] == latest[carry] && step.ty(latest[carry]).as_tensor().is_some()
            });
        // An update that is fused into a new array writes more than its block.
        let updates_in_place = || {
            let classes = Fusion::new(step, &Limits::default(), machine).classes;
            carries.keys().filter_map(|&it| step.position(it)).all(|it| classes[it] == Class::Update)
        };
        (is_blockwise && updates_in_place()).then_some(Self { counter, step, accesses })
    }

    pub fn order(&self) -> Option<Order> {
        let (starts, carried) = (self.starts()?, self.step.results.len());
        let mut cells = Vec::new();
        for carry in 0..carried {
            let own = self.accesses.iter().zip(&starts).filter(|(access, _)| access.carry == carry);
            cells.push(Cells::new(self.step.shape(self.step.params[carry]), own)?);
        }
        let (mut waves, mut budget, mut touched) = (Vec::<Vec<usize>>::new(), MOST_CELLS, Vec::new());
        for iteration in 0..self.counter.trip_count {
            touched.clear();
            for (access, starts) in self.accesses.iter().zip(&starts) {
                let span = |axis: usize| (starts[axis][iteration], access.sizes[axis]);
                cells[access.carry].visit(0, 0, &span, &mut |cell| touched.push((access.carry, cell)));
            }
            budget = budget.checked_sub(touched.len())?;
            let wave = touched.iter().map(|&(carry, cell)| cells[carry].next_wave[cell]).max().unwrap_or(0);
            touched.iter().for_each(|&(carry, cell)| cells[carry].next_wave[cell] = wave + 1);
            waves.resize(waves.len().max(wave + 1), Vec::new());
            waves[wave].push(iteration);
        }
        let is_replaced = |(carry, cells): (usize, &Cells)| {
            !cells.next_wave.contains(&0) && self.accesses.iter().all(|it| it.carry != carry || it.is_write)
        };
        Some(Order { waves, is_replaced: cells.iter().enumerate().map(is_replaced).collect() })
    }

    /// Checks an order by other means than found it: of two iterations whose blocks overlap, the later is in a later wave.
    pub fn verify(&self, order: &Order) -> Result<()> {
        let (starts, mut wave_of) = (self.starts().unwrap_or_default(), vec![None; self.counter.trip_count]);
        for (wave, iterations) in order.waves.iter().enumerate() {
            iterations.iter().for_each(|&iteration| wave_of[iteration] = Some(wave));
        }
        let mut blocks: Vec<(usize, IndexDomain, usize)> = Vec::new();
        for (access, starts) in self.accesses.iter().zip(&starts).filter(|(it, _)| !it.sizes.contains(&0)) {
            for iteration in 0..self.counter.trip_count {
                let block =
                    starts.iter().zip(access.sizes).map(|(all, size)| all[iteration]..all[iteration] + size);
                blocks.push((access.carry, block.collect(), iteration));
            }
        }
        blocks.sort_by_key(|(carry, block, _)| {
            (*carry, block.iter().map(|range| range.start).collect::<Dims>())
        });
        let meets = |(a, b): (&Range<usize>, &Range<usize>)| a.start < b.end && b.start < a.end;
        let is_ordered = blocks.iter().enumerate().all(|(position, (carry, block, iteration))| {
            let next = blocks[position + 1..].iter().take(MOST_COMPARED_BLOCKS);
            let near = next.take_while(|it| it.0 == *carry && block.iter().zip(&it.1).take(1).all(meets));
            near.filter(|it| block.iter().zip(&it.1).all(meets))
                .all(|it| iteration.cmp(&it.2) == wave_of[*iteration].cmp(&wave_of[it.2]))
        });
        let is_whole =
            !wave_of.contains(&None) && order.waves.iter().map(Vec::len).sum::<usize>() == wave_of.len();
        if is_ordered && is_whole {
            Ok(())
        } else {
            Err(internal!("the plan is invalid: iterations that overlap are out of order"))
        }
    }

    /// Returns for each access and axis the clamped start in every iteration.
    fn starts(&self) -> Option<Vec<Vec<Vec<usize>>>> {
        let (step, wanted) = (self.step, self.accesses.iter().flat_map(|access| access.starts).copied());
        let mut found = self.counter.follow(step, &wanted.collect_vec())?.into_iter();
        let mut clamped = |(&extent, &size): (&usize, &usize)| {
            Some(found.next()?.into_iter().map(|start| (start.max(0) as usize).min(extent - size)).collect())
        };
        let of_access = |access: &Access| {
            step.shape(step.params[access.carry]).iter().zip(access.sizes).map(&mut clamped).collect()
        };
        self.accesses.iter().map(of_access).collect()
    }
}

/// An array, cut along each axis wherever a block starts or ends. Every block is then a box of whole cells.
struct Cells {
    cuts: Vec<Vec<usize>>,
    strides: Vec<usize>,
    /// For each cell, the first wave after those that touch it so far.
    next_wave: Vec<usize>,
}

impl Cells {
    fn new<'a>(
        shape: &[usize],
        blocks: impl Iterator<Item = (&'a Access<'a>, &'a Vec<Vec<usize>>)> + Clone,
    ) -> Option<Self> {
        let along = |(axis, &extent): (usize, &usize)| {
            let ends = blocks.clone().flat_map(|(access, starts)| {
                starts[axis].iter().flat_map(move |&start| [start, start + access.sizes[axis]])
            });
            ends.chain([0, extent]).sorted_unstable().dedup().collect()
        };
        let cuts: Vec<Vec<usize>> = shape.iter().enumerate().map(along).collect();
        let counts: Vec<usize> = cuts.iter().map(|cuts| cuts.len() - 1).collect();
        let cells = counts.iter().try_fold(1usize, |cells, &count| cells.checked_mul(count))?;
        let strides = row_major_strides(&counts).to_vec();
        (cells <= MOST_CELLS).then(|| Self { cuts, strides, next_wave: vec![0; cells] })
    }

    /// Visits the cells of a block, whose start and size along each axis `span` gives.
    fn visit(
        &self,
        axis: usize,
        first: usize,
        span: &impl Fn(usize) -> (usize, usize),
        visitor: &mut impl FnMut(usize),
    ) {
        let Some(cuts) = self.cuts.get(axis) else { return visitor(first) };
        let ((start, size), cell) = (span(axis), |at: usize| cuts.partition_point(|&cut| cut < at));
        for cell in cell(start)..cell(start + size) {
            self.visit(axis + 1, first + cell * self.strides[axis], span, visitor);
        }
    }
}
