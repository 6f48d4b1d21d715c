#!/usr/bin/env python3
"""Time the race's workloads on 1, 2, 4 and more threads, up to this machine's cores.

    thread_scaling.py TOOL [NAME...] [--workloads FILE.py]

The values are checked against XLA's at every count. Each column is the speed-up over one thread, and the last is XLA's
time over TOOL's when both have all the cores.
"""

import argparse
import json
import os
import runpy
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from race import SECONDS_PER_ROUND, compare, export, invoke, median_ms


def measure(tool: str, build: Callable[..., Any], folder: Path, counts: list[int]) -> tuple[list[float], float]:
    """Return the tool's time on each count of threads, and XLA's, in ms."""
    function, inputs = build(np.random.default_rng(0))
    lowered, arguments = export(function, inputs, folder)
    compiled, inputs = lowered.compile(), jax.device_put(inputs)
    expected, times = compiled(*inputs), []
    for count in counts:
        threaded = [*arguments, "--threads", str(count)]
        invoke(tool, "run", *threaded, "--output-dir", str(folder / "out"))
        compare(expected, folder / "out")
        report = invoke(tool, "bench", *threaded, "--seconds", str(SECONDS_PER_ROUND), "--json")
        times.append(json.loads(report)["run_ms"])
    return times, median_ms(lambda: jax.block_until_ready(compiled(*inputs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tool")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workloads", default=Path(__file__).with_name("workloads.py"))
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    workloads = runpy.run_path(str(options.workloads))["WORKLOADS"]
    cores = len(os.sched_getaffinity(0))
    counts = [count for count in (2**power for power in range(10)) if count < cores] + [cores]

    rows = []
    print(f"{'':20}{'ms on 1':>10}" + "".join(f"{count:8}" for count in counts[1:]) + f"{'XLA':>8}")
    for name in options.names or workloads:
        with tempfile.TemporaryDirectory() as scratch:
            times, xla = measure(options.tool, workloads[name], Path(scratch), counts)
        rows.append([times[0] / time for time in times[1:]] + [xla / times[-1]])
        print(f"{name:20}{times[0]:10.3f}" + "".join(f"{ratio:8.2f}" for ratio in rows[-1]), flush=True)
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    print(f"{'geometric mean':30}" + "".join(f"{mean:8.2f}" for mean in means))


if __name__ == "__main__":
    main()
