"""Puts the library that `TRACELO_PLUGIN` names into the wheel."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The architectures, by their numbers in an ELF header. The library may be for another one than this machine's.
MACHINES = {62: "x86_64", 183: "aarch64"}


class AddLibrary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        library = os.environ["TRACELO_PLUGIN"]
        with open(library, "rb") as file:
            machine = MACHINES[int.from_bytes(file.read(20)[18:], "little")]
        build_data["force_include"][library] = "jax_tracelo/libtracelo_plugin.so"
        # The wheel is specific to one platform, but works with any Python.
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{machine}"
