"""Makes the GGUF files of `race_llama.py`: SmolLM2-135M, and a model of Llama 3.2 1B's shape with seeded weights."""

import ctypes
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp  # type: ignore[import-not-found]
import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 that SmolLM2 is stored in)
import numpy as np
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from safetensors.numpy import load_file
from tokenizers import Tokenizer  # type: ignore[import-not-found]

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = ["smollm2-135m", "seeded-1b"]
ONE_BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 16,
    "vocab_size": 128256,
    "rope_theta": 500000.0,
}
Config = dict[str, Any]


@functools.cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


def seeded_weights(config: Config) -> Iterator[tuple[str, np.ndarray]]:
    rng, width, hidden = np.random.default_rng(0), config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"self_attn.q": (width, width), "self_attn.k": (keys, width), "self_attn.v": (keys, width)}
    shapes |= {"self_attn.o": (width, width), "mlp.gate": (hidden, width), "mlp.up": (hidden, width)}
    shapes |= {"mlp.down": (width, hidden)}
    yield "model.embed_tokens.weight", 0.05 * rng.standard_normal((config["vocab_size"], width), np.float32)
    yield "model.norm.weight", np.ones(width, np.float32)
    for layer in range(config["num_hidden_layers"]):
        for name, shape in shapes.items():
            yield f"model.layers.{layer}.{name}_proj.weight", 0.02 * rng.standard_normal(shape, np.float32)
        for name in ["input", "post_attention"]:
            yield f"model.layers.{layer}.{name}_layernorm.weight", np.ones(width, np.float32)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Both models get SmolLM2's tokenizer, filled with tokens that no text has. No token ends a text."""
    described = json.loads(tokenizer().to_str())
    vocabulary, special = described["model"]["vocab"], {token["content"] for token in described["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get) + [f"<{number}>" for number in range(len(vocabulary), size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if it in special else gguf.TokenType.NORMAL for it in tokens])
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in described["model"]["merges"]])


def unquantized(folder: Path, model: str) -> Path:
    """Returns the model's file in `f16`, which is written unless it is there."""
    path = folder / f"{model}-F16.gguf"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads(Path(hf_hub_download(NAME, "config.json")).read_bytes())
    if model == MODELS[0]:
        weights = iter(load_file(hf_hub_download(NAME, "model.safetensors")).items())
    else:
        weights = seeded_weights(config := config | ONE_BILLION)
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weight in weights:
        stored = weight.astype(np.float16 if weight.ndim == 2 else np.float32)
        if "q_proj" in name or "k_proj" in name:
            stored = stored.reshape(-1, 2, pairs, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
        writer.add_tensor(str(names.get_name(name, [".weight"])), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)


def quantized(folder: Path, model: str, kind: str) -> Path:
    path = folder / f"{model}-{kind}.gguf"
    if not path.exists():
        settings, part = llama_cpp.llama_model_quantize_default_params(), path.with_suffix(".part")
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(unquantized(folder, model)), bytes(part), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp cannot make {path}")
        part.rename(path)
    return path
