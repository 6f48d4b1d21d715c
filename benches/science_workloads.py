"""What scientists run: factorizations large and small, special functions, and Fourier transforms.

race.py TOOL --workloads science_workloads.py
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
from jax import Array, lax
from jax.experimental import sparse
from numpy.random import Generator
from numpy.typing import NDArray

Workload = tuple[Callable[..., Any], tuple[Any, ...]]
WORKLOADS: dict[str, Callable[[Generator], Workload]] = {}


def workload(build: Callable[[Generator], Workload]) -> Callable[[Generator], Workload]:
    WORKLOADS[build.__name__] = build
    return build


def normal(rng: Generator, *shape: int) -> NDArray[np.float32]:
    return rng.standard_normal(shape, np.float32)


def definite(rng: Generator, *shape: int) -> NDArray[np.float32]:
    a = normal(rng, *shape, shape[-1])
    return a @ a.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1], dtype=np.float32)


def matrix_root(a: Array) -> Array:
    values, vectors = jnp.linalg.eigh(a)
    return vectors * jnp.sqrt(values)[..., None, :] @ vectors.mT


def nearest_rotation(a: Array) -> Array:
    u, _, vh = jnp.linalg.svd(a, full_matrices=False)
    return u @ vh


@workload
def inverse_700(rng: Generator) -> Workload:
    return jnp.linalg.inv, (definite(rng, 700),)


@workload
def cholesky_1500(rng: Generator) -> Workload:
    return jnp.linalg.cholesky, (definite(rng, 1500),)


@workload
def complex_solve_400(rng: Generator) -> Workload:
    return lambda a, b: jnp.linalg.solve(a + 0.3j * a.T[::-1], b), (definite(rng, 400), normal(rng, 400, 4))


@workload
def tall_qr(rng: Generator) -> Workload:
    return jnp.linalg.qr, (normal(rng, 3000, 200),)


@workload
def least_squares(rng: Generator) -> Workload:
    return lambda a, b: jnp.linalg.lstsq(a, b)[0], (normal(rng, 2000, 100), normal(rng, 2000))


@workload
def eigh_500(rng: Generator) -> Workload:
    return matrix_root, (definite(rng, 500),)


@workload
def svd_400(rng: Generator) -> Workload:
    return nearest_rotation, (definite(rng, 400),)


@workload
def eigvals_200(rng: Generator) -> Workload:
    return lambda a: jnp.sort(jnp.abs(jnp.linalg.eigvals(a))), (normal(rng, 200, 200),)


@workload
def expm_200(rng: Generator) -> Workload:
    return jsp.linalg.expm, (normal(rng, 200, 200) / 4,)


@workload
def many_inverses_4(rng: Generator) -> Workload:
    return jnp.linalg.inv, (definite(rng, 20_000, 4),)


@workload
def many_solves_32(rng: Generator) -> Workload:
    return jnp.linalg.solve, (definite(rng, 500, 32), normal(rng, 500, 32, 2))


@workload
def many_gaussians_12(rng: Generator) -> Workload:
    def log_density(covariance: Array, x: Array) -> jax.typing.ArrayLike:
        return jsp.stats.multivariate_normal.logpdf(x, jnp.zeros(12), covariance)

    return jax.vmap(jax.value_and_grad(log_density)), (definite(rng, 2000, 12), normal(rng, 2000, 12))


@workload
def many_eigh_3(rng: Generator) -> Workload:
    return matrix_root, (definite(rng, 10_000, 3),)


@workload
def many_eigh_24(rng: Generator) -> Workload:
    return matrix_root, (definite(rng, 200, 24),)


@workload
def many_svd_3(rng: Generator) -> Workload:
    return nearest_rotation, (definite(rng, 10_000, 3),)


@workload
def many_fits_20_by_5(rng: Generator) -> Workload:
    return lambda a, b: jnp.linalg.pinv(a) @ b, (normal(rng, 1000, 20, 5), normal(rng, 1000, 20, 1))


@workload
def many_qr_8(rng: Generator) -> Workload:
    return jnp.linalg.qr, (normal(rng, 3000, 8, 8),)


@workload
def riccati_scan_20(rng: Generator) -> Workload:
    def run(a: Array, b: Array) -> Array:
        def step(p: Array, _: None) -> tuple[Array, Array]:
            gain = jsp.linalg.cho_solve(jsp.linalg.cho_factor(jnp.eye(20) + b.T @ p @ b), b.T @ p @ a)
            return jnp.eye(20) + a.T @ p @ (a - b @ gain), gain[0]

        return lax.scan(step, jnp.eye(20), length=300)[1]

    return run, (normal(rng, 20, 20) / 5, normal(rng, 20, 20) / 5)


@workload
def implicit_diffusion(rng: Generator) -> Workload:
    def run(u: Array) -> Array:
        beside = jnp.full(u.shape, -0.5)

        def step(_: int, u: Array) -> Array:
            return lax.linalg.tridiagonal_solve(beside, 1 - 2 * beside, beside, u[..., None])[..., 0].T

        return lax.fori_loop(0, 10, step, u)

    return run, (normal(rng, 200, 200),)


@workload
def sparse_power_method(rng: Generator) -> Workload:
    rows, each = 20_000, 12

    def run(data: Array, columns: Array, x: Array) -> Array:
        matrix = sparse.BCSR((data, columns, jnp.arange(rows + 1) * each), shape=(rows, rows))
        return lax.fori_loop(0, 10, lambda _, x: matrix @ x / jnp.linalg.norm(x), x)

    return run, (normal(rng, rows * each), rng.integers(0, rows, rows * each, np.int32), normal(rng, rows))


@workload
def incomplete_gamma(rng: Generator) -> Workload:
    return jsp.special.gammainc, tuple(3 * np.abs(normal(rng, 2, 100_000)) + 0.1)


@workload
def incomplete_beta(rng: Generator) -> Workload:
    return jsp.special.betainc, (*(3 * np.abs(normal(rng, 2, 100_000)) + 0.1), rng.random(100_000, np.float32))


@workload
def dirichlet_entropy_grad(rng: Generator) -> Workload:
    def entropy(a: Array) -> Array:
        total = a.sum(-1, keepdims=True)
        return (jsp.special.gammaln(a) - (a - 1) * (jsp.special.digamma(a) - jsp.special.digamma(total))).sum()

    return jax.grad(entropy), (np.abs(normal(rng, 10_000, 20)) + 0.5,)


@workload
def bessel_and_quantiles(rng: Generator) -> Workload:
    def run(x: Array) -> Array:
        return jsp.special.i1e(20 * x) + jsp.special.erfinv(x) + jsp.special.ndtri(x) + jnp.arctan2(x, 1 - x)

    return run, (rng.uniform(0.01, 0.99, 300_000).astype(np.float32),)


@workload
def split_step(rng: Generator) -> Workload:
    def run(psi: Array) -> Array:
        drift = jnp.exp(-1j * jnp.fft.fftfreq(1024) ** 2)

        def step(_: int, psi: Array) -> Array:
            return jnp.fft.ifft(drift * jnp.fft.fft(psi * jnp.exp(0.01j * jnp.abs(psi) ** 2)))

        return lax.fori_loop(0, 10, step, psi + 0j)

    return run, (normal(rng, 64, 1024),)


@workload
def poisson_3d(rng: Generator) -> Workload:
    return lambda f: jnp.fft.irfftn(jnp.fft.rfftn(f) / (1 + jnp.arange(49.0))), (normal(rng, 96, 96, 96),)


@workload
def long_convolution(rng: Generator) -> Workload:
    return jsp.signal.fftconvolve, (normal(rng, 250_000), normal(rng, 12_145))
