"""llama.cpp's side of `race_llama.py`, which runs it in a process of its own.

llama_peer.py FILE time flash|plain SHORT LONG COUNT    prints its figures to standard error
llama_peer.py FILE score TOKENS RECORD                  writes the logits after each token
"""

import json
import os
import sys
import time
from pathlib import Path

import llama_cpp  # type: ignore[import-not-found]
import numpy as np
from safetensors.numpy import save_file

# These are Linux's names for the instructions that matter to a quantized product, and llama.cpp's.
FEATURES = {"avx2": "AVX2", "avx512f": "AVX512", "avx512_vnni": "AVX512_VNNI", "asimddp": "DOTPROD"}


def check_vectors() -> None:
    """A build that leaves out some of this CPU's instructions would flatter us, unless we are held back too."""
    present, built = Path("/proc/cpuinfo").read_text().split(), llama_cpp.llama_print_system_info().decode()
    missing = [name for flag, name in FEATURES.items() if flag in present and f" {name} = 1" not in built]
    if missing and not os.environ.get("TRACELO_ISA"):
        sys.exit(f"llama.cpp was built without {', '.join(missing)}")


def load(file: str, positions: int, **options: bool) -> llama_cpp.Llama:
    threads = len(os.sched_getaffinity(0))
    return llama_cpp.Llama(file, n_ctx=positions, n_threads=threads, n_threads_batch=threads, verbose=False, **options)


def timed(file: str, attention: str, short: list[int], long: list[int], count: int) -> dict[str, float]:
    started = time.perf_counter()
    model = load(file, len(long) + count, flash_attn=attention == "flash")

    def after(tokens: list[int]) -> int:
        model.eval(tokens)
        return int(np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), [model.n_vocab()]).argmax())

    def run(prompt: list[int], count: int) -> tuple[float, float]:
        model.reset()
        start = time.perf_counter()
        token, read = after(prompt), time.perf_counter()
        for _ in range(count):
            token = after([token])
        return read - start, count / (time.perf_counter() - read)

    run(short, 0)
    from_start = time.perf_counter() - started
    prompt = min(run(long, 0)[0] for _ in range(2))
    firsts, speeds = zip(*(run(short, count - 1) for _ in range(2)), strict=True)
    return {
        "decoding": max(speeds),
        "prompt": len(long) / prompt,
        "first token": 1e3 * min(firsts),
        "from start": 1e3 * from_start,
    }


def main() -> None:
    check_vectors()
    file, task, *arguments = sys.argv[1:]
    if task == "time":
        print(json.dumps(timed(file, arguments[0], *map(json.loads, arguments[1:]))), file=sys.stderr)
        return
    tokens = json.loads(arguments[0])
    model = load(file, len(tokens), logits_all=True)
    model.eval(tokens)
    save_file({"logits": model.scores[: len(tokens)]}, arguments[1])


if __name__ == "__main__":
    main()
