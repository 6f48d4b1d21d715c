"""Holds the special and the complex functions to the errors that `docs/numerics.md` states, against SciPy and NumPy."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from command import run_tracelo
from jax import lax
from scipy import special

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
TABLE = (Path(__file__).parents[2] / "docs/numerics.md").read_text()
POSITIVE = np.concatenate([rng.uniform(0, 12, 20_000), 10 ** rng.uniform(-15, 15, 20_000), np.arange(1, 30) / 2])
STEPS = rng.integers(1, 12 << 10, 20_000) / 1024
NEGATIVE = -rng.uniform(0, 30, 20_000)
PLANE = [1, 1j] @ (rng.standard_normal((2, 20_000)) * 10 ** rng.uniform(-4, 1, (2, 20_000)))

# Each row's function, its reference, its arguments, and the least magnitude that an error is measured against.
ROWS = {
    "digamma": (lax.digamma, special.digamma, POSITIVE, 0),
    "polygamma of order 1": (lambda x: lax.polygamma(jnp.ones_like(x), x), lambda x: special.zeta(2, x), POSITIVE, 0),
    "bessel_i1e": (lax.bessel_i1e, special.i1e, np.concatenate([POSITIVE, NEGATIVE]), 0),
    "lgamma below 0": (lax.lgamma, special.gammaln, NEGATIVE, 4),
    "digamma below 0": (
        lax.digamma,
        lambda x: special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - x.round())),
        NEGATIVE,
        4,
    ),
    "zeta": (lambda x: lax.zeta(1 + x[::-1] / 2, x), lambda x: special.zeta(1 + x[::-1] / 2, x), STEPS, 0),
    "polygamma of order 3": (
        lambda x: lax.polygamma(jnp.full_like(x, 3), x),
        lambda x: special.polygamma(3, x),
        STEPS,
        0,
    ),
    "complex power": (lambda z: lax.pow(z, jnp.full_like(z, 0.5 - 0.25j)), lambda z: z ** (0.5 - 0.25j), PLANE, 0),
    "complex log1p": (lax.log1p, lambda z: 2 * np.arctanh(z / (2 + z)), PLANE, 0),
    "complex divide": (lambda z: z / z[::-1], lambda z: z / z[::-1], PLANE, 0),
}
for name in ["abs", "sign", "sqrt", "exp", "expm1", "log", "tan", "sinh", "cosh", "tanh"]:
    ROWS[f"complex {name}"] = (getattr(lax, name), getattr(np, name), PLANE, 0)
for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]:
    ROWS[f"complex {name}"] = (getattr(lax, name), getattr(np, "arc" + name[1:]), PLANE, 0)
# JAX expands these two into real functions, so the test puts their ops in place of `stablehlo.tan`.
SPELLED = {"complex sin": "stablehlo.sine", "complex cos": "stablehlo.cosine"}
ROWS |= {name: (lax.tan, getattr(np, name.split()[1]), PLANE, 0) for name in SPELLED}

failures = []
for name, (function, reference, arguments, floor) in ROWS.items():
    row = re.search(
        rf"^\| (?:{name}|complex .*\b{name.removeprefix('complex ')}\b.*?) \|(.*)\|(.*)\|$",
        TABLE.replace("`", ""),
        re.M,
    )
    for dtype, stated in zip(("c8", "c16") if arguments is PLANE else ("f4", "f8"), row.groups(), strict=True):
        x = arguments.astype(dtype)
        text = jax.jit(function).lower(x).as_text()
        (ours,) = run_tracelo((text.replace("stablehlo.tan", SPELLED[name]) if name in SPELLED else text).encode(), [x])
        exact = reference(x.astype(np.clongdouble if arguments is PLANE else "f8"))
        unit = np.spacing(np.maximum(abs(exact), floor).astype(np.finfo(dtype).dtype))
        worst = np.max(abs(ours - exact) / unit)
        print(f"{name} {np.dtype(dtype)}: {worst:.2f} ULP; stated {stated.strip()}")
        failures += [] if worst <= float(stated) else [(name, dtype)]
assert not failures, failures
