"""A case for each primitive that JAX's own test harnesses cover, for primitive_sweep.py.

A case takes a `Draw`, and returns a function with its inputs. Its sizes follow from `Draw.n`, so that one case serves
both as a large call and as a small example of `vmap` or `scan`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import linalg


@dataclass
class Draw:
    """Makes inputs of `bits` bits. Each has the leading axes `batch`, and is n × n unless it is given a shape."""

    rng: np.random.Generator
    bits: int
    n: int
    batch: tuple[int, ...]

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.batch + (shape or (self.n, self.n))

    def real(self, *shape: int, low: float = -2, high: float = 2) -> np.ndarray:
        """XLA narrows an f64 through f32 and so rounds twice, which changes nothing for these numbers."""
        return self.rng.uniform(low, high, self.shape(shape)).astype(np.float32).astype(f"float{self.bits}")

    def complex(self, *shape: int) -> np.ndarray:
        return self.real(*shape) + np.complex64(1j) * self.real(*shape)

    def integer(self, *shape: int, low: int = 0, high: int = 1 << 30) -> np.ndarray:
        return self.rng.integers(low, high, self.shape(shape), f"int{self.bits}")

    def flags(self, *shape: int) -> np.ndarray:
        return self.real(*shape) > 0

    def distinct(self) -> np.ndarray:
        """An array without ties, which XLA may break in any way."""
        ordered = np.broadcast_to(np.linspace(-2, 2, self.n**2), (*self.batch, self.n**2))
        return self.rng.permuted(ordered, axis=-1).reshape(self.shape(())).astype(f"float{self.bits}")

    def key(self, words: int = 2) -> np.ndarray:
        return self.rng.integers(0, 1 << 32, self.shape((words,)), np.uint32)

    def matrix(self) -> np.ndarray:
        """A symmetric matrix of order n / 4, whose eigenvalues are positive and well apart."""
        order = self.n // 4
        noise = self.real(order, order) / order**0.5 / 8
        return noise + np.swapaxes(noise, -1, -2) + np.diag(np.arange(1, order + 1, dtype=noise.dtype))


Case = Callable[[Draw], tuple[Callable[..., Any], tuple[np.ndarray, ...]]]
CASES: dict[str, Case] = {}


def add(name: str, function: Callable[..., Any], *inputs: Callable[[Draw], np.ndarray]) -> None:
    CASES[name] = lambda draw: (function, tuple(make(draw) for make in inputs))


def add_each(names: str, *inputs: Callable[[Draw], np.ndarray], prefix: str = "") -> None:
    """Adds functions of `lax` by name. Older versions of JAX lack a few."""
    for name in names.split():
        if hasattr(lax, name):
            add(prefix + name, getattr(lax, name), *inputs)


def between(low: float, high: float) -> Callable[[Draw], np.ndarray]:
    return partial(Draw.real, low=low, high=high)


real, positive, integer, complex_ = Draw.real, between(0.5, 6), Draw.integer, Draw.complex

# Elementwise ops.
add_each("abs neg sign ceil floor round is_finite square exp exp2 exp2m1 expm1 logistic tanh sinh cosh asinh", real)
add_each("sin cos atan sinpi cospi atanpi erf erfc cbrt bessel_i0e bessel_i1e", between(-10, 10))
add_each("asin acos atanh asinpi acospi erf_inv tan", between(-0.99, 0.99))
add_each("tanpi", between(-0.45, 0.45))
add_each("log log2 log1p log2p1 sqrt rsqrt lgamma digamma", positive)
add_each("acosh", between(1.1, 10))
add_each("sin cos", between(-1e18, 1e18), prefix="huge_")
add_each("add sub mul max min atan2 atan2pi nextafter eq ne lt le gt ge complex", real, real)
add_each("div rem", between(-50, 50), positive)
add_each("pow igamma igammac", positive, positive)
add("integer_pow", lambda x: x**5, real)
add("zeta", lax.zeta, between(1.5, 6), positive)
add("polygamma", lambda x: lax.polygamma(jnp.full_like(x, 2), x), positive)
add("betainc", lax.betainc, positive, positive, between(0.05, 0.95))
add("clamp", lambda x, top: lax.clamp(-top, x, top), between(-6, 6), positive)
add("select_n", lambda which, x, y: lax.select_n(which.astype("int32") % 3, x, y, -x), integer, real, real)
add("reduce_precision", partial(lax.reduce_precision, exponent_bits=5, mantissa_bits=10), real)
add_each("real imag conj abs sign exp expm1 log log1p sqrt rsqrt sin cos tan tanh", complex_, prefix="complex_")
add_each("sinh cosh asin acos atan asinh acosh atanh", complex_, prefix="complex_")
add_each("mul div pow", complex_, complex_, prefix="complex_")
add_each("bitwise_not population_count clz", integer)
add_each("bitwise_and bitwise_or bitwise_xor", integer, integer)
add_each("shift_left shift_right_logical shift_right_arithmetic", integer, partial(integer, high=32))
add_each("mul div rem", integer, partial(integer, low=1, high=1000), prefix="integer_")

# Conversions.
for dtype in ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int32", "int8", "int4"):
    add(f"convert_{dtype}", partial(lambda to, x: x.astype(to), getattr(jnp, dtype)), real)
add("convert_integer", lambda i, x: i.astype(x.dtype) * x, integer, real)
add("float8_arithmetic", lambda x, y: (x.astype(jnp.float8_e4m3fn) * y.astype(jnp.float8_e4m3fn)) > 1, real, real)
add("bitcast", lambda x: lax.bitcast_convert_type(x, f"int{8 * x.itemsize}"), real)
add("bitcast_bytes", lambda x: lax.bitcast_convert_type(x, jnp.uint8), real)
add("bitcast_nibbles", lambda x: lax.bitcast_convert_type(x, jnp.uint4).astype(jnp.int8), real)

# Shapes and indexing.
add("broadcast_in_dim", lambda x: lax.broadcast_in_dim(x[0], x.shape, (0,)), real)
add("iota", lambda x: x + lax.broadcasted_iota(x.dtype, x.shape, 1), real)
add("reshape", lambda x: lax.reshape(x, (x.size // 8, 8), (1, 0)), real)
add("squeeze", lambda x: lax.squeeze(x[:, None], (1,)), real)
add("transpose", jnp.transpose, real)
add("transpose_3d", lambda x: x.reshape(len(x), 8, -1).transpose(2, 0, 1), real)
add("rev", lambda x: lax.rev(x, (0, 1)), real)
add("concatenate", lambda x, y: lax.concatenate([x, y], 1), real, real)
add("pad", lambda x: lax.pad(x, x.dtype.type(0), [(1, 2, 0), (3, -1, 0)]), real)
add("pad_interior", lambda x: lax.pad(x, x.dtype.type(0), [(0, 0, 1), (1, 1, 1)]), real)
add("slice", lambda x: x[1:-1, 2:-3], real)
add("slice_strided", lambda x: lax.slice(x, (0, 1), x.shape, (2, 3)), real)


def rows(draw: Draw) -> np.ndarray:
    return draw.integer(draw.n, high=draw.n)


def places(draw: Draw) -> np.ndarray:
    return draw.integer(high=draw.n)


add("dynamic_slice", lambda x, at: lax.dynamic_slice(x, (at[0], at[1]), (len(x) // 2,) * 2), real, rows)
add("dynamic_update_slice", lambda x, y, at: lax.dynamic_update_slice(x, y[8:, 8:], (at[0], at[1])), real, real, rows)
add("gather_rows", lambda x, at: x[at], real, rows)
add("gather_columns", lambda x, at: x[:, at], real, rows)
add("gather_elements", lambda x, i, j: x[i, j], real, places, places)
add("gather_along_axis", partial(jnp.take_along_axis, axis=1), real, places)
add("scatter_set", lambda x, y, at: x.at[jnp.argsort(at)].set(y, unique_indices=True), real, real, rows)
add("scatter_add_rows", lambda x, y, at: x.at[at].add(y), real, real, rows)
add("scatter_add_columns", lambda x, y, at: x.at[:, at].add(y), real, real, rows)
add("scatter_add_elements", lambda x, y, i, j: x.at[i, j].add(y), real, real, places, places)
add("scatter_mul", lambda x, y, at: x.at[jnp.argsort(at)].mul(y, unique_indices=True), real, real, rows)
add("scatter_min", lambda x, y, at: x.at[at].min(y), real, real, rows)
add("scatter_max", lambda x, y, i, j: x.at[i, j].max(y), real, real, places, places)


# Reductions, windows and sorts.
def sums_of_two(x: jax.Array, y: jax.Array) -> Any:
    return lax.reduce((x, y), (x.dtype.type(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (1,))


for axis, along in enumerate(("columns", "rows")):
    for name in ("sum", "max", "min", "argmax", "argmin"):
        add(f"{name}_{along}", partial(getattr(jnp, name), axis=axis), real)
    add(f"prod_{along}", partial(jnp.prod, axis=axis), between(0.9, 1.1))
    add(f"all_{along}", partial(jnp.all, axis=axis), Draw.flags)
    add(f"any_{along}", partial(jnp.any, axis=axis), Draw.flags)
    add(f"cumsum_{along}", partial(lax.cumsum, axis=axis), real)
    add(f"sort_{along}", partial(lax.sort, dimension=axis), real)
for name in ("cummax", "cummin", "cumlogsumexp"):
    add(name, partial(getattr(lax, name), axis=1), real)
add("cumprod", partial(lax.cumprod, axis=1), between(0.9, 1.1))
add("reduce", sums_of_two, real, real)
add("sort_whole", lambda x: jnp.sort(x.ravel()), real)
add("sort_two_keys", lambda i, x, y: lax.sort((i % 8, x, y), num_keys=2), integer, real, real)
add("sort_complex", jnp.sort, complex_)
add("argsort", jnp.argsort, real)
add("top_k", lambda x: lax.top_k(x, 8), Draw.distinct)
add("approx_top_k", lambda x: lax.approx_max_k(x, 8), Draw.distinct)


def image(draw: Draw) -> np.ndarray:
    return draw.real(1, draw.n // 4, draw.n // 4, 16)


def pool(x: jax.Array, op: Callable[..., Any] = lax.max, init: float = -np.inf) -> jax.Array:
    return lax.reduce_window(x, init, op, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


add("reduce_window_sum", partial(pool, op=lax.add, init=0.0), image)
add("reduce_window_max", pool, image)
add("reduce_window_min", partial(pool, op=lax.min, init=np.inf), image)
add("select_and_gather_add", lambda x, t: jax.jvp(pool, (x,), (t,))[1], image, image)
add("select_and_scatter_add", lambda x: jax.grad(lambda x: (pool(x) ** 2).sum())(x), image)


# Products, convolutions and transforms.
def convolution(**options: Any) -> Callable[..., jax.Array]:
    options = {"window_strides": (1, 1), "padding": ((1, 1), (1, 1)), **options}
    return partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def taps(features: int) -> Callable[[Draw], np.ndarray]:
    return lambda draw: draw.real(3, 3, features, 16)


add("dot_general", jnp.matmul, real, real)
add("dot_vector", lambda x, y: x @ y[0], real, real)
add("dot_batched", lambda x, y: x.reshape(-1, 16, 16) @ y.reshape(-1, 16, 16), real, real)
add("dot_complex", lambda x, y: x[: len(x) // 4] @ y, complex_, complex_)
add("dot_integer", lambda x, y: x[: len(x) // 4] @ y, places, places)
add("conv", convolution(), image, taps(16))
add("conv_strided", convolution(window_strides=(2, 2)), image, taps(16))
add("conv_dilated", convolution(rhs_dilation=(2, 2)), image, taps(16))
add("conv_transposed", convolution(lhs_dilation=(2, 2)), image, taps(16))
add("conv_grouped", convolution(feature_group_count=4), image, taps(4))
add("conv_depthwise", convolution(feature_group_count=16), image, taps(1))
add("conv_signal", lambda x, y: jnp.convolve(x.ravel(), y[0, :31]), real, real)
add("fft", jnp.fft.fft, complex_)
add("ifft_2d", jnp.fft.ifft2, complex_)
add("rfft", jnp.fft.rfft, real)
add("irfft", lambda x: jnp.fft.irfft(x[:, : len(x) // 2 + 1]), complex_)


# Linear algebra. Vectors are squared, since their signs are arbitrary.
def columns(draw: Draw) -> np.ndarray:
    return draw.real(draw.n // 4, draw.n // 4)


def tridiagonal_solve(bands: jax.Array, b: jax.Array) -> jax.Array:
    return linalg.tridiagonal_solve(bands[0].at[0].set(0), bands[1] + 8, bands[2].at[-1].set(0), b)


add("cholesky", linalg.cholesky, Draw.matrix)
add("lu", lambda a: linalg.lu(a)[0], Draw.matrix)
add("qr", lambda a: [part**2 for part in linalg.qr(a, full_matrices=False)], Draw.matrix)
add("eigh", lambda a: [part**2 for part in linalg.eigh(a)], Draw.matrix)
add("eig", lambda a: jnp.sort(jnp.linalg.eigvals(a).real), Draw.matrix)
add("svd", lambda a: [part**2 for part in linalg.svd(a, full_matrices=False)], Draw.matrix)
add("triangular_solve", partial(linalg.triangular_solve, left_side=True, lower=True), Draw.matrix, columns)
add("linear_solve", jnp.linalg.solve, Draw.matrix, columns)
add("tridiagonal_solve", tridiagonal_solve, real, real)


# Random numbers.
def bit_generator(algorithm: lax.RandomAlgorithm, key: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return lax.rng_bit_generator(key, x.shape, f"uint{8 * x.itemsize}", algorithm)


add("random_split", lambda key, x: jax.random.split(key, x.size), Draw.key, real)
add("random_uniform", lambda key, x: jax.random.uniform(key, x.shape, x.dtype, maxval=x), Draw.key, positive)
add("random_normal", lambda key, x: x * jax.random.normal(key, x.shape, x.dtype), Draw.key, real)
add("random_randint", lambda key, top: jax.random.randint(key, top.shape, 0, top, top.dtype), Draw.key, integer)
add("random_categorical", jax.random.categorical, Draw.key, real)
add("random_gamma", lambda key, a: jax.random.gamma(key, a[:8], dtype=a.dtype).mean(), Draw.key, positive)
add("rng_philox", partial(bit_generator, lax.RandomAlgorithm.RNG_PHILOX), partial(Draw.key, words=4), real)
add("rng_three_fry", partial(bit_generator, lax.RandomAlgorithm.RNG_THREE_FRY), partial(Draw.key, words=4), real)
