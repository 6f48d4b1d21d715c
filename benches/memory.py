#!/usr/bin/env python3
"""The tool's memory: its peak beside XLA's, and whether many calls make the process grow (Linux only).

memory.py TOOL
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from race import export, invoke
from workloads import WORKLOADS

CALLS = 10_000


def resident_kib(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return next((int(line.split()[1]) for line in status.splitlines() if line.startswith("VmRSS")), 0)


def compare_peaks(tool: str, name: str, folder: Path) -> None:
    lowered, arguments = export(*WORKLOADS[name](np.random.default_rng(0)), folder / name)
    xla = lowered.compile().memory_analysis()
    assert xla is not None
    ours = json.loads(invoke(tool, "bench", *arguments, "--seconds", "0", "--json"))["peak_bytes"]
    print(f"{name}: peak {ours} bytes, XLA {xla.temp_size_in_bytes + xla.output_size_in_bytes} bytes")


def watch_growth(tool: str, name: str, folder: Path) -> None:
    _, arguments = export(*WORKLOADS[name](np.random.default_rng(0)), folder / name)
    run_ms = json.loads(invoke(tool, "bench", *arguments, "--seconds", "1", "--json"))["run_ms"]
    seconds = 1.3 * CALLS * run_ms / 1e3
    command = [tool, "bench", *arguments, "--seconds", str(seconds), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        time.sleep(0.03 * seconds)
        early = resident_kib(process.pid)
        time.sleep(0.95 * seconds)
        late = resident_kib(process.pid)
        runs = json.loads(process.communicate()[0])["runs"]
    # The command itself keeps 16 bytes for the time of each call.
    print(f"{name}: {early} KiB resident at the start of {runs} calls, {late} KiB at their end")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_peaks(sys.argv[1], "transformer_train", Path(scratch))
        watch_growth(sys.argv[1], "mlp_train", Path(scratch))
