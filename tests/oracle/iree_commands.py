"""The commands of docs/consumers.md run as they are written, and IREE gives the values that we do."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from command import assert_same, run_tracelo

page = (Path(__file__).parents[2] / "docs/consumers.md").read_text()
(commands,) = [block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "iree-run-module" in block]
programs = [Path(os.environ["TRACELO"]).parent, Path(sys.executable).parent, os.environ["PATH"]]
module = b"""func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.cholesky %x, lower = true : tensor<4x4xf32>
  %1 = stablehlo.fft %0, type = RFFT, length = [4, 4] : (tensor<4x4xf32>) -> tensor<4x3xcomplex<f32>>
  %2 = stablehlo.fft %1, type = IRFFT, length = [4, 4] : (tensor<4x3xcomplex<f32>>) -> tensor<4x4xf32>
  return %2 : tensor<4x4xf32>
}"""
x = np.ones((4, 4), np.float32) + np.eye(4, dtype=np.float32)

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "module.mlir").write_bytes(module)
    np.save(Path(folder, "x.npy"), x)
    environment = os.environ | {"PATH": os.pathsep.join(map(str, programs))}
    subprocess.run(["bash", "-euc", commands], cwd=folder, env=environment, check=True)
    assert_same([np.load(Path(folder, "y.npy"))], run_tracelo(module, [x]), "IREE")
