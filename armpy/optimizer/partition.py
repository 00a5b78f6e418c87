"""Cuts an assigned graph into subgraphs, and finds the edges that change memory."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from armpy.backends.api import Backend
from armpy.backends.registry import find_backend
from armpy.errors import BackendError
from armpy.graph import Subgraph, Tensor

HOST = "host"


class Copy(NamedTuple):
    tensor: Tensor
    source: str
    destination: str


class Partition(NamedTuple):
    backend: Backend
    subgraph: Subgraph
    copies: tuple[Copy, ...]  # what must reach this backend's memory first

    @property
    def memory(self) -> str:
        return memory_of(self.backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return _partition_on, (self.backend.id, self.subgraph, self.copies)


def _partition_on(name: str, subgraph: Subgraph, copies: tuple[Copy, ...]) -> Partition:
    """Unpickles a partition onto this process's own backend of that name."""
    if reason := (backend := find_backend(name)).why_unavailable():
        raise BackendError(f"backend {name!r} is unavailable: {reason}")
    return Partition(backend, subgraph, copies)


def memory_of(backend: Backend) -> str:
    return HOST if backend.host_memory else backend.id


def partition(graph: Subgraph, backends: Mapping[str, Backend]) -> tuple[Partition, ...]:
    """Consecutive runs of a topological order, which cannot form a cycle."""
    partitions = []
    homes: dict[Tensor, str] = {}
    present: set[tuple[Tensor, str]] = set()
    for name, run in itertools.groupby(graph.layers, key=lambda layer: str(layer.backend_hint)):
        members, memory = tuple(run), memory_of(backends[name])
        made = dict.fromkeys(x for layer in members for x in layer.outputs)
        read = Counter(x for layer in members for x in layer.inputs)
        inputs = tuple(x for x in read if x not in made and not x.is_constant)
        outputs = tuple(x for x in made if graph.uses[x] > read[x])
        # The network's inputs have no home: the caller's array is written to each memory that reads it.
        copies = tuple(Copy(x, homes[x], memory) for x in inputs if x in homes and (x, memory) not in present)
        homes.update(dict.fromkeys(outputs, memory))
        present.update((x, memory) for x in inputs + outputs)
        partitions.append(Partition(backends[name], Subgraph(members, inputs, outputs), copies))
    return tuple(partitions)
