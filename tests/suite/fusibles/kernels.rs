//! The shipped kernels. Expected values come from the built-in ops.

use tracelo::Stage;
use tracelo::kernels::{self, Int4Blocks, Int8Channels, Tiling};

use super::*;

const SMALL: Tiling = Tiling::new(4, 5, 4);

#[test]
fn the_matmul_reads_narrow_and_quantized_weights() {
    let (x, w) = (noise(0, &[5, 12]), noise(1, &[12, 7]));
    let f = fuse(|(x, w): &(Array, Array)| kernels::matmul(x, w, Tiling::new(4, 5, 5)) + 1);
    for w in [Int8Channels::quantize(&w, 0), Int8Channels::quantize(&w, 1), Int4Blocks::quantize(&w, 2)] {
        assert_close(&jit(|it| f(&it)).call((x.clone(), w.clone())).unwrap(), &(x.matmul(&decode(&w)) + 1));
    }
    // Small integers, whose sums are exact in any order.
    let [x, w] = [x, w].map(|it| lax::round(&it).astype(DType::BF16));
    assert_close(&interpreted(f, (x.clone(), w.clone())), &(x.matmul(&w) + 1));
}

/// Work on either side of a product, and on its result.
const AROUND: &[fn(&Array) -> Array] = &[
    |x| nn::relu(&(x + x.get(0))),
    |x| x.t(),
    |x| x.get((3.., 3..)),
    |x| x.get((Slice::from(1..).step(2), Slice::from(..).step(2))),
    |x| concatenate([x.clone(), ones([2, x.shape()[1]], x.dtype())], 0).t().flip(0).abs().get((.., 2..)),
];

#[test]
fn a_fused_matmul_stores_nothing_of_full_size_but_its_result() {
    for (number, step) in AROUND.iter().enumerate() {
        // A bias is a side input, and not a row of the product.
        let after =
            if number == 0 { |y: &Array| nn::relu(&(y + ones(y.shape()[1], y.dtype()))) } else { *step };
        let product =
            |(x, w): &(Array, Array)| after(&kernels::matmul(&step(x), &step(w), Tiling::new(32, 32, 32)));
        let (f, mut options) = (FuseOptions::default().strict().fuse(product), CompileOptions::default());
        options.threads = Some(2);
        for dtype in [DType::F32, DType::BF16] {
            let compiled = jit(|it| f(&it)).with_options(options.clone());
            let large = (zeros([512, 512], dtype), zeros([512, 512], dtype));
            let result = after(&step(&large.0)).size() * dtype.size();
            let peak = compiled.compile(&large).unwrap().executable().peak_bytes().unwrap();
            assert!(peak < result + 256 * 256, "{number}, {dtype}: {peak} for a result of {result}");

            // Small integers, whose sums are exact in any order.
            let [x, w] = [0, 1].map(|seed| lax::round(&noise(seed, &[74, 74])).astype(dtype));
            assert_close(
                &compiled.call((x.clone(), w.clone())).unwrap(),
                &after(&step(&x).matmul(&step(&w))),
            );
        }
    }
}

#[test]
fn the_default_tiling_suits_any_shape_and_never_stores_all_the_weights_decoded() {
    let f = fuse(|(x, w): &(Array, Array)| nn::gelu(&kernels::matmul(x, w, Tiling::default())));
    let (compiled, w) = (jit(|it| f(&it)), noise(0, &[1100, 601]) / 30);
    for rows in [0, 1, 5, 40] {
        for w in [w.clone(), Int8Channels::quantize(&w, 0), Int4Blocks::quantize(&w, 20)] {
            let at = (noise(1, &[rows, 1100]), w);
            assert_close(&compiled.call(at.clone()).unwrap(), &nn::gelu(&at.0.matmul(&decode(&at.1))));
            let compiled = compiled.compile(&at).unwrap();
            let plan = compiled.executable().dump(Stage::Plan).unwrap();
            assert!(!plan.contains("f32[1100,601]"), "{plan}");
        }
    }
}

#[test]
fn attention_matches_the_built_in_one() {
    let heads = (noise(0, &[10, 2, 3]), noise(1, &[10, 2, 3]), noise(2, &[10, 2, 6]));
    for causal in [false, true] {
        let f =
            fuse(|(q, k, v): &(Array, Array, Array)| kernels::attention(q, &(k * 2), v, causal, SMALL) + 1);
        let mask = causal.then(|| nn::causal_mask(10));
        let expected = nn::attention(&heads.0, &(&heads.1 * 2), &heads.2, mask.as_ref()) + 1;
        assert_close(&jit(|it| f(&it)).call(heads.clone()).unwrap(), &expected);
    }
}

#[test]
fn attention_survives_a_block_with_no_finite_score() {
    let (q, v) = (noise(0, &[4, 1, 4]).abs(), noise(2, &[4, 1, 4]));
    let k = noise(1, &[4, 1, 4]).at((..2, 0, 0)).set(f32::NEG_INFINITY);
    assert_close(
        &kernels::attention(&q, &k, &v, false, Tiling::new(2, 2, 2)),
        &nn::attention(&q, &k, &v, None),
    );
}

#[test]
fn an_error_in_a_kernel_names_the_line_that_called_it() {
    let x = noise(0, &[5, 4]);
    says(kernels::matmul(&x, &x, Tiling::default()).check(), &["\"matmul\"", "inner extents", file!()]);
    says(kernels::matmul(&x, &x.t(), Tiling::new(0, 1, 1)).check(), &["cannot cover", file!()]);
}

#[test]
fn packed_weights_suit_operands_of_any_rank_and_dtype() {
    let w = lax::round(&(noise(0, &[4, 6]) * 20)).at(0).set(127);
    for shape in [&[4][..], &[3, 4], &[2, 3, 4]] {
        let (x, narrow) = (noise(1, shape), Int8Channels::quantize(&w.astype(DType::BF16), 0));
        assert_close(&kernels::matmul(&x, &narrow, SMALL), &x.matmul(&w));
    }
    let (x, batch) = (noise(1, &[5, 2, 3, 4]), stack([&w, &-&w], 0));
    assert_close(&x.matmul(&Int8Channels::quantize(&batch, 1)), &x.matmul(&batch));
    assert_close(&Int8Channels::quantize(&w, 0).flip(0), &w.flip(0));
}
