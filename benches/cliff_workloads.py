"""Ordinary idioms on which a compiler easily does many times the work that they need.

race.py TOOL --workloads cliff_workloads.py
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


def workload(build: Callable[[Generator], Workload]) -> Callable[[Generator], Workload]:
    WORKLOADS[build.__name__] = build
    return build


def normal(rng: Generator, *shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


@workload
def upsample_audio(rng: Generator) -> Workload:
    # With stride 64, each result meets 4 of the 256 taps; the others fall on holes and need no work.
    return lambda x, k: lax.conv_transpose(x, k, (64,), "VALID"), (normal(rng, 1, 100, 128), normal(rng, 256, 128, 1))


@workload
def patch_input_grad(rng: Generator) -> Workload:
    # Patches do not overlap, so the gradient of the image is one small matrix product.
    def loss(image: Array, kernel: Array) -> Any:
        patches = lax.conv_general_dilated(image, kernel, (16, 16), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return (patches**2).sum()

    return jax.grad(loss), (normal(rng, 2, 128, 128, 3), normal(rng, 16, 16, 3, 192))


@workload
def rare_update_in_loop(rng: Generator) -> Workload:
    # A branch that hands its operands back should not copy them.
    def run(weights: Any, signal: Array) -> Any:
        def step(weights: Any, item: Any) -> Any:
            count, value = item
            weights = lax.cond(count % 200 == 0, lambda ws: [w * 0.9 + value for w in ws], lambda ws: ws, weights)
            return weights, sum(w[count % 256, 0] for w in weights)

        return lax.scan(step, weights, (jnp.arange(len(signal)), signal))

    return run, ([normal(rng, 256, 256) for _ in range(3)], normal(rng, 3000))


@workload
def rbg_walk(rng: Generator) -> Workload:
    # A small draw from the bit generator should cost nanoseconds inside a loop.
    def run(seed: Array) -> Any:
        def step(carry: Any, _: Any) -> Any:
            key, draw = jax.random.split(carry[0])
            return (key, carry[1] + jax.random.normal(draw, (8,))), None

        return lax.scan(step, (jax.random.wrap_key_data(seed, impl="unsafe_rbg"), jnp.zeros(8)), None, 5000)[0][1]

    return run, (np.array([1, 2, 3, 4], np.uint32),)


@workload
def float8_conversion(rng: Generator) -> Workload:
    # Widening an 8-bit float is a few integer ops, in vectors.
    def run(codes: Array, x: Array) -> Any:
        return x @ lax.bitcast_convert_type(codes, jnp.float8_e4m3fn).astype(jnp.float32)

    return run, (rng.integers(0, 120, (2048, 2048), dtype=np.uint8), normal(rng, 4, 2048))


@workload
def group_effects(rng: Generator) -> Workload:
    # The updates of a scatter-add can be computed in vectors, even though they are added one by one.
    def likelihood(effects: Array, group: Array, outcome: Array) -> Any:
        return (outcome * effects[group] - jnp.logaddexp(0, effects[group])).sum()

    group, outcome = (rng.integers(0, count, 100_000, dtype=np.int32) for count in (8, 2))
    return jax.grad(likelihood), (normal(rng, 8), group, outcome.astype(np.float32))


@workload
def matrix_times_column(rng: Generator) -> Workload:
    # A matrix times a column of a table should run as fast as a matrix times a contiguous vector.
    def run(matrix: Array, table: Array, picks: Array) -> Any:
        def step(total: Array, pick: Array) -> Any:
            return jnp.tanh(total + jnp.dot(matrix, lax.dynamic_index_in_dim(table, pick, 1, False))), None

        return lax.scan(step, jnp.zeros(len(matrix)), picks)[0]

    return run, (normal(rng, 400, 900, scale=0.03), normal(rng, 900, 48), rng.integers(0, 48, 100, dtype=np.int32))


@workload
def large_phases(rng: Generator) -> Workload:
    # Angles near a million need a longer reduction, but no more time than the C library takes.
    return lambda x: jnp.sin(x) + jnp.cos(x), (normal(rng, 1_000_000, scale=1e6),)


@workload
def sum_of_transposes(rng: Generator) -> Workload:
    # A sum of transposes of short axes is a few loads for each element.
    orders = [rng.permutation(8) for _ in range(12)]

    def one(vector: Array) -> Any:
        pairs = jnp.outer(vector, vector)
        fours = jnp.einsum("ab,cd->abcd", pairs, pairs)
        eights = jnp.einsum("abcd,efgh->abcdefgh", fours, fours)
        return sum(eights.transpose(order) for order in orders)

    return jax.vmap(one), (normal(rng, 30, 4),)


@workload
def fft_middling_primes(rng: Generator) -> Workload:
    # A length of 13 * 17 * 19 factors well enough for a direct transform.
    return jnp.fft.rfft, (normal(rng, 300, 4199),)


@workload
def pool_tangent(rng: Generator) -> Workload:
    # A window over a pair of arrays should cost about twice a window over one.
    def pool(x: Array) -> Any:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")

    return lambda x, t: jax.jvp(pool, (x,), (t,)), (normal(rng, 8, 32, 56, 56), normal(rng, 8, 32, 56, 56))


@workload
def next_after(rng: Generator) -> Workload:
    # The sampler calls `nextafter` on its bounds, which is a comparison and an integer step.
    return lambda key, low: jax.random.truncated_normal(key, low, 3.0), (
        np.array([0, 7], np.uint32),
        -abs(normal(rng, 500_000)),
    )


@workload
def periodic_distances(rng: Generator) -> Workload:
    return lambda x: jnp.mod(x + 7, 14.0) - 7, (normal(rng, 1 << 20, scale=10),)


@workload
def solve_one_vector(rng: Generator) -> Workload:
    # The inner step of every implicit ODE solver.
    def run(x: Array, a: Array) -> Any:
        return lax.fori_loop(0, 1000, lambda _, x: jax.scipy.linalg.solve_triangular(a, x + 1, lower=True), x)

    return run, (normal(rng, 64), np.tril(normal(rng, 64, 64)) + 20 * np.eye(64, dtype=np.float32))


@workload
def thin_gradient_steps(rng: Generator) -> Workload:
    # Each step is a few microseconds of work on a tall matrix whose rows fill no whole number of vectors.
    def run(w: Array, x: Array, y: Array) -> Any:
        slope = jax.grad(lambda w: (jnp.exp(x @ w) - y * (x @ w)).mean())
        return lax.fori_loop(0, 300, lambda _, w: w - 0.01 * slope(w), w)

    return run, (normal(rng, 19, scale=0.1), normal(rng, 700, 19), np.float32(rng.poisson(1.0, 700)))


@workload
def large_grid_steps(rng: Generator) -> Workload:
    # The grid is far larger than the cache, so several steps should run on each strip of it.
    def step(_: Array, u: Array) -> Array:
        p = jnp.pad(u, 1)
        return u + 0.2 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)

    return lambda u: lax.fori_loop(0, 20, step, u), (normal(rng, 3000, 3000),)
