"""A compiled subgraph, as the cache stores it and a workload runs it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from armpy.graph import Array

# A kernel's addresses are offsets from one of the bases: these two, and then the subgraph's edges.
ARENA, WEIGHTS, FIRST_EDGE = range(3)
SLACK = 64  # bytes after the arena and the weights, into which a kernel may read


class Step(NamedTuple):
    kernel: str
    layers: Sequence[str]
    macs: int


class Executable(NamedTuple):
    code: bytes  # an object file that defines the table `steps`
    weights: Array
    arena_bytes: int
    peak_bytes: int  # the most that is alive in the arena at once
    steps: list[Step]
    shared_work: float  # about how many vector instructions are in steps that threads may share
    fault_messages: list[str]

    def parts(self) -> list[Any]:
        return [self.code, self.weights, json.dumps(self[2:]).encode()]

    @staticmethod
    def from_parts(code: Array, weights: Array, description: Array) -> "Executable":
        arena_bytes, peak_bytes, steps, *rest = json.loads(description.tobytes())
        return Executable(
            code.tobytes(), weights, arena_bytes, peak_bytes, [Step(*step) for step in steps], *rest
        )
