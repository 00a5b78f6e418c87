"""Wraps a backend so that its workloads run on poisoned outputs, between guard bytes."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from armpy.backends.api import (
    ALIGNMENT,
    Backend,
    HostTensorHandle,
    TensorHandle,
    Workload,
    WorkloadFactory,
    aligned_zeros,
)
from armpy.graph import Array, DataType, Subgraph, TensorInfo
from armpy.optimizer import OptimizedNetwork

_GUARD = 0xFF  # a NaN in every float type, so that a stray read spoils the result


class MemoryFault(AssertionError):
    """A workload wrote where it must not."""


def guarded(network: OptimizedNetwork) -> OptimizedNetwork:
    partitions = tuple(part._replace(backend=_guarded_backend(part.backend)) for part in network.partitions)
    return dataclasses.replace(network, partitions=partitions)


def _guarded_backend(backend: Backend) -> Backend:
    def create_workload_factory(options: Mapping[str, Any]) -> WorkloadFactory:
        return _GuardedFactory(backend.create_workload_factory(options))

    twin = copy.copy(backend)
    vars(twin)["create_workload_factory"] = create_workload_factory
    return twin


@dataclasses.dataclass
class _GuardedFactory(WorkloadFactory):
    factory: WorkloadFactory

    def create_tensor_handle(self, info: TensorInfo) -> TensorHandle:
        return self.factory.create_tensor_handle(info)

    def create_workload(
        self, subgraph: Subgraph, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]
    ) -> Workload:
        return _GuardedWorkload(self.factory.create_workload(subgraph, inputs, outputs), inputs, outputs)

    def close(self) -> None:
        self.factory.close()


class _GuardedWorkload(Workload):
    def __init__(
        self, workload: Workload, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]
    ) -> None:
        self.workload, self.inputs, self.outputs = workload, inputs, outputs
        self.poisons = itertools.cycle([0x5A, 0xA5])  # no right answer equals both

    def execute(self) -> None:
        poison = next(self.poisons)
        for handle in self.outputs:
            handle.write(_poisoned(handle.info, poison))
        before = [handle.read().tobytes() for handle in self.inputs]
        fences = [_Fence(x) for x in (*self.inputs, *self.outputs) if isinstance(x, HostTensorHandle)]
        try:
            self.workload.execute()
        finally:
            for fence in fences:
                fence.remove()
        for fence in fences:
            if fence.is_breached():
                raise MemoryFault(f"the workload wrote outside its {fence.handle.info} tensor")
        for handle, original in zip(self.inputs, before, strict=True):
            if handle.read().tobytes() != original:
                raise MemoryFault(f"the workload changed its {handle.info} input")


class _Fence:
    """Moves a host tensor between guard bytes, to an address as poorly aligned as a caller's array may be."""

    def __init__(self, handle: HostTensorHandle) -> None:
        self.handle, self.home = handle, handle.host_view()
        margin = 4 * ALIGNMENT + self.home.itemsize
        memory = aligned_zeros(self.home.nbytes + 2 * margin)
        self.guards = memory[:margin], memory[-margin:]
        memory[:] = _GUARD
        handle.bind(memory[margin:-margin].view(self.home.dtype).reshape(self.home.shape))
        handle.write(self.home)

    def remove(self) -> None:
        self.home[...] = self.handle.host_view()
        self.handle.bind(self.home)

    def is_breached(self) -> bool:
        return any((guard != _GUARD).any() for guard in self.guards)


def _poisoned(info: TensorInfo, poison: int) -> Array:
    byte = _GUARD if info.dtype.is_float else poison & 1 if info.dtype is DataType.BOOL else poison
    return np.full(info.nbytes, byte, np.uint8).view(info.dtype.dtype).reshape(info.shape)
