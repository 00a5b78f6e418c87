"""A network that is ready to run."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from armpy.backends.api import HostTensorHandle, KernelTime, TensorHandle, Workload, WorkloadFactory
from armpy.errors import RunError
from armpy.graph import Array, TensorInfo
from armpy.optimizer import OptimizedNetwork
from armpy.runtime.arguments import check_outputs, checked, checked_inputs
from armpy.runtime.execution import Execution, Wiring

_BIND_BYTES = 1 << 15  # below this, a copy is cheaper than asking an array for its address


class _NoReplica(Exception):
    pass


class LoadedNetwork:
    """Any thread may call it. Runs overlap if the network has no state and its backends allow it."""

    def __init__(self, network: OptimizedNetwork, factories: Mapping[str, WorkloadFactory]) -> None:
        self._wiring = wiring = Wiring(network)
        self._factories = factories
        self.inputs = self._infos({name: group[0] for name, group in wiring.inputs.items()})
        self.outputs = self._infos(wiring.outputs)
        self.states = self._infos({name: group[0] for name, group in wiring.states.items()})
        self.backends = tuple(stage.backend for stage in wiring.stages)  # that of each subgraph
        self.recipe: Callable[[], tuple[Any, ...]] | None = None  # how `pickle` rebuilds the network

        def create(index: int, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> Workload:
            backend, subgraph, _ = network.partitions[index]
            return factories[backend.id].create_workload(subgraph, inputs, outputs)

        self._executions = [Execution(wiring, factories, create)]
        self._idle = self._executions.copy()
        self._replicable = not wiring.states
        self._closed = False
        self._turn = threading.Condition()
        _LOADED.add(self)
        self.reset_state()

    def run(self, *inputs: Any, out: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Take arrays in input order, or one mapping by name, and return the outputs by name.

        The caller owns the results. Those named in `out` are written into the arrays given there.
        """
        arrays = checked_inputs(self.inputs, inputs)
        if out is not None:
            check_outputs(self.outputs, out, arrays)
        with self._execution() as execution:
            return self._run(execution, arrays, out or {}, execution.steps)

    def profile(self, *inputs: Any) -> list[tuple[str, KernelTime]]:
        """Run once, and return the backend and time of each kernel as it really executes."""
        arrays, times = checked_inputs(self.inputs, inputs), list[tuple[str, KernelTime]]()

        def timed(backend: str, workload: Workload) -> Callable[[], None]:
            return lambda: times.extend((backend, time) for time in workload.profile())

        with self._execution() as execution:
            pairs = zip(self.backends, execution.workloads, strict=True)
            timed_steps = {workload.execute: timed(backend, workload) for backend, workload in pairs}
            self._run(execution, arrays, {}, [timed_steps.get(step, step) for step in execution.steps])
        return times

    @property
    def arena_bytes(self) -> int:
        """The memory that backends planned for the tensors inside their subgraphs."""
        with self._execution() as execution:
            return sum(workload.arena_bytes for workload in execution.workloads)

    def get_state(self) -> dict[str, Array]:
        with self._execution() as execution:
            return {name: handles[0].read() for name, handles in execution.states.items()}

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Replace some or all of what `get_state` returns."""
        if not isinstance(values, Mapping) or not values.keys() <= self.states.keys():
            raise RunError(f"expected a mapping from some of the states {list(self.states)} to arrays")
        arrays = {
            name: checked(f"state {name!r}", self.states[name], value) for name, value in values.items()
        }
        with self._execution() as execution:
            for name, array in arrays.items():
                execution.set_state(name, array)

    def reset_state(self) -> None:
        self.set_state({name: info.quantize(np.zeros(info.shape)) for name, info in self.states.items()})

    def close(self) -> None:
        """Wait for the runs in progress, then release everything."""
        with self._turn:
            self._closed = True
            self._turn.notify_all()
            self._turn.wait_for(lambda: len(self._idle) == len(self._executions))
            self._idle, self._executions, self.recipe = [], [], None
            factories, self._factories = self._factories, {}
        for factory in factories.values():
            factory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.recipe is None:
            raise RunError("the network is closed")
        return (*self.recipe(), self.get_state() or None)

    __setstate__ = set_state

    def _infos(self, numbers: Mapping[str, int]) -> Mapping[str, TensorInfo]:
        return MappingProxyType({name: self._wiring.handles[number][0] for name, number in numbers.items()})

    def _run(
        self,
        execution: Execution,
        arrays: Sequence[Array],
        out: Mapping[str, Array],
        steps: Sequence[Callable[[], Any]],
    ) -> dict[str, Array]:
        handles, wiring = execution.handles, self._wiring
        bound: dict[int, Array] = {}
        for group, array in zip(wiring.inputs.values(), arrays, strict=True):
            for number in group:
                if _can_bind(handles[number], array):
                    bound[number] = array
                else:
                    handles[number].write(array)
        results: dict[str, Array] = {}
        for name, number in wiring.outputs.items():
            info = handles[number].info
            if number in wiring.computed and number not in bound and info.nbytes >= _BIND_BYTES:
                array = out[name] if name in out else np.empty(info.shape, info.dtype.dtype)
                if _can_bind(handles[number], array):
                    results[name] = bound[number] = array
        hosts = [
            (handle, array)
            for number, array in bound.items()
            if isinstance(handle := handles[number], HostTensorHandle)
        ]
        try:
            for host, array in hosts:
                host.bind(array)
            for step in steps:
                step()
            for name, number in wiring.outputs.items():
                if name not in results:
                    results[name] = handles[number].read()
                    if name in out:
                        out[name][...], results[name] = results[name], out[name]
            execution.advance_state()
        finally:
            for host, _ in hosts:
                host.unbind()
        return {name: results[name] for name in wiring.outputs}

    @contextlib.contextmanager
    def _execution(self) -> Iterator[Execution]:
        with self._turn:
            while not self._closed and not self._idle and not self._replicate():
                self._turn.wait()
            if self._closed:
                raise RunError("the network is closed")
            execution = self._idle.pop()
        try:
            yield execution
        finally:
            with self._turn:
                self._idle.append(execution)
                self._turn.notify_all()

    def _replicate(self) -> bool:
        def create(index: int, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> Workload:
            if replica := self._executions[0].workloads[index].replicate(inputs, outputs):
                return replica
            raise _NoReplica

        if self._replicable:
            try:
                self._executions.append(Execution(self._wiring, self._factories, create))
                self._idle.append(self._executions[-1])
            except _NoReplica:
                self._replicable = False
        return self._replicable

    def _after_fork(self) -> None:
        """The threads that held executions do not exist in the child."""
        self._turn, self._idle = threading.Condition(), self._executions.copy()


def _can_bind(handle: TensorHandle, array: Array) -> bool:
    large = isinstance(handle, HostTensorHandle) and array.nbytes >= _BIND_BYTES
    return large and array.flags.c_contiguous and array.flags.aligned


def _after_fork() -> None:
    for network in _LOADED:
        network._after_fork()


_LOADED: weakref.WeakSet[LoadedNetwork] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
