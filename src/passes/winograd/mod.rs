//! Computes a 3 × 3 convolution as Winograd's two transforms around a batch of products, where that is less work.
//!
//! ```mlir
//! %0 = convolution %x, %kernel    =>    %weights = dot_general %powers, %kernel
//!                                       %points = composite "tracelo.winograd_input" %x
//!                                       %products = dot_general %points, %weights
//!                                       %0 = composite "tracelo.winograd_output" %products
//! ```
//!
//! This is a [loose](super::Pass::is_loose) pass. Each result is interpolated from its whole tile, so it takes on the rounding
//! errors, infinities and NaNs of pixels outside its own window.

mod transforms;

pub(crate) use transforms::WinogradComposite;

use super::Context;
use super::constant_derived::ConstantDerived;
use super::walk::rewrite_bodies;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::{MachineModel, winograd_window};
use tracelo_runtime::execute::routines::{FEWEST_FEATURES, WinogradSide, WinogradTile, WinogradTransform};

pub(super) fn run(program: &Program, Context { machine, .. }: &Context) -> Result<Program> {
    let is_convolution = |inst: &Inst| matches!(inst.op, Op::Convolution(_));
    rewrite_bodies(program, is_convolution, |body| {
        let derived = ConstantDerived::of(body, []);
        body.rewrite(|out, rewriter, inst| {
            let Op::Convolution(conv) = &inst.op else { return Ok(None) };
            let ([input, kernel], result) = ([0, 1].map(|it| inst.operands[it]), body.shape(inst.result()));
            if !is_suited(body, conv, inst) {
                return Ok(None);
            }
            let Some(tile) = cheapest(body.shape(input)[3], result, derived.is_weight(kernel), machine)
            else {
                explain::declined(&inst.location, "the plain convolution is nearly as cheap");
                return Ok(None);
            };
            explain::applied(&inst.location, format_args!("computed in tiles of {0} x {0}", tile as usize));
            Ok(Some(in_tiles(out, conv, tile, rewriter.get(input), rewriter.get(kernel), result).into()))
        })
    })
}

fn is_suited(body: &Body, conv: &Convolution, inst: &Inst) -> bool {
    let is_plain = |axis: &WindowAxis| {
        (axis.size, axis.stride, axis.base_dilation, axis.window_dilation) == (3, 1, 1, 1)
            && [axis.low, axis.high].iter().all(|edge| (0..=2).contains(edge))
    };
    let is_image = |value: Value| {
        let ty = body.tensor(value);
        matches!(ty.shape[..], [1..=usize::MAX, 1..=0xffff, 1..=0xffff, FEWEST_FEATURES..=usize::MAX])
    };
    let is_features_last =
        [&conv.input, &conv.output].iter().all(|layout| **layout == ConvLayout::features_last(4));
    let is_f32 =
        inst.operands.iter().chain(&inst.results).all(|&value| body.tensor(value).dtype == DType::F32);
    let conditions = [
        (conv.window.iter().all(is_plain), "it is not 3 x 3 with a stride of 1"),
        (is_features_last, "it is not over two axes with its features innermost"),
        (conv.feature_group_count * conv.batch_group_count == 1, "it has groups"),
        (!conv.precision.contains(&Precision::Highest), "it asks for the highest precision"),
        (is_f32, "it is not in f32"),
        (is_image(inst.operands[0]) && is_image(inst.result()), "it has too few features or too many pixels"),
    ];
    explain::all_hold(&inst.location, inst.op.name(), conditions)
}

/// Returns the tile that costs least, unless the plain convolution is nearly as cheap.
fn cheapest(
    inputs: usize,
    result: &[usize],
    is_constant: bool,
    machine: &MachineModel,
) -> Option<WinogradTile> {
    let &MachineModel { winograd_fetch_cycles, winograd_holding_cycles, .. } = machine;
    let cost = |side: usize, points: usize, preparing: usize, transforming: usize| {
        let rows = result[0] * result[1].div_ceil(side) * result[2].div_ceil(side);
        let for_each_weight = rows.max(winograd_fetch_cycles)
            + winograd_holding_cycles
            + if is_constant { 0 } else { preparing };
        let products = inputs as f64 * result[3] as f64 * for_each_weight as f64;
        points as f64 * (products + rows as f64 * ((inputs + result[3]) * transforming) as f64)
    };
    let (preparing, transforming) = (machine.winograd_preparing_cycles, machine.winograd_transform_cycles);
    let tiles = [WinogradTile::Two, WinogradTile::Four]
        .map(|tile| (tile, cost(tile as usize, winograd_window(tile).pow(2), preparing, transforming)));
    let (tile, least) = tiles.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
    (least < 0.8 * cost(1, 9, preparing / 4, 0)).then_some(tile)
}

fn in_tiles(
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
    kernel = b.reverse(kernel, reversed.map(|it| *it.0).collect());
    kernel =
        b.transpose(kernel, &[&conv.kernel.spatial, &[conv.kernel.feature, conv.kernel.batch][..]].concat());
    let (matrix, taps) =
        (b.constant(transforms::kernel_matrix(tile)), b.reshape(kernel, &[9, forward.image[3], result[3]]));
    let weights = dot(b, [1, 0], [&[], &[]], [matrix, taps]);
    let (weights, points) = (b.barrier(weights), forward.emit(b, input));
    let products = dot(b, [2, 1], [&[0], &[0]], [points, weights]);
    back.emit(b, products)
}
