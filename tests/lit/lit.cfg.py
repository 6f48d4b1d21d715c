# ruff: noqa: F821
# lit defines `config` and `lit_config`. `cargo test --test lit` passes the parameters.

import os
import shutil
import subprocess

import lit.formats

config.name = "tracelo"
config.suffixes = [".mlir", ".test"]
config.test_format = lit.formats.ShTest()
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = lit_config.params["scratch"]

# LLVM's `not` is beside FileCheck.
tools = [os.path.dirname(lit_config.params[tool]) for tool in ("tracelo", "filecheck")]
config.environment["PATH"] = os.pathsep.join([*tools, os.environ["PATH"]])

# conda-forge's MLIR is installed without the shared library that its `mlir-opt` needs.
mlir_opt = shutil.which("mlir-opt", path=config.environment["PATH"])
if mlir_opt and subprocess.run([mlir_opt, "--version"], capture_output=True, check=False).returncode == 0:
    config.available_features.add("mlir-opt")
