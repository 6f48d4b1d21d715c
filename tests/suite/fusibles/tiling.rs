//! How tiles pass through ops. Expected values come from the same ops on whole arrays.

use std::sync::{Arc, Mutex};

use super::properties::STEPS;
use super::*;

#[test]
fn tiles_pass_each_op_or_the_report_names_it() {
    let (x, copy, options) = (noise(0, &[7, 7]), copy([4, 5]), FuseOptions::default());
    for (number, (step, passes)) in STEPS.iter().enumerate() {
        let (before, after) = (|x: &Array| copy.call(&step(x)), |x: &Array| step(&copy.call(x)));
        assert_close(&interpreted(fuse(before), x.clone()), &step(&x));
        assert_close(&interpreted(fuse(after), x.clone()), &step(&x));
        let reports = [options.report(before, &x).unwrap(), options.report(after, &x).unwrap()];
        assert_eq!(reports.each_ref().map(Vec::is_empty), *passes, "{number}: {reports:?}");
    }
    says(
        options.strict().fuse(|x: &Array| copy.call(&x.cumsum(0)))(&x).check(),
        &["reduce_window", "before", file!()],
    );
}

#[test]
fn tiles_of_whole_rows_pass_ops_along_the_rows() {
    let rotated = |x: &Array| x + concatenate([-x.get((.., 3..)), x.get((.., ..3))], 1);
    let f = |x: &Array| nn::softmax(&rotated(x), 1).matmul(&noise(1, &[6, 4])).reshape([7, 2, 2]).max(2);
    let (x, copy) = (noise(0, &[7, 6]), copy([3, 6]));
    assert_close(&FuseOptions::default().strict().fuse(|x| f(&copy.call(x)))(&x), &f(&x));
}

#[test]
fn tiles_pass_any_reshape_that_keeps_them_contiguous() {
    let (x, strict) = (noise(0, &[6, 12]), FuseOptions::default().strict());
    let cases: [([usize; 2], &[usize]); 7] = [
        ([4, 4], &[6, 3, 4]),
        ([4, 5], &[6, 3, 4]),
        ([4, 5], &[2, 3, 2, 1, 6]),
        ([1, 5], &[72]),
        ([1, 7], &[8, 9]),
        ([4, 12], &[9, 2, 4]),
        ([1, 1], &[4, 18]),
    ];
    for (tile, shape) in cases {
        let (copy, side) = (copy(tile), noise(1, shape));
        let after = |x: &Array| (x.reshape(shape) + &side).sin();
        assert_close(
            &jit(|x| strict.fuse(|x| after(&copy.call(x)))(&x)).call(x.clone()).unwrap(),
            &after(&x),
        );
        let before = |y: &Array| y.sin().reshape([6, 12]);
        assert_close(&interpreted(strict.fuse(|y| copy.call(&before(y))), side.clone()), &before(&side));
    }
    // Tiles of whole heads need no mask, so a reduction can follow.
    let heads = |x: &Array| nn::softmax(&x.reshape([6, 3, 4]), 2);
    assert_close(&strict.fuse(|x| heads(&copy([4, 8]).call(x)))(&x), &heads(&x));
}

#[test]
fn derivatives_and_maps_of_a_fused_function_stay_fused() {
    let (x, copy) = (noise(0, &[6, 7]), copy([4, 5]));
    let plain = |x: &Array| x.tanh().t().sin();
    let fused = fuse(|x: &Array| copy.call(&x.tanh()).t().sin());
    let all = |f: &dyn Fn(&Array) -> Array, x: &Array| {
        let slope = grad(|x: &Array| (f(x) * f(x)).sum(..));
        [slope(x), jvp(f, x, x).1, grad(|x| (slope(x) * x).sum(..))(x), vmap(&slope)(&stack([x, x], 0))]
    };
    all(&fused, &x).iter().zip(all(&plain, &x)).for_each(|(found, expected)| assert_close(found, &expected));
    let text = lowered(|x| all(&fused, x), &x);
    let mut work = text.lines().filter(|line| line.contains("tanh") || line.contains("sine")).peekable();
    assert!(
        work.peek().is_some() && work.all(|line| line.contains("4x5x") || line.contains("5x4x")),
        "{text}"
    );
}

#[test]
fn a_tile_reads_only_the_matching_tile() {
    // Every element that should not be read is NaN, and the lowered text shows how many are read.
    let reads = |f: fn(&Array) -> Array, shape: [usize; 2], asked: [[usize; 2]; 2], read: [[usize; 2]; 2]| {
        let k = fusible(move |x: Fusion, _: Output| x.tile(&Tile::new(asked[0], asked[1])));
        let (fused, block) = (fuse(|x: &Array| k.call(&f(x))), noise(0, &read[1]));
        let x = lax::dynamic_update_slice(&full(shape, f32::NAN, DType::F32), &block, read[0]);
        assert_close(&fused(&x), &Tile::new(asked[0], asked[1]).of(&f(&x)));
        let text = lowered(&fused, &x);
        let uses: Vec<&str> = text.lines().skip(2).filter(|line| line.contains("%arg0")).collect();
        let size = format!("-> tensor<{}x{}xf32>", read[1][0], read[1][1]);
        assert!(uses.len() == 1 && uses[0].contains("dynamic_slice") && uses[0].ends_with(&size), "{text}");
    };
    reads(|x| x.broadcast_to([512, 512]).exp(), [1, 512], [[128, 256], [128, 128]], [[0, 256], [1, 128]]);
    reads(|x| x.t(), [512, 512], [[256, 256], [128, 256]], [[256, 256], [256, 128]]);
    reads(|x| x.get((Slice::from(1..).step(3), 5..)), [40, 40], [[2, 4], [3, 8]], [[7, 9], [7, 8]]);
    reads(|x| lax::dynamic_slice(x, [99, -3], [20, 20]), [40, 40], [[2, 4], [3, 8]], [[22, 4], [3, 8]]);
}

#[test]
fn custom_derivatives_keep_their_rules() {
    // Neither function is pointwise, and neither rule is the true derivative.
    let turned = custom_jvp(|x: &Array| x.t().sin(), |_, _, dx| 5 * dx.t());
    let flipped = custom_vjp(|x: &Array| (x.flip(0).exp(), ()), |(), dy| 7 * dy);
    let (x, copy) = (noise(0, &[6, 6]), copy([4, 5]));
    let f = |x: &Array| flipped(&checkpoint(|x| copy.call(x))(&turned(x)));
    let fused = FuseOptions::default().strict().fuse(f);
    assert_close(&fused(&x), &x.t().sin().flip(0).exp());
    assert!(!lowered(&fused, &x).lines().any(|line| line.contains("sine") && line.contains("6x6")));
    let slope = grad(|x: &Array| fused(x).sum(..));
    assert_close(&slope(&x), &full([6, 6], 35, DType::F32));
    let summed = |xs: &Array| vmap(&fused)(xs).sum(..);
    assert_close(&grad(summed)(&stack([&x, &x], 0)), &full([2, 6, 6], 35, DType::F32));
    // A fused function on tangents is transposed.
    let linear = fuse(|x: &Array| copy.call(x).get(1..));
    let by_rule = custom_jvp(&linear, |_, _, dx| 3 * linear(dx));
    let expected = concatenate([zeros([1, 6], DType::F32), full([5, 6], 3, DType::F32)], 0);
    assert_close(&grad(|x: &Array| by_rule(x).sum(..))(&x), &expected);
}

#[test]
fn what_a_slice_drops_gives_no_nan_to_the_gradient() {
    let (x, copy) = (Array::from([[-1f32, 0., 4., 16.]]), copy([1, 3]));
    let f = FuseOptions::default()
        .strict()
        .fuse(|(x, gain): &(Array, Array)| copy.call(x).get((.., 2..)).sqrt() * gain);
    let slopes = grad(|it| f(it).sum(..))(&(x, Array::from(2f32)));
    assert_eq!(floats(&slopes), [0., 0., 0.5, 0.25, 6.]);
}

#[test]
fn effects_in_a_tile_happen_once_for_each_tile_and_in_order() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let seen = log.clone();
    let note = Callback::new(move |start: &Array| {
        seen.lock().unwrap().push(start.item::<i32>()?);
        Ok(())
    });
    let note = note.ordered();
    let k = fusible(move |x: Fusion, output: Output| {
        tiles(x.shape(), 2, |tile| {
            note.io(&(), &tile.starts()[0]);
            output.map_or(x.tile(tile), |output| output.tile(&x.tile(tile), tile))
        })
    });
    let f = fuse(|x: &Array| concatenate([k.call(x), -x], 0));
    assert_eq!(
        floats(&jit(|x| f(&x)).call(arange(0..5)).unwrap()),
        [0., 1., 2., 3., 4., 0., -1., -2., -3., -4.]
    );
    assert_eq!(*log.lock().unwrap(), [0, 2, 3]);
}

#[test]
fn tiles_are_mapped_and_may_be_empty() {
    let copy = copy([4, 5]);
    let f = fuse(|x: &Array| copy.call(&(x + 1)).sum(1));
    for shape in [[2, 6, 7], [2, 3, 0], [2, 0, 3], [2, 9, 2]] {
        let x = noise(0, &shape);
        assert_close(&interpreted(vmap(&f), x.clone()), &(x + 1).sum(2));
    }
    let padded = |x: &Array| concatenate([copy.call(x), zeros([6, 0], DType::F32)], 1).get((.., 2..));
    assert_close(&fuse(padded)(&noise(0, &[6, 7])), &noise(0, &[6, 7]).get((.., 2..)));
    assert_eq!(floats(&tiles((), (), |_| Array::from(2))), [2.]);
    says(tiles(4, 0, |_| Array::from(2)).check(), &["cannot cover", file!()]);
    says(tiles(4, 2, |_| Array::from(2)).check(), &["a tile must be"]);
}

#[test]
fn a_chain_of_shifts_does_not_double_the_program_with_each() {
    let (x, copy) = (noise(0, &[16, 16]), copy([4, 8]));
    let chain =
        |count: usize, x: &Array| (0..count).fold(x.clone(), |x, _| (x.roll(1, 0) + x.roll(1, 0).sin()) / 2);
    let rolls = |count: usize, x: &Array| (0..count).fold(x.clone(), |x, _| x.roll(3, 1));
    let f = |count: usize, x: &Array| rolls(count, &copy.call(&chain(count, x)));
    let lines = |count: usize| lowered(fuse(|x| f(count, x)), &x).lines().count();
    assert!(lines(12) < 3 * lines(6));
    assert_close(&interpreted(fuse(|x| f(6, x)), x.clone()), &rolls(6, &chain(6, &x)));
    // Along an axis that tiles do not cut, there is nothing to fall back from.
    let whole_rows = self::copy([4, 16]);
    let f = FuseOptions::default().strict().fuse(|x: &Array| rolls(9, &whole_rows.call(&rolls(9, x))));
    assert_close(&f(&x), &x.roll(54, 1));
}

#[test]
fn fusing_keeps_an_infinite_slope() {
    let f = fuse(|x: &Array| copy([1, 3]).call(x).sqrt().sum(..));
    assert_eq!(floats(&grad(f)(&[[1f32, 4., 0., 16., 1.]].into())), [0.5, 0.25, f32::INFINITY, 0.125, 0.5]);
    let inside = grad(|x: &Array| copy([1, 3]).call(x).sum(..));
    says(
        FuseOptions::default().strict().fuse(inside)(&noise(0, &[1, 5])).check(),
        &["outside `fuse`", file!()],
    );
}
