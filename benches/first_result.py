#!/usr/bin/env python3
"""Time the classifier from the start of its process to its first result, and its warm calls against the jit's.

    first_result.py TOOL FOLDER RUST_PROGRAM C_PROGRAM

FOLDER is what `make classify` has filled. Both programs must print the classes that PyTorch gave.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from race import invoke

ROUNDS = 15
WARM_CALLS = 11


def first_result_ms(command: list[str], expected: str) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        first = process.stdout.readline()
        elapsed = 1e3 * (time.perf_counter() - start)
        printed = first + process.stdout.read()
    if printed != expected:
        sys.exit(f"{command[0]} printed\n{printed}but PyTorch gave\n{expected}")
    return elapsed


def main() -> None:
    tool, folder, rust, c = sys.argv[1:]
    files, expected = [f"{folder}/resnet50.tracelo", f"{folder}/image.rgb"], Path(folder, "pytorch.txt").read_text()

    def one_round() -> list[float]:
        timed = subprocess.run([rust, *files, str(WARM_CALLS)], capture_output=True, text=True, check=True).stdout
        jit = json.loads(invoke(tool, "bench", f"{folder}/resnet50.jax", "--zeros", "--seconds", "0.4", "--json"))
        firsts = [first_result_ms([program, *files], expected) for program in (rust, c)]
        return [*firsts, float(timed.splitlines()[-1].split()[0]), jit["run_ms"]]

    from_rust, from_c, warm, jit = map(statistics.median, zip(*(one_round() for _ in range(ROUNDS)), strict=True))
    print(
        f"program        {Path(rust).stat().st_size / 1e6:6.2f} MB, file {Path(files[0]).stat().st_size / 1e6:.0f} MB"
    )
    print(f"warm call      {warm:6.1f} ms, {jit / warm:.2f}x the jit's speed")
    for language, first in (("Rust", from_rust), ("C", from_c)):
        print(f"first result   {first:6.1f} ms, {first / warm:.2f} warm calls, from {language}")


if __name__ == "__main__":
    main()
