"""Benchmark programs, written in JAX so that every runtime gets the same StableHLO.

Each entry of WORKLOADS returns (function, inputs). Inputs are seeded NumPy arrays.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pair = tuple[Array, Array]
Workload = tuple[Callable[..., Any], tuple[Any, ...]]
Build = Callable[[Generator], Workload]

WORKLOADS: dict[str, Build] = {}


def workload(build: Build) -> Build:
    WORKLOADS[build.__name__] = build
    return build


def normal(rng: Generator, *shape: int, scale: float = 1.0) -> Floats:
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def dense(rng: Generator, rows: int, cols: int) -> Floats:
    return normal(rng, rows, cols, scale=rows**-0.5)


def layer_norm(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def causal_attention(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("...qhd,...khd->...hqk", q, k) * q.shape[-1] ** -0.5
    visible = jnp.tril(jnp.ones(scores.shape[-2:], bool))
    weights = jax.nn.softmax(jnp.where(visible, scores, -1e30))
    return jnp.einsum("...hqk,...khd->...qhd", weights, v)


def block_weights(rng: Generator, width: int) -> list[Floats]:
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    return [dense(rng, *shape) for shape in shapes]


def transformer_block(x: Array, weights: list[Array], heads: int) -> Array:
    qkv, out, up, down = weights
    parts = jnp.split(layer_norm(x) @ qkv, 3, axis=-1)
    q, k, v = (part.reshape(*x.shape[:-1], heads, -1) for part in parts)
    x = x + causal_attention(q, k, v).reshape(x.shape) @ out
    return x + jax.nn.gelu(layer_norm(x) @ up) @ down


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def sgd_step(loss: Callable[..., Array], params: Any, *batch: Array) -> tuple[Array, Any]:
    value, grads = jax.value_and_grad(loss)(params, *batch)
    return value, jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)


@workload
def bias_gelu(rng: Generator) -> Workload:
    return lambda x, b: jax.nn.gelu(x + b), (normal(rng, 4096, 1024), normal(rng, 1024))


@workload
def softmax(rng: Generator) -> Workload:
    return jax.nn.softmax, (normal(rng, 4096, 1024),)


@workload
def layer_norm_grad(rng: Generator) -> Workload:
    def loss(x: Array, gain: Array, weight: Array) -> Array:
        return (layer_norm(x) * gain * weight).sum()

    inputs = normal(rng, 2048, 768), normal(rng, 768), normal(rng, 2048, 768)
    return jax.grad(loss, argnums=(0, 1)), inputs


@workload
def column_stats(rng: Generator) -> Workload:
    return lambda x: (x.mean(0), x.var(0), x.argmax(0)), (normal(rng, 4096, 1024),)


@workload
def transpose_add(rng: Generator) -> Workload:
    return lambda x: x + x.T, (normal(rng, 2000, 2000),)


@workload
def matmul(rng: Generator) -> Workload:
    return jnp.matmul, (normal(rng, 1024, 1024), normal(rng, 1024, 1024))


@workload
def attention(rng: Generator) -> Workload:
    return causal_attention, tuple(normal(rng, 512, 8, 64) for _ in range(3))


@workload
def gpt2_block(rng: Generator) -> Workload:
    inputs = normal(rng, 128, 768), block_weights(rng, 768)
    return lambda x, weights: transformer_block(x, weights, heads=12), inputs


@workload
def decode_step(rng: Generator) -> Workload:
    def step(x: Array, keys: Array, values: Array, position: Array, weights: list[Array]) -> tuple[Array, Array, Array]:
        qkv, out, up, down = weights
        q, k, v = (layer_norm(x) @ qkv).reshape(3, 12, 64)
        keys, values = keys.at[position].set(k), values.at[position].set(v)
        scores = jnp.einsum("hd,thd->ht", q, keys) / 8
        probs = jax.nn.softmax(jnp.where(jnp.arange(256) <= position, scores, -1e30))
        x = x + jnp.einsum("ht,thd->hd", probs, values).reshape(-1) @ out
        return x + jax.nn.gelu(layer_norm(x) @ up) @ down, keys, values

    cache = normal(rng, 256, 12, 64), normal(rng, 256, 12, 64)
    return step, (normal(rng, 768), *cache, np.int32(200), block_weights(rng, 768))


@workload
def mlp_train(rng: Generator) -> Workload:
    def loss(params: list[Pair], x: Array, labels: Array) -> Array:
        for w, b in params[:-1]:
            x = jnp.tanh(x @ w + b)
        return cross_entropy(x @ params[-1][0] + params[-1][1], labels)

    params = [(dense(rng, m, n), normal(rng, n)) for m, n in [(784, 512), (512, 512), (512, 10)]]
    inputs = params, normal(rng, 128, 784), rng.integers(0, 10, 128, dtype=np.int32)
    return lambda *args: sgd_step(loss, *args), inputs


@workload
def transformer_train(rng: Generator) -> Workload:
    def loss(params: tuple[Array, list[list[Array]]], tokens: Array) -> Array:
        embedding, blocks = params
        x = embedding[tokens[:, :-1]]
        for weights in blocks:
            x = transformer_block(x, weights, heads=4)
        return cross_entropy(layer_norm(x) @ embedding.T, tokens[:, 1:])

    params = normal(rng, 1000, 128, scale=0.1), [block_weights(rng, 128) for _ in range(4)]
    tokens = rng.integers(0, 1000, (4, 129), dtype=np.int32)
    return lambda *args: sgd_step(loss, *args), (params, tokens)


@workload
def resnet_block(rng: Generator) -> Workload:
    def conv(x: Array, w: Array) -> Array:
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def block(x: Array, w1: Array, w2: Array) -> Array:
        y = jax.nn.relu(x + conv(jax.nn.relu(conv(x, w1)), w2))
        return lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")

    kernels = (normal(rng, 3, 3, 64, 64, scale=0.04) for _ in range(2))
    return block, (normal(rng, 4, 56, 56, 64), *kernels)


@workload
def lstm_scan(rng: Generator) -> Workload:
    def run(xs: Array, w: Array) -> Array:
        def cell(state: Pair, x: Array) -> tuple[Pair, Array]:
            h, c = state
            i, f, g, o = jnp.split(jnp.concatenate([x, h], -1) @ w, 4, -1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(cell, (jnp.zeros((8, 128)),) * 2, xs)[1]

    return run, (normal(rng, 256, 8, 64), dense(rng, 192, 512))


@workload
def pendulum_rk4(rng: Generator) -> Workload:
    def slope(s: Array) -> Array:
        return jnp.stack([s[1], -jnp.sin(s[0]) - 0.1 * s[1]])

    def step(s: Array, _: None) -> Pair:
        dt = 1e-3
        a = slope(s)
        b = slope(s + dt / 2 * a)
        c = slope(s + dt / 2 * b)
        s = s + dt / 6 * (a + 2 * b + 2 * c + slope(s + dt * c))
        return s, s

    return lambda s: lax.scan(step, s, length=20_000)[1], (np.array([1.0, 0.0], np.float32),)


@workload
def heat_stencil(rng: Generator) -> Workload:
    def step(_: Array, u: Array) -> Array:
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].set(0.2 * (around + u[1:-1, 1:-1]))

    return lambda u: lax.fori_loop(0, 50, step, u), (normal(rng, 512, 512),)


@workload
def nbody(rng: Generator) -> Workload:
    def acceleration(position: Array, mass: Array) -> Array:
        delta = position[None] - position[:, None]
        weight = mass * ((delta**2).sum(-1) + 0.01) ** -1.5
        return (delta * weight[..., None]).sum(1)

    return acceleration, (normal(rng, 1024, 3), np.abs(normal(rng, 1024)))


@workload
def sort_rows(rng: Generator) -> Workload:
    return lambda x: (jnp.argsort(x), lax.top_k(x, 8)[0]), (normal(rng, 64, 4096),)


@workload
def message_passing(rng: Generator) -> Workload:
    def run(nodes: Array, source: Array, target: Array) -> Array:
        return jax.ops.segment_sum(nodes[source], target, num_segments=len(nodes))

    edges = (rng.integers(0, 20_000, 200_000, dtype=np.int32) for _ in range(2))
    return run, (normal(rng, 20_000, 32), *edges)


@workload
def random_normal(rng: Generator) -> Workload:
    return lambda key: jax.random.normal(key, (1 << 20,)), (np.array([0, 42], np.uint32),)


@workload
def cumulative_sum(rng: Generator) -> Workload:
    return lambda x: jnp.cumsum(x, axis=1), (normal(rng, 256, 4096),)
