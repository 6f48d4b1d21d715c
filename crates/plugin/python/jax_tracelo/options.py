"""Refuses the `compiler_options` that XLA would refuse. The others have no effect on Tracelo."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jaxlib import xla_client

from jax_tracelo import private
from jax_tracelo.library import is_ours

_LAST_OPTION = "an_option_that_no_xla_has"

_replace_compile = private.replacer("jax._src.compiler", "backend_compile_and_load")


def install() -> None:
    _replace_compile(_checking)


def _checking(original: Callable[..., Any]) -> Callable[..., Any]:
    def compile_and_load(
        backend: Any, module: Any, executable_devices: Any, options: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if is_ours(backend):
            for name, value in options.env_option_overrides:
                _check(name, value)
        return original(backend, module, executable_devices, options, *args, **kwargs)

    return compile_and_load


@functools.lru_cache(maxsize=None, typed=True)
def _check(name: str, value: Any) -> None:
    """Asks a client of XLA's. That applies options in order, so an unknown last one stops it before it compiles."""
    client: Any = xla_client.make_cpu_client(num_devices=1)
    options = xla_client.CompileOptions()
    options.env_option_overrides = [(name, value), (_LAST_OPTION, True)]
    try:
        client.compile_and_load("func.func @main() { return }", client.local_devices(), options)
    except jax.errors.JaxRuntimeError as error:
        if _LAST_OPTION not in str(error):
            raise
