use tracelo::lax::DimensionNumbers;
use tracelo::prelude::*;

use super::raw;

fn flat<const N: usize>(arrays: [Array; N]) -> Array {
    concatenate(arrays.map(|array| array.ravel()), 0)
}

/// Windows of a matrix, each at a pair of indices.
fn blocks() -> DimensionNumbers {
    DimensionNumbers::new(&[0, 2], &[], &[1, 0])
}

cases! {
    creation(x: Real [3]) => flat([eye(3, DType::F64) * x, linspace(-1.0, 2.0, 4, DType::F64), arange(2..5) + x.ones_like(), full([2, 3], x, DType::F64)]),
        "flat(np.eye(3) * x, np.linspace(-1, 2, 4), np.arange(2, 5) + 1, np.full((2, 3), x))";
    constants(x: Real [3]) => [zeros([2, 3], x.dtype()) - x, ones([2, 3], x.dtype()) / x], "[np.zeros((2, 3)) - x, np.ones((2, 3)) / x]";
    reshape(x: Real [2, 3, 4]) => x.reshape([4, -1]).expand_dims([0, -1]).squeeze(0), "x.reshape(4, 6, 1)";
    transposes(x: Real [2, 3, 4]) => x.transpose([1, -1, 0]).swapaxes(0, 1).moveaxis(0, -1).t(), "np.moveaxis(x.transpose(1, 2, 0).swapaxes(0, 1), 0, -1).T";
    broadcast(x: Real [3, 1]) => x.broadcast_to([2, 3, 4]), "np.broadcast_to(x, (2, 3, 4))";
    permuting_broadcast(x: Real [2, 3, 4]) => lax::broadcast_in_dim(x, [3, 4, 5, 2], [3, 0, 1]), "np.broadcast_to(x.transpose(1, 2, 0)[:, :, None], (3, 4, 5, 2))";
    joins(x: Real [2, 3], y: Real [2, 1]) => stack([concatenate([x, y], -1), concatenate([y, x], 1)], 1), "np.stack([np.hstack([x, y]), np.hstack([y, x])], 1)";
    splits(x: Real [2, 6]) => { let [a, b, c] = x.split(-1); a * b + c * &x.split_at([1, 3], 1)[1] }, "x[:, :2] * x[:, 2:4] + x[:, 4:] * x[:, 1:3]";
    flip_and_roll(x: Real [3, 4]) => x.flip(0).roll(-5, 1), "np.roll(x[::-1], -5, 1)";
    repeats(x: Real [2, 3]) => x.repeat(2, 1).tile([2, 2, 1]), "np.tile(x.repeat(2, 1), (2, 2, 1))";
    pad(x: Real [2, 3], v: Real []) => x.pad(&[(1, 0), (2, 1)], v), "np.pad(x, [(1, 0), (2, 1)], constant_values=v)";
    interior_pad(x: Real [3, 4], v: Real []) => lax::pad(x, v, &[(-1, 2, 1), (1, -3, 2)]), "lax.pad(x, v, [(-1, 2, 1), (1, -3, 2)])";
    triangles(x: Real [2, 3, 4]) => flat([x.tril(1), x.triu(-1), x.diagonal()]), "flat(np.tril(x, 1), np.triu(x, -1), x.diagonal(0, 1, 2))";
    empty(x: Real [0, 3], y: Real [3]) => concatenate([x * y, x.sum(KeepDims(0)) + y], 0), "y[None]";

    ranges(x: Real [5, 6]) => flat([x.get((1..3, ..-2)), x.get((-2.., 2..=4)), x.get(Slice::new(1, -1)), x.get(3..99)]), "flat(x[1:3, :-2], x[-2:, 2:5], x[1:-1], x[3:99])";
    steps(x: Real [5, 6]) => flat([x.get((Slice::from(..).step(-2), Slice::from(1..).step(3))), x.get(Slice::new(-2, 0).step(-1)), x.get(Slice::new(9, -9).step(-3))]),
        "flat(x[::-2, 1::3], x[-2:0:-1], x[9:-9:-3])";
    markers(x: Real [2, 3, 4]) => x.get((NewAxis, -1, Ellipsis, NewAxis, 1)), "x[None, -1, ..., None, 1]";
    index_array(x: Real [4, 3, 2], i: Int [2, 5]) => x.get((1.., i)), "x[1:, i]";
    adjacent_arrays(x: Real [2, 3, 4, 2], i: Int [5], j: Int [2, 1]) => x.get((.., i, j, NewAxis)), "x[:, i, j, None]";
    separated_arrays(x: Real [2, 3, 2, 4], i: Int [5]) => x.get((.., i, .., 1)), "x[:, i, :, 1]";
    scalar_index(x: Real [2, 3, 4], i: Int []) => x.get((.., i)), "x[:, i]";
    clamped_index(x: Real [3, 2], i: Int [6]) => x.take(&(i * 3), 0), "J(x)[i * 3]";
    take_along_axis(x: Real [2, 3, 4], i: Int [1, 5, 4]) => x.take_along_axis(i, 1), "np.take_along_axis(x, i, 1)";
    dynamic_slice(x: Real [4, 5], i: Int []) => lax::dynamic_slice(x, [i + 3, i.abs()], [2, 3]), "lax.dynamic_slice(x, (i + 3, abs(i)), (2, 3))";
    dynamic_update_slice(x: Real [4, 5], u: Real [2, 3], i: Int []) => lax::dynamic_update_slice(x, u, [i + 3, i.abs()]), "lax.dynamic_update_slice(x, u, (i + 3, abs(i)))";
    gather(x: Real [4, 5], i: Int [3, 2]) => lax::gather(x, &(i + 2), &blocks(), [2, 3]),
        "lax.gather(x, i + 2, lax.GatherDimensionNumbers((0, 2), (), (1, 0)), (2, 3), mode='clip')";
    scatter(x: Real [4, 5], i: Int [3, 2], u: Real [2, 3, 3]) => lax::scatter(x, &(i % 3), u, &blocks(), |a, b| a + b),
        "lax.scatter_add(x, i % 3, u, lax.ScatterDimensionNumbers((0, 2), (), (1, 0)))";
    batched_indexing(x: Real [2, 4], i: Int [3, 2, 1], u: Real [3, 2]) => { let dims = DimensionNumbers::new(&[], &[1], &[1]).batching(0, 1); [lax::gather(x, &(i + 2), &dims, [1, 1]), lax::scatter(x, &(i + 2), u, &dims, |a, b| a + b)] },
        "[x[[0, 1], (i[..., 0] + 2).clip(0, 3)], x + ((i + 2 == np.arange(4)) * u[..., None]).sum(0)]";

    set_block(x: Real [4, 5], v: Real [3]) => x.at((1..3, 2..)).set(v).at((0, 0)).set(7), "J(x).at[1:3, 2:].set(v).at[0, 0].set(7)";
    update_strided(x: Real [4, 5], v: Real [2]) => x.at((Slice::from(..).step(-2), 1)).mul(v), "J(x).at[::-2, 1].multiply(v)";
    set_row(x: Real [3, 2], i: Int [], v: Real [2]) => x.at(i).set(v), "J(x).at[i].set(v)";
    set_repeated(x: Real [3, 2], i: Int [5], v: Real [5, 2]) => x.at(i).set(v), "J(x).at[i].set(v)";
    add_dropping(x: Real [2, 4], i: Int [7], v: Real [7]) => x.at((1.., i * 2)).add(v), "J(x).at[1:, i * 2].add(v)";
    mul_repeated(x: Real [3], i: Int [5], v: Real [5]) => x.at(i).mul(v), "J(x).at[i].multiply(v)";
    min_and_max(x: Real [3], i: Int [5], v: Real [5]) => x.at(i).min(v) * x.at(i).max(v), "J(x).at[i].min(v) * J(x).at[i].max(v)";

    sums(x: Real [2, 3, 4]) => x.sum(KeepDims([0, -1])) + x.sum(..) + x.mean(KeepDims(1)), "x.sum((0, 2), keepdims=True) + x.sum() + x.mean(1, keepdims=True)";
    prod(x: Real [2, 3, 3]) => x.prod([0, 2]) + x.prod(..) / 99, "x.prod((0, 2)) + x.prod() / 99";
    extremes(x: Real [3, 4]) => x.max(-1) * x.min(..), "x.max(-1) * x.min()";
    spread(x: Real [3, 4]) => x.var(0) + x.std(KeepDims(1)), "x.var(0) + x.std(1, keepdims=True)";
    truth(x: Int [3, 4]) => flat([x.all(0), x.any(1)]), "flat(x.all(0), x.any(1))";
    counting(x: Int [3, 4]) => x.gt(0).sum(0), "np.int32((x > 0).sum(0))";
    argmax(x: Int [3, 4]) => flat([x.argmax(0), x.argmin(-1), x.argmax(..), (0.0 / x).argmin(1)]), "np.int32(flat(x.argmax(0), x.argmin(-1), x.argmax(), (0 / x).argmin(1)))";
    variadic_reduce(x: Real [5, 2], y: Real [5, 2]) => lax::reduce(&(x.clone(), y.clone()), &((-9.0).into(), 0.0.into()), 0, |a, b| (a.0.maximum(&b.0), where_(a.0.gt(&b.0), &a.1, &b.1))).1,
        "np.take_along_axis(y, x.argmax(0)[None], 0)[0]";
    cumsum(x: Real [2, 7]) => x.cumsum(-1), "x.cumsum(-1)";
    cumprod(x: Real [7, 2]) => x.cumprod(0), "x.cumprod(0)";
    running_extremes(x: Real [2, 6]) => x.cummax(1) * x.cummin(1), "np.maximum.accumulate(x, 1) * np.minimum.accumulate(x, 1)";
    sort(x: Real [5, 3]) => x.sort(0), "np.sort(x, 0)";
    argsort(x: Int [2, 9]) => (x / x.abs()).argsort(-1), "np.int32(np.argsort(x / abs(x), -1, stable=True))";
    sort_by_key(k: Real [6], v: Real [6]) => lax::sort(&[k.clone(), v.clone()], 0, |a, b| a[0].gt(&b[0]))[1].clone(), "v[np.argsort(-k)]";
    #[no_grad] sort_order(x: Holes [12]) => lax::sort(&[x.clone(), arange(0..12)], 0, |a, b| tracelo::extend::precedes(&a[0], &b[0]))[1].clone(), "np.int32(np.argsort(x, kind='stable'))";
    top_k(x: Real [2, 6]) => { let (values, indices) = x.top_k(3); values + indices }, "-np.sort(-x)[:, :3] + np.argsort(-x)[:, :3]";

    dynamic_pad(x: Real [2], v: Real []) => raw("%a = stablehlo.constant dense<1> : tensor<1xi32>
        %r = stablehlo.dynamic_pad %0, %1, %a, %a, %a : (INPUTS, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> RESULT", &[x, v], &[5]), "flat(v, x[0], v, x[1], v)";
    batch_norm_training(x: Real [4, 3], s: Real [3], o: Real [3]) => raw(r#"%r, %m, %v = "stablehlo.batch_norm_training"(%0, %1, %2)
        {epsilon = 0.5 : f32, feature_index = 1 : i64} : (INPUTS) -> (RESULT, tensor<3xf64>, tensor<3xf64>)"#, &[x, s, o], &[4, 3]),
        "(x - x.mean(0)) / np.sqrt(x.var(0) + 0.5) * s + o";
    batch_norm_inference(x: Real [4, 3], s: Real [3], v: Unit [3]) => raw(r#"%r = "stablehlo.batch_norm_inference"(%0, %1, %2, %3, %4)
        {epsilon = 0.5 : f32, feature_index = 1 : i64} : (INPUTS) -> RESULT"#, &[x, s, v, s, v], &[4, 3]), "(x - s) / np.sqrt(v + 0.5) * s + v";
    batch_norm_grad(x: Real [4, 3], s: Real [3], t: Real [4, 3]) => raw(r#"%r, %s, %o = "stablehlo.batch_norm_grad"(%0, %1, %2, %3, %4)
        {epsilon = 0.5 : f32, feature_index = 1 : i64} : (INPUTS) -> (RESULT, tensor<3xf64>, tensor<3xf64>)"#, &[x, s, &x.mean(0), &x.var(0), t], &[4, 3]),
        "jax.grad(lambda x: ((x - x.mean(0)) / jnp.sqrt(x.var(0) + 0.5) * s * t).sum())(x)";
}
