"""Runs JAX programs on the installed wheel, and their modules through the command, and compares both with NumPy.

    wheel_and_command.py ARCH GLIBC

It fails unless it runs on that architecture and that version of glibc.
"""

import os
import platform
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

os.environ.update(JAX_PLATFORMS="tracelo", JAX_ENABLE_X64="1")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import scipy.special  # noqa: E402
from command import assert_same, run_tracelo  # noqa: E402

# A small program is emulated at first, and this many calls make any of these worth compiling.
MOST_CALLS = 1000
RANDOM = np.random.default_rng(0)


def normal(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return RANDOM.standard_normal(shape).astype(dtype)


def elementwise(xp: ModuleType, x: Any) -> list[Any]:
    return [xp.exp(x) * xp.sin(x), xp.log1p(x * x), xp.tanh(x), xp.abs(x) ** x, xp.arctan2(x, 1 - x), xp.fmod(x, 0.75)]


def special(xp: ModuleType, x: Any) -> list[Any]:
    functions = jax.scipy.special if xp is jnp else scipy.special
    return [functions.erf(x), functions.gammaln(1 + x * x)]


def narrow(xp: ModuleType, x: Any) -> list[Any]:
    return [(x * 64).astype(np.float16), xp.round(x * 8).astype(np.int8), x.astype(jnp.bfloat16).astype(np.float32)]


def attention(xp: ModuleType, q: Any, k: Any, v: Any) -> list[Any]:
    scores = q @ k.T / 8
    weights = xp.exp(scores - scores.max(axis=1, keepdims=True))
    return [weights / weights.sum(axis=1, keepdims=True) @ v]


def gradient(xp: ModuleType, w: Any, x: Any) -> list[Any]:
    if xp is jnp:
        return [jax.grad(lambda w: jnp.tanh(x @ w / 8).sum())(w)]
    return [x.T @ (1 - np.tanh(x @ w / 8) ** 2) / 8]


def indexing(xp: ModuleType, x: Any, places: Any) -> list[Any]:
    counts = jnp.bincount(places, length=len(x)) if xp is jnp else np.bincount(places, minlength=len(x))
    return [x[places], counts, xp.sort(x, axis=1), x.argmax(axis=0), xp.cumsum(places), places * places // 7 % 13]


def diffusion(xp: ModuleType, x: Any) -> list[Any]:
    def step(x: Any) -> Any:
        return x + (xp.roll(x, 1, 0) + xp.roll(x, -1, 0) + xp.roll(x, 1, 1) + xp.roll(x, -1, 1) - 4 * x) / 8

    if xp is jnp:
        return [jax.lax.fori_loop(0, 20, lambda _, x: step(x), x)]
    for _ in range(20):
        x = step(x)
    return [x]


def linear_algebra(xp: ModuleType, a: Any, small: Any) -> list[Any]:
    positive = a @ a.T + len(a) * xp.eye(len(a))
    solved = [xp.linalg.solve(positive, a), xp.linalg.inv(small + 9 * xp.eye(3))]
    return [*solved, xp.linalg.cholesky(positive), xp.linalg.eigvalsh(positive), xp.abs(xp.fft.fft2(a))]


CASES: list[tuple[Callable[..., list[Any]], list[np.ndarray]]] = [
    (elementwise, [normal(200_003)]),
    (elementwise, [normal(200_003, dtype=np.float64)]),
    (special, [normal(100_003, dtype=np.float64)]),
    (narrow, [normal(200_003)]),
    (attention, [normal(300, 64), normal(500, 64), normal(500, 48)]),
    (gradient, [normal(70, 130), normal(600, 70)]),
    (indexing, [normal(500, 301), RANDOM.integers(0, 500, 900)]),
    (diffusion, [normal(200, 301, dtype=np.float64)]),
    (linear_algebra, [normal(96, 96, dtype=np.float64), normal(2000, 3, 3, dtype=np.float64)]),
]


def check(function: Callable[..., list[Any]], inputs: list[np.ndarray]) -> None:
    name = f"{function.__name__} of {inputs[0].dtype}"
    expected = function(np, *inputs)
    lowered = jax.jit(lambda *arrays: function(jnp, *arrays)).lower(*inputs)
    compiled = lowered.compile()
    for _ in range(MOST_CALLS):
        results = compiled(*inputs)
        if size := compiled.memory_analysis().generated_code_size_in_bytes:
            break
    assert size, f"{name} has not reached LLVM"
    assert_same([np.asarray(result) for result in results], expected, f"{name} on the wheel")
    assert_same(run_tracelo(lowered.as_text().encode(), inputs), expected, f"{name} through the command")
    print(f"{name}: {size} bytes of machine code agree with NumPy", flush=True)


def main() -> None:
    arch, glibc = sys.argv[1:]
    system = (platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
    assert system == (arch, f"glibc {glibc}"), system
    backend = jax.devices()[0].client.platform_version
    assert "tracelo" in backend, backend
    print(*system, f"JAX {jax.__version__}", sep=", ")
    for function, inputs in CASES:
        check(function, inputs)
    print(f"{len(CASES)} passed, 0 failed")


main()
