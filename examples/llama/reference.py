#!/usr/bin/env python3
"""Check the example against the same checkpoint in Hugging Face's transformers, and that fine-tuning teaches it.

reference.py target/release/llama [MODEL]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM

PROMPTS = [["The history of the printing press begins"], ["--chat", "Explain what a compiler does."]]
TOKENS = 60
LESSON = "The lighthouse of Port Quillon was painted violet by its keeper, a walrus named Barnaby.\n"


def main() -> None:
    binary, name = sys.argv[1], (sys.argv[2:] or ["HuggingFaceTB/SmolLM2-135M-Instruct"])[0]
    reference = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def run(*arguments: str | Path) -> str:
        done = subprocess.run([binary, "--model", name, *arguments], check=True, capture_output=True, text=True)
        print("  " + done.stderr.strip().replace("\n", "; "))
        return done.stdout

    with tempfile.TemporaryDirectory() as folder:
        record, lesson, adapters = (Path(folder, file) for file in ["record", "lesson", "adapters"])
        for precision in ["bf16", "int8", "int4"]:
            for prompt in PROMPTS:
                text = run("generate", "--precision", precision, f"--tokens={TOKENS}", "--record", record, *prompt)
                ours = load_file(record)
                tokens = torch.tensor(ours["prompt"].astype(np.int64))[None]
                logits = reference(tokens).logits[0, -1].detach()
                greedy = reference.generate(tokens, max_new_tokens=TOKENS, do_sample=False)[
                    0, tokens.shape[1] :
                ].tolist()
                error = np.abs(ours["logits"] - logits.numpy()).max()
                divergence = (
                    logits.softmax(0) * (logits.log_softmax(0) - torch.tensor(ours["logits"]).log_softmax(0))
                ).sum()
                same = len(os.path.commonprefix([ours["tokens"].tolist(), greedy]))
                print(
                    f"{precision}: logits within {error:.1e}, KL {divergence:.1e}, first {same} of {len(greedy)} tokens alike"
                )
                if precision == "bf16":
                    assert error < 1e-3 and ours["tokens"].tolist() == greedy, text

            lesson.write_text(LESSON * 8)
            print(" ", run("finetune", "--precision", precision, lesson, "--output", adapters).strip())
            text = run("generate", "--precision", precision, "--adapters", adapters, "--tokens=20", LESSON[:30])
            assert LESSON.strip() in text, text


if __name__ == "__main__":
    main()
