"""How JAX lowers its primitives for Tracelo: as for a CPU, which brings LAPACK's calls, but for the rules here."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from jax._src.custom_partitioning import custom_partitioning_p
from jax._src.export._export import call_exported_p
from jax._src.interpreters import mlir
from jax._src.lax.control_flow.conditionals import cond_p, platform_index_p
from jax.extend.core import jaxpr_as_fun

from jax_tracelo.as_cpu import PLATFORM


def install() -> None:
    # A `ChainMap`, unlike a copy, also sees the rules of modules that are imported later.
    rules: Any = mlir._platform_specific_lowerings
    rules[PLATFORM] = collections.ChainMap(rules[PLATFORM], rules["cpu"])
    mlir._platforms_with_donation.append(PLATFORM)
    mlir.register_lowering(custom_partitioning_p, _whole_function, platform=PLATFORM)
    _adapt(call_exported_p, "exported", _also_for_us)
    _adapt(platform_index_p, "platforms", _with_a_branch_for_us)
    _adapt(cond_p, "branches_platforms", _with_a_branch_for_us)


def _adapt(primitive: Any, name: str, change: Callable[[Any], Any]) -> None:
    """Lowers by the common rule, with one parameter changed."""
    common = mlir._lowerings[primitive].rule

    def rule(ctx: Any, *operands: Any, **params: Any) -> Any:
        if params.get(name) is not None:
            params[name] = change(params[name])
        return common(ctx, *operands, **params)

    mlir.register_lowering(primitive, rule, platform=PLATFORM)


def _whole_function(ctx: Any, *operands: Any, call: Any, **_: Any) -> Any:
    """A custom partitioning only tells XLA how to split a function, and our partitioner can see all of that."""
    return mlir.lower_fun(jaxpr_as_fun(call))(ctx, *operands)


def _also_for_us(exported: Any) -> Any:
    """Lets an export for a CPU run on Tracelo."""
    if PLATFORM in exported.platforms or "cpu" not in exported.platforms:
        return exported
    return dataclasses.replace(exported, platforms=tuple(PLATFORM if it == "cpu" else it for it in exported.platforms))


def _with_a_branch_for_us(branches: tuple[tuple[str, ...] | None, ...]) -> tuple[tuple[str, ...] | None, ...]:
    """A `platform_dependent` that has neither our branch nor a default takes the CPU's."""
    if any(names is None or PLATFORM in names for names in branches):
        return branches
    return tuple((*names, PLATFORM) if names and "cpu" in names else names for names in branches)
