#!/usr/bin/env python3
"""Race MiniLM, as `tracelo quantize --activations` leaves it, against ONNX Runtime on the published int8 file.

    race_quantized.py TRACELO FOLDER [--rounds N] [--check]

FOLDER is what `make embed` serves. One compiled program takes every shape. Errors are those of the sentences' embeddings, from
ONNX Runtime's in `f32`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from tokenizers import Tokenizer  # type: ignore[import-not-found]

SHAPES = [(1, 16), (1, 128), (32, 64)]
SECONDS, LEAST_RATIO, MOST_MEGABYTES = 1.0, 1.1, 30


def session(file: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), options)


def feed(ids: np.ndarray) -> dict[str, np.ndarray]:
    wide = ids.astype(np.int64)
    return {"input_ids": wide, "attention_mask": np.ones_like(wide), "token_type_ids": np.zeros_like(wide)}


def embeddings(model: onnxruntime.InferenceSession, ids: np.ndarray) -> np.ndarray:
    total = model.run(None, feed(ids))[0].sum(1)
    return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True))


def milliseconds(model: onnxruntime.InferenceSession, ids: np.ndarray) -> float:
    inputs, times, end = feed(ids), [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        model.run(None, inputs)
        times.append(time.perf_counter() - start)
    # Its threads spin for a while, which would slow the other side.
    time.sleep(0.3)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tracelo")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--check", action="store_true", help="fail if a figure misses its target")
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokenizer.no_truncation()
    words = tokenizer.encode(topics["compound"], add_special_tokens=False).ids
    exact, peer = session("model.onnx"), session("model_quantized.onnx")

    def tracelo(*arguments: object) -> bytes:
        return subprocess.check_output([options.tracelo, *map(str, arguments)])

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        quantized, program = folder / "quantized.jax", folder / "model.tracelo"
        tracelo("quantize", options.folder / "model.jax", "--activations", "--output", quantized)
        tracelo("compile", quantized, "--max", "batch=32", "--max", "length=256", "--output", program)
        megabytes = program.stat().st_size / 1e6
        print(f"compiled in {megabytes:.1f} MB\n shape   ours, ms  theirs  ratio   our error  theirs")
        passes = megabytes < MOST_MEGABYTES
        for batch, length in SHAPES:
            ids = np.array(words[: batch * length], np.int32).reshape(batch, length)
            ids[:, 0], ids[:, -1] = tokenizer.token_to_id("[CLS]"), tokenizer.token_to_id("[SEP]")
            np.save(folder / "ids.npy", ids)
            np.save(folder / "mask.npy", np.ones_like(ids))
            call = [program, "--input", folder / "ids.npy", "--input", folder / "mask.npy"]
            tracelo("run", *call, "--output-dir", folder)
            found = [np.load(folder / "0.npy"), embeddings(peer, ids)]
            errors = [np.linalg.norm(it - embeddings(exact, ids), axis=1).mean() for it in found]
            rounds = [
                (milliseconds(peer, ids), json.loads(tracelo("bench", *call, "--json", "--seconds", SECONDS))["run_ms"])
                for _ in range(options.rounds)
            ]
            theirs, ours = (statistics.median(side) for side in zip(*rounds, strict=True))
            ratio = statistics.median(other / own for other, own in rounds)
            print(f"{batch:>3}x{length:<4}{ours:9.3f}{theirs:8.3f}{ratio:6.2f}x{errors[0]:12.3f}{errors[1]:8.3f}")
            passes &= ratio >= LEAST_RATIO and errors[0] <= errors[1]
    sys.exit(options.check and not passes)


if __name__ == "__main__":
    main()
