#!/usr/bin/env python3
"""Race the Llama example against llama.cpp, on the same GGUF files and threads.

    race_llama.py LLAMA FOLDER [--models NAME,...] [--kinds Q8_0,...] [--rounds N] [--check]

FOLDER keeps the files, which llama.cpp's own quantizer makes. Each side runs in a process of its own, in turn. Ratios are ours to
llama.cpp's, which gets the better of its two kinds of attention. Both round activations to 8 bits.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from llama_files import MODELS, quantized, tokenizer, unquantized
from safetensors.numpy import load_file

LONG, SHORT, SCORED, NEW_TOKENS = 512, 16, 256, 64
CORES = len(os.sched_getaffinity(0))
# Decoding also passes if it reads the file at this share of the memory's bandwidth.
ENOUGH_BANDWIDTH = 0.9
# Each figure has its unit, and the range of ratios that passes.
TARGETS = {
    "decoding": ("tokens/s", 1.1, np.inf),
    "prompt": ("tokens/s", 1.5, np.inf),
    "first token": ("ms", 0, 1.0),
    "memory": ("MB", 0, 1.2),
    "KL": ("", 0, 1.1),
    "from start": ("ms", 0, np.inf),
}
Figures = dict[str, float]


def text_of(count: int) -> tuple[str, list[int]]:
    """Returns English of about that many tokens, and the tokens."""
    text = tokenizer().decode(tokenizer().encode(" ".join(topics["execmodel"].split())).ids[:count])
    return text, tokenizer().encode(text).ids


def measured(command: list[str]) -> tuple[str, float]:
    """Runs a command. Returns what it wrote to standard error, and its peak memory in MB."""
    # A child's peak starts from that of the process that forks it, so a small one does that.
    wrapper = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", wrapper, *command], capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stderr, int(done.stdout) * 1024 / 1e6


def on_tracelo(llama: str, file: Path) -> Figures:
    (short, _), (long, tokens) = text_of(SHORT), text_of(LONG)
    options = [f"--model={file}", "--int8-activations", f"--tokens={NEW_TOKENS}"]
    report, memory = measured([llama, "generate", *options, short, long, long, short, short])
    firsts, speeds = np.array(re.findall(r"after ([\d.]+) ms.*then ([\d.]+) tokens/s", report), float).T
    loading = float(re.findall(r"weights in ([\d.]+) ms", report)[0])
    return {
        "decoding": speeds[3:].max(),
        "prompt": 1e3 * len(tokens) / firsts[1:3].min(),
        "first token": firsts[3:].min(),
        "memory": memory,
        "from start": loading + firsts[0],
    }


def peer(file: Path, *arguments: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("llama_peer.py")), str(file), *arguments]


def on_llama_cpp(file: Path) -> Figures:
    short, long = (json.dumps(text_of(count)[1]) for count in (SHORT, LONG))
    runs = []
    for attention in ["flash", "plain"]:
        report, memory = measured(peer(file, "time", attention, short, long, str(NEW_TOKENS)))
        runs.append(json.loads(report.splitlines()[-1]) | {"memory": memory})
    return {name: (max if TARGETS[name][1] else min)(run[name] for run in runs) for name in runs[0]}


def bandwidth() -> float:
    """Returns the GB/s at which all cores read an array that no cache holds."""
    shares = np.array_split(np.arange(1 << 28, dtype=np.int32), CORES)
    with ThreadPoolExecutor(CORES) as threads:
        seconds = min(timeit.repeat(lambda: list(threads.map(np.max, shares)), number=1, repeat=20))
    return sum(share.nbytes for share in shares) / seconds / 1e9


def log_probabilities(command: list[str], record: Path) -> np.ndarray:
    measured(command)
    return normalized(load_file(record)["logits"])


def normalized(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def divergence_of(found: np.ndarray, expected: np.ndarray) -> float:
    """Returns the mean KL divergence over the rows of two arrays of log probabilities."""
    return float((np.exp(expected) * (expected - found)).sum(1).mean())


def divergences(llama: str, exact: Path, files: list[Path]) -> list[tuple[float, float]]:
    """Returns each side's mean KL divergence on each file, from llama.cpp's run of the unquantized one."""
    text, tokens = text_of(SCORED)
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "logits")
        expected = log_probabilities(peer(exact, "score", json.dumps(tokens), str(record)), record)

        def divergence(command: list[str]) -> float:
            return divergence_of(log_probabilities(command, record), expected)

        return [
            (
                divergence([llama, "score", f"--model={file}", "--int8-activations", f"--record={record}", text]),
                divergence(peer(file, "score", json.dumps(tokens), str(record))),
            )
            for file in files
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--kinds", default="Q8_0,Q4_0,Q4_K_M")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check", action="store_true", help="fail if a ratio misses its target")
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(CORES)
    misses = 0
    for model in options.models.split(","):
        files = [quantized(options.folder, model, kind) for kind in options.kinds.split(",")]
        for file, kl in zip(files, divergences(options.llama, unquantized(options.folder, model), files), strict=True):
            rounds = [
                (on_tracelo(options.llama, file) | {"bandwidth": bandwidth()}, on_llama_cpp(file))
                for _ in range(options.rounds)
            ]
            megabytes = file.stat().st_size / 1e6
            share = statistics.median(own["decoding"] * megabytes / 1e3 / own["bandwidth"] for own, _ in rounds)
            print(f"{file.name}: {megabytes:.0f} MB, decoded at {share:.0%} of the memory's bandwidth")
            for name, (unit, least, most) in TARGETS.items():
                pairs = [kl] if name == "KL" else [(own[name], other[name]) for own, other in rounds]
                ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
                ratio = statistics.median(own / other for own, other in pairs)
                passes = least <= ratio <= most or (name == "decoding" and share >= ENOUGH_BANDWIDTH)
                verdict = "" if passes else "SHORT"
                misses += bool(verdict)
                print(f"  {name:12}{ours:10.4g}{theirs:10.4g} {unit:9}{ratio:6.2f}x {verdict}", flush=True)
    sys.exit(options.check and misses > 0)


if __name__ == "__main__":
    main()
