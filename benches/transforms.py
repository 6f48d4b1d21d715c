#!/usr/bin/env python3
"""Check `tracelo grad` and `tracelo vmap` against JAX's own transformations, on the forward workloads.

    transforms.py TOOL [NAME...]

Each workload is exported as it is; TOOL transforms the text and runs the outcome.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import race
import workloads

BATCH = 2
Leaves = list[Any]


def floats(leaves: Leaves) -> Leaves:
    return [leaf for leaf in leaves if leaf.dtype.kind == "f"]


def gradient_case(function: Callable[..., Leaves], leaves: Leaves) -> tuple[list[str], Leaves, Leaves]:
    """Return the tool's command, the inputs of its module, and JAX's results."""
    rng = np.random.default_rng(1)
    results, pull_back = jax.vjp(jax.jit(lambda *inputs: floats(function(*inputs))), *leaves)
    cotangents = [workloads.normal(rng, *result.shape) for result in results]
    return ["grad"], leaves + cotangents, floats(list(pull_back(cotangents)))


def batch_case(function: Callable[..., Leaves], leaves: Leaves) -> tuple[list[str], Leaves, Leaves]:
    """The same for a batch whose second element is the first, reversed or halved."""
    batched = [np.stack([leaf, np.flip(leaf) if leaf.ndim else leaf // 2]) for leaf in leaves]
    return ["vmap", "--size", str(BATCH)], batched, jax.jit(jax.vmap(function))(*batched)


def check(tool: str, name: str, case: Callable[..., tuple[list[str], Leaves, Leaves]], folder: Path) -> None:
    function, inputs = workloads.WORKLOADS[name](np.random.default_rng(0))
    leaves, structure = jax.tree.flatten(inputs)
    command, arrays, expected = case(
        lambda *flat: jax.tree.leaves(function(*jax.tree.unflatten(structure, flat))), leaves
    )
    _, (module, *_) = race.export(function, inputs, folder)
    Path(module).write_text(race.invoke(tool, *command, module))
    arguments = [module, "--output-dir", str(folder / "results")]
    for index, array in enumerate(arrays):
        np.save(folder / f"input{index}.npy", array)
        arguments += ["--input", str(folder / f"input{index}.npy")]
    race.invoke(tool, "run", *arguments)
    race.compare(expected, folder / "results")


def main(tool: str, *names: str) -> int:
    failures = 0
    for name in names or [name for name in workloads.WORKLOADS if not name.endswith(("_grad", "_train"))]:
        for case in (gradient_case, batch_case):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    check(tool, name, case, Path(folder))
                    verdict = "agrees"
                except RuntimeError as error:
                    verdict = str(error)
                    failures += 1
            print(f"{name:18} {case.__name__:14} {verdict}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
