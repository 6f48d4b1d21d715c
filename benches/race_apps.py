#!/usr/bin/env python3
"""Race whole JAX programs, written with other people's libraries, on XLA and on the plugin.

    race_apps.py [NAME...] [--apps FILE.py] [--rounds N] [--cores N]

Each side runs in a process of its own, in turn, and their results are compared. Ratios are XLA's figure over the
plugin's, so above 1 is ahead. Needs the packages of apps.txt and the plugin's wheel.
"""

import argparse
import json
import os
import resource
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SECONDS_PER_ROUND = 0.7
FIGURES = ("ms", "compile_s", "peak_mb")


def measure(apps: str, name: str, results: str) -> None:
    import jax

    app = runpy.run_path(apps)["APPS"][name]
    jax.config.update("jax_enable_x64", app.x64)
    jax.config.update("jax_num_cpu_devices", app.devices)
    compiles: list[float] = []

    def note(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            compiles.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)
    run = app.build()
    np.savez(results, *jax.tree.leaves(jax.block_until_ready(run())))
    compile_s = sum(compiles)
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS_PER_ROUND:
        start = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    ours = "tracelo" in jax.devices()[0].client.platform_version.lower()
    print(json.dumps(dict(ms=1e3 * statistics.median(times), compile_s=compile_s, peak_mb=peak_mb, ours=ours)))


def race(apps: str, name: str, tolerance: float, rounds: int, folder: Path) -> list[list[float]]:
    """XLA's figures and the plugin's."""
    samples: dict[str, list[dict]] = {"cpu": [], "tracelo": []}
    for _ in range(rounds):
        for platform, own in samples.items():
            command = [sys.executable, __file__, "--measure", apps, name, str(folder / f"{platform}.npz")]
            environment = {**os.environ, "JAX_PLATFORMS": platform}
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
            if done.returncode:
                raise RuntimeError(f"on {platform}: {done.stderr.strip()[-200:]}")
            own.append(json.loads(done.stdout.splitlines()[-1]))
            if own[-1]["ours"] != (platform == "tracelo"):
                raise RuntimeError(f"JAX_PLATFORMS={platform} gave the other backend")
    want, got = (np.load(folder / f"{platform}.npz") for platform in samples)
    for key in want:
        if not np.abs(1.0 * want[key] - got[key]).max() <= tolerance * np.abs(1.0 * want[key]).max():
            raise RuntimeError(f"{key} differs from XLA's")
    return [[statistics.median(sample[key] for sample in own) for key in FIGURES] for own in samples.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--apps", default=str(Path(__file__).with_name("apps.py")))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cores", type=int, help="confine both sides to this many cores")
    parser.add_argument("--min-run", type=float, default=0, help="fail below this geometric mean")
    parser.add_argument("--min-worst", type=float, default=0, help="fail if any run ratio is below this")
    options = parser.parse_args()
    if options.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    apps = runpy.run_path(options.apps)["APPS"]

    rows, failed = [], 0
    print(f"{'':20}{'xla ms':>10}{'ms':>10}{'run':>8}{'compile':>9}{'memory':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or apps:
            try:
                theirs, ours = race(options.apps, name, apps[name].rtol, options.rounds, Path(scratch))
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                failed += 1
                print(f"{name:20}FAILED {error}", flush=True)
                continue
            rows.append([a / b for a, b in zip(theirs, ours, strict=True)])
            print(f"{name:20}{theirs[0]:10.1f}{ours[0]:10.1f}" + "{:8.2f}{:9.2f}{:8.2f}".format(*rows[-1]), flush=True)
    if not rows:
        sys.exit("no program ran")
    run, compile_, memory = map(statistics.geometric_mean, zip(*rows, strict=True))
    worst = min(row[0] for row in rows)
    spread = f"median {statistics.median(row[0] for row in rows):.2f}x, worst {worst:.2f}x"
    print(f"run {run:.2f}x XLA ({spread}), compile {compile_:.2f}x, memory {memory:.2f}x, {failed} failed")
    sys.exit(1 if failed or run < options.min_run or worst < options.min_worst else 0)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
