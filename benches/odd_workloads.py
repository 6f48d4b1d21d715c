"""More programs of the same families as workloads.py, at sizes that no vector or tile divides.

race.py TOOL --workloads odd_workloads.py
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator
from numpy.typing import NDArray

Workload = tuple[Callable[..., Any], tuple[Any, ...]]
WORKLOADS: dict[str, Callable[[Generator], Workload]] = {}
KEY = np.array([0, 7], np.uint32)


def workload(build: Callable[[Generator], Workload]) -> Callable[[Generator], Workload]:
    WORKLOADS[build.__name__] = build
    return build


def normal(rng: Generator, *shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def conv(x: Array, w: Array, layout: str, stride: int = 1, groups: int = 1) -> Array:
    numbers = (layout, "HWIO" if layout == "NHWC" else "OIHW", layout)
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


@workload
def odd_matmul(rng: Generator) -> Workload:
    return lambda a, b: jax.nn.relu(a @ b.T), (normal(rng, 701, 515), normal(rng, 333, 515))


@workload
def small_batched_matmul(rng: Generator) -> Workload:
    return jnp.matmul, (normal(rng, 3001, 7, 9), normal(rng, 3001, 9, 5))


@workload
def gram_matrix(rng: Generator) -> Workload:
    return lambda x: x.T @ x, (normal(rng, 50_021, 37),)


@workload
def logsumexp_rows(rng: Generator) -> Workload:
    return lambda x: jax.nn.log_softmax(x), (normal(rng, 100_003, 11),)


@workload
def rms_norm_silu(rng: Generator) -> Workload:
    def run(x: Array, gain: Array) -> Array:
        return jax.nn.silu(x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain)

    return run, (normal(rng, 1531, 777), normal(rng, 777))


@workload
def batch_norm_grad(rng: Generator) -> Workload:
    def loss(x: Array, gain: Array) -> Array:
        normed = (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5)
        return (jax.nn.gelu(normed * gain, approximate=False) ** 2).sum()

    return jax.grad(loss, (0, 1)), (normal(rng, 13, 29, 29, 37), normal(rng, 37))


@workload
def metropolis(rng: Generator) -> Workload:
    def step(x: Array, key: Array) -> tuple[Array, Array]:
        move, accept = jax.random.split(key)
        y = x + 0.5 * jax.random.normal(move, x.shape)
        gain = 0.5 * (x**2 - y**2).sum(-1)
        x = jnp.where((jnp.log(jax.random.uniform(accept, gain.shape)) < gain)[:, None], y, x)
        return x, x.mean(0)

    return lambda x, key: lax.scan(step, x, jax.random.split(key, 300))[1], (normal(rng, 97, 5), KEY)


@workload
def categorical(rng: Generator) -> Workload:
    return jax.random.categorical, (KEY, normal(rng, 37, 50_257))


@workload
def kalman_filter(rng: Generator) -> Workload:
    def run(a: Array, h: Array, ys: Array) -> Array:
        def step(state: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], Array]:
            mean, cov = a @ state[0], a @ state[1] @ a.T + 0.1 * jnp.eye(5)
            gain = cov @ h / (h @ cov @ h + 1.0)
            mean = mean + gain * (y - h @ mean)
            return (mean, cov - jnp.outer(gain, h @ cov)), mean

        return lax.scan(step, (jnp.zeros(5), jnp.eye(5)), ys)[1]

    return run, (normal(rng, 5, 5, scale=0.3), normal(rng, 5), normal(rng, 5003))


@workload
def fir_filter(rng: Generator) -> Workload:
    return lambda x, taps: jnp.convolve(x, taps, "same"), (normal(rng, 300_007), normal(rng, 63))


@workload
def moving_average(rng: Generator) -> Workload:
    def run(xs: Array) -> Array:
        return lax.scan(lambda mean, x: (0.9 * mean + 0.1 * x,) * 2, xs[0], xs)[1]

    return run, (normal(rng, 10_007, 67),)


@workload
def gru_grad(rng: Generator) -> Workload:
    def loss(weights: tuple[Array, Array], xs: Array) -> Array:
        def cell(h: Array, x: Array) -> tuple[Array, Array]:
            (a, b, c), (d, e, f) = jnp.split(x @ weights[0], 3, -1), jnp.split(h @ weights[1], 3, -1)
            keep = jax.nn.sigmoid(b + e)
            h = keep * h + (1 - keep) * jnp.tanh(c + jax.nn.sigmoid(a + d) * f)
            return h, h

        return (lax.scan(cell, jnp.zeros((13, 101)), xs)[1] ** 2).mean()

    weights = normal(rng, 37, 303, scale=0.15), normal(rng, 101, 303, scale=0.1)
    return jax.grad(loss), (weights, normal(rng, 97, 13, 37))


@workload
def cnn_grad(rng: Generator) -> Workload:
    def loss(kernels: list[Array], x: Array) -> Array:
        for w in kernels:
            x = jax.nn.relu(conv(x, w, "NHWC"))
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return (x**2).mean()

    kernels = [normal(rng, 5, 5, 3, 13, scale=0.1), normal(rng, 3, 3, 13, 27, scale=0.1)]
    return jax.grad(loss), (kernels, normal(rng, 17, 31, 31, 3))


@workload
def separable_conv(rng: Generator) -> Workload:
    def run(x: Array, depth: Array, point: Array) -> Array:
        return conv(jax.nn.relu(conv(x, depth, "NHWC", groups=45)), point, "NHWC")

    return run, (normal(rng, 3, 57, 57, 45), normal(rng, 3, 3, 1, 45), normal(rng, 1, 1, 45, 91))


@workload
def strided_conv(rng: Generator) -> Workload:
    return lambda x, w: conv(x, w, "NCHW", stride=2), (normal(rng, 5, 3, 113, 113), normal(rng, 29, 3, 7, 7))


@workload
def blur(rng: Generator) -> Workload:
    return lambda x, w: conv(x, w, "NCHW"), (normal(rng, 1, 1, 1001, 777), normal(rng, 1, 1, 5, 5))


@workload
def game_of_life(rng: Generator) -> Workload:
    def step(_: Array, cells: Array) -> Array:
        around = sum(jnp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - cells
        return ((around == 3) | ((around == 2) & (cells == 1))).astype(cells.dtype)

    return lambda cells: lax.fori_loop(0, 30, step, cells), (rng.integers(0, 2, (333, 515), dtype=np.int32),)


@workload
def byte_stencil(rng: Generator) -> Workload:
    def step(_: Array, x: Array) -> Array:
        p = jnp.pad(x, 1)
        return (p[:-2, 1:-1] ^ p[2:, 1:-1]) + (p[1:-1, :-2] >> 1) + jnp.maximum(p[1:-1, 2:], x)

    return lambda x: lax.fori_loop(0, 20, step, x), (rng.integers(0, 255, (701, 903), dtype=np.uint8),)


@workload
def page_rank(rng: Generator) -> Workload:
    def run(source: Array, target: Array) -> Array:
        degree = jnp.zeros(10_007).at[source].add(1.0)

        def step(_: Array, rank: Array) -> Array:
            return 0.15 + 0.85 * jax.ops.segment_sum((rank / degree)[source], target, 10_007)

        return lax.fori_loop(0, 20, step, jnp.ones(10_007))

    return run, tuple(rng.integers(0, 10_007, 100_003, dtype=np.int32) for _ in range(2))


@workload
def shortest_paths(rng: Generator) -> Workload:
    def step(k: Array, d: Array) -> Array:
        return jnp.minimum(d, d[:, k, None] + d[k])

    return lambda d: lax.fori_loop(0, len(d), step, d), (np.abs(normal(rng, 211, 211)),)


@workload
def k_means(rng: Generator) -> Workload:
    def run(points: Array, centres: Array) -> Array:
        nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        counts = jnp.bincount(nearest, length=len(centres))
        return jax.ops.segment_sum(points, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

    return run, (normal(rng, 20_011, 13), normal(rng, 23, 13))


@workload
def viterbi(rng: Generator) -> Workload:
    def run(moves: Array, scores: Array) -> tuple[Array, Array]:
        def step(best: Array, score: Array) -> tuple[Array, Array]:
            paths = best[:, None] + moves
            return paths.max(0) + score, paths.argmax(0)

        return lax.scan(step, scores[0], scores)

    return run, (normal(rng, 45, 45), normal(rng, 1009, 45))


@workload
def mandelbrot(rng: Generator) -> Workload:
    def run(c: Array) -> Array:
        z = lax.fori_loop(0, 20, lambda _, z: jnp.where(jnp.abs(z) < 2, z * z + c, z), c)
        return (jnp.abs(z) < 2).mean(0)

    return run, ((normal(rng, 301, 203) + 1j * normal(rng, 301, 203)).astype(np.complex64),)


@workload
def quantiles(rng: Generator) -> Workload:
    return lambda x: (jnp.sort(x, 0)[::97], jnp.median(x.ravel())), (normal(rng, 3001, 67),)
