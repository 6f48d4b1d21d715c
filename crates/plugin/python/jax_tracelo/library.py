"""The plugin's shared library, and how to tell its backends from XLA's, whose platform has the same name."""

from pathlib import Path
from typing import Any

NAME = "tracelo"
LIBRARY = Path(__file__).with_name("libtracelo_plugin.so")


def is_ours(backend: Any) -> bool:
    return backend is not None and NAME in backend.platform_version
