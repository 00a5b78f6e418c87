"""Finds backends by name."""

import functools
import importlib

import pluggy

from armpy.backends import hookspecs
from armpy.backends.api import Backend
from armpy.errors import BackendError

BUILT_IN = ("ref", "cpu")


@functools.cache
def _backends() -> dict[str, Backend]:
    manager = pluggy.PluginManager("armpy")
    manager.add_hookspecs(hookspecs)
    for name in BUILT_IN:
        manager.register(importlib.import_module(f"armpy.backends.{name}"))
    return {backend.id: backend for group in manager.hook.armpy_backends() for backend in group}


def backend_ids() -> list[str]:
    return sorted(_backends())


def find_backend(name: str) -> Backend:
    """The backend of this name, whether or not this machine can run it."""
    if name not in _backends():
        raise BackendError(f"unknown backend {name!r}; the known ones are {', '.join(backend_ids())}")
    return _backends()[name]
