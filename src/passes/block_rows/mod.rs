//! Computes arrays that grow with the square of a length, such as attention's scores, one block of rows at a time.
//!
//! ```mlir
//! %scores = dot_general %q, %k          while each block of rows {
//! %weights = exponential %scores  =>      %scores = dot_general (dynamic_slice %q), %k
//! %out = dot_general %weights, %v         %weights = exponential %scores
//!                                         %out = dynamic_update_slice %out, (dot_general %weights, %v)
//!                                       }
//! ```
//!
//! No particular pattern of ops is matched. A product that is much larger than its operands starts an [`Intermediate`], and the products that
//! make it small again become a loop. Products that must wait for the rest of the program, as a gradient's do, get a loop
//! of their own, which computes its rows again. An intermediate that meets an op which is not listed as understood, such as a
//! loop, a branch or an effect, is left whole.

mod block;
mod intermediates;
mod repetition;

use self::block::Block;
use self::intermediates::{Intermediate, intermediates};
use self::repetition::Blocks;
use super::Context;
use super::factors::Factors;
use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

pub(super) fn run(program: &Program, Context { machine, .. }: &Context) -> Result<Program> {
    // The blocks would be those of the capacities. Where extents vary, groups keep a product's rows in cache instead, and
    // `skip-masked` makes blocks of its own.
    if program.find(|inst| inst.op.is_bounded()).is_some() {
        return Ok(program.clone());
    }
    let is_product = |inst: &Inst| matches!(inst.op, Op::DotGeneral(_));
    rewrite_bodies(program, is_product, |body| {
        let intermediates = intermediates(body, machine);
        if intermediates.is_empty() {
            return Ok(body.clone());
        }
        let mut out = Builder::default();
        let rewriter = Rewriter::new(body, &out.params(body.types(&body.params)));
        let (loops, intermediates) = (loops(body, &intermediates), &intermediates[..]);
        let mut writer = Writer { body, machine, out, rewriter, intermediates, loops };
        for inst in body.insts.iter().filter(|inst| inst.has_effects()) {
            inst.inputs().try_for_each(|input| writer.provide(input))?;
            writer.rewriter.copy(&mut writer.out, inst);
        }
        body.results.iter().try_for_each(|&result| writer.provide(result))?;
        Ok(writer.out.finish(&writer.rewriter.results()))
    })
}

/// Returns for each exit its intermediate, and how many loops it has to wait for, one after the other. Exits that agree share a loop.
fn loops(body: &Body, intermediates: &[Intermediate]) -> FxHashMap<Value, (usize, usize)> {
    let members = intermediates.iter().map(|it| it.factors.keys()).enumerate();
    let owners: FxHashMap<usize, usize> =
        members.flat_map(|(number, positions)| positions.map(move |&at| (at, number))).collect();
    let (mut waits, mut loops, mut most) = (vec![0; body.value_count()], FxHashMap::default(), 0);
    for (position, inst) in body.insts.iter().enumerate() {
        let intermediate = owners.get(&position).map(|&number| (number, &intermediates[number]));
        let is_inner = |value: &Value| intermediate.is_some_and(|it| it.1.inner.contains_key(value));
        let wait = |input: Value| {
            waits[input.index()] + usize::from(loops.contains_key(&input) && !is_inner(&input))
        };
        // No loop may need an effect that comes after one of its exits.
        let own = if inst.has_effects() { most + 1 } else { inst.inputs().map(wait).max().unwrap_or(0) };
        most = most.max(own);
        for &result in &inst.results {
            waits[result.index()] = own;
            let exited = intermediate.filter(|it| it.1.exits.contains(&result));
            loops.extend(exited.map(|(number, _)| (result, (number, own))));
        }
    }
    loops
}

/// Writes the new body by demand, so that what only a loop reads is never written outside it.
struct Writer<'a> {
    body: &'a Body,
    machine: &'a MachineModel,
    out: Builder,
    rewriter: Rewriter<'a>,
    intermediates: &'a [Intermediate],
    loops: FxHashMap<Value, (usize, usize)>,
}

impl Writer<'_> {
    /// Writes `value` and whatever it needs, in their old order.
    fn provide(&mut self, value: Value) -> Result<()> {
        let (body, mut pending, mut missing) = (self.body, vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if self.rewriter.find(value).is_none() && missing.insert(value) {
                pending.extend(body.definition(value).into_iter().flat_map(Inst::inputs));
            }
        }
        let is_inner = |value: &Value| self.intermediates.iter().any(|it| it.inner.contains_key(value));
        let outer = missing.into_iter().filter(|value| self.loops.contains_key(value) || !is_inner(value));
        for value in outer.sorted().collect_vec() {
            match self.loops.get(&value) {
                _ if self.rewriter.find(value).is_some() => {}
                Some(&key) => self.write_loop(key)?,
                None => drop(
                    self.rewriter.copy(&mut self.out, body.definition(value).expect("parameters are bound")),
                ),
            }
        }
        Ok(())
    }

    fn write_loop(&mut self, key: (usize, usize)) -> Result<()> {
        let (body, intermediate) = (self.body, &self.intermediates[key.0]);
        let rows = intermediate.rows;
        let exits = intermediate.exits.iter().copied().filter(|exit| self.loops[exit] == key).collect_vec();
        let axes = exits.iter().map(|&exit| row_axis(body, intermediate, exit)).collect_vec();
        let largest = intermediate.inner.keys().map(|&value| body.tensor(value).len()).max();
        let row = (largest.unwrap_or(0) / rows).max(1);
        let &MachineModel { block_rows, block_elements, longest_chain, .. } = self.machine;
        let aim = (block_elements / row).clamp(block_rows / 4, block_rows);
        // An even number of equal blocks, where there is one, keeps two threads busy and needs no code for the rest.
        let sizes = (aim / 2..=aim * 3 / 2).filter(|&size| rows.is_multiple_of(size));
        let size = sizes.min_by_key(|&size| (rows / size % 2, size.abs_diff(aim))).unwrap_or(aim);
        let (iterations, rest) = (rows / size, rows % size);

        let (block, leaves) = Block::of(body, intermediate, size, &exits, &axes);
        leaves.iter().try_for_each(|&leaf| self.provide(leaf))?;
        let (b, captures) = (&mut self.out, self.rewriter.all(&leaves));
        b.location = body.definition(exits[0]).expect("an exit is computed").location.clone();
        explain::applied(&b.location, format_args!("computed {rows} rows in blocks of {size}"));
        let zeros = exits.iter().map(|&exit| b.full(body.tensor(exit), 0.0)).collect_vec();
        let (blocks, top) =
            (Blocks { block: &block, size, axes: &axes, longest_chain }, b.scalar(DType::I64, 0.0));
        let mut wholes = blocks.emit(b, top, iterations, &zeros, &captures)?;
        if rest > 0 {
            let (block, _) = Block::of(body, intermediate, rest, &exits, &axes);
            let start = b.scalar(DType::I64, (iterations * size) as f64);
            wholes = Blocks { block: &block, ..blocks }.emit_one(b, start, &wholes, &captures);
        }
        self.rewriter.bind(&exits, &wholes);
        Ok(())
    }
}

/// Returns an exit's axis of rows. It has none if it is a sum over the rows.
fn row_axis(body: &Body, intermediate: &Intermediate, exit: Value) -> Option<usize> {
    let position = body.position(exit)?;
    let (inst, factors) = (&body.insts[position], Factors::of(body, &body.insts[position]));
    let (_, mapping) = factors.places(inst).find(|place| place.0 == exit)?;
    mapping.iter().position(|&factor| factor == Some(intermediate.factors[&position]))
}
