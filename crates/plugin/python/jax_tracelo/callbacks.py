"""Lowers calls back into Python to host sends and recvs, as JAX does for a TPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jax_tracelo import private
from jax_tracelo.library import is_ours

_EMITTERS = [private.replacer(it, "emit_python_callback") for it in ("jax._src.callback", "jax.interpreters.mlir")]


def install() -> None:
    for replace in _EMITTERS:
        replace(_over_channels)


class _NamedTpu:
    """Wraps a backend, and gives its platform as `tpu`."""

    platform = "tpu"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _over_channels(original: Callable[..., Any]) -> Callable[..., Any]:
    def emit(ctx: Any, callback: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        module = ctx.module_context
        if tuple(module.platforms) != ("cpu",) or not is_ours(module.get_backend()):
            return original(ctx, callback, *args, **kwargs)
        if kwargs.get("partitioned"):
            raise NotImplementedError("Tracelo has no partitioned callbacks; put the callback inside shard_map instead")

        def on_copies(*operands: Any) -> Any:
            # jaxlib frees the operands' memory after the call, even if the callback has kept them.
            copies = [np.array(operand) for operand in operands]
            if jax.sharding.get_abstract_mesh().empty:
                return callback(*copies)
            # The first device may run on the caller's thread, whose mesh does not fit the one device that a callback
            # uses. Another thread has no mesh.
            with ThreadPoolExecutor(1) as elsewhere:
                return elsewhere.submit(callback, *copies).result()

        as_tpu = module.replace(platforms=["tpu"], backend=_NamedTpu(module.get_backend()))
        return original(ctx.replace(module_context=as_tpu), on_copies, *args, **kwargs)

    return emit
