"""The few operations that a compiling backend implements."""

import dataclasses
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from armpy.backends.codegen.expression import Expr
from armpy.backends.codegen.view import Buffer, View, coalesce
from armpy.graph import Array, Shape
from armpy.graph.window import Window


@dataclass(frozen=True, eq=False)
class Operation:
    layers: tuple[str, ...] = field(default=(), kw_only=True)  # the names of those whose work it does

    @property
    def reads(self) -> list[View]:
        raise NotImplementedError

    @property
    def writes(self) -> list[View]:
        raise NotImplementedError

    @property
    def macs(self) -> int:
        return 0

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True, eq=False)
class Store(Operation):
    """Sets each element of `output` to `value`, all of whose views have the output's shape.

    The value has the kind that the output's type widens to. Narrower floats round, and integers wrap.
    """

    output: View
    value: Expr
    factor_names: ClassVar[tuple[str, ...]] = ()  # the fields that are read apart from the value's own views

    @property
    def shape(self) -> Shape:
        return self.output.shape

    @cached_property
    def reads(self) -> list[View]:
        return [*self.factors, *self.value.views()]

    @property
    def writes(self) -> list[View]:
        return [self.output]

    @property
    def factors(self) -> list[View]:
        return [getattr(self, name) for name in self.factor_names]

    def map_views(self, change: Callable[[View], View]) -> Self:
        return self.replace(output=change(self.output), value=self.value.map_views(change))


@dataclass(frozen=True, eq=False)
class Loop(Store):
    """Everything but the sums of products: maps, copies, gathers, reductions, pooling and softmax.

    A `reduce` in the value runs over the last `inner` axes, which may be empty. If the output's strides on
    them are all zero, as for a mean, it is stored once, and the value depends on them only in its reductions.
    An `ordered` loop may read what it wrote earlier along the inner axes, so one worker takes them in order,
    and stores at each step. It alone may have a `scatter`, an int32 offset that is added to the output's.
    """

    inner: int = 0
    ordered: bool = False
    scatter: Expr | None = None

    @property
    def outer(self) -> int:
        return len(self.shape) - self.inner

    @property
    def stores_once(self) -> bool:
        return not self.ordered and not any(self.output.strides[self.outer :])

    @property
    def factors(self) -> list[View]:
        return self.scatter.views() if self.scatter else []

    def map_views(self, change: Callable[[View], View]) -> Self:
        return super().map_views(change).replace(scatter=self.scatter and self.scatter.map_views(change))

    def coalesced(self) -> "Loop":
        """The same loop with as few axes as possible, but at least one outer, and one inner if it had any."""
        views = list(dict.fromkeys([self.output, *self.reads]))
        merged = coalesce(views, [self.outer] if self.inner else [])
        outer_parts = [View(x.buffer, x.shape[: self.outer], x.strides[: self.outer]) for x in views]
        outer = len(coalesce(outer_parts)[0].shape)
        loop = self.map_views(dict(zip(views, merged, strict=True)).__getitem__)
        return loop.replace(inner=len(merged[0].shape) - outer)


@dataclass(frozen=True, eq=False)
class Filter(Store):
    """The base of 2-D NHWC convolutions with constant weights, whose `value` is an epilogue of `product`.

    The product is `sum((input - input_zero) * (weights - weight_zero)) + bias`, and taps in the padding add
    nothing. Floats sum in float32. 8-bit operands sum in int32, and cannot overflow it. The channels of the
    input and the output are contiguous; those of the epilogue's views are contiguous or broadcast.
    """

    input: View
    weights: Array
    bias: Array  # float32 or int32
    window: Window
    input_zero: int = 0  # as the input's buffer holds it
    weight_zero: int = 0
    factor_names: ClassVar[tuple[str, ...]] = ("input",)

    @property
    def is_quantized(self) -> bool:
        return self.bias.dtype.kind == "i"

    @property
    def weights_identity(self) -> Hashable:
        """Equal for operations that read the same constant, which is then packed once."""
        weights = self.weights
        return weights.ctypes.data, weights.shape, weights.strides, weights.dtype, self.weight_zero

    @property
    def macs(self) -> int:
        return self.output.size * (self.weights.size // self.shape[-1])


@dataclass(frozen=True, eq=False)
class Convolution(Filter):
    """Weights are (filters, height, width, channels). A fully connected layer is the 1x1 case."""


@dataclass(frozen=True, eq=False)
class Depthwise(Filter):
    """Weights are (height, width, channels): one filter for each channel."""


@dataclass(frozen=True, eq=False)
class MatMul(Store):
    """`product` is `left @ right` in float32. The three share batch axes and have contiguous rows."""

    left: View
    right: View
    factor_names = ("left", "right")

    @property
    def macs(self) -> int:
        return self.output.size * self.left.shape[-1]


@dataclass(frozen=True, eq=False)
class Routine(Operation):
    """Irregular work for Numba, on cpu only: `function(*inputs, *outputs, *parameters)` on dense arrays."""

    function: Callable[..., None]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]  # scratch memory too
    parameters: tuple[int | float, ...] = ()

    @property
    def reads(self) -> list[View]:
        return list(self.inputs)

    @property
    def writes(self) -> list[View]:
        return list(self.outputs)


class Program(NamedTuple):
    """Operations in order. No buffer is written after it is read, except by an `ordered` loop."""

    operations: list[Operation]
    inputs: list[Buffer]
    outputs: list[Buffer]
    faults: Buffer | None  # int32; after a run, a nonzero element means a `RunError` with that message
    fault_messages: list[str]

    @property
    def edges(self) -> list[Buffer]:
        return [*self.inputs, *self.outputs, *([self.faults] if self.faults else [])]
