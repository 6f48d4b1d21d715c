"""Puts the library that `TRACELO_PLUGIN` names into the wheel."""

import os
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddLibrary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["force_include"][os.environ["TRACELO_PLUGIN"]] = "jax_tracelo/libtracelo_plugin.so"
        # The wheel is specific to one platform, but works with any Python.
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
