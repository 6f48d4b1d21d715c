#!/usr/bin/env python3
"""Compiles the test files of the StableHLO repository ahead of time, and runs them on the runtime alone.

    compiled_conformance.py TOOL FOLDER TARGET RUNNER...

FOLDER is as for conformance.py, and RUNNER is the command for the runtime's example `run_files`. A case must pass if it
does under the jit, unless compiling refuses it for one of the reasons that the docs give.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REFUSAL = re.compile(r"cannot be compiled ahead of time: (it needs several devices|only the interpreter runs it)")
BATCH = 100


def cases(folder: Path) -> list[tuple[str, str]]:
    """Each part of each file that has an assertion, with a name."""
    parts = (
        (f"{path.stem}.{number}", part)
        for path in sorted(folder.glob("*.mlir"))
        for number, part in enumerate(path.read_text().split("// -----"))
    )
    return [(name, part) for name, part in parts if "check." in part]


def check(tool: str, folder: Path, target: str, runner: list[str], scratch: Path) -> list[str]:
    """Gives the problems."""

    def compile_case(case: tuple[str, str]) -> str:
        command = [tool, "compile", "-", "--output", str(scratch / case[0]), "--target", target, "--threads", "2"]
        return subprocess.run(command, input=case[1], capture_output=True, text=True).stderr.strip()

    def run_batch(names: list[str]) -> list[tuple[str, str]]:
        done = subprocess.run([*runner, *names], capture_output=True, text=True, cwd=scratch)
        if re.search(r"^\d+ passed, \d+ failed\n\Z", done.stdout, re.MULTILINE):
            return re.findall(r"^FAILED (\S+): (.*)", done.stdout, re.MULTILINE)
        crash = f"status {done.returncode} {done.stderr}"
        return [(names[0], crash)] if len(names) == 1 else [found for name in names for found in run_batch([name])]

    def passes_under_jit(name: str) -> bool:
        return subprocess.run([tool, "test", "-"], input=texts[name], capture_output=True, text=True).returncode == 0

    texts = dict(cases(folder))
    with ThreadPoolExecutor(2) as pool:
        errors = dict(zip(texts, pool.map(compile_case, texts.items()), strict=True))
        compiled = [name for name, error in errors.items() if not error]
        for failures in pool.map(run_batch, [compiled[at : at + BATCH] for at in range(0, len(compiled), BATCH)]):
            errors.update(failures)
    tally, problems = Counter[str](), []
    for name, error in errors.items():
        refusal = REFUSAL.search(error)
        if not error or refusal:
            tally[f"refused since {refusal[1]}" if refusal else "passed"] += 1
        elif passes_under_jit(name):
            problems.append(f"{name}: {error}")
        else:
            tally["fail under the jit too"] += 1
    counts = [f"{count} {outcome}" for outcome, count in tally.most_common()]
    print(f"{folder.name}, {target}: {', '.join([*counts, f'{len(problems)} failed'])}", flush=True)
    return problems if tally["passed"] else [*problems, f"{folder} has no case that passes"]


def main() -> None:
    tool, root, target, *runner = sys.argv[1:]
    runner = [str(Path(word).resolve()) if Path(word).exists() else word for word in runner]
    problems = []
    for folder in ("testdata", "quantized", "interpret", "math"):
        with tempfile.TemporaryDirectory() as scratch:
            problems += check(tool, Path(root) / folder, target, runner, Path(scratch))
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
