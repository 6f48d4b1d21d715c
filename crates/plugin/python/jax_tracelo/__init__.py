"""Registers Tracelo's runtime with JAX, as the platform `tracelo`."""

import os
import re
from pathlib import Path
from typing import Any

from jax._src import config, xla_bridge
from jax._src.lib import xla_client

from jax_tracelo import as_cpu, callbacks, lowerings
from jax_tracelo.as_cpu import PLATFORM

LIBRARY = Path(__file__).with_name("libtracelo_plugin.so")
# This is below the priority of JAX's CPU backend, which thus stays the default.
PRIORITY = -100


def initialize() -> None:
    """JAX calls this before it starts its backends."""
    xla_bridge.register_backend_factory(PLATFORM, _make_client, priority=PRIORITY)
    # JAX runs the body of a callback on its own CPU backend, and programs ask for that by name.
    platforms = (config.jax_platforms.value or "").split(",")
    if PLATFORM in platforms and "cpu" not in platforms:
        config.update("jax_platforms", ",".join([*platforms, "cpu"]))


def _make_client() -> Any:
    if not xla_client.pjrt_plugin_loaded(PLATFORM):
        xla_client.load_pjrt_plugin_dynamically(PLATFORM, str(LIBRARY))
        as_cpu.install()
        lowerings.install()
        callbacks.install()
    return xla_bridge.make_pjrt_c_api_client(PLATFORM, {"device_count": _cpu_device_count()})


def _cpu_device_count() -> int:
    """How many devices the program has asked XLA for."""
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    configured = config.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    return configured if configured > 0 else int(flags[-1]) if flags else 1
