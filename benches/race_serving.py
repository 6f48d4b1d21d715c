#!/usr/bin/env python3
"""Race the embedding example against ONNX Runtime, on mixed requests from two callers.

    race_serving.py SERVER FOLDER [--rounds N] [--min-ratio R]

FOLDER is what `make embed` serves. The example is called over HTTP. ONNX Runtime is called in this process, so it pays for
neither that nor JSON, and it gets the better of one thread for each caller and one for each core.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-not-found]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from tokenizers import Tokenizer  # type: ignore[import-not-found]

CALLERS, REQUESTS, MOST_TOKENS = 2, 200, 256
Serve = Callable[[list[str]], np.ndarray]


def mixed_requests(tokenizer: Tokenizer) -> list[list[str]]:
    """Most are one short query, and some are a batch of passages."""
    rng, words = np.random.default_rng(0), sorted(word for word in tokenizer.get_vocab() if word.isalpha())

    def request() -> list[str]:
        count, length = rng.choice([1, 1, 1, 2, 4, 8, 16]), rng.choice([6, 12, 25, 50, 120])
        sentences = (rng.integers(len(words), size=rng.integers(length // 2, length + 1)) for _ in range(count))
        return [" ".join(words[word] for word in sentence) for sentence in sentences]

    return [request() for _ in range(REQUESTS)]


def on_onnx_runtime(tokenizer: Tokenizer, threads: int) -> Serve:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)

    def serve(sentences: list[str]) -> np.ndarray:
        encodings = tokenizer.encode_batch(sentences)
        ids, mask = np.array([it.ids for it in encodings]), np.array([it.attention_mask for it in encodings])
        hidden = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        total = np.einsum("bl,blf->bf", mask.astype(np.float32), hidden)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return serve


def over_http(url: str) -> Serve:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return lambda sentences: np.array(json.load(opener.open(url, json.dumps(sentences).encode())))


def requests_per_second(serve: Serve, requests: list[list[str]]) -> float:
    with ThreadPoolExecutor(CALLERS) as callers:
        start = time.perf_counter()
        list(callers.map(serve, requests))
        return len(requests) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--min-ratio", type=float, default=0)
    options = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    requests = mixed_requests(tokenizer)
    engines = {f"ONNX Runtime, {count or 'all'} thread(s)": on_onnx_runtime(tokenizer, count) for count in (1, 0)}
    with subprocess.Popen([options.server, options.folder, "--address=127.0.0.1:0"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            ours = over_http(next(line for line in server.stdout if b"http://" in line).split()[-1].decode())
            for request in requests[:30]:
                np.testing.assert_allclose(ours(request), next(iter(engines.values()))(request), rtol=0, atol=1e-5)
            engines["Tracelo"] = ours
            rounds = [[requests_per_second(it, requests) for it in engines.values()] for _ in range(options.rounds)]
        finally:
            server.kill()
    rates = [statistics.median(own) for own in zip(*rounds, strict=True)]
    for name, rate in zip(engines, rates, strict=True):
        print(f"{name:32}{rate:8.1f} requests/s")
    ratio = rates[-1] / max(rates[:-1])
    print(f"{ratio:.2f}x the better of ONNX Runtime's")
    sys.exit(ratio < options.min_ratio)


if __name__ == "__main__":
    main()
