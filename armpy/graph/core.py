"""The immutable graph. Tensors and layers compare by identity."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from armpy.graph.descriptor import Descriptor
from armpy.graph.tensor import Array, DataType, Shape, TensorInfo


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """An edge of the graph. A constant has a read-only, C-contiguous `value`."""

    info: TensorInfo
    name: str = ""
    value: Array | None = None

    @property
    def shape(self) -> Shape:
        return self.info.shape

    @property
    def dtype(self) -> DataType:
        return self.info.dtype

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    def __repr__(self) -> str:
        return f"<{'constant' if self.is_constant else 'tensor'} {self.name!r} {self.info}>"


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    descriptor: Descriptor
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    name: str
    backend_hint: str | None = None
    absorbed: tuple[str, ...] = ()  # names of the layers that the optimizer folded into this one

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def replace(self, **changes: Any) -> "Layer":
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        return f"{self.descriptor.type_name()} layer {self.name!r}"


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Layers in an order in which they can run. Constants are not among the `inputs`."""

    layers: tuple[Layer, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @staticmethod
    def of(layer: Layer) -> "Subgraph":
        variables = dict.fromkeys(tensor for tensor in layer.inputs if not tensor.is_constant)
        return Subgraph((layer,), tuple(variables), layer.outputs)

    def with_layers(self, layers: Iterable[Layer]) -> "Subgraph":
        return Subgraph(tuple(layers), self.inputs, self.outputs)

    @cached_property
    def uses(self) -> dict[Tensor, int]:
        """How often each tensor is read, by a layer or as an output."""
        counts = dict.fromkeys(self.tensors(), 0)
        for readers in (*(layer.inputs for layer in self.layers), self.outputs):
            for tensor in readers:
                counts[tensor] += 1
        return counts

    def tensors(self) -> Iterator[Tensor]:
        """Every tensor once, constants included, in order of first appearance."""
        inner = (tensor for layer in self.layers for tensor in (*layer.inputs, *layer.outputs))
        return iter(dict.fromkeys((*self.inputs, *inner, *self.outputs)))


@dataclass(frozen=True)
class Interface:
    """The names of a network's edges.

    The network's subgraph takes the inputs and then the states, and gives the outputs and then the states'
    next values. Backends therefore see pure functions, and only the runtime knows of state.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    states: tuple[str, ...] = ()
