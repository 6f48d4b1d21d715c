"""The two primitives that JAX lowers differently for Tracelo than for XLA's CPU backend."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax.extend.core import jaxpr_as_fun
from jax.interpreters import mlir

from jax_tracelo import private
from jax_tracelo.library import NAME, is_ours

_RULES = private.find("jax._src.interpreters.mlir:_lowerings")
_CUSTOM_PARTITIONING = private.find("jax._src.custom_partitioning:custom_partitioning_p")
_CALL_EXPORTED = private.find("jax._src.export._export:call_exported_p")


def install() -> None:
    _adapt(_CUSTOM_PARTITIONING, _whole_function)
    _adapt(_CALL_EXPORTED, _as_export_for_cpu)


def _adapt(primitive: Any, ours: Callable[..., Any]) -> None:
    """Lowers by `ours` for Tracelo, which is given JAX's rule before the arguments."""
    common = _RULES[primitive].rule

    def rule(ctx: Any, *operands: Any, **params: Any) -> Any:
        if is_ours(ctx.module_context.backend):
            return ours(common, ctx, *operands, **params)
        return common(ctx, *operands, **params)

    _RULES[primitive] = dataclasses.replace(_RULES[primitive], rule=rule)


def _whole_function(_common: Any, ctx: Any, *operands: Any, call: Any, **_: Any) -> Any:
    """A custom partitioning only tells XLA how to split a function, and our partitioner can see all of that."""
    return mlir.lower_fun(jaxpr_as_fun(call))(ctx, *operands)


def _as_export_for_cpu(common: Any, ctx: Any, *operands: Any, exported: Any) -> Any:
    """Opens what `jax.export` has saved under release 0.1, whose platform was named `tracelo`."""
    if "cpu" not in exported.platforms:
        platforms = tuple("cpu" if it == NAME else it for it in exported.platforms)
        exported = dataclasses.replace(exported, platforms=platforms)
    return common(ctx, *operands, exported=exported)
