#!/usr/bin/env python3
"""Check the example against the same model in JAX, and time the two in turn.

compare.py target/release/gpt2 MODEL_DIR
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

PROMPT = "Alan Turing theorized that computers would one day become"
TOKENS, ROUNDS, HEADS = 50, 5, 12
Weights = dict[str, Array]
Cache = list[tuple[Array, Array]]


def load_safetensors(path: Path) -> Weights:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    arrays = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__" and not name.endswith(".attn.bias"):
            dtype = {"F32": "<f4", "F64": "<f8", "U32": "<u4"}[entry["dtype"]]
            first, last = (start + offset for offset in entry["data_offsets"])
            arrays[name] = jnp.array(np.frombuffer(data[first:last], dtype).reshape(entry["shape"]))
    return arrays


def logits_after(weights: Weights, tokens: Array, start: Array | int, cache: Cache) -> tuple[Array, Cache]:
    def normalize(name: str, x: Array) -> Array:
        normal = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def project(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(tokens))
    x, updated = weights["wte.weight"][tokens] + weights["wpe.weight"][positions], []
    for layer, (keys, values) in enumerate(cache):
        parts = jnp.split(project(f"h.{layer}.attn.c_attn", normalize(f"h.{layer}.ln_1", x)), 3, -1)
        query, key, value = (part.reshape(len(x), HEADS, -1).swapaxes(0, 1) for part in parts)
        keys = lax.dynamic_update_slice(keys, key, (0, start, 0))
        values = lax.dynamic_update_slice(values, value, (0, start, 0))
        scores = jnp.einsum("hqd,hkd->hqk", query, keys) / query.shape[-1] ** 0.5
        scores = jnp.where(jnp.arange(keys.shape[1]) <= positions[:, None], scores, -jnp.inf)
        attended = jnp.einsum("hqk,hkd->qhd", jax.nn.softmax(scores), values)
        x += project(f"h.{layer}.attn.c_proj", attended.reshape(x.shape))
        hidden = jax.nn.gelu(project(f"h.{layer}.mlp.c_fc", normalize(f"h.{layer}.ln_2", x)))
        x += project(f"h.{layer}.mlp.c_proj", hidden)
        updated.append((keys, values))
    return weights["wte.weight"] @ normalize("ln_f", x[-1]), updated


@jax.jit
def read(weights: Weights, prompt: Array) -> tuple[Array, Cache]:
    empty = jnp.zeros((HEADS, len(prompt) + TOKENS, weights["wpe.weight"].shape[1] // HEADS))
    return logits_after(weights, prompt, 0, [(empty, empty)] * sum(name.endswith("ln_1.bias") for name in weights))


@jax.jit
def write(weights: Weights, logits: Array, cache: Cache) -> Array:
    def step(state: tuple[Array, Cache], position: Array) -> tuple[tuple[Array, Cache], Array]:
        logits, cache = logits_after(weights, state[0][None], position, state[1])
        return (logits.argmax(), cache), logits.argmax()

    length = cache[0][0].shape[1]
    rest = lax.scan(step, (logits.argmax(), cache), jnp.arange(length - TOKENS, length - 1))[1]
    return jnp.append(logits.argmax(), rest)


def run_example(program: str, folder: str, *flags: str) -> Weights:
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch) / "record.safetensors"
        arguments = [PROMPT, "--tokens", str(TOKENS), "--model", folder, "--record", str(record), *flags]
        subprocess.run([program, *arguments], check=True, capture_output=True)
        return load_safetensors(record)


def main(program: str, folder: str) -> None:
    weights, ours = load_safetensors(Path(folder) / "model.safetensors"), run_example(program, folder)
    logits, cache = read(weights, ours["prompt"])
    error = float(jnp.abs(ours["logits"] - logits).max() / jnp.abs(logits).max())
    same = int((write(weights, logits, cache) == ours["tokens"]).sum())
    print(f"logits differ by {error:.1e} of the largest; {same} of {TOKENS} greedy tokens are the same")

    speeds: dict[str, list[float]] = {"JAX": [], "f32": [], "int8": []}
    for _ in range(ROUNDS):
        start = time.perf_counter()
        write(weights, logits, cache).block_until_ready()
        speeds["JAX"].append((TOKENS - 1) / (time.perf_counter() - start))
        speeds["f32"].append(float(run_example(program, folder)["speed"]))
        speeds["int8"].append(float(run_example(program, folder, "--int8")["speed"]))
    for name, speed in ((name, statistics.median(samples)) for name, samples in speeds.items()):
        print(f"{name:5}{speed:7.1f} tokens/s{speed / statistics.median(speeds['JAX']):6.2f}x")
    sys.exit(0 if error <= 1e-3 and same == TOKENS else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
