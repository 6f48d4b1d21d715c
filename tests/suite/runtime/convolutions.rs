//! Convolutions and pooling that are expanded into other ops, against the interpreter.

use tracelo::prelude::*;
use tracelo::{Module, Stage};

use super::{Choices, Seeded, agrees, for_all};

fn tensor(shape: &[usize]) -> String {
    format!("tensor<{}f32>", shape.iter().map(|extent| format!("{extent}x")).collect::<String>())
}

/// Puts the extents of the two named axes and then the spatial ones in a random order, and returns that with its spelling.
fn laid_out(choices: &mut Choices, names: [&str; 2], extents: &[usize]) -> (Vec<usize>, String) {
    let rank = extents.len();
    let order = match choices.below(3) {
        0 => (0..rank).collect(),
        1 => [0].into_iter().chain(2..rank).chain([1]).collect(),
        _ => choices.permutation(rank),
    };
    let name = |&axis: &usize| names.get(axis).map_or_else(|| (axis - 2).to_string(), ToString::to_string);
    (order.iter().map(|&axis| extents[axis]).collect(), order.iter().map(name).collect::<Vec<_>>().join(", "))
}

#[test]
fn every_window_of_a_dilated_input_gives_the_interpreters_result() {
    for_all(100, |choices| {
        let spatial = 1 + choices.below(3);
        let (inputs, features) = (choices.pick(&[1, 2, 9, 20]), choices.pick(&[1, 3, 8, 33]));
        let (groups, batch_groups) = choices.pick(&[(1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (16, 1)]);
        let (inputs, features) = if groups == 16 { (1, 1) } else { (inputs, features) };
        let (batch, all) = (1 + choices.below(2), features * groups * batch_groups);
        let mut shapes = [vec![batch * batch_groups, inputs * groups], vec![all, inputs], vec![batch, all]];
        let (mut strides, mut pads, mut holes, mut gaps, mut flips) =
            (vec![], vec![], vec![], vec![], vec![]);
        for _ in 0..spatial {
            let (extent, size) = (1 + choices.below(12 / spatial), 1 + choices.below(9 / spatial));
            let hole = 1 + choices.below(8 / spatial);
            let (stride, gap) = (choices.pick(&[1, 1, 1, 2, 3]), choices.pick(&[1, 1, 1, 2, 3]));
            let (dilated, span) = (((extent - 1) * hole + 1) as i64, ((size - 1) * gap + 1) as i64);
            let low = choices.below(span as usize + 4) as i64 - 2;
            let high = (choices.below(span as usize + 4) as i64 - 2).max(span - dilated - low);
            let results = (low + dilated + high - span) as usize / stride + 1;
            shapes.iter_mut().zip([extent, size, results]).for_each(|(shape, extent)| shape.push(extent));
            strides.push(stride);
            pads.push([low, high]);
            holes.push(hole);
            gaps.push(gap);
            flips.push(choices.below(3) == 0);
        }
        let [(input, from), (kernel, by), (result, to)] = [(["b", "f"], 0), (["o", "i"], 1), (["b", "f"], 2)]
            .map(|(names, at)| laid_out(choices, names, &shapes[at]));
        let [x, k, y] = [&input, &kernel, &result].map(|shape| tensor(shape));
        let text = format!(
            "func.func @main(%x: {x}, %k: {k}) -> {y} {{
               %0 = stablehlo.convolution(%x, %k) dim_numbers = [{from}]x[{by}]->[{to}],
                 window = {{stride = {strides:?}, pad = {pads:?}, lhs_dilate = {holes:?}, rhs_dilate = {gaps:?}, reverse = {flips:?}}}
                 {{batch_group_count = {batch_groups} : i64, feature_group_count = {groups} : i64}} : ({x}, {k}) -> {y}
               return %0 : {y}
             }}"
        );
        let module = Module::parse("convolution", &text).unwrap();
        agrees(&text, vec![choices.data.array(&input), choices.data.array(&kernel)], |x| module.call(&x));
    });
}

/// The window does not fill a whole number of strides, so padding it would multiply the infinity by zero.
#[test]
fn an_infinite_pixel_reaches_only_the_results_that_it_has_a_tap_for() {
    for (inputs, features) in [(1, 1), (16, 2), (4, 12), (4, 40)] {
        let pixels = (0..20 * inputs).map(|at| if at == 7 * inputs { f32::INFINITY } else { 1.0 }).collect();
        let conv = Conv::new()
            .layout("NWC", "WIO", "NWC")
            .input_dilation(3)
            .padding(Padding::Explicit(vec![(3, 3)]));
        let spread = jit(|x: Array| x.conv(&ones([4, inputs, features], DType::F32), &conv));
        let results = spread.call(Array::new([1, 20, inputs], pixels)).unwrap().to_vec::<f32>().unwrap();
        for (at, result) in results.iter().enumerate() {
            let is_reached = (21..25).contains(&(at / features));
            assert!(!result.is_nan() && result.is_infinite() == is_reached, "{result} at {at} of {features}");
        }
    }
}

#[test]
fn patches_that_do_not_overlap_are_spread_by_one_product() {
    let conv = Conv::new()
        .layout("NHWC", "HWIO", "NHWC")
        .input_dilation(16)
        .padding(Padding::Explicit(vec![(15, 15); 2]));
    let spread = jit(|(x, kernel): (Array, Array)| x.conv(&kernel, &conv));
    let inputs = (zeros([2, 8, 8, 64], DType::F32), zeros([16, 16, 64, 3], DType::F32));
    let plan = spread.compile(&inputs).unwrap().executable().dump(Stage::Plan).unwrap();
    assert!(plan.matches("convolution").count() == 1 && plan.contains("f32[2,8,8,768]"), "{plan}");
}

#[test]
fn depthwise_windows_slide_across_any_border() {
    for_all(30, |choices| {
        let (size, stride, features) =
            (choices.pick(&[3, 5, 7]), 1 + choices.below(2), choices.pick(&[16, 21, 48]));
        let (height, width) = (choices.pick(&[1, 3, size]), 14 + choices.below(20));
        let mut edges = |least: usize| [(); 2].map(|()| (least + choices.below(size + 2)) as i64 - 1).into();
        let padding: Vec<(i64, i64)> = vec![edges(1), edges(0)];
        let what = format!("{height} by {size} every {stride} of {width}, padded by {padding:?}");
        let conv = Conv::new().layout("NHWC", "HWIO", "NHWC").strides(stride).feature_groups(features);
        let conv = conv.padding(Padding::Explicit(padding));
        let inputs = vec![
            choices.data.array(&[2, 8, width, features]),
            choices.data.array(&[height, size, 1, features]),
        ];
        agrees(&what, inputs, |x| vec![x[0].conv(&x[1], &conv)]);
    });
}

#[test]
fn the_gradients_of_pooling_are_the_interpreters() {
    for_all(40, |choices| {
        let mut along = || {
            let size = 1 + choices.below(4);
            let stride = if choices.below(2) == 0 { size } else { 1 + choices.below(4) };
            (size + choices.below(20), size, stride, (choices.below(size) as i64, choices.below(size) as i64))
        };
        let (rows, columns) = (along(), along());
        let padding = Padding::Explicit(vec![(0, 0), (0, 0), rows.3, columns.3]);
        let pool = Pool::new([1, 1, rows.1, columns.1]).strides([1, 1, rows.2, columns.2]).padding(padding);
        // Few distinct values make many ties.
        let x = (Seeded(choices.data.bits()).array(&[2, 3, rows.0, columns.0]) * 3.0).floor();
        agrees(&format!("{rows:?} by {columns:?}"), vec![x], |x| {
            let of_maxima = grad(|x: &Array| x.max_pool(&pool).sin().sum(..));
            vec![of_maxima(&x[0]), grad(|x: &Array| x.avg_pool(&pool).sin().sum(..))(&x[0])]
        });
    });
}
