#!/usr/bin/env python3
"""Exports timm's pretrained ResNet-50 as a function from an image's bytes to the probability of each class.

    export_resnet.py FOLDER

Writes FOLDER/resnet50.jax, a picture of stripes as FOLDER/image.rgb, and what PyTorch makes of that picture.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import timm
import torch
import torchax

SIDE = 224
SHOWN = 5


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = timm.create_model("resnet50.a1_in1k", pretrained=True)
        config = timm.data.resolve_model_data_config(self.network)
        self.mean, self.std = (torch.nn.Buffer(torch.tensor(config[name])) for name in ("mean", "std"))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        pixels = (image.float() / 255 - self.mean) / self.std
        return self.network(pixels.permute(2, 0, 1)[None])[0].softmax(0)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    row, column, colour = np.indices((SIDE, SIDE, 3))
    image = (127 + 127 * np.sin(column / 4 + 3 * np.sin(row / 20) + colour / 3)).astype(np.uint8)
    image.tofile(folder / "image.rgb")

    classifier = Classifier().eval()
    with torch.no_grad():
        best = classifier(torch.from_numpy(image)).topk(SHOWN)
    lines = (f"class {index:3}  {share:.3f}\n" for share, index in zip(*(it.tolist() for it in best), strict=True))
    (folder / "pytorch.txt").write_text("".join(lines))

    weights, function = torchax.extract_jax(classifier)
    exported = jax.export.export(jax.jit(lambda image: function(weights, (image,))))(image)
    (folder / "resnet50.jax").write_bytes(exported.serialize())


if __name__ == "__main__":
    main()
