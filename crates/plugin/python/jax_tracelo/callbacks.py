"""Runs JAX's calls back into Python on jaxlib's handler for `buffer_callback`.

Their own handler needs a state that only XLA can make, since jaxlib does not give out its `instantiate` stage.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jax_tracelo import private
from jax_tracelo.library import is_ours

TARGET_FOR = dict.fromkeys(
    ["xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback"], "xla_buffer_python_cpu_callback"
)

_EMITTERS = [private.replacer(it, "emit_python_callback") for it in ("jax._src.callback", "jax.interpreters.mlir")]


def install() -> None:
    for replace in _EMITTERS:
        replace(_for_buffers)


def _for_buffers(original: Callable[..., Any]) -> Callable[..., Any]:
    def emit(ctx: Any, callback: Callable[..., Any], token: Any, operands: Any, *args: Any, **kwargs: Any) -> Any:
        emitted, module = original(ctx, callback, token, operands, *args, **kwargs), ctx.module_context
        if tuple(module.platforms) == ("cpu",) and is_ours(module.get_backend()):
            module.host_callbacks[-1] = _on_buffers(module.host_callbacks[-1], int(bool(token)), len(operands))
        return emitted

    return emit


def _has_x64() -> bool:
    return jax.enable_x64.value


def _on_buffers(callback: Callable[..., Any], tokens: int, arrays: int) -> Callable[..., None]:
    """Adapts a function from arrays to arrays. Its operands and its results both start with that many `tokens`."""
    has_x64 = _has_x64()

    def at_full_width(operands: list[Any]) -> Any:
        # Another thread than the caller's lacks its settings, and would narrow the operands to 32 bits.
        with contextlib.nullcontext() if _has_x64() == has_x64 else jax.enable_x64(has_x64):
            return callback(*operands)

    def run(_context: Any, *buffers: Any) -> None:
        # The callback may keep its operands, and the program goes on to use their memory.
        operands = [None] * tokens + [np.asarray(it).copy() for it in buffers[tokens : tokens + arrays]]
        if jax.sharding.get_abstract_mesh().size <= 1:
            results = at_full_width(operands)
        else:
            # The first device runs on the caller's thread, whose mesh does not fit the one device that a callback uses.
            # Another thread has no mesh, and no trace of a `shard_map` that forbids leaving it.
            with ThreadPoolExecutor(1) as elsewhere:
                results = elsewhere.submit(at_full_width, operands).result()
        for buffer, result in zip(buffers[2 * tokens + arrays :], results[tokens:], strict=True):
            np.asarray(buffer)[...] = result

    return run
