"""The plugin's shared library, and how to tell its backends from XLA's, whose platform has the same name."""

import ctypes
import functools
from pathlib import Path
from typing import Any

NAME = "tracelo"
LIBRARY = Path(__file__).with_name("libtracelo_plugin.so")


@functools.cache
def symbols() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY))


def is_ours(backend: Any) -> bool:
    return backend is not None and NAME in backend.platform_version
