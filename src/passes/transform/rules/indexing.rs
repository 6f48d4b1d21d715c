//! Rules for ops that read, or write a block, at indices known only at run time.

use super::*;
use crate::tensor::convert;

/// Returns `indices` with component `i` of each index vector clamped to `low[i]..=high[i]`, less `low[i]`.
pub(super) fn clamped(
    b: &mut Builder,
    mut indices: Value,
    vector_dim: usize,
    low: Vec<Extent>,
    high: Vec<Extent>,
) -> Result<Value> {
    let TensorType { dtype: given, shape } = b.tensor(indices).clone();
    let fits = low.iter().zip(&high).all(|(&low, &high)| (high - low).fits_i32());
    let dtype = if fits && (given.bits() < 32 || given == DType::I32) { DType::I32 } else { DType::I64 };
    if given == DType::U64 {
        let largest = b.full_like(indices, 2f64.powi(62));
        indices = b.binary(BinaryOp::Min, indices, largest);
    }
    let (indices, from_zero) = (b.convert(indices, dtype), low.iter().all(|&low| low == 0));
    let mut bound = |values: Vec<Extent>| -> Result<Value> {
        let (extent, axis) = (vector_dim < shape.len()).then_some((values.len(), vector_dim)).unzip();
        let ty = TensorType::new(DType::I64, extent.as_slice());
        let vector = match values.iter().map(|it| it.number()).collect() {
            Some(numbers) => b.constant(convert(&Tensor::from_vec::<i64>(ty, numbers), dtype)?),
            None => {
                let parts =
                    values.iter().map(|&it| b.full_of(&TensorType::new(dtype, &[1]), it)).collect_vec();
                let joined = b.concatenate(&parts, 0);
                b.reshape(joined, &ty.shape)
            }
        };
        Ok(b.broadcast(vector, &shape, axis.as_slice()))
    };
    let (low, high) = (bound(low)?, bound(high)?);
    let limited = b.emit(Op::Clamp, &[low, indices, high]);
    Ok(if from_zero { limited } else { b.binary(BinaryOp::Sub, limited, low) })
}

/// Returns the clamped starts that a gather of `sizes` from an array of `shape` uses.
fn clamped_starts(
    b: &mut Builder,
    indices: Value,
    dims: &IndexingDims,
    shape: &[usize],
    sizes: &[usize],
) -> Result<Value> {
    let last = dims.index_map.iter().map(|&axis| Extent::from(shape[axis]) - sizes[axis]).collect();
    clamped(b, indices, dims.index_vector_dim, vec![0.into(); dims.index_map.len()], last)
}

pub(super) fn gather(dims: IndexingDims, slice_sizes: Dims) -> Op {
    Op::Gather { dims: dims.into(), slice_sizes, indices_are_sorted: false }
}

pub(super) fn scatter(dims: IndexingDims, unique_indices: bool) -> Op {
    Op::Scatter { dims: dims.into(), indices_are_sorted: false, unique_indices }
}

/// Returns the dimension numbers for when the operand, the indices or both have a leading axis. The windows then have
/// that axis too.
pub(super) fn mapped_dims(dims: &IndexingDims, operand: bool, indices: bool) -> IndexingDims {
    let mut dims = IndexingDims { window_dims: shifted(&dims.window_dims), ..dims.clone() };
    if operand {
        for axes in [&mut dims.collapsed_dims, &mut dims.operand_batching_dims, &mut dims.index_map] {
            *axes = shifted(&*axes);
        }
    }
    if indices {
        dims.indices_batching_dims = shifted(&dims.indices_batching_dims);
        dims.index_vector_dim += 1;
    }
    match (operand, indices) {
        (true, true) => [&mut dims.operand_batching_dims, &mut dims.indices_batching_dims]
            .into_iter()
            .for_each(|axes| axes.insert(0, 0)),
        (true, false) => dims.window_dims.insert(0, 0),
        (false, _) => {}
    }
    dims
}

/// Stacks the start indices, from operand `first` on, into one index vector for each element of the batch. Also returns
/// the dimension numbers that gather or scatter one window at each.
fn start_vectors(cx: &mut Batch, first: usize) -> (Value, IndexingDims) {
    let starts = first..cx.inst.operands.len();
    let column = |input: usize| {
        let start = cx.input(input);
        cx.b.reshape(start, &[cx.size, 1])
    };
    let columns: Values = starts.map(column).collect();
    let axes: Dims = (0..columns.len()).collect();
    let dims = IndexingDims { window_dims: axes.clone(), index_map: axes, ..IndexingDims::default() };
    (cx.b.concatenate(&columns, 1), dims)
}

/// Emits `op` on the first `count` operands, mapped, and on the unmapped starts, preceded by a zero for the new axis.
fn with_unmapped_starts(cx: &mut Batch, op: Op, count: usize) -> Result<Values> {
    let mut operands: Values = (0..count).map(|input| cx.input(input)).collect();
    operands.push(cx.b.scalar(cx.x.get(count).map_or(DType::I32, |&start| cx.b.tensor(start).dtype), 0.0));
    operands.extend_from_slice(&cx.x[count..]);
    Ok(cx.b.emit(op, &operands).into())
}

fn read(b: &mut Builder, x: Value, starts: &[Value], sizes: &[usize]) -> Value {
    b.emit(Op::DynamicSlice { sizes: sizes.into() }, &[&[x], starts].concat())
}

fn write(b: &mut Builder, x: Value, update: Value, starts: &[Value]) -> Value {
    b.emit(Op::DynamicUpdateSlice, &[&[x, update], starts].concat())
}

/// Updates the total in place, so that a loop that reads one row in each iteration does not pay for a whole array.
pub(super) fn slice_transpose(cx: &mut Backward, sizes: &[usize]) -> Result<()> {
    let (t, starts, total) = (cx.cotangent(), cx.constants(1)?, cx.take(0));
    let (before, t) = (read(cx.b, total, &starts, sizes), cx.b.convert(t, cx.b.tensor(total).dtype));
    let after = cx.b.binary(BinaryOp::Add, before, t);
    let total = write(cx.b, total, after, &starts);
    cx.put(0, total);
    Ok(())
}

pub(super) fn slice_batch(cx: &mut Batch, sizes: &[usize]) -> Result<Values> {
    if !cx.mapped[1..].contains(&true) {
        return with_unmapped_starts(cx, Op::DynamicSlice { sizes: prefixed(cx.size, sizes) }, 1);
    }
    let (indices, dims) = start_vectors(cx, 1);
    let sizes = if cx.mapped[0] { prefixed(cx.size.min(1), sizes) } else { sizes.into() };
    Ok(cx.b.emit(gather(mapped_dims(&dims, cx.mapped[0], true), sizes), &[cx.x[0], indices]).into())
}

pub(super) fn update_transpose(cx: &mut Backward) -> Result<()> {
    let (t, starts, update) = (cx.cotangent(), cx.constants(2)?, cx.ty(1));
    cx.add(1, |b| read(b, t, &starts, &update.shape));
    cx.add(0, |b| {
        let zeros = b.full(update, 0.0);
        write(b, t, zeros, &starts)
    });
    Ok(())
}

pub(super) fn update_batch(cx: &mut Batch) -> Result<Values> {
    if !cx.mapped[2..].contains(&true) {
        return with_unmapped_starts(cx, Op::DynamicUpdateSlice, 2);
    }
    let [ty, update] = [0, 1].map(|operand| cx.source.tensor(cx.inst.operands[operand]));
    let (indices, dims) = start_vectors(cx, 2);
    let indices = clamped_starts(cx.b, indices, &mapped_dims(&dims, false, true), &ty.shape, &update.shape)?;
    let (operands, region) = ([cx.input(0), indices, cx.input(1)], cx.b.replacer(ty.dtype));
    Ok(cx.b.emit_with(scatter(mapped_dims(&dims, true, true), true), &operands, vec![region]))
}

pub(super) fn gather_transpose(cx: &mut Backward, dims: &IndexingDims, sizes: &[usize]) -> Result<()> {
    let (t, ty, indices) = (cx.cotangent(), cx.ty(0), cx.constant(1)?);
    // A gather clamps a window that is out of range, but a scatter would drop it.
    let (total, starts) = (cx.take(0), clamped_starts(cx.b, indices, dims, &ty.shape, sizes)?);
    let dtype = cx.b.tensor(total).dtype;
    let (operands, add) = ([total, starts, cx.b.convert(t, dtype)], cx.b.combiner(BinaryOp::Add, dtype));
    let total = cx.b.emit_with(scatter(dims.clone(), false), &operands, vec![add])[0];
    cx.put(0, total);
    Ok(())
}

pub(super) fn gather_batch(cx: &mut Batch, dims: &IndexingDims, sizes: &[usize]) -> Result<Values> {
    let sizes = match cx.mapped[..] {
        [true, true] => prefixed(cx.size.min(1), sizes),
        [true, false] => prefixed(cx.size, sizes),
        _ => sizes.into(),
    };
    Ok(cx.b.emit(gather(mapped_dims(dims, cx.mapped[0], cx.mapped[1]), sizes), &cx.x).into())
}
