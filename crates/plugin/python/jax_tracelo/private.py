"""The one way to JAX's private names, which may move in any of its releases.

Each is looked up while this package is imported, so a JAX that lacks one says so then, and not in the middle of a run.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import jax


def find(path: str) -> Any:
    """Returns what a path such as `jax._src.array:ArrayImpl` names."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"jax-tracelo does not work with JAX {jax.__version__}, which lacks {path.replace(':', '.')}; "
            "install a newer jax-tracelo, or an older JAX"
        ) from error


def replacer(owner: str, name: str) -> Callable[[Callable[[Any], Any]], None]:
    """Returns a function that replaces `name` in `owner` by what its argument makes of the original."""
    find(owner + ("." if ":" in owner else ":") + name)

    def replace(wrap: Callable[[Any], Any]) -> None:
        original = getattr(find(owner), name)
        replacement = wrap(original)
        if callable(original):
            functools.update_wrapper(replacement, original, assigned=["__module__", "__name__", "__doc__"])
        setattr(find(owner), name, replacement)

    return replace
