#!/usr/bin/env python3
"""Writes the coefficients of the special functions. Needs mpmath.

Each polynomial interpolates its function at Chebyshev's points, with the fewest terms that reach a precision. One
whose errors matter more in some places than in others is a weighted least-squares fit at such points instead.
"""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp

mp.mp.dps = 60
OUTPUT = Path(__file__).parent.parent / "crates/runtime/src/reference/special/coefficients.rs"
PRECISIONS = (2.0**-25, 2.0**-55)


class Fit(NamedTuple):
    name: str
    doc: str
    function: Callable[[mp.mpf], mp.mpf]
    start: float
    end: float
    centre: float = 0
    # Errors are measured against this magnitude, or against the function's own if it is `None`.
    scale: float | None = None
    # How much an error at each point changes the final result.
    weight: Callable[[mp.mpf], mp.mpf] | None = None


def inverse_ratio(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(1 - mp.exp(-w))
    return mp.erfinv(x) / x


def scaled_erfc(shift: int) -> Callable[[mp.mpf], mp.mpf]:
    def function(t: mp.mpf) -> mp.mpf:
        x = shift * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (x + shift)

    return function


def of_root(function: Callable[[mp.mpf], mp.mpf], power: float) -> Callable[[mp.mpf], mp.mpf]:
    return lambda square: function(square**power)


FITS = [
    Fit("ATAN", "`(atan(x) / x - 1) / x²` in `x²`", of_root(lambda x: (mp.atan(x) / x - 1) / x**2, 0.5), 0, 1, 0, 1),
    Fit(
        "ERF_EXPONENT",
        "`-log(erfc(x)) / x - 1` in `x`",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        *(0, 6, 0, 0.5),
        weight=lambda x: x * mp.erfc(x) / mp.erf(x),
    ),
    Fit("ERFC_SHORT", "`erfc(x) exp(x²) (x + 2)` in `(x - 2) / (x + 2)`", scaled_erfc(2), -1, 0.68, 0, 2),
    Fit("ERFC_LONG", "`erfc(x) exp(x²) (x + 4)` in `(x - 4) / (x + 4)`", scaled_erfc(4), -1, 0.75),
    Fit(
        "INVERSE_CENTRE",
        "`(erf_inv(x) / x - √π / 2) / w` in `w = -log(1 - x²)`, the variable that Giles proposed",
        lambda w: (inverse_ratio(w) - mp.sqrt(mp.pi) / 2) / w,
        *(0, 5, 2.5, 0.4),
    ),
    Fit("INVERSE_TAIL", "`erf_inv(x) / x` in `√w`", of_root(inverse_ratio, 2), 2.236, 4, 3, 8),
    Fit("INVERSE_END", "`erf_inv(x) / x` in `√w`", of_root(inverse_ratio, 2), 4, 6.01, 5),
    Fit("LGAMMA", "`lgamma(2 + t) / t` in `t`", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5 + 1e-9),
    Fit(
        "STIRLING",
        "`x (lgamma(x) - (x - ½) log(x) + x - ½ log(2π))` in `1 / x²`",
        of_root(lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2), -0.5),
        *(0, 0.018, 0, 8),
    ),
    Fit(
        "DIGAMMA",
        "`x digamma(x) / (x - root)` in `x`",
        lambda x: x * mp.digamma(x) / (x - mp.findroot(mp.digamma, 1.46)),
        *(1, 2, 1.5),
    ),
    Fit(
        "DIGAMMA_TAIL",
        "`x² (digamma(x) - log(x) + 1 / 2x)` in `1 / x²`",
        of_root(lambda x: x * x * (mp.digamma(x) - mp.log(x) + 0.5 / x), -0.5),
        *(0, 1 / 64, 0, 32),
    ),
    Fit(
        "TRIGAMMA_TAIL",
        "`x³ (trigamma(x) - 1 / x - 1 / 2x²)` in `1 / x²`",
        of_root(lambda x: x**3 * (mp.polygamma(1, x) - 1 / x - 0.5 / x**2), -0.5),
        *(0, 1 / 36, 0, 16),
    ),
    Fit(
        "BESSEL_TAIL",
        "`√x exp(-x) I1(x)` in `1 / x`",
        of_root(lambda x: mp.sqrt(x) * mp.exp(-x) * mp.besseli(1, x), -1),
        *(0, 0.125, 0.0625),
    ),
]


def weighted_fit(fit: Fit, weight: Callable[[mp.mpf], mp.mpf], count: int) -> list[mp.mpf]:
    """Returns the coefficients with the highest power first, as `chebyfit` does."""
    points = [fit.start + (fit.end - fit.start) * mp.sin(mp.pi * (k + 0.5) / 200) ** 2 for k in range(100)]
    powers = mp.matrix([[weight(x) * (x - fit.centre) ** k for k in reversed(range(count))] for x in points])
    return list(mp.qr_solve(powers, mp.matrix([weight(x) * fit.function(x) for x in points]))[0])


def coefficients(fit: Fit, precision: float) -> list[float]:
    def shifted(x: mp.mpf) -> mp.mpf:
        return fit.function(x + fit.centre)

    interval = [fit.start - fit.centre, fit.end - fit.centre]
    scale = fit.scale or abs(shifted(mp.mpf(sum(interval)) / 2 + mp.mpf(1e-3)))
    samples = [
        (x, shifted(x), fit.weight(x + fit.centre) if fit.weight else 1) for x in mp.linspace(*interval, 102)[1:-1]
    ]
    for count in range(2, 40):
        found = weighted_fit(fit, fit.weight, count) if fit.weight else mp.chebyfit(shifted, interval, count)
        if max(abs(mp.polyval(found, x) - y) * weight for x, y, weight in samples) < precision * scale:
            return [float(it) for it in reversed(found)]
    raise ValueError(f"{fit.name} does not converge")


def main() -> None:
    text = "//! Written by `scripts/fit_polynomials.py`.\n\nuse super::Polynomial;\n"
    for fit in FITS:
        single, double = (coefficients(fit, precision) for precision in PRECISIONS)
        text += f"\n/// {fit.doc}, from {fit.start:.3g} to {fit.end:.3g}.\npub(super) const {fit.name}: Polynomial = "
        text += f"Polynomial {{ centre: {float(fit.centre)}, single: &{single}, double: &{double} }};\n"
    OUTPUT.write_text(text)
    subprocess.run(["rustfmt", "--edition", "2024", OUTPUT], check=True)


if __name__ == "__main__":
    main()
