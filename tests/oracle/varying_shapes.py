"""One compiled file gives JAX's values for every shape up to its bounds. Arguments pick cases by name."""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from command import assert_same, run_tracelo, tracelo
from jax import lax

rng = np.random.default_rng(0)
BOUNDS = {"b": 5, "n": 70, "m": 37}
SIZES = [{"b": 1, "n": 1, "m": 1}, {"b": 2, "n": 2, "m": 17}, {"b": 3, "n": 33, "m": 4}, BOUNDS]
CASES = []


def case(*specs):
    """Each input is a shape, with `i` before it for integers."""
    return lambda function: CASES.append((function, specs))


def weights(*shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


W, TABLE, K = weights(64, 192), weights(80, 64), [weights(3, 3, *it) for it in ((3, 32), (32, 48), (48, 3), (1, 32))]


def conv(x, kernel, stride=1, padding="SAME", **options):
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options
    )


@case("i b, n", "b, n")
def encoder(tokens, mask):
    b, n = tokens.shape
    x = jax.nn.standardize(jnp.asarray(TABLE)[tokens] + jnp.asarray(TABLE)[None, :70][:, jnp.arange(n)])
    q, k, v = jnp.split((x @ W).reshape(b, n, 6, 32), 3, 2)
    seen = (mask > -1)[:, None, None, :]
    both = [jax.nn.dot_product_attention(q, k, v, mask=seen, is_causal=it) for it in (False, True)]
    return both[0].reshape(b * n, 64) @ W, both[1].mean(1), both[0][:, 0], both[1][:, -1]


@case("b, n, m, 3")
def images(x):
    y = jnp.tanh(conv(x, K[0]))
    z = conv(conv(y, K[3], feature_group_count=32), K[1], 2)
    pooled = lax.reduce_window(y, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    spread = conv(y, K[1], 1, [(2, 1)] * 2, lhs_dilation=(2, 2))
    return conv(z, K[2]), pooled, spread.sum(0), conv(y, K[1], 1, [(2, 0), (1, 3)], rhs_dilation=(1, 2)).max((1, 2))


@case("2, 3, n, m")
def channels_first(x):
    for kernel in K[:2]:
        x = jax.nn.relu(lax.conv(x, kernel.transpose(3, 2, 0, 1), (1, 1), "SAME"))
    return x, x.mean((2, 3)), x.transpose(0, 3, 2, 1)


@case("n, b, 64")
def scans(xs):
    def step(h, x):
        h = lax.cond(x.sum() > 0, lambda: jnp.tanh(x + h @ W[:, :64]), lambda: h * 0.5)
        return h, (h, h.max())

    grown = lax.while_loop(lambda it: it.sum() < 500, lambda it: it * 2 + 1, jnp.abs(xs[..., 0]))
    layers = lax.scan(lambda x, w: (jnp.tanh(x @ w), x.mean()), xs, jnp.stack([W[:, :64], W[:, 64:128]]))
    return lax.scan(step, xs[0], xs), lax.scan(step, xs[-1], xs, reverse=True), grown, layers


@case("n, m")
def reductions(x):
    extremes = [x.max(0), x.min(1), x.argmax(0), x.argmin(1), (x > 0).all(1), (x > 2).any()]
    totals = [jnp.cumsum(x, 0), lax.cumsum(x, 1, reverse=True), lax.cummax(x, 1), jax.nn.logsumexp(x, 1)]
    return x.sum(), x.var(0), jnp.tanh(x).prod(1), extremes, totals, x.T @ x, x @ x.T


@case("n, m", "b, m")
def layouts(x, y):
    joined = jnp.concatenate([x, y, x[:1]])
    padded = lax.pad(x, 7.0, [(1, 2, 1), (0, y.shape[0], 0)])
    moved = [
        x[::-1],
        x[1:, ::2],
        x[:, 1::3],
        jnp.roll(x, 3, 1),
        jnp.tile(y, (2, 1)),
        jnp.stack([x, -x], 1),
        jnp.tril(x),
    ]
    return joined, padded, moved, x.reshape(-1), x.reshape(x.shape[::-1]), jnp.eye(x.shape[0]) @ x, x[:, None] * y


@case("n, m", "i b", "i 2")
def indexing(x, rows, at):
    rows, at = rows - 9, at * 3
    read = [
        x[rows],
        x.at[rows].get(mode="clip"),
        lax.dynamic_slice(x, at, (1, 1)),
        jnp.take_along_axis(x, x.argsort(1), 1),
    ]
    written = [x.at[rows].add(1.0), x.at[1:].set(2.0), x.at[:, 1:].add(x[:, :-1]), x.at[at[0], at[1]].set(9.0)]
    cache = lax.dynamic_update_slice(jnp.zeros((x.shape[0] + 6, x.shape[1])), x, (at[0], 0))
    window = lax.dynamic_slice(cache, (at[1], 0), x.shape)
    return (
        read,
        written,
        cache,
        window,
        jax.ops.segment_sum(x, jnp.arange(x.shape[0]) % 3, 3),
        jnp.zeros(80).at[rows].max(1.0),
    )


@case("b, n")
def orders(x):
    more = jnp.concatenate([x, jnp.full((x.shape[0], 3), -jnp.inf)], 1)
    return (
        jnp.sort(x),
        jnp.argsort(-x.round()),
        jnp.sort(x, 0),
        lax.top_k(more, 3),
        lax.top_k(jnp.tile(x.T[:, :1], 40) * TABLE[0, :40], 5),
    )


@case("b, n, 4, 4")
def routines(x):
    positive = x @ x.mT + 4 * jnp.eye(4)
    return jnp.linalg.cholesky(positive), jnp.linalg.inv(positive), jnp.fft.rfft2(x), jnp.fft.ifft(x).real


@case("b, n, m, 4", "16, n")
def poolings_and_solves(x, sides):
    def pooled(x, size, padding):
        window, strides = (1, size, size, 1), (1, 2, 2, 1)
        return (lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding) ** 2).sum()

    matrix = W[:16, :16] + 2 * np.eye(16, dtype=np.float32)
    slopes = [
        jax.grad(pooled)(x, 3, [(0, 0), (1, 1), (1, 1), (0, 0)]),
        jax.grad(pooled)(x, 2, [(0, 0), (1, 0), (0, 1), (0, 0)]),
    ]
    return slopes, jnp.linalg.solve(matrix, sides), lax.linalg.triangular_solve(matrix, sides.T)


@case("2*n, 8", "n + m, 64")
def formulas(x, y):
    narrow = y.astype(jnp.bfloat16)
    small = (y * 20).astype(jnp.int8)
    products = [
        jnp.dot(narrow.T, narrow, preferred_element_type=jnp.float32),
        jnp.dot(small, small.T, preferred_element_type=jnp.int32),
    ]
    return x.reshape(-1, 16), x.shape[0] * y, products, jax.random.uniform(jax.random.key(0), y.shape)


@case("n, 64", "64, 192")
def gradients(x, w):
    return jax.grad(lambda x, w: jax.nn.log_softmax(jnp.tanh(x @ w), 0)[::2].mean(), (0, 1))(x, w)


@case("b, n, 4, 16", "b, 512, 2, 16", "i 1")
def filled_cache(q, cache, at):
    ahead = jnp.arange(512) - (jnp.arange(q.shape[1]) + 8 * at)[:, None]
    bias = jnp.where(ahead <= 0, 0, jnp.finfo(jnp.float32).min)
    masks = [{"mask": ahead <= 0}, {"mask": (ahead <= 0) & (ahead > -50)}, {"bias": bias}]
    return [jax.nn.dot_product_attention(q, cache, -cache, **mask) for mask in masks]


def check(function, specs):
    scope, name = jax.export.SymbolicScope(), function.__name__
    dtypes = [np.int32 if spec.startswith("i ") else np.float32 for spec in specs]
    specs = [spec.removeprefix("i ") for spec in specs]
    shapes = [jax.export.symbolic_shape(spec, scope=scope) for spec in specs]
    exported = jax.export.export(jax.jit(function))(*map(jax.ShapeDtypeStruct, shapes, dtypes))
    bounds = [f"--max={name}={most}" for name, most in BOUNDS.items()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.tracelo")
        tracelo("compile", "-", "--target=native", "--output", path, *bounds, text=bytes(exported.serialize()))
        program = path.read_bytes()
    for sizes in SIZES:
        shapes = [eval(f"({spec},)", dict(sizes)) for spec in specs]
        inputs = [
            rng.integers(0, 40, shape, dtype) if dtype == np.int32 else rng.standard_normal(shape, dtype)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        assert_same(run_tracelo(program, inputs), jax.tree.leaves(exported.call(*inputs)), f"{name} at {sizes}")


for function, specs in CASES:
    if function.__name__ in sys.argv or len(sys.argv) == 1:
        check(function, specs)
