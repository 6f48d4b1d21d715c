"""Lowers calls back into Python to host sends and recvs, as JAX does for a TPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax.interpreters.mlir
import numpy as np
from jax._src import callback
from jax._src.interpreters import mlir

from jax_tracelo.as_cpu import PLATFORM, wrap

_TPU = ["tpu"]


def install() -> None:
    for owner in (callback, jax.interpreters.mlir):
        wrap(owner, "emit_python_callback", _emit)
    wrap(mlir.ModuleContext, "get_backend", _ours_for_a_tpu)


def _ours_for_a_tpu(original: Callable[..., Any], context: Any, *args: Any, **kwargs: Any) -> Any:
    is_disguised = context.platforms is _TPU
    return context.backend if is_disguised else original(context, *args, **kwargs)


def _emit(original: Callable[..., Any], ctx: Any, callback: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if tuple(ctx.module_context.platforms) != (PLATFORM,):
        return original(ctx, callback, *args, **kwargs)
    if kwargs.get("partitioned"):
        raise NotImplementedError("Tracelo has no partitioned callbacks; put the callback inside shard_map instead")

    def on_copies(*operands: Any) -> Any:
        # jaxlib frees the operands' memory after the call, even if the callback has kept them.
        copies = [np.array(operand) for operand in operands]
        if jax.sharding.get_abstract_mesh().empty:
            return callback(*copies)
        # The first device runs on the caller's thread, whose mesh lacks the device that a callback uses. Another thread
        # has no mesh.
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(callback, *copies).result()

    as_tpu = ctx.replace(
        module_context=ctx.module_context.replace(platforms=_TPU, backend=ctx.module_context.get_backend())
    )
    return original(as_tpu, on_copies, *args, **kwargs)
