"""One set of handles and workloads, which serves one run at a time."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from armpy.backends.api import HostTensorHandle, TensorHandle, Workload, WorkloadFactory
from armpy.graph import Array, Tensor, TensorInfo
from armpy.optimizer import OptimizedNetwork
from armpy.optimizer.partition import HOST


class Stage(NamedTuple):
    """A partition without its layers. Handles are numbered, so that no stage keeps the weights alive."""

    backend: str
    copies: list[tuple[int, int]]
    inputs: list[int]
    outputs: list[int]


class Wiring:
    """Which handles a network needs, and who reads and writes each."""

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


CreateWorkload = Callable[[int, Sequence[TensorHandle], Sequence[TensorHandle]], Workload]


class Execution:
    def __init__(
        self, wiring: Wiring, factories: Mapping[str, WorkloadFactory], create: CreateWorkload
    ) -> None:
        self.handles = handles = [
            HostTensorHandle(info) if memory == HOST else factories[memory].create_tensor_handle(info)
            for info, memory in wiring.handles
        ]
        for number, value in wiring.constants.items():
            handles[number].write(value)
        self.workloads: list[Workload] = []
        self.steps: list[Callable[[], Any]] = []
        for index, stage in enumerate(wiring.stages):
            inputs, outputs = ([handles[number] for number in side] for side in (stage.inputs, stage.outputs))
            self.workloads.append(create(index, inputs, outputs))
            self.steps += [
                functools.partial(copy, handles[source], handles[to]) for source, to in stage.copies
            ]
            self.steps.append(self.workloads[-1].execute)
        self.states = {name: [handles[number] for number in group] for name, group in wiring.states.items()}
        self._updates = [handles[number] for number in wiring.updates]

    def advance_state(self) -> None:
        # Everything is read before anything is written, since one state may be another's next value.
        values = [handle.read() for handle in self._updates]
        for name, value in zip(self.states, values, strict=True):
            self.set_state(name, value)

    def set_state(self, name: str, value: Array) -> None:
        for handle in self.states[name]:
            handle.write(value)


def copy(source: TensorHandle, destination: TensorHandle) -> None:
    view = source.host_view() if isinstance(source, HostTensorHandle) else source.read()
    destination.write(view)
