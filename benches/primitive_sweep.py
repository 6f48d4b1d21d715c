#!/usr/bin/env python3
"""Race every JAX primitive on a PJRT plugin against XLA's CPU backend, in one process, to find cliffs.

    primitive_sweep.py [PATTERN...] [--bits 32 64] [--forms alone grad vmap scan] [--min-worst RATIO]

Each case of primitive_cases.py whose name matches a PATTERN (as in a shell) runs in 32 and 64 bits: alone and under
`grad` on 512 × 512 elements, and under `vmap` and `scan` on 128 examples of 32 × 32. Values are checked against XLA's.
Ratios are XLA's time over the plugin's, so above 1 is ahead. A dash is a form that JAX does not have for that case.
Needs jax and the plugin's wheel.
"""

import argparse
import fnmatch
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from primitive_cases import CASES, Case, Draw
from race import require_same
from race_plugin import IDLE_SECONDS

FORMS = ("alone", "grad", "vmap", "scan")
LARGE, SMALL, EXAMPLES = 512, 32, 128
SECONDS_PER_ROUND = 0.01
# One short round is noisy, so a row that seems to be behind gets more of them.
MOST_ROUNDS = 3

Program = tuple[Callable[..., Any], tuple[Any, ...]]


def is_inexact(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def under_grad(function: Callable[..., Any], inputs: tuple[np.ndarray, ...], draw: Draw) -> Program:
    """The gradient of a weighted sum of the results. The weights are inputs, so that no compiler can fold them."""

    def results(*inputs: Any) -> list[jax.Array]:
        return [leaf for leaf in jax.tree.leaves(function(*inputs)) if is_inexact(leaf)]

    def loss(weights: list[jax.Array], *inputs: jax.Array) -> Any:
        parts = (y.real + y.imag if jnp.iscomplexobj(y) else y for y in results(*inputs))
        return sum((w * y.astype(w.dtype)).sum() for w, y in zip(weights, parts, strict=True))

    varied = tuple(position + 1 for position, x in enumerate(inputs) if is_inexact(x))
    shapes = jax.eval_shape(results, *inputs)
    if not (varied and shapes):
        raise NotImplementedError("nothing to differentiate")
    weights = [draw.real(y.size, low=0.5, high=1).reshape(y.shape) for y in shapes]
    return jax.grad(loss, varied), (weights, *inputs)


def under_scan(function: Callable[..., Any], inputs: tuple[np.ndarray, ...]) -> Program:
    """A loop that adds up the examples' results, so that its steps depend on each other."""

    def widened(*example: jax.Array) -> list[jax.Array]:
        leaves = jax.tree.leaves(function(*example))
        return [y.astype(jnp.float32 if is_inexact(y) else jnp.int32) if y.itemsize < 4 else y for y in leaves]

    def step(totals: list[jax.Array], example: tuple[jax.Array, ...]) -> tuple[list[jax.Array], None]:
        return [total + y for total, y in zip(totals, widened(*example), strict=True)], None

    def run(*examples: jax.Array) -> list[jax.Array]:
        shapes = jax.eval_shape(widened, *(x[0] for x in examples))
        return lax.scan(step, [jnp.zeros(y.shape, y.dtype) for y in shapes], examples)[0]

    return run, inputs


def program(case: Case, bits: int, form: str) -> Program:
    rng = np.random.default_rng(0)
    if form in ("alone", "grad"):
        draw = Draw(rng, bits, LARGE, ())
        function, inputs = case(draw)
        return under_grad(function, inputs, draw) if form == "grad" else (function, inputs)
    function, inputs = case(Draw(rng, bits, SMALL, (EXAMPLES,)))
    return (jax.vmap(function), inputs) if form == "vmap" else under_scan(function, inputs)


@dataclass
class Row:
    """One program, compiled for XLA and for the plugin, with the best of each one's median times."""

    calls: list[Callable[[], Any]]
    seconds: list[float] = field(default_factory=lambda: [np.inf, np.inf])

    @property
    def ratio(self) -> float:
        return self.seconds[0] / self.seconds[1]

    def time(self, side: int) -> None:
        samples: list[float] = []
        while sum(samples) < SECONDS_PER_ROUND or (len(samples) < 3 and sum(samples) < 5 * SECONDS_PER_ROUND):
            start = time.perf_counter()
            self.calls[side]()
            samples.append(time.perf_counter() - start)
        self.seconds[side] = min(self.seconds[side], statistics.median_low(samples))


def compiled(traced: Program, platform: str) -> Callable[[], Any]:
    function, inputs = traced
    placed = jax.device_put(inputs, jax.devices(platform)[0])
    executable = jax.jit(function, keep_unused=True).lower(*placed).compile()
    return lambda: jax.block_until_ready(executable(*placed))


def checked_row(case: Case, bits: int, form: str, platform: str) -> Row | None:
    """Returns None for a form that JAX or XLA does not have."""
    try:
        traced = program(case, bits, form)
        theirs = compiled(traced, "cpu")
    except (NotImplementedError, ValueError, TypeError):
        if form != "grad":
            raise
        return None
    ours = compiled(traced, platform)
    for index, (want, got) in enumerate(zip(jax.tree.leaves(theirs()), jax.tree.leaves(ours()), strict=True)):
        require_same(index, np.asarray(want), np.asarray(got))
    return Row([theirs, ours])


def race(rows: list[Row]) -> None:
    """Each side runs all the rows in turn, so that there are few pauses for its threads to stop spinning."""
    for _ in range(MOST_ROUNDS):
        for side in (0, 1) if rows else ():
            time.sleep(IDLE_SECONDS)
            for row in rows:
                row.time(side)
        rows = [row for row in rows if row.ratio < 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--platform", default="tracelo")
    parser.add_argument("--bits", nargs="+", type=int, choices=(32, 64), default=(32, 64))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--min-worst", type=float, default=0, help="fail if any ratio is below this")
    options = parser.parse_args()
    jax.config.update("jax_platforms", f"cpu,{options.platform}")
    jax.config.update("jax_enable_x64", True)

    columns = [(bits, form) for bits in options.bits for form in options.forms]
    print(f"{'ratio':26}" + "".join(f"{f'{form} {bits}':>10}" for bits, form in columns))
    times: dict[str, list[float]] = {}
    failures = []
    for name in (name for name in CASES if any(fnmatch.fnmatch(name, it) for it in options.patterns)):
        rows, cells = {}, dict.fromkeys(columns, "-")
        for bits, form in columns:
            try:
                if row := checked_row(CASES[name], bits, form, options.platform):
                    rows[bits, form] = row
            except (RuntimeError, NotImplementedError, ValueError, TypeError) as error:
                failures.append(f"{name} {form} {bits}: {str(error)[:200]}")
                cells[bits, form] = "FAILED"
        race(list(rows.values()))
        for (bits, form), row in rows.items():
            times[f"{name} {form} {bits}"], cells[bits, form] = row.seconds, f"{row.ratio:.2f}"
        print(f"{name:26}" + "".join(f"{cell:>10}" for cell in cells.values()), flush=True)

    ratios = {label: theirs / ours for label, (theirs, ours) in times.items()}
    for label in sorted((label for label in ratios if ratios[label] < 1), key=ratios.__getitem__):
        theirs, ours = (1e6 * seconds for seconds in times[label])
        print(f"behind: {label:36}{ratios[label]:6.2f}  ({ours:.0f} µs against {theirs:.0f})")
    for failure in failures:
        print(f"FAILED {failure}")
    if not ratios:
        sys.exit("no row ran")
    mean, median, worst = (of(ratios.values()) for of in (statistics.geometric_mean, statistics.median, min))
    print(f"{len(ratios)} rows: {mean:.2f}x XLA (median {median:.2f}x, worst {worst:.2f}x), {len(failures)} failed")
    sys.exit(1 if failures or worst < options.min_worst else 0)


if __name__ == "__main__":
    main()
