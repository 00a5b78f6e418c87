"""Which tensor handles a network needs, and who reads and writes each."""

from typing import NamedTuple

from armpy.graph import Tensor, TensorInfo
from armpy.optimizer import OptimizedNetwork
from armpy.optimizer.partition import HOST


class Stage(NamedTuple):
    """A partition without its layers. Handles are numbered, so that no stage keeps the weights alive."""

    backend: str
    copies: list[tuple[int, int]]
    inputs: list[int]
    outputs: list[int]


class Wiring:
    def __init__(self, network: OptimizedNetwork) -> None:
        self.handles: list[tuple[TensorInfo, str]] = []  # with the memory of each
        numbers: dict[Tensor, dict[str, int]] = {}

        def number(tensor: Tensor, memory: str) -> int:
            if memory not in numbers.setdefault(tensor, {}):
                numbers[tensor][memory] = len(self.handles)
                self.handles.append((tensor.info, memory))
            return numbers[tensor][memory]

        def anywhere(tensor: Tensor) -> list[int]:
            """The tensor's handles, the host's first."""
            by_memory = numbers.get(tensor) or {HOST: number(tensor, HOST)}
            return [by_memory[memory] for memory in sorted(by_memory, key=HOST.__ne__)]

        self.stages = [
            Stage(
                part.backend.id,
                [(number(x, source), number(x, destination)) for x, source, destination in part.copies],
                [number(x, part.memory) for x in part.subgraph.inputs],
                [number(x, part.memory) for x in part.subgraph.outputs],
            )
            for part in network.partitions
        ]
        graph, interface = network.graph, network.interface
        sources, results = [anywhere(x) for x in graph.inputs], [anywhere(x)[0] for x in graph.outputs]
        self.inputs = dict(zip(interface.inputs, sources, strict=False))
        self.outputs = dict(zip(interface.outputs, results, strict=False))
        self.states = dict(zip(interface.states, sources[len(self.inputs) :], strict=True))
        self.updates = results[len(self.outputs) :]
        self.constants = {anywhere(x)[0]: x.value for x in graph.outputs if x.value is not None}
        self.computed = {output for stage in self.stages for output in stage.outputs}
        self.bindable = self.computed - set(self.updates)  # what may go straight to the caller's array
