#!/usr/bin/env python3
"""Compile each workload ahead of time, check the runtime's results against XLA's, and race it against the jit.

    race_compiled.py TOOL [NAME...] --runner COMMAND [--target T] [--workloads FILE.py] [--rounds N]

COMMAND runs the runtime's example `run_files`, under an emulator if need be. With no rounds, nothing is timed.
The ratio is the jit's time over the compiled program's, so above 1 is ahead.
"""

import json
import runpy
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from race import SECONDS_PER_ROUND, compare, export, invoke, race_parser


def check(build: Callable[..., Any], folder: Path, tool: str, target: list[str], runner: str) -> list[list[str]]:
    """Return the tool's arguments for the module, and for the compiled program."""
    function, inputs = build(np.random.default_rng(0))
    lowered, (module, *arguments) = export(function, inputs, folder)
    program = str(folder / "program")
    invoke(tool, "compile", module, "--output", program, *target)
    for index, leaf in enumerate(jax.tree.leaves(jax.device_put(inputs))):
        np.asarray(leaf).tofile(f"{program}.in{index}")
    done = subprocess.run([*shlex.split(runner), program], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stdout}{done.stderr}")
    expected = lowered.compile()(*inputs)
    for index, leaf in enumerate(jax.tree.leaves(expected)):
        np.save(folder / f"{index}.npy", np.fromfile(f"{program}.out{index}", leaf.dtype).reshape(leaf.shape))
    compare(expected, folder)
    return [[file, *arguments] for file in (module, program)]


def main() -> None:
    parser = race_parser(__doc__)
    parser.add_argument("--workloads", default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--runner", required=True)
    parser.add_argument("--target")
    options = parser.parse_args()
    workloads = runpy.run_path(str(options.workloads))["WORKLOADS"]
    target = ["--target", options.target] if options.target else []

    def run_ms(arguments: list[str]) -> float:
        figures = invoke(options.tool, "bench", *arguments, "--seconds", str(SECONDS_PER_ROUND), "--json")
        return float(json.loads(figures)["run_ms"])

    names, ratios, failed = options.names or workloads, [], 0
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                both = check(workloads[name], Path(folder), options.tool, target, options.runner)
            except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
                failed += 1
                print(f"{name:24}FAILED {error}", flush=True)
                continue
            if options.rounds:
                rounds = [[run_ms(arguments) for arguments in both] for _ in range(options.rounds)]
                jit, compiled = map(statistics.median, zip(*rounds, strict=True))
                ratios.append(jit / compiled)
                print(f"{name:24}jit {jit:9.3f} ms, compiled {compiled:9.3f} ms{ratios[-1]:8.2f}", flush=True)
    is_short = False
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"run {mean:.2f}x the jit (worst {min(ratios):.2f}x)")
        is_short = mean < options.min_run or min(ratios) < options.min_worst
    print(f"{len(names) - failed} passed, {failed} failed")
    sys.exit(1 if failed or is_short else 0)


if __name__ == "__main__":
    main()
