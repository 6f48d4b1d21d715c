"""Evaluates each `NAME.py` of a folder on the arrays `NAME.INPUT.npy`, and saves its leaves as `NAME.npz`."""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats
from flax import linen
from jax import flatten_util
from jax.experimental import ode

jax.config.update("jax_enable_x64", True)


def iterate(step, carry, items):
    for item in items:
        carry = step(carry, item)
    return carry


def scan(step, carry, rows):
    outputs = []
    for row in rows:
        carry, output = step(carry, row)
        outputs.append(output)
    return carry, np.array(outputs)


def flat(*arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def spread(a):
    return a / 4 + np.eye(*a.shape[-2:]) * (2 + 2 * np.arange(a.shape[-1]))


def polar(u, s, vh):
    return flat(u[:, : len(s)] * np.sqrt(s) @ vh[: len(s)], u @ u.T.conj(), s)


def generated(algorithm, key):
    outputs = []
    for shape, dtype in [((3, 5), "u4"), ((3, 4, 2), "u4"), ((), "u4"), ((3,), "u8"), ((5,), "u1")]:
        state, bits = jax.lax.rng_bit_generator(flat(key, key + 1), shape, dtype, algorithm)
        outputs += [np.asarray(state).view("u8"), bits]
    return flat(*outputs)


def i4(tree):
    return jax.tree.map(lambda leaf: np.int32(leaf) if np.asarray(leaf).dtype == np.int64 else leaf, tree)


def in_32_bits(function, *arguments):
    with jax.enable_x64(False):
        return function(*arguments)


def trained(optimizer, steps, w, b):
    params = {"w": w, "b": b}
    state = optimizer.init(params)
    gradient = jax.grad(lambda p: (jax.numpy.sin(p["w"] @ p["w"].T + p["b"]) + p["b"] ** 2).sum())
    for _ in range(steps):
        updates, state = optimizer.update(gradient(params), state, params)
        params = optax.apply_updates(params, updates)
    return params


def batch_norm(x, w):
    variables = {"params": {"scale": w[0], "bias": w[1]}, "batch_stats": {"mean": np.zeros(3), "var": np.ones(3)}}
    y, changed = linen.BatchNorm(False, param_dtype=float, force_float32_reductions=False).apply(
        variables, x, mutable="batch_stats"
    )
    return (
        y,
        changed,
        linen.BatchNorm(True, param_dtype=float, force_float32_reductions=False).apply(variables | changed, x),
    )


def turned(x, positions, base):
    real, imaginary = np.split(x, 2, -1)
    pairs = real.shape[-1]
    z = (real + 1j * imaginary) * np.exp(1j * positions[:, None, None] * float(base) ** (-np.arange(pairs) / pairs))
    return np.concatenate([z.real, z.imag], -1)


def self_attention(x, w):
    q, k, v = ((x @ it).reshape(*x.shape[:2], -1, 2) for it in (w[0], w[1, :, :2], w[2, :, :2]))
    q, k = (turned(it, np.arange(x.shape[1]), 100) for it in (q, k))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w[3]


MODULES = {"np": np, "jax": jax, "jnp": jax.numpy, "lax": jax.lax, "sp": scipy.special, "sl": scipy.linalg}
HELPERS = {"iterate": iterate, "scan": scan, "flat": flat, "generated": generated, "J": jax.numpy.asarray}
MODULES |= {"scipy": scipy, "st": scipy.stats, "ode": ode, "flatten_util": flatten_util}
MODULES |= {"optax": optax, "L": optax.losses, "linen": linen}
HELPERS |= {
    it.__name__: it for it in (spread, polar, partial, i4, in_32_bits, trained, batch_norm, turned, self_attention)
}

folder = Path(sys.argv[1])
for case in folder.glob("*.py"):
    inputs = {file.name.split(".")[1]: np.load(file) for file in folder.glob(f"{case.stem}.*.npy")}
    value = eval(compile(case.read_text(), case.stem, "eval"), MODULES | HELPERS | inputs)
    np.savez(folder / f"{case.stem}.npz", **{f"{at:03}": leaf for at, leaf in enumerate(jax.tree.leaves(value))})
