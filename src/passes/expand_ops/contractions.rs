//! Matrix products and convolutions, in the types and layouts that the product kernels take.

use super::phases::by_phases;
use super::tap_products::{by_tap_products, has_tap_products};
use crate::common::*;
use crate::interpret::accumulator;
use crate::ir::*;
use crate::machine::{DEEPEST_FOR_KERNELS, MachineModel, product_arithmetic};
use tracelo_runtime::execute::routines::{FEWEST_FEATURES, TILE_ROWS};

pub(super) fn dot(b: &mut Builder, dot: &Dot, lhs: Value, rhs: Value, machine: &MachineModel) -> Value {
    let rows: usize = dot.lhs_free(b.tensor(lhs).rank()).iter().map(|&axis| b.shape(lhs)[axis]).product();
    let depth: usize = dot.rhs_contracting.iter().map(|&axis| b.shape(rhs)[axis]).product();
    if depth == 1 {
        return in_one_type(b, lhs, rhs, dot.dtype, &|b, lhs, rhs, _| outer_product(b, dot, lhs, rhs));
    }
    let is_thin = rows == 1 || b.tensor(rhs).len() == depth;
    let product = |b: &mut Builder, lhs, rhs, dtype| {
        let (dot, rhs) =
            along_vectors(b, dot, [lhs, rhs], [rows, depth], machine).unwrap_or((dot.clone(), rhs));
        let pairs = dot.lhs_contracting.iter().zip(&dot.rhs_contracting);
        // A thin product becomes generated code, which takes a long sum in a tree by itself.
        let axes = pairs.map(|(&left, &right)| [left, right]).filter(|_| !is_thin).collect_vec();
        in_halves(b, &Op::DotGeneral(Dot { dtype, ..dot }.into()), [lhs, rhs], &axes, depth, machine)
    };
    let operands = [lhs, rhs].map(|operand| b.tensor(operand).dtype);
    // The sum's magnitude is at most 2 to this power, which it reaches if every element is the most negative one.
    let bits =
        operands.iter().map(|dtype| dtype.bits() - usize::from(dtype.kind() == Kind::Signed)).sum::<usize>()
            + depth.next_power_of_two().ilog2() as usize;
    // Sums wrap, so `i32` has the low bits of any of them.
    let is_narrow = operands.iter().all(|&it| it.bits() < 32 && product_arithmetic(it, DType::I32).is_some());
    if is_narrow && dot.dtype.is_integer() && ((8..=32).contains(&dot.dtype.bits()) || bits < 31) {
        let sum = in_one_type(b, lhs, rhs, DType::I32, &product);
        return b.convert(sum, dot.dtype);
    }
    // Floats hold sums of wider integers' products exactly, and have the fast kernels.
    let is_matrix = rows >= 8 && b.tensor(rhs).len() / depth >= 8 && depth >= 8;
    let is_integer = |dtype: &DType| dtype.is_integer() && dtype.bits() >= 8;
    if is_matrix && bits <= 53 && operands.iter().chain([&dot.dtype]).all(is_integer) {
        let (float, integer) = if bits <= 24 { (DType::F32, DType::I32) } else { (DType::F64, DType::I64) };
        let exact = in_one_type(b, lhs, rhs, float, &product);
        let exact = b.convert(exact, integer);
        return b.convert(exact, dot.dtype);
    }
    in_one_type(b, lhs, rhs, dot.dtype, &product)
}

/// If every row of a product in generated code reads the right operand again, stores that so that whole vectors of it can be
/// loaded. Those run along its columns, or along the contracted axes if it has too few. Returns the new product and operand.
fn along_vectors(
    b: &mut Builder,
    dot: &Dot,
    [lhs, rhs]: [Value; 2],
    [rows, depth]: [usize; 2],
    machine: &MachineModel,
) -> Option<(Dot, Value)> {
    let (ty, free) = (b.tensor(rhs), dot.rhs_free(b.tensor(rhs).rank()));
    let columns: usize = free.iter().map(|&axis| ty.shape[axis]).product();
    if rows < machine.rereads
        || columns < 2
        || machine.is_for_matrix_routine([rows, depth, columns], ty.dtype)
    {
        return None;
    }
    let has_dense_rows = dense_axis(b, lhs).is_some_and(|axis| dot.lhs_contracting.contains(&axis));
    let (outer, inner) = match columns >= machine.product_columns {
        true => (&dot.rhs_contracting, &free),
        false if has_dense_rows && depth >= 2 * machine.long_axis => (&free, &dot.rhs_contracting),
        false => return None,
    };
    if dense_axis(b, rhs).is_some_and(|axis| inner.contains(&axis) || dot.rhs_batching.contains(&axis)) {
        return None;
    }
    let order = [&dot.rhs_batching[..], outer, inner].concat();
    let ordered = b.transpose(rhs, &order);
    let [rhs_batching, rhs_contracting] =
        [&dot.rhs_batching, &dot.rhs_contracting].map(|axes| permuted(&argsort(&order), axes));
    Some((Dot { rhs_batching, rhs_contracting, ..dot.clone() }, b.barrier(ordered)))
}

/// Returns the axis along which the elements of `x` are neighbours in memory, as far as the op that makes it tells.
fn dense_axis(b: &Builder, x: Value) -> Option<usize> {
    match b.definition(x).map(|inst| (&inst.op, inst.operands.first())) {
        Some((Op::Unary(UnaryOp::Real | UnaryOp::Imag), _)) => None,
        Some((Op::Transpose { permutation }, Some(&source))) => {
            let dense = dense_axis(b, source)?;
            permutation.iter().position(|&axis| axis == dense)
        }
        _ => b.shape(x).iter().rposition(|&extent| extent > 1),
    }
}

/// Emits a product whose elements each sum `depth` terms. A product of floats that is too deep becomes the sum of two, each
/// over half of the longest of the contracted `axes`, which are given for both operands.
fn in_halves(
    b: &mut Builder,
    op: &Op,
    operands: [Value; 2],
    axes: &[[usize; 2]],
    depth: usize,
    machine: &MachineModel,
) -> Value {
    let is_too_deep = (machine.deepest_product + 1..=DEEPEST_FOR_KERNELS).contains(&depth)
        && b.tensor(operands[0]).dtype.is_float();
    let longest = axes.iter().map(|pair| (b.shape(operands[1])[pair[1]], pair)).max();
    let Some((extent, pair)) = longest.filter(|&(extent, _)| is_too_deep && extent > 1) else {
        return b.emit(op.clone(), &operands);
    };
    let [first, second] = [0..extent / 2, extent / 2..extent].map(|half| {
        let halves = [0, 1].map(|side| b.slice_axis(operands[side], pair[side], half.clone()));
        in_halves(b, op, halves, axes, depth / extent * half.len(), machine)
    });
    b.binary(BinaryOp::Add, first, second)
}

/// Writes a product with nothing to sum as elementwise ops that fuse with their neighbours.
fn outer_product(b: &mut Builder, dot: &Dot, lhs: Value, rhs: Value) -> Value {
    let extents =
        |operand: Value, axes: &[usize]| axes.iter().map(|&axis| b.shape(operand)[axis]).collect::<Dims>();
    let (left, right) = (dot.lhs_free(b.tensor(lhs).rank()), dot.rhs_free(b.tensor(rhs).rank()));
    let shape = [extents(lhs, &dot.lhs_batching), extents(lhs, &left), extents(rhs, &right)].concat();
    let mut broadcast = |operand: Value, [batching, free, contracting]: [&[usize]; 3], first_free: usize| {
        let axes: Dims = (0..batching.len()).chain(first_free..first_free + free.len()).collect();
        let ordered = b.transpose(operand, &[batching, free, contracting].concat());
        let squeezed = b.reshape(ordered, &axes.iter().map(|&axis| shape[axis]).collect::<Dims>());
        b.broadcast(squeezed, &shape, &axes)
    };
    let x = broadcast(lhs, [&dot.lhs_batching, &left, &dot.lhs_contracting], dot.lhs_batching.len());
    let y = broadcast(rhs, [&dot.rhs_batching, &right, &dot.rhs_contracting], shape.len() - right.len());
    // The sum starts from zero, which turns -0 into 0.
    let (product, zero) = (b.binary(BinaryOp::Mul, x, y), b.full_like(x, 0.0));
    b.binary(BinaryOp::Add, product, zero)
}

pub(super) fn convolution(
    b: &mut Builder,
    conv: &Convolution,
    operands @ [input, kernel]: [Value; 2],
    ty: &TensorType,
    machine: &MachineModel,
) -> Option<Value> {
    if b.tensor(input).len() == 0 {
        plain_convolution(b, conv, input, kernel, machine)
    } else if conv.window.iter().any(|axis| axis.base_dilation > 1) {
        by_phases(b, conv, operands, ty, machine)
    } else if has_tap_products(conv, b.tensor(kernel), machine) {
        Some(by_tap_products(b, conv, operands, machine))
    } else {
        plain_convolution(b, conv, input, kernel, machine)
    }
}

/// Leaves to the convolution only the padding that the kernels can skip as they read.
pub(super) fn plain_convolution(
    b: &mut Builder,
    conv: &Convolution,
    mut input: Value,
    kernel: Value,
    machine: &MachineModel,
) -> Option<Value> {
    let (mut conv, rank) = (conv.clone(), b.tensor(input).rank());
    let skips_borders = conv.input.feature == rank - 1
        && conv.output.feature == rank - 1
        && conv.window.len() <= 3
        && conv.window.iter().all(|axis| axis.base_dilation == 1)
        && match conv.is_depthwise(b.shape(kernel)) {
            true => conv.feature_group_count >= FEWEST_FEATURES,
            false => {
                b.shape(kernel)[conv.kernel.feature] >= machine.bordered_features
                    && !is_mostly_border(&conv, b.shape(input), machine)
            }
        };
    if skips_borders {
        input = without_padding(b, &mut conv, input);
    } else {
        let mut padding = vec![Padding::default(); rank];
        for (&axis, window) in conv.input.spatial.iter().zip(&mut conv.window) {
            padding[axis] = window.padding();
            *window = WindowAxis { low: 0, high: 0, base_dilation: 1, ..*window };
        }
        let zero = b.scalar(b.tensor(input).dtype, 0.0);
        input = b.try_emit(Op::Pad(padding), &[input, zero], Vec::new()).ok()?[0];
    }
    let features = (conv.feature_group_count == 1).then_some([conv.input.feature, conv.kernel.feature]);
    let depth = b.tensor(kernel).len() / b.shape(kernel)[conv.kernel.batch];
    let convolve = |b: &mut Builder, input, kernel, dtype| {
        let op = Op::Convolution(Convolution { dtype, ..conv.clone() }.into());
        in_halves(b, &op, [input, kernel], features.as_slice(), depth, machine)
    };
    Some(in_one_type(b, input, kernel, conv.dtype, &convolve))
}

/// Whether padding the input copies less than the matrix routine would, which copies the whole window of each pixel in a strip
/// that crosses a border.
fn is_mostly_border(conv: &Convolution, input: &[usize], machine: &MachineModel) -> bool {
    let (Some(line), Some(&axis)) = (conv.window.last(), conv.input.spatial.last()) else { return false };
    let [taps, strides] = [|axis: &WindowAxis| axis.size, |axis: &WindowAxis| axis.stride]
        .map(|of| conv.window.iter().map(of).fold(1, usize::saturating_mul));
    let pixels = input[axis].div_ceil(line.stride).max(2 * TILE_ROWS);
    (line.low > 0 || line.high > 0)
        && taps.saturating_mul(input[conv.input.feature] / conv.feature_group_count) >= machine.padded_depth
        && taps / strides * 2 * TILE_ROWS / pixels >= machine.staged_copies
}

/// If `input` is another array with zeros around its pixels, returns that array and adds the zeros to the window's padding.
fn without_padding(b: &Builder, conv: &mut Convolution, input: Value) -> Value {
    let Some(Inst { op: Op::Pad(padding), operands, .. }) = b.definition(input) else { return input };
    let is_border = |(axis, it): (usize, &Padding)| match conv.input.spatial.contains(&axis) {
        true => it.interior == 0 && it.low >= 0 && it.high >= 0,
        false => *it == Padding::default(),
    };
    let is_zero = b.is_full_of(operands[1], 0.0);
    if !is_zero || b.tensor(operands[0]).len() == 0 || !padding.iter().enumerate().all(is_border) {
        return input;
    }
    for (&axis, window) in conv.input.spatial.iter().zip(&mut conv.window) {
        (window.low, window.high) = (window.low + padding[axis].low, window.high + padding[axis].high);
    }
    operands[0]
}

/// Emits a bilinear `product` so that its operands and result share a real type. Narrow floats are summed in `f32`.
fn in_one_type(
    b: &mut Builder,
    lhs: Value,
    rhs: Value,
    dtype: DType,
    product: &dyn Fn(&mut Builder, Value, Value, DType) -> Value,
) -> Value {
    let operand = b.tensor(lhs).dtype;
    let working = match (operand.kind(), dtype.kind()) {
        // The sum is converted to a narrower result, not each of its factors.
        (Kind::Float | Kind::Complex, _) | (_, Kind::Float | Kind::Complex) => accumulator(operand, dtype),
        (_, Kind::Bool) if operand != DType::Bool => DType::I64,
        // Sums wrap, so a byte has the low bits of a narrower integer's.
        _ if dtype.is_integer() && dtype.bits() < 8 => DType::I8,
        _ => dtype,
    };
    let (lhs, rhs) = (b.convert(lhs, working), b.convert(rhs, working));
    let result = if working.is_complex() {
        let [x, y] = [lhs, rhs].map(|z| [b.unary(UnaryOp::Real, z), b.unary(UnaryOp::Imag, z)]);
        let [ac, bd, ad, bc] =
            [(0, 0), (1, 1), (0, 1), (1, 0)].map(|(i, j)| product(b, x[i], y[j], working.real()));
        let (real, imaginary) = (b.binary(BinaryOp::Sub, ac, bd), b.binary(BinaryOp::Add, ad, bc));
        b.binary(BinaryOp::Complex, real, imaginary)
    } else {
        product(b, lhs, rhs, working)
    };
    b.convert(result, dtype)
}
