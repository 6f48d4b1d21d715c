"""Exports a Flax sentence encoder for any batch size and length: `export.py FOLDER`."""

import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import linen as nn  # type: ignore[import-not-found]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found]
from safetensors.numpy import load_file  # type: ignore[import-not-found]

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Bert(nn.Module):
    """Each layer is named as its weights are in the published file."""

    config: dict[str, Any]

    @nn.compact
    def __call__(self, ids: jax.Array, mask: jax.Array) -> jax.Array:
        width, heads = self.config["hidden_size"], self.config["num_attention_heads"]

        def norm(name: str, x: jax.Array) -> jax.Array:
            return nn.LayerNorm(self.config["layer_norm_eps"], name=f"{name}.LayerNorm")(x)

        def look_up(name: str, size: str, at: jax.Array) -> jax.Array:
            return nn.Embed(self.config[size], width, name=f"embeddings.{name}_embeddings")(at)

        x = look_up("word", "vocab_size", ids) + look_up("token_type", "type_vocab_size", 0 * ids)
        x += look_up("position", "max_position_embeddings", jax.numpy.arange(ids.shape[1]))
        x = norm("embeddings", x)
        for index in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            query, key, value = (
                nn.Dense(width, name=f"{layer}.attention.self.{part}")(x).reshape(*ids.shape, heads, -1)
                for part in ("query", "key", "value")
            )
            seen = nn.dot_product_attention(query, key, value, mask=mask[:, None, None] > 0).reshape(x.shape)
            x += nn.Dense(width, name=f"{layer}.attention.output.dense")(seen)
            x = norm(f"{layer}.attention.output", x)
            wide = nn.Dense(self.config["intermediate_size"], name=f"{layer}.intermediate.dense")(x)
            x += nn.Dense(width, name=f"{layer}.output.dense")(nn.gelu(wide, approximate=False))
            x = norm(f"{layer}.output", x)
        return x


def published_parameters() -> dict[str, dict[str, np.ndarray]]:
    parameters: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for name, array in load_file(hf_hub_download(NAME, "model.safetensors")).items():
        layer, _, part = name.rpartition(".")
        if part != "weight":
            parameters[layer][part] = array
        elif layer.endswith("LayerNorm"):
            parameters[layer]["scale"] = array
        elif layer.endswith("_embeddings"):
            parameters[layer]["embedding"] = array
        else:
            parameters[layer]["kernel"] = array.T
    return dict(parameters)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(NAME, "tokenizer.json"), folder / "tokenizer.json")
    config = json.loads(Path(hf_hub_download(NAME, "config.json")).read_bytes())
    variables = {"params": published_parameters()}

    def embed(tokens: dict[str, jax.Array]) -> dict[str, jax.Array]:
        hidden = jax.numpy.asarray(Bert(config).apply(variables, tokens["ids"], tokens["mask"]))
        total = (hidden * tokens["mask"][..., None]).sum(1)
        return {"embedding": total / jax.numpy.linalg.norm(total, axis=1, keepdims=True)}

    limit = f"length <= {config['max_position_embeddings']}"
    tokens = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, length", constraints=[limit]), np.int32)
    exported = jax.export.export(jax.jit(embed))({"ids": tokens, "mask": tokens})
    (folder / "model.jax").write_bytes(exported.serialize())


if __name__ == "__main__":
    main()
