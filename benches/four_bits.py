#!/usr/bin/env python3
"""Compare what `tracelo quantize` loses on SmolLM2-135M with what llama.cpp's Q4_K_M does, as KL divergences.

    four_bits.py TRACELO LLAMA FOLDER

FOLDER is that of `race_llama.py`. The samples are 16 pieces of other texts than the one that is scored.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from llama_files import MODELS, quantized, tokenizer, unquantized
from race_llama import SCORED, divergence_of, log_probabilities, normalized, peer, text_of


def main() -> None:
    tracelo, llama, models = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    exact, theirs, tokens = unquantized(models, MODELS[0]), quantized(models, MODELS[0], "Q4_K_M"), text_of(SCORED)[1]
    others = tokenizer().encode(" ".join((topics["types"] + topics["compound"]).split())).ids
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record, model, ours = folder / "logits", folder / "model.jax", folder / "quantized.jax"
        expected, found = (
            log_probabilities(peer(file, "score", json.dumps(tokens), str(record)), record) for file in (exact, theirs)
        )
        print(f"{'Q4_K_M':32}{theirs.stat().st_size / 1e6:6.0f} MB{divergence_of(found, expected):8.3f}")
        subprocess.run([llama, "export", f"--model={exact}", model], check=True, capture_output=True)
        np.save(folder / "scored.npy", np.array(tokens, np.int32))
        samples = []
        for number, piece in enumerate(np.array(others[: 16 * SCORED], np.int32).reshape(16, -1)):
            np.save(folder / f"sample{number}.npy", piece)
            samples.append(f"--input={folder}/sample{number}.npy")
        cases = {
            "8 bits": ["--bits=8"],
            "4 bits": ["--bits=4"],
            "4 bits, with samples": ["--bits=4", *samples],
            "The same, with activations": ["--bits=4", "--activations", *samples],
        }
        for title, options in cases.items():
            subprocess.run([tracelo, "quantize", model, "--output", ours, *options], check=True, stdout=subprocess.PIPE)
            subprocess.run([tracelo, "run", ours, "--input", folder / "scored.npy", "--output-dir", folder], check=True)
            divergence = divergence_of(normalized(np.load(folder / "0.npy")), expected)
            print(f"{title:32}{ours.stat().st_size / 1e6:6.0f} MB{divergence:8.3f}", flush=True)


if __name__ == "__main__":
    main()
