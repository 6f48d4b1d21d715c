//! Reductions and scatters as loops that call their region for one element at a time, in the interpreter's order. That
//! serves any region, such as one with a branch or a loop of its own.

use crate::common::*;
use crate::ir::*;
use crate::machine::is_scalar_code;
use crate::passes::term::formula;

/// Expands a `reduce_window`. A `reduce` is one whose window has the whole of the reduced axes.
pub(super) fn windows(
    b: &mut Builder,
    window: &[WindowAxis],
    x: &[Value],
    combiner: &Region,
    types: &[TensorType],
) -> Result<Values> {
    let inits =
        types.iter().zip(&x[types.len()..]).map(|(ty, &init)| b.convert(init, ty.dtype)).collect_vec();
    let padded = |(&input, &init): (&Value, &Value)| {
        let input = b.convert(input, b.tensor(init).dtype);
        b.pad(input, init, window.iter().map(WindowAxis::padding).collect())
    };
    let inputs = x.iter().zip(&inits).map(padded).collect_vec();
    let shape = Dims::from(b.shape(inputs[0]));
    let places = |(axis, extent): (&WindowAxis, &usize)| {
        [(extent - (axis.size - 1) * axis.window_dilation).div_ceil(axis.stride), axis.stride]
    };
    let places = window.iter().zip(&shape).map(places).collect_vec();
    let taps = window.iter().map(|axis| [axis.size, axis.window_dilation]).collect_vec();

    let (count, length) = (types[0].len(), taps.iter().map(|tap| tap[0]).product());
    let zeros = types.iter().map(|ty| b.full(&TensorType::new(ty.dtype, &[count]), 0.0)).collect_vec();
    let flat = inputs.iter().map(|&input| b.reshape(input, &[b.tensor(input).len()])).collect_vec();
    let captures = [inits, flat, combiner.captures.clone()].concat();
    let results = repeat(b, count, &zeros, &captures, |b, target, results, captures| {
        let (inits, rest) = captures.split_at(types.len());
        let corner = position(b, target, &places, &shape);
        let totals = repeat(b, length, inits, &[&[corner], rest].concat(), |b, tap, totals, captures| {
            let (offset, (inputs, own)) =
                (position(b, tap, &taps, &shape), captures[1..].split_at(types.len()));
            let source = b.binary(BinaryOp::Add, captures[0], offset);
            let elements = inputs.iter().map(|&input| read_row(b, input, source)).collect_vec();
            Ok(b.inline(&combiner.body, &[totals, &elements, own].concat()))
        })?;
        Ok(results.iter().zip(totals).map(|(&all, total)| write_row(b, all, target, total)).collect())
    })?;
    Ok(results.into_iter().map(|result| b.reshape(result, &types[0].shape)).collect())
}

/// Returns the row-major position in `shape` of the point with this `number` on a grid, which has a count of points and a
/// step for each axis.
fn position(b: &mut Builder, number: Value, grid: &[[usize; 2]], shape: &[usize]) -> Value {
    formula(b, [number], |[number]| {
        let mut rest = number.converted(DType::I64);
        let (mut position, mut stride) = (rest.constant(0.0), 1);
        for (&[count, step], extent) in grid.iter().zip(shape).rev() {
            if count > 1 {
                position = position + rest.with(BinaryOp::Rem, count as f64) * (step * stride) as f64;
                rest = rest / count as f64;
            }
            stride *= extent;
        }
        position
    })
}

/// Returns the indices as `i64`, with an axis for the components of each even if there is only one.
pub(in crate::passes) fn with_vector_axis(b: &mut Builder, mut indices: Value, dims: &IndexingDims) -> Value {
    let TensorType { dtype, mut shape } = b.tensor(indices).clone();
    if dtype == DType::U64 {
        let beyond_any_array = b.full_like(indices, 2f64.powi(62));
        indices = b.binary(BinaryOp::Min, indices, beyond_any_array);
    }
    shape.extend((dims.index_vector_dim == shape.len()).then_some(1));
    let wide = b.convert(indices, DType::I64);
    b.reshape(wide, &shape)
}

pub(in crate::passes) fn clamp(b: &mut Builder, start: Value, last: usize) -> Value {
    let [first, last] = [0, last].map(|bound| b.full_like(start, bound as f64));
    b.emit(Op::Clamp, &[first, start, last])
}

/// Views each input as a matrix, whose rows are the last axes that every window covers whole. The matrix gets a spare
/// row, to which the windows that do not fit are sent.
pub(in crate::passes) fn scatter_rows(
    b: &mut Builder,
    dims: &IndexingDims,
    x: &[Value],
    combiner: &Region,
    types: &[TensorType],
) -> Result<Values> {
    let (inputs, indices, updates) = (&x[..types.len()], x[types.len()], &x[types.len() + 1..]);
    let (shape, update_shape) = (&types[0].shape, Dims::from(b.shape(updates[0])));
    let sizes = dims.window_sizes(shape.len(), &update_shape);
    let is_cut = |axis: &usize| sizes[*axis] != shape[*axis] || dims.operand_batching_dims.contains(axis);
    let leading = (0..shape.len()).rfind(is_cut).map_or(0, |axis| axis + 1);
    let [height, width] = [&shape[..leading], &shape[leading..]].map(|it| it.iter().product::<usize>());

    let rows = target_rows(b, dims, indices, shape, &sizes, leading);
    let (count, mut matrices, mut lines) = (b.shape(rows)[0], Values::new(), Values::new());
    let windows_last = (0..update_shape.len()).filter(|axis| !dims.window_dims.contains(axis));
    let windows_last: Dims = windows_last.chain(dims.window_dims.iter().copied()).collect();
    for ((&input, &update), ty) in inputs.iter().zip(updates).zip(types) {
        let [input, update] = [input, update].map(|it| b.convert(it, ty.dtype));
        let (matrix, update) = (b.reshape(input, &[height, width]), b.transpose(update, &windows_last));
        matrices.push(
            b.pad_with_zeros(matrix, vec![Padding { high: 1, ..Padding::default() }, Padding::default()]),
        );
        lines.push(b.reshape(update, &[count, width]));
    }
    let scattered = if let (&[matrix], &[lines], []) = (&matrices[..], &lines[..], &combiner.captures[..])
        && is_scalar_code(&combiner.body)
    {
        let op = Op::Scatter {
            dims: IndexingDims::rows(2).into(),
            indices_are_sorted: false,
            unique_indices: false,
        };
        // IREE fails to narrow a single index by itself.
        let rows = b.convert(rows, if i32::try_from(height).is_ok() { DType::I32 } else { DType::I64 });
        let rows = b.reshape(rows, &[count, 1]);
        b.emit_with(op, &[matrix, rows, lines], vec![combiner.clone()])
    } else {
        element_by_element(b, &matrices, rows, &lines, combiner)?
    };
    let restored = |matrix| {
        let matrix = b.slice_axis(matrix, 0, 0..height);
        b.reshape(matrix, shape)
    };
    Ok(scattered.into_iter().map(restored).collect())
}

/// Returns the row that each row of each window goes to, in the order of the windows. A row is an element of the
/// `leading` axes of `shape`.
fn target_rows(
    b: &mut Builder,
    dims: &IndexingDims,
    indices: Value,
    shape: &[usize],
    sizes: &[usize],
    leading: usize,
) -> Value {
    let (indices, vector_axis) = (with_vector_axis(b, indices, dims), dims.index_vector_dim);
    let mut batch = Dims::from(b.shape(indices));
    batch.remove(vector_axis);
    let (batch_axes, ty) =
        ((0..batch.len()).collect_vec(), TensorType::new(DType::I64, &[&batch, &sizes[..leading]].concat()));
    let (mut rows, mut fits) = (b.full(&ty, 0.0), b.full(&ty.with_dtype(DType::Bool), 1.0));
    for axis in 0..shape.len() {
        let mut start = b.full(&ty, 0.0);
        if let Some(component) = dims.index_map.iter().position(|&it| it == axis) {
            let given = b.slice_axis(indices, vector_axis, component..component + 1);
            let given = b.reshape(given, &batch);
            let given = b.broadcast(given, &ty.shape, &batch_axes);
            start = clamp(b, given, shape[axis] - sizes[axis]);
            let is_inside = b.compare(Direction::Eq, start, given);
            fits = b.binary(BinaryOp::And, fits, is_inside);
        } else if let Some(pair) = dims.operand_batching_dims.iter().position(|&it| it == axis) {
            let along = dims.indices_batching_dims[pair];
            start = b.iota(ty.clone(), along - usize::from(along > vector_axis));
        }
        if axis < leading {
            let (extent, offset) = (b.full(&ty, shape[axis] as f64), b.iota(ty.clone(), batch.len() + axis));
            rows = formula(b, [rows, extent, start, offset], |[rows, extent, start, offset]| {
                rows * extent + start + offset
            });
        }
    }
    let spare = b.full(&ty, shape[..leading].iter().product::<usize>() as f64);
    let rows = b.select(fits, rows, spare);
    b.reshape(rows, &[ty.len()])
}

/// A scatter that every consumer takes has one input, and a region of scalar ops that captures nothing. Any other becomes a loop.
fn element_by_element(
    b: &mut Builder,
    matrices: &[Value],
    rows: Value,
    lines: &[Value],
    combiner: &Region,
) -> Result<Values> {
    let (count, width) = (b.tensor(lines[0]).len(), b.shape(lines[0])[1]);
    let ty = b.tensor(lines[0]).with_dtype(DType::I64);
    let (rows, columns) = (b.broadcast(rows, &ty.shape, &[0]), b.iota(ty, 1));
    let places = formula(b, [rows, columns], |[rows, columns]| rows * width as f64 + columns);
    let mut flat = |all: &[Value]| all.iter().map(|&it| b.reshape(it, &[b.tensor(it).len()])).collect_vec();
    let (carry, captures) =
        (flat(matrices), [flat(&[places]), flat(lines), combiner.captures.clone()].concat());
    let updated = repeat(b, count, &carry, &captures, |b, index, carry, captures| {
        let (place, (lines, captures)) =
            (read_row(b, captures[0], index), captures[1..].split_at(carry.len()));
        let old = carry.iter().map(|&all| read_row(b, all, place)).collect_vec();
        let new = lines.iter().map(|&all| read_row(b, all, index)).collect_vec();
        let combined = b.inline(&combiner.body, &[&old, &new, captures].concat());
        Ok(carry.iter().zip(combined).map(|(&all, element)| write_row(b, all, place, element)).collect())
    })?;
    Ok(updated
        .into_iter()
        .zip(matrices)
        .map(|(flat, &like)| b.reshape(flat, &Dims::from(b.shape(like))))
        .collect())
}
