//! Updates a stack of arrays where it lies, instead of taking each array out, updating it and writing it back.
//!
//! ```mlir
//! %row = dynamic_slice %stack, %i, 0
//! %new = dynamic_update_slice %row, %x, 0, %j      =>    %result = dynamic_update_slice %stack, %x, %i, %j
//! %result = dynamic_update_slice %stack, %new, %i, 0     %new = dynamic_slice %result, %i, 0
//! ```
//!
//! A `scan` over layers and their caches reads the rows of one stack and writes those of another. That comes to the same,
//! once the stack that is written starts as the one that is read.

use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::interpret::Counter;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    rewrite_bodies(program, is_update, |body| {
        Ok(with_reads_first(without_write_backs(&with_shared_stacks(body))))
    })
}

fn is_update(inst: &Inst) -> bool {
    matches!(inst.op, Op::DynamicUpdateSlice | Op::Scatter { .. })
}

/// Moves the small slices of an array before the first update of it, which would otherwise have to copy the array for them.
/// Boundary conditions are written so: `u.at[0].set(u[1]).at[-1].set(u[-2])`.
fn with_reads_first(body: Body) -> Body {
    let mut updates: FxHashMap<Value, usize> = FxHashMap::default();
    let mut early: FxHashMap<usize, Vec<&Inst>> = FxHashMap::default();
    for (position, inst) in body.insts.iter().enumerate() {
        if is_update(inst) {
            updates.entry(inst.operands[0]).or_insert(position);
        } else if let Op::Slice { .. } | Op::DynamicSlice { .. } | Op::Gather { .. } = inst.op
            && let Some(&update) = updates.get(&inst.operands[0])
            && inst.operands.iter().all(|&it| body.position(it) < Some(update) || body.literal(it).is_some())
            && 2 * body.tensor(inst.result()).len() <= body.tensor(inst.operands[0]).len()
        {
            let constants = inst
                .operands
                .iter()
                .filter_map(|&it| body.definition(it).filter(|_| body.literal(it).is_some()));
            early.entry(update).or_default().extend(constants.chain([inst]));
        }
    }
    if early.is_empty() {
        return body;
    }
    let mut position = 0..;
    let Ok(reordered) = body.rewrite(|b, rewriter, inst| {
        for read in position.next().and_then(|it| early.get(&it)).into_iter().flatten() {
            if rewriter.find(read.result()).is_none() {
                rewriter.copy(b, read);
            }
        }
        Ok::<_, std::convert::Infallible>(
            inst.results.first().and_then(|&it| rewriter.find(it)).map(Values::from),
        )
    });
    reordered
}

/// A row of a stack that is taken out, updated a few times, and written to the same place of a stack of the same type.
struct WriteBack<'a> {
    read: &'a Inst,
    updates: Vec<&'a Inst>,
    write: &'a Inst,
    /// How many leading axes choose the row.
    leading: usize,
}

impl<'a> WriteBack<'a> {
    fn ending_at(body: &'a Body, write: &'a Inst) -> Option<Self> {
        let (&[stack, mut row, ..], Op::DynamicUpdateSlice) = (&write.operands[..], &write.op) else {
            return None;
        };
        let (shape, sizes) = (body.shape(stack), body.shape(row));
        let leading = (1..=shape.len()).find(|&count| shape[count..] == sizes[count..])?;
        let mut updates = Vec::new();
        let read = loop {
            let inst = body.definition(row)?;
            match &inst.op {
                Op::Reshape { .. } => {}
                Op::DynamicUpdateSlice | Op::Scatter { .. } if body.ty(inst.operands[0]) == body.ty(row) => {
                    (inst.results.len() == 1 && body.shape(row) == &shape[leading..]).then_some(())?;
                    updates.push(inst);
                }
                _ => break inst,
            }
            row = inst.operands[0];
        };
        let starts = &write.operands[2..2 + leading];
        let is_same_place = match &read.op {
            Op::DynamicSlice { .. } => read.operands.get(1..=leading) == Some(starts),
            Op::Slice { starts: first, strides, .. } => {
                let is_at = |(&start, &first): (&Value, &usize)| body.is_full_of(start, first as f64);
                starts.iter().zip(first).all(is_at) && strides.iter().all(|&stride| stride == 1)
            }
            _ => false,
        };
        let is_row = sizes[..leading].iter().all(|&size| size == 1) && body.shape(row) == sizes;
        let is_write_back = is_same_place && is_row && body.ty(read.operands[0]) == body.ty(stack);
        (is_write_back && !updates.is_empty()).then_some(Self { read, updates, write, leading })
    }
}

/// Starts each stack that a loop fills with updated rows of another as that other, and reads the rows from there.
fn with_shared_stacks(body: &Body) -> Body {
    let mut shared = body.clone();
    for (position, inst) in body.insts.iter().enumerate().filter(|it| it.1.op == Op::While) {
        let (Region { body: step, captures }, carried) = (&inst.regions[1], inst.operands.len());
        let source_of = |carry: usize| {
            let found = WriteBack::ending_at(step, step.definition(step.results[carry])?)?;
            let capture = step.params[carried..].iter().position(|&it| it == found.read.operands[0])?;
            Some((carry, step.position(found.read.result())?, captures[capture]))
        };
        let sources = (0..carried).filter_map(source_of).unique_by(|it| it.1).collect_vec();
        let Some(counter) = Counter::of(body, inst).filter(|_| !sources.is_empty()) else { continue };
        let (filled, mut step) =
            (counter.filled_stacks(step, sources.iter().map(|it| it.0)), (**step).clone());
        for (carry, read, source) in sources.into_iter().filter(|it| filled.contains(&it.0)) {
            explain::applied(&inst.location, "the loop writes a stack over the one that it reads");
            step.insts[read].operands[0] = step.params[carry];
            shared.insts[position].operands[carry] = source;
        }
        shared.insts[position].regions[1] = Region::live(without_write_backs(&step), captures.clone());
    }
    shared
}

fn without_write_backs(body: &Body) -> Body {
    let readers = body.live_readers();
    // With any other reader, the stack would have to be copied whole.
    let is_own = |it: &WriteBack| {
        let stack = it.write.operands[0];
        it.read.operands[0] == stack && readers[stack.index()] == 2 && has_common_index_type(body, it)
    };
    let found =
        body.insts.iter().filter_map(|inst| WriteBack::ending_at(body, inst)).filter(is_own).collect_vec();
    if found.is_empty() {
        return body.clone();
    }
    let results =
        |it: &'_ WriteBack| it.updates.iter().chain([&it.write]).map(|inst| inst.result()).collect_vec();
    let members: FxHashMap<Value, &WriteBack> =
        found.iter().flat_map(|it| results(it).into_iter().map(move |result| (result, it))).collect();
    let mut latest: FxHashMap<Value, Value> = FxHashMap::default();
    let mut rule = |b: &mut Builder, rewriter: &mut Rewriter, inst: &Inst| {
        let found = inst.results.first().and_then(|result| members.get(result))?;
        let stack =
            latest.entry(found.write.result()).or_insert_with(|| rewriter.get(found.write.operands[0]));
        if std::ptr::eq(inst, found.write) {
            explain::applied(&inst.location, "updated a row of a stack in place");
            return Some((*stack).into());
        }
        let place = match found.read.op {
            Op::DynamicSlice { .. } => rewriter.all(&found.read.operands[1..=found.leading]).to_vec(),
            Op::Slice { ref starts, .. } => starts[..found.leading].iter().map(|&it| index(b, it)).collect(),
            _ => unreachable!("a row is read by a slice"),
        };
        let place = place.into_iter().map(|start| b.convert(start, DType::I64)).collect_vec();
        let (operands, regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        *stack = updated(b, *stack, &place, &inst.op, &operands[1..], regions);
        let (sizes, mut operands) =
            (body.shape(found.read.result()).into(), [&[*stack], &place[..]].concat());
        operands.resize(1 + b.shape(*stack).len(), index(b, 0));
        let row = b.emit(Op::DynamicSlice { sizes }, &operands);
        Some(b.reshape(row, body.shape(inst.result())).into())
    };
    let Ok(rewritten) =
        body.rewrite(|b, rewriter, inst| Ok::<_, std::convert::Infallible>(rule(b, rewriter, inst)));
    remove_dead_code(rewritten)
}

/// Whether `i64` holds all the indices.
fn has_common_index_type(body: &Body, found: &WriteBack) -> bool {
    let indices = |inst: &&'_ Inst| {
        inst.operands[if inst.op == Op::DynamicUpdateSlice { 2..inst.operands.len() } else { 1..2 }].to_vec()
    };
    found.updates.iter().chain([&found.write]).flat_map(indices).all(|it| body.tensor(it).dtype != DType::U64)
}

fn index(b: &mut Builder, value: usize) -> Value {
    b.constant(Tensor::from_bits(DType::I64, value as u128))
}

/// Applies an update of a row to the stack that has the row at `place`. `operands` are those after the row itself.
fn updated(
    b: &mut Builder,
    stack: Value,
    place: &[Value],
    op: &Op,
    operands: &[Value],
    regions: Vec<Region>,
) -> Value {
    let Op::Scatter { dims, unique_indices, .. } = op else {
        let update = b.reshape(operands[0], &[&vec![1; place.len()], b.shape(operands[0])].concat());
        let starts = operands[1..].iter().map(|&start| b.convert(start, DType::I64)).collect_vec();
        return b.emit(Op::DynamicUpdateSlice, &[&[stack, update], place, &starts].concat());
    };
    let (along, mut shape) = (dims.index_vector_dim, Dims::from(b.shape(operands[0])));
    shape.extend((along == shape.len()).then_some(1));
    let own = b.convert(operands[0], DType::I64);
    let (own, mut parts) = (b.reshape(own, &shape), Vec::new());
    shape[along] = 1;
    // A slice clamps its start, whereas a scatter would drop the update.
    for (axis, &start) in place.iter().enumerate() {
        let [first, last] = [0, b.shape(stack)[axis] - 1].map(|bound| index(b, bound));
        let start = b.emit(Op::Clamp, &[first, start, last]);
        parts.push(b.broadcast(start, &shape, &[]));
    }
    let indices = b.concatenate(&[&parts[..], &[own]].concat(), along);
    let shifted = |axes: &Dims| axes.iter().map(|axis| axis + place.len()).collect::<Dims>();
    let with_leading = |axes: &Dims| (0..place.len()).chain(shifted(axes)).collect();
    let dims = IndexingDims {
        collapsed_dims: with_leading(&dims.collapsed_dims),
        operand_batching_dims: shifted(&dims.operand_batching_dims),
        index_map: with_leading(&dims.index_map),
        ..(**dims).clone()
    };
    let op = Op::Scatter { dims: dims.into(), indices_are_sorted: false, unique_indices: *unique_indices };
    b.emit_with(op, &[stack, indices, operands[1]], regions)[0]
}
