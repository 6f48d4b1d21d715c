"""Runs the op table's dumped modules on XLA's CPU plugin and on IREE, and holds their results against ours.

`make test-consumers` writes the cases and runs this. It fails if a case fails that `consumer_gaps.toml` does not list,
and also if one passes that it does list.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

PROGRAMS = Path(sys.executable).parent
# docs/consumers.md gives these passes and flags, and `iree_commands.py` runs its commands.
PASSES = ["--pass", "expand-linalg", "--pass", "legalize-for-iree"]
FLAGS = [
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]
F64_FLAGS = [
    "--iree-input-demote-f64-to-f32=false",
    "--iree-llvmcpu-link-embedded=false",
    "--iree-opt-const-eval=false",
]

# The table holds our own two engines to 1e-9 in f64. In f32, IREE's elementary functions are polynomials that are off by
# a few ulps, and a row chains tens of ops, so a result may be off by a thousand ulps.
TOLERANCES = {np.dtype(np.float64): 1e-9, np.dtype(np.float32): 1000 * float(np.finfo(np.float32).eps)}

# A miscompiled loop may never end. No case takes a tenth of these limits.
SECONDS_TO_COMPILE, SECONDS_TO_RUN = 900, 60

# For each case that fails, why it does.
Failures = dict[str, str]


class Failure(Exception):
    """A consumer has refused a case, or has given other values."""


def call(command: list[str | Path], seconds: int) -> None:
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{name} does not end") from error
    if done.returncode:
        lines = done.stderr.splitlines()
        message = next((line for line in lines if "error" in line), lines[0] if lines else "")
        raise Failure(f"{name} exits with {done.returncode}: {message[:300]}")


def compare(position: int, theirs: np.ndarray, ours: np.ndarray) -> None:
    # IREE's integers have no sign.
    if ours.dtype.kind == "u" and theirs.dtype == ours.dtype.str.replace("u", "i"):
        theirs = theirs.view(ours.dtype)
    if (theirs.dtype, theirs.shape) != (ours.dtype, ours.shape):
        raise Failure(f"result {position} is {theirs.dtype}{theirs.shape}, not {ours.dtype}{ours.shape}")
    if ours.dtype.kind in "fc":
        tolerance = TOLERANCES[ours.real.dtype]
        differs = ~np.isclose(theirs, ours, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        differs = theirs != ours
    if differs.any():
        raise Failure(f"result {position} has {theirs[differs][:3]} for {ours[differs][:3]}")


def run_on_iree(tracelo: Path, cache: Path, case: Path) -> str | None:
    """Returns why the case fails, if it does."""
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        scratch, expected = Path(folder), list(np.load(case / "results.npz").values())
        inputs, outputs = [], [scratch / f"result{position}.npy" for position in range(len(expected))]
        for name, array in np.load(case / "inputs.npz").items():
            np.save(scratch / name, array)
            inputs.append(f"--input=@{scratch / name}.npy")
        module = subprocess.check_output([tracelo, "opt", case / "module.mlir", *PASSES])
        flags = FLAGS + F64_FLAGS if b"f64" in module else FLAGS
        key = hashlib.sha256(module + " ".join([version("iree-base-compiler"), *flags]).encode())
        compiled = cache / f"{key.hexdigest()}.vmfb"
        try:
            if not compiled.exists():
                (scratch / "module.mlir").write_bytes(module)
                files = [f"{scratch}/module.mlir", "-o", f"{scratch}/module.vmfb"]
                call([PROGRAMS / "iree-compile", *flags, *files], SECONDS_TO_COMPILE)
                (scratch / "module.vmfb").rename(compiled)
            arguments = [f"--module={compiled}", "--function=main", *inputs, *(f"--output=@{it}" for it in outputs)]
            call([PROGRAMS / "iree-run-module", "--device=local-sync", *arguments], SECONDS_TO_RUN)
            for position, (output, ours) in enumerate(zip(outputs, expected, strict=True)):
                compare(position, np.load(output), ours)
        except Failure as failure:
            return str(failure)
    return None


def on_iree(tracelo: Path, cache: Path, cases: list[Path]) -> Failures:
    cache.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        reasons = pool.map(partial(run_on_iree, tracelo, cache), cases)
        return {case.name: reason for case, reason in zip(cases, reasons, strict=True) if reason}


def on_xla(portable_check: Path, cases: list[Path]) -> Failures:
    with tempfile.TemporaryDirectory() as chosen:
        for case in cases:
            Path(chosen, case.name).symlink_to(case.resolve())
        plugin = PROGRAMS.parent / "pjrt/xla_cpu_pjrt.so"
        command: list[str | Path] = [portable_check, plugin, "--only", "op table", "--cases", chosen]
        done = subprocess.run(command, capture_output=True, text=True)
    failures = dict(re.findall(r"^  (\S+): (.*)$", done.stdout, re.MULTILINE))
    if f" {len(cases) - len(failures)} of {len(cases)} cases" not in done.stdout:
        sys.exit(f"{portable_check} has not run every case:\n{done.stdout}{done.stderr}")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder that has the programs tracelo and portable-check")
    parser.add_argument("cases", type=Path, help="the folder that has the folders f64 and f32")
    parser.add_argument("--only", default="", help="a pattern that is searched for in each CONSUMER/CASE")
    parser.add_argument("--one-in", type=int, default=1, help="runs only about one case in so many")
    arguments = parser.parse_args()
    iree = partial(on_iree, arguments.build / "tracelo", arguments.cases / "compiled")
    consumers: list[tuple[str, str, Callable[[list[Path]], Failures]]] = [
        ("xla", "f64", partial(on_xla, arguments.build / "portable-check")),
        ("iree-f64", "f64", iree),
        ("iree-f32", "f32", iree),
    ]
    all_gaps = tomllib.loads(Path(__file__).with_name("consumer_gaps.toml").read_text())
    surprises, total = [], 0
    for consumer, folder, run in consumers:
        cases, gaps = {case.name: case for case in (arguments.cases / folder).iterdir()}, all_gaps[consumer]
        surprises += [f"{consumer}/{name} is listed, but there is no such case" for name in gaps if name not in cases]
        # Choosing by the name keeps the sample the same when rows are added.
        names = [name for name in sorted(cases) if zlib.crc32(name.encode()) % arguments.one_in == 0]
        names = [name for name in names if re.search(arguments.only, f"{consumer}/{name}")]
        failures = run([cases[name] for name in names]) if names else {}
        print(f"{consumer}: {len(names) - len(failures)} of {len(names)} cases give our values", flush=True)
        surprises += [f"{consumer}/{name}: {why}" for name, why in failures.items() if name not in gaps]
        passed = [name for name in names if name not in failures]
        surprises += [f"{consumer}/{name} is listed as a gap, but passes" for name in passed if name in gaps]
        total += len(names)
    if surprises or not total:
        sys.exit("\n".join(surprises) or "no case was chosen")


if __name__ == "__main__":
    main()
