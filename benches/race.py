#!/usr/bin/env python3
"""Race the command-line tool against XLA's CPU backend on the same StableHLO text.

    race.py TOOL [NAME...] [--workloads FILE.py] [--rounds N] [--keep DIR]

For each workload: lower it with JAX, check TOOL's outputs against XLA's, then time the two in
turn. Ratios are XLA's time over TOOL's, so above 1 is ahead. Needs jax (see requirements.txt).
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

SECONDS_PER_ROUND = 0.25
TOLERANCE = 2e-3  # of the largest expected magnitude: summation orders differ


def median_ms(call: Callable[[], object]) -> float:
    call()
    samples: list[float] = []
    deadline = time.perf_counter() + SECONDS_PER_ROUND
    while len(samples) < 5 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def export(function: Callable[..., Any], inputs: tuple[Any, ...], folder: Path) -> tuple[jax.stages.Lowered, list[str]]:
    """Write module.mlir and its inputs; return the lowering and the tool's arguments."""
    folder.mkdir(parents=True, exist_ok=True)
    lowered = jax.jit(function, keep_unused=True).lower(*inputs)
    (folder / "module.mlir").write_text(lowered.as_text())
    arguments = [str(folder / "module.mlir")]
    for index, leaf in enumerate(jax.tree.leaves(inputs)):
        np.save(folder / f"input{index}.npy", np.asarray(leaf))
        arguments += ["--input", str(folder / f"input{index}.npy")]
    return lowered, arguments


def invoke(tool: str, *arguments: str) -> str:
    environment = {**os.environ, "TRACELO_CACHE": "off"}
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, timeout=120, env=environment)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[:200]}")
    return done.stdout


def require_same(index: int, want: np.ndarray, got: np.ndarray, tolerance: float = TOLERANCE) -> None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise RuntimeError(f"result {index} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
    if want.dtype.kind in "fc":
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        same = np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        same = np.array_equal(got, want)
    if not same:
        raise RuntimeError(f"result {index} differs from XLA's")


def compare(expected: Any, folder: Path, tolerance: float = TOLERANCE) -> None:
    for index, want in enumerate(map(np.asarray, jax.tree.leaves(expected))):
        require_same(index, want, np.load(folder / f"{index}.npy"), tolerance)


def race(tool: str, build: Callable[..., Any], folder: Path, rounds: int) -> tuple[float, float, float, float]:
    """Return median times in ms: (XLA run, tool run, XLA compile, tool compile)."""
    function, inputs = build(np.random.default_rng(0))
    lowered, arguments = export(function, inputs, folder)
    start = time.perf_counter()
    compiled = lowered.compile()
    xla_compile = 1e3 * (time.perf_counter() - start)
    inputs = jax.device_put(inputs)
    invoke(tool, "run", *arguments, "--output-dir", str(folder / "out"))
    compare(compiled(*inputs), folder / "out")
    theirs, ours = [], []
    for _ in range(rounds):
        theirs.append(median_ms(lambda: jax.block_until_ready(compiled(*inputs))))
        ours.append(json.loads(invoke(tool, "bench", *arguments, "--seconds", str(SECONDS_PER_ROUND), "--json")))
    run, compile_ = (statistics.median(r[key] for r in ours) for key in ("run_ms", "compile_ms"))
    return statistics.median(theirs), run, xla_compile, compile_


def race_parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every race takes."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tool")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--min-run", type=float, default=0, help="fail below this geometric mean")
    parser.add_argument("--min-worst", type=float, default=0, help="fail if any run ratio is below this")
    return parser


def main() -> None:
    parser = race_parser(__doc__)
    parser.add_argument("--workloads", default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--keep", type=Path, help="keep the modules and inputs in this folder")
    parser.add_argument("--min-compile", type=float, default=0, help="fail below this geometric mean")
    options = parser.parse_args()
    workloads = runpy.run_path(str(options.workloads))["WORKLOADS"]
    jax.jit(lambda x: x + 1)(1.0)  # XLA's one-time start-up is not compile time

    runs, compiles, failed = [], [], []
    print(f"{'ms':20}{'xla run':>10}{'run':>10}{'ratio':>8}{'xla compile':>14}{'compile':>10}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or workloads:
            try:
                folder = (options.keep or Path(scratch)) / name
                xla_run, run, xla_compile, compile_ = race(options.tool, workloads[name], folder, options.rounds)
            except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
                failed.append(name)
                print(f"{name:20}FAILED {error}", flush=True)
                continue
            runs.append(xla_run / run)
            compiles.append(xla_compile / compile_)
            print(
                f"{name:20}{xla_run:10.3f}{run:10.3f}{runs[-1]:8.2f}{xla_compile:14.1f}{compile_:10.1f}{compiles[-1]:8.2f}",
                flush=True,
            )
    if not runs:
        sys.exit("no workload ran")
    run, compile_ = statistics.geometric_mean(runs), statistics.geometric_mean(compiles)
    spread = f"median {statistics.median(runs):.2f}x, worst {min(runs):.2f}x"
    print(f"run {run:.2f}x XLA ({spread}), compile {compile_:.2f}x, {len(failed)} failed")
    short = run < options.min_run or min(runs) < options.min_worst or compile_ < options.min_compile
    sys.exit(1 if failed or short else 0)


if __name__ == "__main__":
    main()
