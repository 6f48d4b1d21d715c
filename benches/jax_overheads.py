#!/usr/bin/env python3
"""JAX's cost for everything around the kernels, as JSON, in microseconds (medians).

The library's own benchmark measures the same six things under the same keys.
"""

import json
import os
import statistics
import time
from collections.abc import Callable

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from jax import lax
from jax._src.pallas.mosaic.interpret.thread_map import thread_map
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


def median_us(call: Callable[[], object], repeats: int) -> float:
    call()
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(call())
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples)


def trace_and_lower() -> float:
    """Trace, differentiate and lower transformer_train, with cold caches."""
    step, inputs = workloads.transformer_train(np.random.default_rng(0))

    def call() -> None:
        jax.clear_caches()
        jax.jit(step).lower(*inputs)

    return median_us(call, 5)


def dispatch() -> float:
    """One call of a compiled x + 1 on 8 floats, result ready."""
    add, x = jax.jit(lambda x: x + 1), jnp.zeros(8)
    return median_us(lambda: add(x), 5000)


def callback() -> float:
    """One ordered host round trip of 8 floats, inside a compiled loop."""
    spec = jax.ShapeDtypeStruct((8,), jnp.float32)
    loop = jax.jit(lambda x: lax.fori_loop(0, 500, lambda _, v: io_callback(lambda a: a, spec, v, ordered=True), x))
    return median_us(lambda: loop(jnp.zeros(8)), 5) / 500


def threads() -> float:
    """One thread_map over 4 threads whose body makes one empty callback."""

    def body(thread: jax.Array, token: jax.Array) -> jax.Array:
        io_callback(lambda _: None, None, thread)
        return token

    run = jax.jit(lambda: thread_map(body, 4, jnp.int32(0)))
    return median_us(run, 50)


def all_reduce(mesh: Mesh) -> float:
    """One call of a psum of 1024 floats a device over 4 devices."""
    x = jax.device_put(jnp.zeros(4096), NamedSharding(mesh, P("x")))
    run = jax.jit(jax.shard_map(lambda a: lax.psum(a, "x"), mesh=mesh, in_specs=P("x"), out_specs=P()))
    return median_us(lambda: run(x), 500)


def reshard(mesh: Mesh) -> float:
    """device_put of 2048 x 2048 floats from row shards to column shards over 4 devices."""
    x = jax.device_put(jnp.zeros((2048, 2048)), NamedSharding(mesh, P("x", None)))
    return median_us(lambda: jax.device_put(x, NamedSharding(mesh, P(None, "x"))), 20)


if __name__ == "__main__":
    mesh = Mesh(np.array(jax.devices()), ("x",))
    figures = {measure.__name__: measure() for measure in (trace_and_lower, dispatch, callback, threads)}
    figures |= {measure.__name__: measure(mesh) for measure in (all_reduce, reshard)}
    print(json.dumps({name: round(value, 1) for name, value in figures.items()}))
