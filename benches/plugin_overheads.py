#!/usr/bin/env python3
"""What the plugin costs beside its kernels: a first run, a tiny call, a step that loads data, stopping, and memory.

Needs jax and the plugin's wheel.
"""

import contextlib
import os
import signal
import statistics
import threading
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


def loading_step_seconds() -> float:
    """A step of about the same length as the wait for its batch, which it can hide."""
    step, state = jax.jit(lambda x, batch: jnp.tanh(x @ x + batch)), jnp.eye(1000)
    batch = np.zeros(1000, np.float32)

    def train() -> jax.Array:
        x = state
        for _ in range(50):
            time.sleep(0.01)
            x = step(x, batch)
        return x

    return min(seconds(train) for _ in range(3)) / 50


def stopping_seconds(work: Callable[[jax.Array], object], x: jax.Array) -> float:
    """From Ctrl-C until the wait has ended and the process has stopped computing."""
    repeat = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, lambda _, x: work(x), x))
    jax.block_until_ready(repeat(x, 0))
    pressed = time.perf_counter() + 0.3
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with contextlib.suppress(KeyboardInterrupt):
        repeat(x, 2_000_000_000).block_until_ready()
    while True:
        now, used = time.perf_counter(), time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return now - pressed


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
            print(f"{platform}: a step beside 10 ms of loading {loading_step_seconds() * 1e3:.1f} ms")

    matrix = jax.random.normal(jax.random.key(0), (4000, 4000))
    loops: list[tuple[str, Callable[[jax.Array], object], jax.Array]] = [
        ("a native loop", jnp.sin, jnp.ones(8)),
        ("products", lambda x: jnp.tanh(x @ x), matrix),
        ("a long kernel", lambda x: jnp.sin(x[:, None] - x).sum(1), jnp.ones(200_000)),
        ("eigh", lambda x: jnp.linalg.eigh(x)[1], matrix),
        ("svd", lambda x: jnp.linalg.svd(x)[0], matrix),
        ("lu", jnp.linalg.inv, matrix),
    ]
    for name, work, x in loops:
        print(f"stopping {name}: {stopping_seconds(work, x) * 1e3:.0f} ms")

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
