"""Writes GGUF files with the `gguf` package, and the values that it decodes them to: `gguf_files.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFEndian, GGUFValueType, GGUFWriter, quants
from safetensors.numpy import save_file

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)


def random_blocks(kind, shape):
    """Any bytes are a block. Those whose scales are huge or not finite are drawn again."""
    size, width = GGML_QUANT_SIZES[kind]
    blocks = np.empty((np.prod(shape) // size, width), np.uint8)
    wanted = np.ones(len(blocks), bool)
    while wanted.any():
        blocks[wanted] = rng.integers(256, size=(wanted.sum(), width))
        with np.errstate(all="ignore"):
            wanted = ~(np.abs(quants.dequantize(blocks, kind)).max(1) < 100)
    return blocks.reshape(*shape[:-1], -1)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_metadata(writer):
    for name in ["UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "UINT64", "INT64", "FLOAT32", "FLOAT64"]:
        writer.add_key_value(name, -7 if name[0] == "I" else 7, GGUFValueType[name])
    writer.add_bool("bool", True)
    writer.add_string("text", "naïve\n")
    writer.add_array("texts", ["a", "", "é"])
    writer.add_array("floats", [0.5, 2.0])
    writer.add_array("lists", [[1, 2], [3]])


values, stored = {}, {}
for name in ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K", "F32", "F16", "BF16"]:
    for form, shape in {"matrix": (37, 768), "vector": (256,), "stack": (2, 3, 256)}.items():
        kind = GGMLQuantizationType[name]
        stored[f"{name}.{form}"] = random_blocks(kind, shape), kind
        values[f"{name}.{form}"] = quants.dequantize(*stored[f"{name}.{form}"])
for name, dtype in {"I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8", "F64": "f8"}.items():
    values[name] = rng.integers(-99, 99, (3, 5)).astype(dtype)
    stored[name] = values[name], None
save_file(values, folder / "values.safetensors")

for name, options in {"whole": {}, "aligned": {}, "split": {"split_max_tensors": 12}}.items():
    writer = GGUFWriter(folder / f"{name}.gguf", "test", **options)
    if name == "aligned":
        writer.add_custom_alignment(256)
    add_metadata(writer)
    for key, (data, kind) in stored.items():
        writer.add_tensor(key, data, raw_dtype=kind)
    finish(writer)

# 32 blocks of each type, named as the type is. llama.cpp keeps only activations as Q8_1, and never writes it.
writer = GGUFWriter(folder / "types.gguf", "test")
add_metadata(writer)
for kind in GGMLQuantizationType:
    if kind.name != "Q8_1":
        writer.add_tensor(kind.name, np.zeros((32, GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
finish(writer)

finish(GGUFWriter(folder / "big-endian.gguf", "test", endianess=GGUFEndian.BIG))
