"""Loads optimized networks onto their backends."""

import contextlib
from collections.abc import Mapping
from typing import Any

from armpy.backends.api import Backend
from armpy.backends.registry import find_backend
from armpy.errors import BackendError, GraphError
from armpy.optimizer import OptimizedNetwork
from armpy.runtime.loaded import LoadedNetwork

__all__ = ["LoadedNetwork", "Options", "Runtime"]

Options = Mapping[str, Mapping[str, Any]]
"""Backend id -> option name -> value."""


class Runtime:
    """Loads networks under one set of options. By default `threads` is all the cores available."""

    def __init__(self, threads: int | None = None, options: Options | None = None) -> None:
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise BackendError(f"threads must be a positive integer, got {threads!r}")
        self.threads, self.options = threads, options or {}
        if not isinstance(self.options, Mapping) or not all(
            isinstance(x, Mapping) for x in self.options.values()
        ):
            raise BackendError(f'options are by backend, as in {{"cl": {{"device": 0}}}}; got {options!r}')
        for name, given in self.options.items():
            known = find_backend(name).default_options
            if unknown := given.keys() - known.keys():
                raise BackendError(f"backend {name!r} has the options {list(known)}, got {list(unknown)}")

    def load_network(self, network: OptimizedNetwork) -> LoadedNetwork:
        if not isinstance(network, OptimizedNetwork):
            raise GraphError(f"expected the result of armpy.optimize, got {type(network).__name__}")
        try:
            return self._load(network)
        except MemoryError as error:
            raise BackendError(f"the network does not fit in memory: {error}") from None

    def _load(self, network: OptimizedNetwork) -> LoadedNetwork:
        factories = {}
        with contextlib.ExitStack() as on_failure:
            for backend in dict.fromkeys(part.backend for part in network.partitions):
                factories[backend.id] = backend.create_workload_factory(self._options_of(backend))
                on_failure.callback(factories[backend.id].close)
            loaded = LoadedNetwork(network, factories)
            on_failure.pop_all()
        loaded.recipe = lambda: (self.load_network, (network,))
        return loaded

    def _options_of(self, backend: Backend) -> dict[str, Any]:
        shared = {"threads": self.threads} if self.threads and "threads" in backend.default_options else {}
        return {**backend.default_options, **shared, **self.options.get(backend.id, {})}
