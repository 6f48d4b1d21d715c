//! Spells a 3 × 3 convolution as Winograd's two transforms around a batch of products, where that is less work.
//!
//! It is a [loose](super::LOOSE) pass. Each result is interpolated from its whole tile, so it takes on the rounding
//! errors, infinities and NaNs of pixels outside its own window.

use super::walk::rewrite_bodies;
use crate::common::*;
use crate::ir::*;
use crate::thresholds::Thresholds;
use tracelo_runtime::execute::routines::{FEWEST_FEATURES, WinogradSide, WinogradTile, WinogradTransform};

/// What transforming and packing a weight that is not fixed costs, in multiply-adds.
const PREPARING: usize = 64;

pub(super) fn run(program: &Program, thresholds: &Thresholds) -> Result<Program> {
    if program.find(|inst| matches!(inst.op, Op::Convolution(_))).is_none() {
        return Ok(program.clone());
    }
    rewrite_bodies(program, |body| {
        let fixed = Fixed::of(body, []);
        body.rewrite(|out, rewriter, inst| {
            let Op::Convolution(conv) = &inst.op else { return Ok(None) };
            let ([input, kernel], result) = ([0, 1].map(|it| inst.operands[it]), body.shape(inst.result()));
            let tile = is_suited(body, conv, inst)
                .then(|| cheapest(body.shape(input)[3], result, fixed.is_weight(kernel), thresholds))
                .flatten();
            let spell = |tile| spelled(out, conv, tile, rewriter.get(input), rewriter.get(kernel), result);
            Ok(tile.map(spell).map(|result| [result][..].into()))
        })
    })
}

fn is_suited(body: &Body, conv: &Convolution, inst: &Inst) -> bool {
    let is_plain = |axis: &WindowAxis| {
        *axis
            == WindowAxis {
                low: axis.low,
                high: axis.high,
                reversed: axis.reversed,
                ..WindowAxis::of_size(3)
            }
            && [axis.low, axis.high].iter().all(|edge| (0..=2).contains(edge))
    };
    let is_image = |value: Value| {
        let ty = body.tensor(value);
        matches!(ty.shape[..], [1..=usize::MAX, 1..=0xffff, 1..=0xffff, FEWEST_FEATURES..=usize::MAX])
    };
    conv.window.iter().all(is_plain)
        && [&conv.input, &conv.output].iter().all(|layout| **layout == ConvLayout::features_last(4))
        && conv.feature_group_count * conv.batch_group_count == 1
        && !conv.precision.contains(&Precision::Highest)
        && inst.operands.iter().chain(&inst.results).all(|&value| body.tensor(value).dtype == DType::F32)
        && is_image(inst.operands[0])
        && is_image(inst.result())
}

/// The tile that costs least, unless the plain convolution is nearly as cheap.
fn cheapest(
    inputs: usize,
    result: &[usize],
    is_fixed: bool,
    thresholds: &Thresholds,
) -> Option<WinogradTile> {
    let &Thresholds { winograd_transform_cost, winograd_fetch_cost, winograd_holding_cost, .. } = thresholds;
    let cost = |side: usize, points: usize, preparing: usize, transforming: usize| {
        let rows = result[0] * result[1].div_ceil(side) * result[2].div_ceil(side);
        let for_each_weight =
            rows.max(winograd_fetch_cost) + winograd_holding_cost + if is_fixed { 0 } else { preparing };
        let products = inputs as f64 * result[3] as f64 * for_each_weight as f64;
        points as f64 * (products + rows as f64 * ((inputs + result[3]) * transforming) as f64)
    };
    let tiles = [WinogradTile::Two, WinogradTile::Four]
        .map(|tile| (tile, cost(tile as usize, tile.window().pow(2), PREPARING, winograd_transform_cost)));
    let (tile, least) = tiles.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    (least < 0.8 * cost(1, 9, PREPARING / 4, 0)).then_some(tile)
}

fn spelled(
    b: &mut Builder,
    conv: &Convolution,
    tile: WinogradTile,
    input: Value,
    mut kernel: Value,
    result: &[usize],
) -> Value {
    let image = |shape: &[usize]| shape.try_into().expect("it has four axes");
    let tiles = [1, 2].map(|axis| result[axis].div_ceil(tile as usize));
    let before = [0, 1].map(|axis| conv.window[axis].low as usize);
    let forward =
        WinogradTransform { side: WinogradSide::Input, tile, image: image(b.shape(input)), tiles, before };
    let back =
        WinogradTransform { side: WinogradSide::Output, image: image(result), before: [0; 2], ..forward };
    let dot = |b: &mut Builder, contracting: [usize; 2], batching: [&[usize]; 2], operands: [Value; 2]| {
        let dot = Dot::new(contracting.map(|axis| [axis][..].into()), batching.map(Dims::from), DType::F32);
        b.emit(Op::DotGeneral(dot.into()), &operands)
    };

    let reversed = conv.kernel.spatial.iter().zip(&conv.window).filter(|it| it.1.reversed);
    if let dimensions @ [_, ..] = &reversed.map(|it| *it.0).collect_vec()[..] {
        kernel = b.emit(Op::Reverse { dimensions: dimensions.into() }, &[kernel]);
    }
    kernel =
        b.transpose(kernel, &[&conv.kernel.spatial, &[conv.kernel.feature, conv.kernel.batch][..]].concat());
    let (matrix, taps) =
        (b.constant(winograd_kernel_matrix(tile)), b.reshape(kernel, &[9, forward.image[3], result[3]]));
    let weights = dot(b, [1, 0], [&[], &[]], [matrix, taps]);
    let (weights, points) = (b.barrier(weights), forward.emit(b, input));
    let products = dot(b, [2, 1], [&[0], &[0]], [points, weights]);
    back.emit(b, products)
}
