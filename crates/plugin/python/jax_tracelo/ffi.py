"""Gives Tracelo the handlers that are registered for the CPU through `jax.ffi`. XLA gets them too."""

import ctypes
import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jaxlib import xla_client

from jax_tracelo import private
from jax_tracelo.callbacks import TARGET_FOR
from jax_tracelo.library import symbols

_STAGES = ("instantiate", "prepare", "initialize", "execute")

_register_with_xla = private.find("jaxlib._jax:register_custom_call_target")
_register_type_with_xla = private.find("jaxlib._jax:register_custom_type")
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))

# jaxlib can list its targets, but without their `instantiate` stages and their types, so we keep both as they pass.
_bundles: dict[str, dict[str, Any]] = {}
_types: list[dict[str, Any]] = []


class _Offer(ctypes.Structure):
    _fields_ = [*((stage, ctypes.c_void_p) for stage in _STAGES), ("api_version", ctypes.c_int)]


def listen() -> None:
    """Takes the registrations that are waiting for a CPU backend to start, and all later ones."""
    is_backlog = True

    def take(register: Callable[..., None], name: Any, *arguments: Any) -> None:
        try:
            register(name, *arguments)
        except jax.errors.JaxRuntimeError as error:
            if not is_backlog:
                raise
            # Its caller has long returned, and raising would lose the rest of the backlog.
            warnings.warn(f"jax.ffi cannot register {name!r}: {error}", stacklevel=1)

    # A handler with a state is refused until its type is known.
    xla_client.register_custom_type_handler("cpu", functools.partial(take, _register_type))
    xla_client.register_custom_call_handler("cpu", functools.partial(take, _register))
    is_backlog = False


def install() -> None:
    symbols().tracelo_register_type.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
    symbols().tracelo_find_handlers_with(_find)


def _register(name: str | bytes, handler: Any, platform: str, api_version: int = 0, traits: int = 0) -> None:
    _register_with_xla(name, handler, platform, api_version, traits)
    if isinstance(handler, dict):
        _bundles[name.decode() if isinstance(name, bytes) else name] = dict(handler)


def _register_type(name: str, registration: dict[str, Any]) -> None:
    _register_type_with_xla(name, registration)
    _types.append(dict(registration))


def _address(capsule: Any) -> int | None:
    return None if capsule is None else _pointer_in(capsule, _name_of(capsule))


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(_Offer))
def _find(target: bytes, offer: Any) -> None:
    """Tracelo calls this while it compiles, for a target that it does not have."""
    name = target.decode()
    handler = _bundles.get(name) or xla_client.custom_call_targets("Host").get(TARGET_FOR.get(name, name))
    is_typed = isinstance(handler, dict)
    stages = handler if is_typed else {"execute": handler}
    for registration in _types:
        symbols().tracelo_register_type(*(_address(registration.get(it)) for it in ("type_id", "type_info")))
    offer[0] = _Offer(*(_address(stages.get(stage)) for stage in _STAGES), is_typed)
