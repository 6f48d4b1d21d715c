"""Writes a compiled program that has every routine and every kind of step, and what XLA computes for it.

    compiled_fixture.py OUT

OUT.tracelo is for x86-64 and AArch64. Each line of OUT.txt is a name, and that result of `main(1.25)`. The runtime's
tests run what this once wrote, which must never be written again.
"""

import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from command import tracelo
from jax import lax

jax.config.update("jax_enable_x64", True)
SAMPLES = 12

OTHERS = """
func.func @double(%x: tensor<?xi32>) -> tensor<?xi32> {
  %0 = stablehlo.add %x, %x : tensor<?xi32>
  return %0 : tensor<?xi32>
}
func.func @channels(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %t0 = stablehlo.create_token : !stablehlo.token
  %t1 = "stablehlo.send"(%y, %t0) {channel_handle = #stablehlo.channel_handle<handle = 3, type = 2>,
    is_host_transfer = true} : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  %t2 = "stablehlo.send"(%x, %t1) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 2>,
    is_host_transfer = true} : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  %r, %t3 = "stablehlo.recv"(%t2) {channel_handle = #stablehlo.channel_handle<handle = 4, type = 3>,
    is_host_transfer = true} : (!stablehlo.token) -> (tensor<2xf32>, !stablehlo.token)
  %0 = stablehlo.negate %r : tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func @custom(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.custom_call @shift(%x) {api_version = 4 : i32, backend_config = {by = 3 : i64}}
    : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func @passes(%x: tensor<3xf32>, %flags: tensor<3xi1>) -> (tensor<3xf32>, tensor<3xi1>, tensor<3xi32>) {
  check.expect_eq_const %x, dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %0 = stablehlo.constant dense<[4, 5, 6]> : tensor<3xi32>
  return %x, %flags, %0 : tensor<3xf32>, tensor<3xi1>, tensor<3xi32>
}
"""


def results(seed):
    def data(*shape, dtype=jnp.float32):
        steps = jnp.arange(np.prod(shape), dtype=jnp.int32)
        # These values are exact, so that conversions to narrow types have the same ties everywhere.
        waves = (steps * steps % 251 + steps * len(shape) % 17) / 128 - 1
        return (seed * waves).reshape(shape).astype(dtype)

    def convolve(x, w, groups=1):
        numbers = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, numbers, groups)

    def weights(*shape):
        return np.random.default_rng(0).standard_normal(shape).astype(np.float32)

    def product(dtype, sums):
        return jnp.matmul(
            (40 * data(37, 70)).astype(dtype), (40 * data(70, 83)).astype(dtype), preferred_element_type=sums
        )

    def decoded(bits, group):
        """Weights of some bits, with a scale and an offset for each group, which the compiler packs."""
        values = jnp.asarray(np.random.default_rng(bits).integers(256, size=(96 // group, group, 40), dtype=np.uint8))
        scales = jnp.asarray(weights(96 // group, 1, 40).astype(np.float16)).astype(np.float32)
        return ((values >> 8 - bits).astype(np.float32) * scales - 3 * scales).reshape(96, 40)

    whole = (40 * data(9, 96)).astype(jnp.int8)
    square = data(48, 48, dtype=jnp.float64) + 9 * jnp.eye(48)
    state = jnp.array([1, 2], jnp.uint64) + seed.astype(jnp.uint64)
    return {
        "product_f32": product(jnp.float32, jnp.float32),
        "product_f64": product(jnp.float64, jnp.float64),
        "product_bf16": product(jnp.bfloat16, jnp.float32),
        "product_i8": product(jnp.int8, jnp.int32),
        "product_i32": product(jnp.int32, jnp.int32),
        "scattered_rows": jnp.einsum("hqd,hdo->qo", lax.optimization_barrier(data(4, 30, 16)), weights(4, 16, 128)),
        "packed_weights": data(20, 40) @ weights(40, 80),
        "quantized_floats": jnp.concatenate([data(9, 96) @ decoded(4, 32), data(3, 96) @ decoded(6, 16)]),
        "quantized_scaled": sum((whole.astype(np.float32) * data(9, 1)) @ decoded(bits, 48) for bits in (5, 8)),
        "quantized_integers": jnp.matmul(whole, (30 * weights(96, 40)).astype(np.int8), preferred_element_type="i4"),
        "quantized_halves": sum(
            data(5, 96) @ jnp.asarray(weights(96, 40).astype(it)).astype(np.float32) for it in (jnp.bfloat16, "f2")
        ),
        "convolution": convolve(data(1, 9, 9, 8), data(5, 5, 8, 24)),
        "depthwise": convolve(data(1, 12, 12, 32), data(3, 3, 1, 32), 32),
        "winograd": convolve(data(1, 28, 28, 32), weights(3, 3, 32, 32)),
        "transpose": lax.optimization_barrier(data(70, 90)).T,
        "sort": jnp.sort(data(3, 500)),
        "fft_in_lanes": jnp.abs(jnp.fft.rfft(data(32, 24))),
        "fft_single": jnp.abs(jnp.fft.fft(data(2, 211, dtype=jnp.float64))),
        "solve": jnp.linalg.solve(square, data(48, 3, dtype=jnp.float64)),
        "eigenvalues": jnp.linalg.eigvalsh(square + square.T),
        "small_matrices": jnp.linalg.inv(data(9, 3, 3) + 4 * jnp.eye(3, dtype=jnp.float32)),
        "softmax": jax.nn.softmax(data(200, 300)),
        "waves": lax.map(lambda block: jnp.tanh(block @ block), data(9, 48, 48) / 4),
        "loop": lax.fori_loop(0, 5, lambda _, x: jnp.sin(x @ x / 8), data(48, 48)),
        "leapfrog": sum(
            lax.fori_loop(
                0, 5, lambda _, p: (p[1], jnp.roll(p[1], 1, 0) - p[0] / 2), (data(1200, 320), -data(1200, 320))
            )
        ),
        "branch": lax.cond(seed > 1, lambda x: x @ x, jnp.cos, data(40, 40)),
        "scalar_functions": jnp.arcsinh(data(12, dtype=jnp.float64)) + jnp.abs(jnp.arccos(data(12) + 2j)),
        "library_functions": jnp.round(9 * data(12)) + lax.optimization_barrier(data(12, dtype=jnp.float16)),
        "narrow": lax.optimization_barrier(data(3, 4).astype(jnp.float8_e4m3fn)).T,
        "random_bits": lax.rng_bit_generator(state, (12,), jnp.uint32, lax.RandomAlgorithm.RNG_THREE_FRY)[1],
    }


def samples(seed):
    """Some elements of each result, and the mean magnitude of them all."""

    def of(x):
        flat = lax.optimization_barrier(x).astype(jnp.float64).ravel()
        return jnp.append(flat[np.linspace(0, flat.size - 1, SAMPLES).astype(np.int32)], jnp.abs(flat).mean())

    return {name: of(x) for name, x in results(seed).items()}


def main():
    out, seed = sys.argv[1], np.float32(1.25)
    text = jax.jit(samples).lower(seed).as_text()
    text = re.sub(r"}\s*\Z", lambda _: OTHERS + "}\n", text)
    entries = ["--entry", "main,double,channels,custom,passes", "--shape", "2", "--shape", "3"]
    targets = ["--target", "x86-64,aarch64", "--threads", "1,4"]
    tracelo("compile", "-", "--output", f"{out}.tracelo", "--allow", "winograd", *entries, *targets, text=text.encode())
    expected = jax.jit(samples)(seed)
    Path(f"{out}.txt").write_text("".join(f"{k} {' '.join(f'{x:.9g}' for x in v)}\n" for k, v in expected.items()))


main()
