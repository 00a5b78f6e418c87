"""Layers that cut, reverse and repeat tensors."""

import itertools
from dataclasses import dataclass
from typing import Self

from armpy.graph.builder import GraphBuilder
from armpy.graph.checks import broadcast_shape, normalize_axes, normalize_axis, require
from armpy.graph.core import Layer, Tensor
from armpy.graph.descriptor import Descriptor
from armpy.graph.layers.shape import reshape, untransposed
from armpy.graph.tensor import Shape, TensorInfo

MAX_OUTPUTS = 65_536


@dataclass(frozen=True)
class SliceDescriptor(Descriptor):
    """`x[start[0]:stop[0]:step[0], ...]` as in Python, on the given `axes` or else on the first ones.

    Negative bounds count from the end, bounds beyond it are clamped, and None is as far as possible.
    """

    start: tuple[int | None, ...]
    stop: tuple[int | None, ...]
    step: Shape | None = None
    axes: Shape | None = None

    def slices(self, rank: int) -> tuple[slice, ...]:
        """One for every axis of the input."""
        count = len(self.start)
        steps = (1,) * count if self.step is None else self.step
        axes = [normalize_axis(axis, rank) for axis in (range(count) if self.axes is None else self.axes)]
        same = count == len(self.stop) == len(steps) == len(axes) == len(set(axes))
        require(same, f"each sliced axis needs one start, stop and step, got {self}")
        require(all(steps), f"a step must not be zero, got {steps}")
        chosen = dict(zip(axes, map(slice, self.start, self.stop, steps), strict=True))
        return tuple(chosen.get(axis, slice(None)) for axis in range(rank))

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(
            len(range(size)[key]) for size, key in zip(x.shape, self.slices(x.rank), strict=True)
        )

    def before_transpose(self, permutation: Shape) -> Self:
        axes = range(len(self.start)) if self.axes is None else self.axes
        return self.replace(axes=[permutation[axis] for axis in axes])


@dataclass(frozen=True)
class SplitDescriptor(Descriptor):
    """Cuts `axis` into `parts`: a number of equal ones, or the size of each."""

    axis: int
    parts: int | Shape

    def infer(self, x: TensorInfo) -> list[TensorInfo]:
        axis = normalize_axis(self.axis, x.rank)
        _check_output_count(self.parts if isinstance(self.parts, int) else len(self.parts))
        sizes = (x.shape[axis] // self.parts,) * self.parts if isinstance(self.parts, int) else self.parts
        fits = min(sizes) >= 0 and sum(sizes) == x.shape[axis]
        require(fits, f"cannot split axis {axis} of {x.shape} into {self.parts}")
        return [x.with_shape((*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]

    def decompose(self, graph: GraphBuilder, layer: Layer) -> list[Tensor]:
        edges = itertools.accumulate((part.shape[self.axis] for part in layer.outputs), initial=0)
        return [_cut(graph, layer.inputs[0], self.axis, *pair) for pair in itertools.pairwise(edges)]

    def before_transpose(self, permutation: Shape) -> Self:
        return self.replace(axis=permutation[self.axis])


@dataclass(frozen=True)
class UnstackDescriptor(Descriptor):
    """One output, without that axis, for each index along `axis`."""

    axis: int = 0

    def infer(self, x: TensorInfo) -> list[TensorInfo]:
        axis = normalize_axis(self.axis, x.rank)
        _check_output_count(x.shape[axis])
        return [x.with_shape((*x.shape[:axis], *x.shape[axis + 1 :]))] * x.shape[axis]

    def decompose(self, graph: GraphBuilder, layer: Layer) -> list[Tensor]:
        return [
            reshape(graph, _cut(graph, layer.inputs[0], self.axis, index, index + 1), part.shape)
            for index, part in enumerate(layer.outputs)
        ]


@dataclass(frozen=True)
class ReverseDescriptor(Descriptor):
    """Reverses the order of elements along `axes`, which are all of them by default."""

    axes: int | Shape | None = None

    def infer(self, x: TensorInfo) -> TensorInfo:
        normalize_axes(self.axes, x.rank)
        return x

    def decompose(self, graph: GraphBuilder, layer: Layer) -> Tensor:
        axes = normalize_axes(self.axes, layer.output.info.rank)
        ends = (None,) * len(axes)
        return graph.add(SliceDescriptor(ends, ends, (-1,) * len(axes), axes), layer.inputs[0])

    def before_transpose(self, permutation: Shape) -> Self:
        return self.replace(axes=[permutation[axis] for axis in normalize_axes(self.axes, len(permutation))])


@dataclass(frozen=True)
class TileDescriptor(Descriptor):
    """Repeats the whole tensor `multiples[axis]` times along each axis."""

    multiples: Shape

    def infer(self, x: TensorInfo) -> TensorInfo:
        fits = len(self.multiples) == x.rank and min(self.multiples, default=0) >= 0
        require(fits, f"{x.shape} needs {x.rank} multiples that are not negative, got {self.multiples}")
        return x.with_shape(size * count for size, count in zip(x.shape, self.multiples, strict=True))

    def before_transpose(self, permutation: Shape) -> Self:
        return self.replace(multiples=untransposed(self.multiples, permutation))


@dataclass(frozen=True)
class BroadcastToDescriptor(Descriptor):
    """`np.broadcast_to(x, shape)`. From a scalar, it fills a tensor."""

    shape: Shape

    def infer(self, x: TensorInfo) -> TensorInfo:
        result = x.with_shape(self.shape)
        require(broadcast_shape(x, result) == self.shape, f"cannot broadcast {x.shape} to {self.shape}")
        return result

    def before_transpose(self, permutation: Shape) -> Self:
        return self.replace(shape=untransposed(self.shape, permutation))


def _cut(graph: GraphBuilder, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return graph.add(SliceDescriptor((start,), (stop,), axes=(axis,)), x)


def _check_output_count(count: int) -> None:
    require(0 < count <= MAX_OUTPUTS, f"a layer has 1 to {MAX_OUTPUTS} outputs, got {count}")
