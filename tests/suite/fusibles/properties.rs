//! Random work around the tiled matmul gives the unfused values.

use tracelo::kernels::{self, Tiling};

use super::*;
use crate::support::for_all;

type Step = fn(&Array) -> Array;

fn rows(x: &Array) -> usize {
    x.shape()[0]
}

fn columns(x: &Array) -> usize {
    x.shape()[1]
}

/// Functions from a matrix to a matrix, and whether a tile passes through each backwards and forwards.
pub(super) const STEPS: &[(Step, [bool; 2])] = &[
    (|x| nn::gelu(&(x + noise(1, &[columns(x)]))), [true, true]),
    (|x| nn::relu(x) * noise(2, &[rows(x), 1]), [true, true]),
    (|x| x.t(), [true, true]),
    (|x| x.flip(1), [true, true]),
    (|x| where_(lax::iota(x.shape(), 1, DType::I32).gt(2), x, lax::clamp(-0.5, x, 0.5)), [true, true]),
    (|x| x.expand_dims(1).sin().squeeze(1), [true, true]),
    (|x| jit(|x: Array| x.tanh()).apply(x.clone()), [true, true]),
    (|x| x + random::uniform(&random::key(3), x.shape(), 0.0..1.0, DType::F32), [true, true]),
    (|x| x * lax::dynamic_slice(&noise(4, &[rows(x) + 3, columns(x) + 3]), [7, 1], x.shape()), [true, true]),
    (|x| x.get((rows(x) / 3.., ..columns(x).div_ceil(2))), [true, true]),
    (|x| x.get((Slice::from(..).step(3), Slice::from(columns(x) / 4..).step(2))), [true, true]),
    (|x| x.get(-1).broadcast_to([3, columns(x)]), [true, true]),
    (
        |x| lax::dynamic_slice(x, [Array::from(2) * 1, 99.into()], [rows(x).div_ceil(2), columns(x).min(5)]),
        [true, true],
    ),
    (|x| concatenate([noise(6, &[rows(x), 2]), x.clone(), zeros([rows(x), 0], DType::F32)], 1), [true, true]),
    (|x| concatenate([x.get((.., columns(x) / 2..)), x.get((.., ..1)).cos()], 1), [true, true]),
    (|x| concatenate([x, &-x], 0).get(Slice::from(1..).step(2)), [true, true]),
    (|x| checkpoint(|x: &Array| x.t().sin())(x), [true, true]),
    (|x| x + x.flip(0), [true, false]),
    (
        |x| Some(x.get((..rows(x).min(columns(x)), ..rows(x).min(columns(x))))).map(|x| &x + x.t()).unwrap(),
        [true, false],
    ),
    (|x| x.matmul(&noise(5, &[columns(x), 6])) / 3 - x.max(KeepDims(1)), [true, false]),
    (|x| x.ravel().sin().reshape(x.shape()), [false, false]),
    (|x| x.cumsum(0) / 4, [false, false]),
];

/// `x` cut or repeated to `extent` along `axis`.
fn fitted(x: &Array, axis: usize, extent: usize) -> Array {
    let repeated = concatenate(vec![x.clone(); extent.div_ceil(x.shape()[axis])], axis);
    if axis == 0 { repeated.get(..extent) } else { repeated.get((.., ..extent)) }
}

#[test]
fn random_work_around_the_matmul_gives_the_unfused_values_and_gradients() {
    for_all(60, |random| {
        let (variant, seed) = (random.below(4), random.data.below(1000) as u64);
        let mut chain =
            |most: usize| (0..random.below(most + 1)).map(|_| random.pick(STEPS).0).collect::<Vec<Step>>();
        let chains = [chain(2), chain(2), chain(4)];
        // Every fourth variant is large enough for its tiles to run side by side.
        let is_large = variant == 3;
        let scale = if is_large { 8 } else { 1 };
        let [m, k, n] = [(); 3].map(|()| 5 * scale + random.below(9 * scale));
        let [a, b, c] = [(); 3].map(|()| 2 * scale + random.below(3 * scale));
        let around = |(x, y): &(Array, Array), product: &dyn Fn(&Array, &Array) -> Array| {
            let apply = |chain: usize, x: &Array| chains[chain].iter().fold(x.clone(), |x, step| step(&x));
            let (x, y) = (apply(0, x), apply(1, y));
            apply(2, &(product(&x, &fitted(&y, 0, columns(&x))) / (columns(&x) as f64).sqrt()))
        };
        let plain = |it: &(Array, Array)| around(it, &Array::matmul);
        let fused =
            fuse(|it: &(Array, Array)| around(it, &|x, y| kernels::matmul(x, y, Tiling::new(a, b, c))));
        let at = (noise(seed, &[m, k]), noise(seed + 100, &[k, n]));
        if is_large {
            assert_close(
                &jit(|it| fused(&it)).call(at.clone()).unwrap(),
                &jit(|it| plain(&it)).call(at).unwrap(),
            );
            return;
        }
        assert_close(&interpreted(&fused, at.clone()), &interpreted(plain, at.clone()));
        if variant == 1 {
            let slopes =
                |f: &dyn Fn(&(Array, Array)) -> Array| interpreted(grad(|it| f(it).sum(..)), at.clone());
            let (actual, expected) = (slopes(&fused), slopes(&plain));
            assert_close(&actual.0, &expected.0);
            assert_close(&actual.1, &expected.1);
        } else if variant == 2 {
            let batch = at.map_leaves(|x| stack([x.clone(), -x], 0));
            let tiled = |it: &(Array, Array)| around(it, &|x, y| kernels::matmul(x, y, Tiling::new(a, b, c)));
            let expected = interpreted(vmap(plain), batch.clone());
            assert_close(&interpreted(vmap(&fused), batch.clone()), &expected);
            assert_close(&interpreted(fuse(vmap(tiled)), batch), &expected);
        }
    });
}
