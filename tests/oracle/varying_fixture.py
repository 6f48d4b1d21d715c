"""Writes a compiled program of several exports whose extents vary, and what XLA computes for it.

    varying_fixture.py OUT

OUT.tracelo is for x86-64 and AArch64. Each line of OUT.txt is a count of rows, the name of a result of `layers` for so many,
its count of elements, and their weighted sum. The runtime's tests run what this once wrote, which must never be written again.
"""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from command import tracelo
from jax import lax

KEPT = """func.func @main(%x: tensor<4xi32>, %count: tensor<i32>) -> tensor<?xi32> {
  %0 = stablehlo.set_dimension_size %x, %count, dim = 0 : (tensor<4xi32>, tensor<i32>) -> tensor<?xi32>
  %1 = stablehlo.negate %0 : tensor<?xi32>
  return %1 : tensor<?xi32>
}"""


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def layers(inputs):
    x = inputs["x"] * inputs["scale"]
    image, numbers = jnp.stack([x, x * x, -x])[None], ("NHWC", "HWIO", "NHWC")
    return {
        "product": x @ weights(64, 80),
        "varying_depth": x.T @ x,
        "convolution": lax.conv_general_dilated(image, weights(3, 3, 64, 24), (1, 2), "SAME", None, None, numbers),
        "depthwise": lax.conv_general_dilated(image, weights(3, 3, 1, 64), (1, 1), "SAME", None, None, numbers, 64),
        "transpose": x.T,
        "sort": jnp.sort(x),
        "fft": jnp.abs(jnp.fft.rfft(x)),
        "inverse": jnp.linalg.inv(x.reshape(-1, 8, 8) + 9 * jnp.eye(8)),
        "softmax": jax.nn.softmax(x, 0),
    }


def remember(cache, at):
    """Writes `at` in that row of a cache, and attends evenly to the rows so far."""
    cache = lax.dynamic_update_slice(cache, jnp.full((1, 8), at, jnp.float32), (at, 0))
    scores = jnp.where(jnp.arange(512) <= at, (0 * cache[:4]) @ cache.T, -jnp.inf)
    return {"cache": cache, "mean": jax.nn.softmax(scores) @ cache}


def main():
    out, of_type = sys.argv[1], jax.ShapeDtypeStruct
    inputs = {"x": of_type(jax.export.symbolic_shape("rows, 64"), np.float32), "scale": of_type((), np.float32)}
    state = of_type((512, 8), np.float32), of_type((), np.int32)
    files = {
        "layers": jax.export.export(jax.jit(layers))(inputs).serialize(),
        "remember": jax.export.export(jax.jit(remember, donate_argnums=0))(*state).serialize(),
        "kept": KEPT.encode(),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        options = ["--target", "x86-64,aarch64", "--threads", "1,4", "--max", "rows=300"]
        tracelo("compile", *(f"{name}={folder}/{name}" for name in files), "--output", f"{out}.tracelo", *options)
    lines = []
    for rows in (1, 37, 300):
        x = (np.arange(rows * 64) ** 2 % 251 / 128 - 1).astype(np.float32).reshape(rows, 64)
        for name, result in jax.jit(layers)({"x": x, "scale": np.float32(0.5)}).items():
            flat = np.abs(np.asarray(result, np.float64)).ravel()
            lines.append(f"{rows} {name} {flat.size} {flat @ (np.arange(flat.size) % 7 + 1):.9g}\n")
    Path(f"{out}.txt").write_text("".join(lines))


main()
