//! Tiles, and the kernels that use them. Expected values come from the built-in ops.

use tracelo::kernels::{self, Int4Blocks, Int8Channels, Tiling};
use tracelo::{CompileOptions, Engine};

use super::*;

const SMALL: Tiling = Tiling { rows: 4, columns: 5, depth: 4 };

/// Functions of a 6 x 6 matrix. A tile passes backwards through all but the last, and forwards through the first 9.
const STEPS: &[fn(&Array) -> Array] = &[
    |x| nn::gelu(&(x + noise(1, &[6]))),
    |x| nn::relu(x) * noise(2, &[6, 1]),
    |x| x.t(),
    |x| x.flip(1),
    |x| where_(lax::iota([6, 6], 1, DType::I32).gt(2), x, lax::clamp(-0.5, x, 0.5)),
    |x| x.expand_dims(1).sin().squeeze(1),
    |x| jit(|x: Array| x.tanh()).apply(x.clone()),
    |x| x + random::uniform(&random::key(3), [6, 6], 0.0..1.0, DType::F32),
    |x| x * lax::dynamic_slice(&noise(4, &[9, 9]), [7, 1], [6, 6]),
    |x| x + x.t(),
    |x| concatenate([x.get((.., 4..)), x.get((.., ..1)).cos(), x.get((.., 1..4))], 1),
    |x| concatenate([x, &-x], 0).get(Slice::from(1..).step(2)),
    |x| x.expand_dims(0).reshape([3, 2, 6]).sin().reshape([6, 6]),
    |x| x.matmul(&noise(5, &[6, 6])) - x.max(KeepDims(1)),
    |x| x.cumsum(0),
];

fn interpreted<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out, argument: In) -> Out {
    let mut options = CompileOptions::default();
    options.engine = Engine::Interpreter;
    jit(|argument| f(&argument)).with_options(options).call(argument).unwrap()
}

fn copy() -> Fusible<Array, Array> {
    fusible(|x: Fusion, output: Output| {
        tiles(x.shape(), [4, 5], |tile| {
            output.map_or(x.tile(tile), |output| output.tile(&x.tile(tile), tile))
        })
    })
}

#[test]
fn tiles_pass_each_op_or_the_report_names_it() {
    let (x, copy, options) = (noise(0, &[6, 6]), copy(), FuseOptions::default());
    for (number, step) in STEPS.iter().enumerate() {
        let (before, after) = (|x: &Array| copy.call(&step(x)), |x: &Array| step(&copy.call(x)));
        assert_close(&interpreted(fuse(before), x.clone()), &step(&x));
        assert_close(&interpreted(fuse(after), x.clone()), &step(&x));
        let reports = [options.report(before, &x).unwrap(), options.report(after, &x).unwrap()];
        assert_eq!(reports.each_ref().map(Vec::is_empty), [number < 14, number < 9], "{number}: {reports:?}");
    }
    says(
        options.strict().fuse(|x: &Array| copy.call(&x.cumsum(0)))(&x).check(),
        &["reduce_window", "before", file!()],
    );
}

#[test]
fn random_work_around_the_matmul_gives_the_unfused_values_and_gradients() {
    for seed in 0..24 {
        let picks = random::randint(&random::key(seed), 6, 0..STEPS.len() as i32).to_vec::<i32>().unwrap();
        let chain = |at: usize, x: &Array| STEPS[picks[at + 1] as usize](&STEPS[picks[at] as usize](x));
        let plain = |(x, y): &(Array, Array)| chain(4, &chain(0, x).matmul(&chain(2, y)));
        let fused =
            fuse(|(x, y): &(Array, Array)| chain(4, &kernels::matmul(&chain(0, x), &chain(2, y), SMALL)));
        let at = (noise(seed, &[6, 6]), noise(seed + 100, &[6, 6]));
        let got = if seed % 4 == 0 {
            jit(|it| fused(&it)).call(at.clone()).unwrap()
        } else {
            interpreted(&fused, at.clone())
        };
        assert_close(&got, &interpreted(plain, at.clone()));
        if seed % 3 == 0 {
            let slope =
                |f: &dyn Fn(&(Array, Array)) -> Array| interpreted(grad(|it| f(it).sum(..)), at.clone()).0;
            assert_close(&slope(&fused), &slope(&plain));
        }
    }
}

#[test]
fn tiles_are_mapped_and_may_be_empty() {
    let copy = copy();
    let f = fuse(|x: &Array| copy.call(&(x + 1)).sum(1));
    for shape in [[2, 6, 7], [2, 3, 0], [2, 0, 3], [2, 9, 2]] {
        let x = noise(0, &shape);
        assert_close(&interpreted(vmap(&f), x.clone()), &(x + 1).sum(2));
    }
    assert_eq!(floats(&tiles((), (), |_| Array::from(2))), [2.]);
    says(tiles(4, 0, |_| Array::from(2)).check(), &["cannot cover", file!()]);
    says(tiles(4, 2, |_| Array::from(2)).check(), &["a tile must be"]);
}

#[test]
fn the_matmul_reads_narrow_and_quantized_weights() {
    let (x, w) = (noise(0, &[5, 12]), noise(1, &[12, 7]));
    let f = fuse(|(x, w): &(Array, Array)| kernels::matmul(x, w, Tiling { depth: 5, ..SMALL }) + 1);
    for w in [Int8Channels::quantize(&w, 0), Int8Channels::quantize(&w, 1), Int4Blocks::quantize(&w, 2)] {
        assert_close(&jit(|it| f(&it)).call((x.clone(), w.clone())).unwrap(), &(x.matmul(&decode(&w)) + 1));
    }
    // Small integers, whose sums are exact in any order.
    let [x, w] = [x, w].map(|it| lax::round(&it).astype(DType::BF16));
    assert_close(&interpreted(f, (x.clone(), w.clone())), &(x.matmul(&w) + 1));
}

#[test]
fn a_fused_matmul_stores_nothing_of_full_size_but_its_result() {
    let tiling = Tiling { rows: 32, columns: 32, depth: 32 };
    let f = fuse(|(x, w): &(Array, Array)| nn::relu(&kernels::matmul(&x.sin(), w, tiling)).t());
    let w = pack(Int8Channels, [zeros([512, 512], DType::I8), ones([1, 512], DType::F32)]);
    let compiled = jit(|it| f(&it)).compile(&(zeros([512, 512], DType::F32), w)).unwrap();
    assert!(compiled.executable().peak_bytes().unwrap() < 512 * 512 * 5);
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
