"""Layers that reduce axes."""

from dataclasses import dataclass
from typing import Self

from armpy.graph.checks import normalize_axes, require, require_plain_integers
from armpy.graph.descriptor import Descriptor, Rescaling
from armpy.graph.tensor import DataType, Shape, TensorInfo


@dataclass(frozen=True)
class Reduction(Descriptor):
    """The base of reductions over `axes`, which are all of them by default."""

    axes: int | Shape | None = None
    keep_dims: bool = False

    def reduced_axes(self, x: TensorInfo) -> Shape:
        return normalize_axes(self.axes, x.rank)

    def output_shape(self, x: TensorInfo) -> Shape:
        axes = self.reduced_axes(x)
        kept = (axis for axis in range(x.rank) if self.keep_dims or axis not in axes)
        return tuple(1 if axis in axes else x.shape[axis] for axis in kept)

    def before_transpose(self, permutation: Shape) -> Self | None:
        axes = normalize_axes(self.axes, len(permutation))
        return self.replace(axes=[permutation[axis] for axis in axes]) if self.keep_dims else None


@dataclass(frozen=True)
class MeanDescriptor(Reduction):
    """The mean over `axes`. That of integers truncates."""

    rescaling = Rescaling.OPTIONAL

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(x.dtype is not DataType.BOOL, "the input must hold numbers, got bool")
        require_plain_integers(x)
        require(all(x.shape[axis] for axis in self.reduced_axes(x)), f"{x.shape} has no mean: it is empty")
        return x.with_shape(self.output_shape(x))
