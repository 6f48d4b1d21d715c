"""Evaluates each `NAME.py` of a folder on the arrays `NAME.INPUT.npy`, into `NAME.expected.npy`."""

import sys
from pathlib import Path

import jax
import numpy as np
import scipy.linalg
import scipy.special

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


MODULES = {"np": np, "jax": jax, "jnp": jax.numpy, "lax": jax.lax, "sp": scipy.special, "sl": scipy.linalg}
HELPERS = {"iterate": iterate, "scan": scan, "flat": flat, "generated": generated, "J": jax.numpy.asarray}
HELPERS |= {"spread": spread, "polar": polar}

folder = Path(sys.argv[1])
for case in folder.glob("*.py"):
    inputs = {file.name.split(".")[1]: np.load(file) for file in folder.glob(f"{case.stem}.*.npy")}
    value = eval(compile(case.read_text(), case.stem, "eval"), MODULES | HELPERS | inputs)
    np.save(folder / f"{case.stem}.expected.npy", np.asarray(value))
