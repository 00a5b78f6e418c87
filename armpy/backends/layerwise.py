"""A whole backend from a table of functions."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from armpy.backends.api import Backend, KernelTime, TensorHandle, Workload, WorkloadFactory
from armpy.errors import BackendError, RunError
from armpy.graph import Array, Descriptor, Layer, Subgraph, Tensor

LayerFunction: TypeAlias = Callable[..., Any]
"""`function(layer, *input_arrays)` returns the output array, or a tuple of them."""


class LayerwiseBackend(Backend):
    """Runs one function for each layer, on NumPy arrays. Override `why_unsupported` to decline more."""

    reentrant = False  # whether the runs of one loaded network may be inside the functions at once

    def __init__(self, id: str, functions: Mapping[type[Descriptor], LayerFunction]) -> None:
        self.id = id
        self.functions = functions

    def why_unsupported(self, layer: Layer) -> str | None:
        known = type(layer.descriptor) in self.functions
        return None if known else f"it has no {layer.descriptor.type_name()} function"

    def create_workload_factory(self, options: Mapping[str, Any]) -> WorkloadFactory:
        return _Factory(self)

    def compute(self, layer: Layer, inputs: Sequence[Array]) -> list[Array]:
        """Run one layer, and hold its function to the inferred shapes and types."""
        try:
            with np.errstate(all="ignore"):
                result = self.functions[type(layer.descriptor)](layer, *map(_read_only, inputs))
        except RunError as error:
            raise RunError(f"{layer}: {error}") from None
        except MemoryError as error:
            raise RunError(f"{layer} does not fit in memory: {error}") from None
        except Exception as error:  # a fault of the function, which keeps its type and traceback
            error.add_note(f"raised by backend {self.id!r} in {layer}")
            raise
        arrays = [np.asarray(item) for item in (result if isinstance(result, (tuple, list)) else [result])]
        got = [(array.shape, array.dtype) for array in arrays]
        if got != (expected := [(tensor.shape, tensor.dtype.dtype) for tensor in layer.outputs]):
            raise BackendError(f"backend {self.id!r} gave {got} for {layer}, expected {expected}")
        return arrays


class _Factory(WorkloadFactory):
    def __init__(self, backend: LayerwiseBackend) -> None:
        self.backend = backend

    def create_workload(
        self, subgraph: Subgraph, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]
    ) -> Workload:
        return _Workload(self.backend, subgraph, inputs, outputs)


class _Workload(Workload):
    def __init__(
        self,
        backend: LayerwiseBackend,
        subgraph: Subgraph,
        inputs: Sequence[TensorHandle],
        outputs: Sequence[TensorHandle],
    ) -> None:
        self.backend, self.subgraph, self.inputs, self.outputs = backend, subgraph, inputs, outputs

    def execute(self) -> None:
        for _ in self._run_layers():
            pass

    def profile(self) -> list[KernelTime]:
        return list(self._run_layers())

    def replicate(self, inputs: Sequence[TensorHandle], outputs: Sequence[TensorHandle]) -> Workload | None:
        return _Workload(self.backend, self.subgraph, inputs, outputs) if self.backend.reentrant else None

    def _run_layers(self) -> Iterator[KernelTime]:
        values: dict[Tensor, Any] = {
            tensor: handle.host_view()
            for tensor, handle in zip(self.subgraph.inputs, self.inputs, strict=True)
        }
        remaining_uses = Counter(self.subgraph.uses)
        for layer in self.subgraph.layers:
            start = time.perf_counter()
            arrays: list[Any] = [values.get(tensor, tensor.value) for tensor in layer.inputs]
            values.update(zip(layer.outputs, self.backend.compute(layer, arrays), strict=True))
            remaining_uses.subtract(layer.inputs)
            for tensor in layer.inputs:
                if not remaining_uses[tensor]:
                    values.pop(tensor, None)
            names = (layer.name, *layer.absorbed)
            yield KernelTime(layer.descriptor.type_name(), names, time.perf_counter() - start)
        for tensor, handle in zip(self.subgraph.outputs, self.outputs, strict=True):
            handle.write(values[tensor])


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
