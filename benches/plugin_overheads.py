#!/usr/bin/env python3
"""What the plugin costs beside its kernels: a script's first run, a tiny call, and memory over a million calls.

Needs jax and the plugin's wheel.
"""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

CALLS = 1_000_000


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def script() -> None:
    """Each op is a program of its own, for each shape."""
    for rows in range(3, 23):
        x = jnp.arange(rows * 4.0).reshape(rows, 4)
        y = jnp.exp(x / 50) - jnp.tanh(x).mean(0)
        float(jnp.sort(y @ y.T, axis=1)[1:3].sum())


def tiny_call_seconds() -> float:
    x, double = jnp.ones(8), jax.jit(lambda x: x * 2)
    return statistics.median([seconds(lambda: double(x)) for _ in range(50_000)][-10_000:])


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(step: Callable[[int], object], count: int) -> str:
    for index in range(count // 10):
        step(index)
    before = resident_bytes()
    for index in range(count):
        step(index)
    return f"{(resident_bytes() - before) / 1e6:.1f} MB over {count:,}"


def main() -> None:
    jax.config.update("jax_platforms", "tracelo,cpu")
    for platform in ("cpu", "tracelo"):
        with jax.default_device(jax.devices(platform)[0]):
            jax.clear_caches()
            print(f"{platform}: first run {seconds(script):.2f} s, tiny call {tiny_call_seconds() * 1e6:.1f} us")

    memory = np.ones(80, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][:16]
    update = jax.jit(lambda x, y: x + y, donate_argnums=0)
    calling = jax.jit(lambda x: jax.pure_callback(np.asarray, x, x))
    print("calls:", growth(lambda _: np.asarray(update(update(aligned, aligned), aligned)), CALLS // 2), "pairs")
    print("callbacks:", growth(lambda _: calling(aligned), CALLS // 20))

    device, text = jax.devices()[0], jax.jit(jnp.exp).lower(np.ones(100_000, np.float32)).as_text()
    print("compilations:", growth(lambda _: device.client.compile_and_load(text, [device]), 1000))


if __name__ == "__main__":
    main()
