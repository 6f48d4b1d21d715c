"""Registers Tracelo's runtime with JAX as the backend `tracelo`, whose devices are CPUs to every program."""

import functools
import os
import re
from pathlib import Path
from typing import Any

import jax
from jax.extend.backend import register_backend_factory
from jaxlib import xla_client

from jax_tracelo import callbacks, ffi, lowerings, options, private, waiting
from jax_tracelo.library import LIBRARY, NAME

# This is below the priority of JAX's CPU backend, which thus stays the default.
PRIORITY = -100

_make_c_api_client = private.find("jax._src.xla_bridge:make_pjrt_c_api_client")
_register_profiler = private.find("jax._src.lib:_profiler.register_plugin_profiler")
_exclusions = [private.find(f"jax._src.{it}:register_exclusion") for it in ("source_info_util", "traceback_util")]


def initialize() -> None:
    """JAX calls this before it starts its backends."""
    register_backend_factory(NAME, _client, priority=PRIORITY)
    ffi.listen()
    # A program's own request for the CPU, such as NumPyro's `set_platform`, replaces the variable in the configuration.
    configured = (jax.config.jax_platforms or "").split(",")  # type: ignore[attr-defined]
    requests = [it for it in (configured, os.environ.get("JAX_PLATFORMS", "").split(",")) if NAME in it]
    if requests and "cpu" not in requests[0]:
        register_backend_factory("cpu", _client, fail_quietly=False)
        if configured != [""]:
            jax.config.update("jax_platforms", ",".join(dict.fromkeys([*configured, "cpu", NAME])))


def _client() -> Any:
    return _client_with(_cpu_device_count())


@functools.cache
def _client_with(device_count: int) -> Any:
    """Both of the backend's names give the same client, so that their devices are equal."""
    if not xla_client.pjrt_plugin_loaded(NAME):
        _register_profiler(xla_client.load_pjrt_plugin_dynamically(NAME, str(LIBRARY)))
        # Like the JAX code that they wrap, our wrappers are hidden from the user's tracebacks and locations.
        for exclude in _exclusions:
            exclude(str(Path(__file__).parent))
        lowerings.install()
        callbacks.install()
        ffi.install()
        options.install()
        waiting.install()
    is_asynchronous = jax.config.read("jax_cpu_enable_async_dispatch")
    return _make_c_api_client(NAME, {"device_count": device_count, "asynchronous": is_asynchronous, "python": True})


def _cpu_device_count() -> int:
    """How many devices the program has asked XLA for."""
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    return configured if configured > 0 else int(flags[-1]) if flags else 1
