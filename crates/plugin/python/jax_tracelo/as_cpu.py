"""Makes JAX treat Tracelo's arrays and executables as those of a CPU.

JAX chooses this by a platform's name, and has no way to add one. So each function here wraps one of JAX's, and changes
nothing for other platforms.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax._src import array, compilation_cache, dlpack, source_info_util, traceback_util, xla_bridge
from jax._src.numpy import array_constructors

PLATFORM = "tracelo"


def is_ours(backend: Any) -> bool:
    return backend is not None and backend.platform == PLATFORM


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function by `wrapper`, which is given the original before the arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def install() -> None:
    # Like the JAX code that they wrap, these wrappers are hidden from the user's tracebacks and locations.
    for traces in (source_info_util, traceback_util):
        traces.register_exclusion(str(Path(__file__).parent))
    wrap(compilation_cache, "is_cache_used", _cache_as_on_cpu)
    wrap(array_constructors, "_get_platform", _may_share_host_memory)
    wrap(array.ArrayImpl, "__dlpack__", _through_cpu)
    wrap(array.ArrayImpl, "__dlpack_device__", _through_cpu)
    wrap(dlpack, "_place_array", _import_to_default)


class _NamedCpu:
    """Wraps a backend, and gives its platform as `cpu`."""

    platform = "cpu"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _cache_as_on_cpu(original: Callable[..., bool], backend: Any) -> bool:
    return original(_NamedCpu(backend) if is_ours(backend) else backend)


def _may_share_host_memory(original: Callable[..., str], *args: Any) -> str:
    """Reports Tracelo as `cpu`, because `asarray` refuses `copy=False` on any other platform."""
    platform = original(*args)
    return "cpu" if platform == PLATFORM else platform


def _through_cpu(original: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """Exports through XLA's CPU backend, the only one that jaxlib exports from. It shares an aligned array's memory."""
    if len(x.sharding.device_set) == 1 and is_ours(next(iter(x.sharding.device_set))):
        with jax.transfer_guard("allow"), jax.ensure_compile_time_eval():
            x = jax.device_put(x, jax.local_devices(backend="cpu")[0])
    return original(x, *args, **kwargs)


def _import_to_default(original: Callable[..., Any], x: Any, device: Any, source: Any, *args: Any) -> Any:
    """Moves an import off XLA's CPU backend, where it would keep everything that is computed from it."""
    if device is None and source.platform == "cpu" and is_ours(xla_bridge.get_backend()):
        device = source = jax.local_devices()[0]
        with jax.transfer_guard("allow"):
            x = jax.device_put(x, device)
    return original(x, device, source, *args)
