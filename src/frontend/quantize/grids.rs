//! Chooses the integers and the scales that stand for a weight, and writes the ops that decode them.

use std::sync::LazyLock;

use num_integer::gcd;
use tracelo_runtime::error::printable;

use super::Weight;
use super::report::{QuantizeReport, QuantizedLayer, relative_error};
use crate::KeepDims;
use crate::frontend::common::*;
use crate::frontend::ops::linalg;
use crate::frontend::{Jit, Slice, concatenate, eye, fori_loop, jit, lax, ones, stack, where_};
use crate::ir::*;

/// This many weights of 4 bits share a scale and an offset. Each of those is a byte, times a float that up to as many groups share.
const GROUP: usize = 16;
/// A layer's error is measured on at most this many of its samples' rows.
const MEASURED_ROWS: usize = 512;
/// The highest value of 4 bits.
const TOP: i32 = 15;
/// This share of the inputs' mean square is added along each direction, so that none that the samples miss is taken to be free.
const DAMPING: f64 = 0.03;

/// The arrays that stand for `[layers, rows, depth]` weights.
///
/// In 8 bits, those are the `i8` values and `f32[layers, rows]` scales. In 4 bits, `u8[layers, rows, runs, groups, 8]` has the two halves of a group in the
/// low and the high bits of its bytes, and the scales and then the offsets each have `i8[layers, rows, runs, groups]` and a float for each run.
pub(super) struct Quantized(Vec<Literal>);

/// Takes a matrix and perhaps the rows that it multiplies. Gives the parts that stand for it, and then what they decode to.
type Rounding = fn((Array, Option<Array>)) -> Vec<Array>;
type Compiled = Jit<Rounding, (Array, Option<Array>), Vec<Array>>;

impl Quantized {
    /// Returns `None` for a weight that is not finite. `rows` gives the samples of a layer.
    pub(super) fn of(
        Weight { matrices, location, .. }: &Weight,
        bits: usize,
        rows: impl Fn(usize) -> Option<[Array; 2]>,
        report: &mut QuantizeReport,
    ) -> Result<Option<Self>> {
        static ROUNDINGS: LazyLock<[Compiled; 2]> =
            LazyLock::new(|| [in_bytes as Rounding, in_nibbles].map(|it| jit(it)));
        let (shape @ [layers, _, depth], ty) = (matrices.shape(), matrices.literal.ty());
        let all =
            Array::from_tensor(matrices.literal.to_tensor()?).transpose(&matrices.order()[..]).reshape(shape);
        if !all.is_finite().all(..).item::<bool>()? {
            return Ok(None);
        }
        let (bits, mut parts) = (if depth.is_multiple_of(GROUP) { bits } else { 8 }, Vec::new());
        for layer in 0..layers {
            let (matrix, rows) = (all.get(layer).astype(DType::F32), rows(layer));
            let inputs = rows.as_ref().filter(|_| bits == 4).map(|it| it[0].clone());
            let mut own = ROUNDINGS[usize::from(bits == 4)].call((matrix.clone(), inputs))?;
            let decoded = own.pop().expect("the decoded weights come last");
            let some = |all: &Array| all.get(Slice::from(..).step(all.shape()[0].div_ceil(MEASURED_ROWS)));
            let error = match rows.as_ref().map(|both| both.each_ref().map(some)) {
                Some([exact, rounded]) => {
                    relative_error(&rounded.matmul(&decoded.t()), &exact.matmul(&matrix.t()))?
                }
                None => relative_error(&decoded, &matrix)?,
            };
            let (weights, place) =
                (ty.to_string(), location.op_name().map_or_else(|| location.to_string(), printable));
            report.layers.push(QuantizedLayer {
                weights,
                layer: matrices.is_stacked.then_some(layer),
                place,
                bits,
                error,
                is_sampled: rows.is_some(),
            });
            parts.push(own);
        }
        let part = |number: usize| {
            let stacked = stack(parts.iter().map(|it| &it[number]), 0);
            let is_half = bits == 4
                && stacked.dtype().is_float()
                && stacked.astype(DType::F16).equal(&stacked).all(..).item::<bool>()?;
            let literal =
                Literal::from(if is_half { stacked.astype(DType::F16) } else { stacked }.into_tensor()?);
            report.quantized_bytes += literal.ty().bytes();
            Ok::<_, Error>(literal)
        };
        let literals: Vec<Literal> = (0..parts[0].len()).map(part).try_collect()?;
        report.original_bytes += ty.bytes();
        Ok(Some(Self(literals)))
    }

    /// Emits the weights as `f32`, in their order but in any shape.
    pub(super) fn emit(&self, b: &mut Builder) -> Value {
        let floats = |b: &mut Builder, literal: &Literal| {
            let constant = b.constant(literal.clone());
            b.convert(constant, DType::F32)
        };
        // The second operand has the leading axes of the first.
        let with = |b: &mut Builder, op: BinaryOp, x: Value, shared: Value| {
            let (shape, axes) = (Dims::from(b.shape(x)), (0..b.shape(shared).len()).collect_vec());
            let spread = b.broadcast(shared, &shape, &axes);
            b.binary(op, x, spread)
        };
        let scaled = |b: &mut Builder, parts: &[Literal]| {
            let [bytes, scales] = [0, 1].map(|at| floats(b, &parts[at]));
            with(b, BinaryOp::Mul, bytes, scales)
        };
        if self.0.len() == 2 {
            return scaled(b, &self.0);
        }
        let (pairs, scales, offsets) =
            (b.constant(self.0[0].clone()), scaled(b, &self.0[1..]), scaled(b, &self.0[3..]));
        // XLA folds a constant's bit cast to 4 bits wrongly, so the halves are masked out.
        let halves = [(BinaryOp::And, 15.0), (BinaryOp::ShiftRightLogical, 4.0)].map(|(op, number)| {
            let number = b.full_like(pairs, number);
            b.binary(op, pairs, number)
        });
        let values = b.concatenate(&halves, 4);
        let values = b.convert(values, DType::F32);
        let values = with(b, BinaryOp::Mul, values, scales);
        with(b, BinaryOp::Add, values, offsets)
    }
}

/// Divides, but gives zero for a divisor of zero.
fn ratio(x: &Array, divisor: &Array) -> Array {
    where_(divisor.not_equal(0), x / divisor, 0)
}

fn in_bytes((matrix, _): (Array, Option<Array>)) -> Vec<Array> {
    let scales = matrix.abs().max(KeepDims(1)) / 127;
    let values = ratio(&matrix, &scales).round().clip(-127, 127);
    vec![values.astype(DType::I8), scales.squeeze(1), values * scales]
}

fn nearest(weights: &Array, scales: &Array, offsets: &Array) -> Array {
    ratio(&(weights - offsets), scales).round().clip(0, TOP)
}

fn in_nibbles((matrix, inputs): (Array, Option<Array>)) -> Vec<Array> {
    let [rows, depth] = [0, 1].map(|axis| matrix.shape()[axis]);
    let run = gcd(depth / GROUP, GROUP);
    let shape = [rows, depth / GROUP / run, run, GROUP];
    let moments = inputs.map(|inputs| {
        let inputs = where_(inputs.is_finite(), &inputs, 0);
        let inputs = ratio(&inputs, &inputs.abs().max(..));
        let moments = inputs.t().matmul(&inputs);
        ratio(&moments, &moments.diagonal().mean(0)) + eye(depth, DType::F32) * DAMPING
    });
    let importance = moments.as_ref().map_or(ones(depth, DType::F32), Array::diagonal).reshape(&shape[1..]);
    let [(scale_bytes, scale_floats), (offset_bytes, offset_floats)] =
        fitted(&matrix.reshape(shape), &importance).map(in_two_levels);
    // A scale of zero would leave a group only its offset.
    let scale_bytes = scale_bytes.maximum(1);
    let [scales, offsets] =
        [(&scale_bytes, &scale_floats), (&offset_bytes, &offset_floats)].map(|(bytes, floats)| {
            (bytes * floats.expand_dims(-1)).expand_dims(-1).broadcast_to(shape).reshape([rows, depth])
        });
    let values = match &moments {
        Some(moments) => compensated(&matrix, &scales, &offsets, moments),
        None => nearest(&matrix, &scales, &offsets),
    };
    let [low, high] = values.astype(DType::U8).reshape(shape).split(-1);
    let [scale_bytes, offset_bytes] = [scale_bytes, offset_bytes].map(|it| it.astype(DType::I8));
    vec![low | high << 4, scale_bytes, scale_floats, offset_bytes, offset_floats, values * scales + offsets]
}

/// Returns a scale and an offset for each group along the last axis. They start from its range, and are then fitted by least squares to
/// the values that they give.
fn fitted(groups: &Array, importance: &Array) -> [Array; 2] {
    // Each group is first moved between 0 and 1, so that no square overflows or vanishes.
    let (least, mean) = (groups.min(KeepDims(-1)), |x: Array| {
        (x * importance).sum(KeepDims(-1)) / importance.sum(KeepDims(-1))
    });
    let width = groups.max(KeepDims(-1)) - &least;
    let groups = ratio(&(groups - &least), &width);
    let (mut scales, mut offsets) = (width.ones_like() / TOP, width.zeros_like());
    for _ in 0..3 {
        let values = nearest(&groups, &scales, &offsets);
        let (middle, centre) = (mean(values.clone()), mean(groups.clone()));
        let spread = values - &middle;
        scales = ratio(&mean(&spread * (&groups - &centre)), &mean(spread.square()));
        offsets = centre - &scales * middle;
    }
    [scales * &width, offsets * width + least].map(|it| it.squeeze(-1))
}

/// Returns the whole numbers of a byte, and the float that each run along the last axis multiplies them by. That is an `f16`,
/// unless some are too large or too small for one.
fn in_two_levels(factors: Array) -> (Array, Array) {
    let floats = factors.abs().max(-1) / 127;
    let halves = floats.astype(DType::F16).astype(DType::F32);
    let floats = where_((&halves - &floats).abs().le(&floats / 256).all(..), halves, floats);
    (ratio(&factors, &floats.expand_dims(-1)).round().clip(-127, 127), floats)
}

/// Rounds the weights of one input after another, and moves each so that it makes up for the errors of those before, as far as the
/// inputs' second `moments` allow. This is the method of GPTQ (Frantar and others, 2022). The largest inputs go first.
fn compensated(matrix: &Array, scales: &Array, offsets: &Array, moments: &Array) -> Array {
    let (order, depth) = (moments.diagonal().argsort(0), moments.shape()[0]);
    let [weights, scales, offsets] = [matrix, scales, offsets].map(|it| it.t().take(&order, 0));
    // The products' squared error is the sum of the squares of `factor.t() @ errors`, whose row `k` has only errors from `k` on.
    let factor = linalg::cholesky(&moments.take(&order, 0).take(&order, 1).astype(DType::F64));
    let pulls = (&factor / factor.diagonal()).t().astype(DType::F32);
    let (values, _) = fori_loop(
        0,
        depth / GROUP,
        (weights.zeros_like(), weights.zeros_like()),
        |step, (values, errors)| {
            let first = -(step * GROUP) + (depth - GROUP);
            let [weights, scales, offsets, pulls] = [&weights, &scales, &offsets, &pulls]
                .map(|it| lax::dynamic_slice_in_dim(it, &first, GROUP, 0));
            let (mut targets, near) =
                (&weights + pulls.matmul(&errors), lax::dynamic_slice_in_dim(&pulls, &first, GROUP, 1));
            let (mut own_values, mut own_errors) = (Vec::new(), Vec::new());
            for k in (0..GROUP).rev() {
                let [target, weight, scale, offset] =
                    [&targets, &weights, &scales, &offsets].map(|it| it.get(k..k + 1));
                let value = nearest(&target, &scale, &offset);
                let error = lax::optimization_barrier(&(weight - (&value * scale + offset)));
                targets += near.get((.., k..k + 1)) * &error;
                own_values.insert(0, value);
                own_errors.insert(0, error);
            }
            let put = |all: &Array, own: Vec<Array>| {
                lax::dynamic_update_slice_in_dim(all, &concatenate(own, 0), &first, 0)
            };
            (put(&values, own_values), put(&errors, own_errors))
        },
    );
    values.take(&order.argsort(0), 0).t()
}
