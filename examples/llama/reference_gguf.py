#!/usr/bin/env python3
"""Check the example on GGUF files against Hugging Face's transformers, which gets the values that the `gguf` package decodes.

reference_gguf.py target/release/llama
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["One", "The history of the printing press begins", "<|im_start|>user\nIs 1234 + 56.7 naïve?  I'd say  so"]
TOKENS = 30


def write_quantized(model: Any, kind: gguf.GGMLQuantizationType, path: Path) -> None:
    """Writes the model as llama.cpp lays it out, and leaves it with the file's rounded weights."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    described = json.loads(Path(hf_hub_download(NAME, "tokenizer.json")).read_bytes())
    vocabulary, special = described["model"]["vocab"], {token["content"] for token in described["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in tokens])
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in described["model"]["merges"]])
    writer.add_eos_token_id(config.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        own = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quantize(weight.detach().numpy(), own)
        weight.data = torch.tensor(gguf.dequantize(stored, own))
        if "q_proj" in name or "k_proj" in name:
            stored = stored.reshape(-1, 2, config.head_dim // 2, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
        writer.add_tensor(str(names.get_name(name, [".weight"])), stored, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    with tempfile.TemporaryDirectory() as folder:
        record, file = Path(folder, "record"), Path(folder, "model.gguf")
        for kind in ["Q8_0", "Q5_0", "Q4_0"]:
            reference = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
            write_quantized(reference, gguf.GGMLQuantizationType[kind], file)
            tokens = tokenizer(PROMPTS[-1], return_tensors="pt").input_ids
            logits = reference(tokens).logits[0, -1].detach().numpy()
            greedy = reference.generate(tokens, max_new_tokens=TOKENS, do_sample=False)[0, tokens.shape[1] :].tolist()
            for batch in [1, 2, 3]:
                options = [f"--model={file}", f"--tokens={TOKENS}", f"--batch={batch}", f"--record={record}"]
                done = subprocess.run([sys.argv[1], "generate", *options, *PROMPTS], check=True, capture_output=True)
                ours = load_file(record)
                assert ours["prompt"].tolist() == tokens[0].tolist()
                error = np.abs(ours["logits"] - logits).max()
                print(f"{kind}, {batch} at once: logits within {error:.1e}; {done.stderr.decode().splitlines()[-1]}")
                assert error < 1e-3 and ours["tokens"].tolist() == greedy, done.stdout


if __name__ == "__main__":
    main()
