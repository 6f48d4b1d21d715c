"""Makes JAX wait for Tracelo's arrays inside the plugin.

jaxlib's own waits look for Ctrl-C only five times a second, and tell no backend of it. A wait in the plugin ends at
once, and suspends the calls that it was waiting for.
"""

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jax_tracelo import private
from jax_tracelo.library import is_ours, symbols

_ARRAY = "jax._src.array:ArrayImpl"
_BLOCK = private.replacer(_ARRAY, "block_until_ready")
_BLOCK_MANY = private.replacer("jaxlib.xla_client", "batched_block_until_ready")
_READ = private.replacer(_ARRAY, "_value")
_EXPORT = private.replacer(_ARRAY, "__dlpack__")
_PREFETCH = private.replacer(_ARRAY, "copy_to_host_async")


def install() -> None:
    _BLOCK(_after_waiting)
    _BLOCK_MANY(_after_waiting_for_all)
    _READ(lambda original: property(_after_waiting(original.fget)))
    _EXPORT(_after_waiting_with_options)
    _PREFETCH(_only_if_ready)


def _queued() -> ctypes.c_size_t:
    """The plugin's live count of unfinished work. Reading it costs a tenth as much as asking an array."""
    return ctypes.c_size_t.in_dll(symbols(), "tracelo_queued")


def _after_waiting(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    queued = _queued()

    def method(array: Any) -> Any:
        if queued:
            _wait(array)
        return original(array)

    return method


def _after_waiting_with_options(original: Callable[..., Any]) -> Callable[..., Any]:
    def method(array: Any, *args: Any, **kwargs: Any) -> Any:
        _wait(array)
        return original(array, *args, **kwargs)

    return method


def _after_waiting_for_all(original: Callable[[Any], None]) -> Callable[[Any], None]:
    queued = _queued()

    def function(arrays: Sequence[Any]) -> None:
        for array in arrays if queued else ():
            _wait(array)
        original(arrays)

    return function


def _only_if_ready(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """jaxlib holds an array until its copy has ended, so a call that Ctrl-C had suspended would never be given up."""
    queued = _queued()

    def prefetch(array: Any) -> None:
        if not queued or _is_settled(array) or not is_ours(next(iter(array.sharding.device_set)).client):
            original(array)

    return prefetch


def _is_settled(array: Any) -> bool:
    """Whether there is nothing to wait for. If that is because of an error, JAX is left to raise it."""
    try:
        return array.is_ready()
    except (jax.errors.JaxRuntimeError, AttributeError):
        return True


def _wait(array: Any) -> None:
    """Raises only what a signal's handler has raised."""
    if _is_settled(array):
        return
    for shard in array.addressable_shards:
        if is_ours(shard.device.client):
            # An array has no address until it has been computed.
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                shard.data.unsafe_buffer_pointer()
            # This raises the exception that has interrupted the wait, if one has.
            ctypes.pythonapi.Py_MakePendingCalls()
