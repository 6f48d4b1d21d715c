"""Holds both engines to the bits of ml_dtypes for the narrow floats, and to those of XLA for `rng_bit_generator`."""

import jax
import ml_dtypes
import numpy as np
from command import assert_same, run_tracelo
from jax import lax

jax.config.update("jax_enable_x64", True)
EIGHT_BITS = ["e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz"]
# These are all the ties between narrow floats, with their neighbours.
TIES = np.arange(1 << 14, dtype=np.uint32) << 18
SINGLES = np.concatenate([TIES - 1, TIES, TIES + 1]).view(np.float32)


def on_both_engines(function, *inputs):
    text = jax.jit(function).lower(*inputs).as_text().encode()
    return [run_tracelo(text, inputs, engine) for engine in ("jit", "interpreter")]


for name in ["float4_e2m1fn", *(f"float8_{name}" for name in EIGHT_BITS)]:
    dtype = np.dtype(getattr(ml_dtypes, name))
    with np.errstate(all="ignore"):
        every = np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
        x, y = np.repeat(every, len(every)), np.tile(every, len(every))
        expected = [SINGLES.astype(dtype), x + y, x * y, np.nextafter(x, y)]

    def narrow(singles, x, y, dtype=dtype):
        x, y = x.astype(dtype), y.astype(dtype)
        return [it.astype(np.float32) for it in (singles.astype(dtype), x + y, x * y, lax.nextafter(x, y))]

    for results in on_both_engines(narrow, SINGLES, x.astype(np.float32), y.astype(np.float32)):
        for index, (got, want) in enumerate(zip(results, expected, strict=True)):
            np.testing.assert_array_equal(got, want.astype(np.float32), err_msg=f"{name}, result {index}")


def draws(state):
    results = []
    for algorithm in lax.RandomAlgorithm:
        for shape, dtype in [((), "uint32"), ((3, 5), "uint8"), ((3, 4, 5), "uint32"), ((7,), "uint64")]:
            state, bits = lax.rng_bit_generator(state, shape, dtype, algorithm)
            results += [state, bits]
    return results


state = np.uint32([1, 2, 0xFFFF_FFF0, 0xFFFF_FFFF])
for results in on_both_engines(draws, state):
    assert_same(results, jax.jit(draws)(state), "rng_bit_generator")
