"""What a lowering function works with."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from armpy.backends.codegen.expression import Expr, Value, apply, constant, kind_of, load, reduce, steps
from armpy.backends.codegen.formulas import clamp, fma, nan_to_zero
from armpy.backends.codegen.program import Loop, Operation
from armpy.backends.codegen.view import Buffer, View
from armpy.graph import Array, Descriptor, Layer, Shape, TensorInfo
from armpy.graph.layers.activation import UNBOUNDED, Bounds


class Operand(NamedTuple):
    """A tensor, or a strided part of one."""

    view: View
    info: TensorInfo  # its type and quantization; the view has the shape

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def is_constant(self) -> bool:
        return self.view.buffer.value is not None

    def seen_as(self, view: View) -> "Operand":
        return Operand(view, self.info)

    def stored(self, offset: Expr | None = None) -> Expr:
        return load(self.view, offset)

    def centred(self, offset: Expr | None = None) -> Expr:
        """The stored value less the zero point."""
        return self.stored(offset) - self.info.zero_point

    def real(self, offset: Expr | None = None) -> Expr:
        """The real value, as float32. Per-axis quantization needs the tensor's own shape."""
        may_wrap = self.view.dtype.itemsize == 4 and self.info.zero_point
        centred = self.stored(offset).to("int64") - self.info.zero_point if may_wrap else self.centred(offset)
        return centred.to("float32") * scales_of(self.info)

    def number(self) -> Expr:
        """What arithmetic sees: the real value if quantized, and otherwise the stored one."""
        return self.real() if self.info.quantization else self.stored()


def values_of(view: View) -> Array | None:
    """What the view holds, if it is constant."""
    if (flat := view.buffer.value) is None:
        return None
    strides = [stride * flat.itemsize for stride in view.strides]
    return np.ndarray(view.shape, flat.dtype, flat.view(np.uint8), view.offset * flat.itemsize, strides)


def scales_of(info: TensorInfo) -> Expr | float:
    if info.quantization is None or not info.is_per_axis:
        return info.scale
    return load(View.constant(info.quantization.broadcast_scales(info.rank)))


def encode(info: TensorInfo, number: Expr, bounds: Bounds = UNBOUNDED, ties: str = "away") -> Expr:
    """The inverse of `Operand.number`, after a clamp to `bounds`."""
    if info.quantization:
        return encode_scaled(info, nan_to_zero(number), 1 / info.scale, bounds, ties)
    if info.dtype.is_integer:
        low, high = info.dtype.limits
        least, most = (min(max(bound, low), high) for bound in bounds)
        return clamp(number, -math.inf if least == low else least, math.inf if most == high else most)
    return clamp(number, *bounds)


def rescaled(info: TensorInfo, x: Operand) -> Expr:
    """What `x` stores, in the quantization of `info`."""
    return x.stored() if x.info.quantization == info.quantization else encode(info, x.real())


def encode_scaled(info: TensorInfo, value: Expr, factor: Value, bounds: Bounds, ties: str) -> Expr:
    """The stored value nearest to `value * factor` steps from zero."""
    if ties == "even" and info.zero_point % 2:  # added first, an odd zero point would send ties the other way
        return encode_steps(info, apply("rint", value * factor) + info.zero_point, bounds)
    return encode_steps(info, fma(value, factor, info.zero_point), bounds)


def encode_steps(info: TensorInfo, position: Expr, bounds: Bounds = UNBOUNDED) -> Expr:
    """The stored value nearest to `position`, which is `real / scale + zero_point` and is not NaN."""
    low, high = info.dtype.limits if bounds == UNBOUNDED else info.quantize(bounds).tolist()
    return steps(position, low, high)


class Lowering:
    """The operations so far, and the layer that is being turned into more of them."""

    layer: Layer

    def __init__(self, byte_type: np.dtype[Any] | None) -> None:
        self.operations: list[Operation] = []
        self.faults: list[tuple[View, str]] = []
        self._byte_type = byte_type

    @property
    def descriptor(self) -> Any:
        return self.layer.descriptor

    @property
    def bounds(self) -> Bounds:
        """Those of the layer's fused activation, if it has one."""
        return getattr(self.descriptor, "bounds", None) or UNBOUNDED

    @property
    def ties(self) -> str:
        return getattr(self.descriptor, "ties", "away")

    def temporary(self, shape: Shape, dtype: Any) -> View:
        dtype, shift = np.dtype(dtype), 0
        if self._byte_type is not None and dtype.name in ("int8", "uint8"):
            dtype, shift = self._byte_type, np.iinfo(self._byte_type).min - np.iinfo(dtype).min
        return View.of(Buffer(math.prod(shape), dtype, shift=shift), shape)

    def emit(self, operation: Operation) -> None:
        self.operations.append(operation.replace(layers=(*self.layer.absorbed, self.layer.name)))

    def store(
        self,
        output: View,
        value: Expr | float,
        inner: Sequence[int] = (),
        shape: Shape = (),
        ordered: bool = False,
        scatter: Expr | None = None,
    ) -> None:
        """Emit a `Loop`. Its views broadcast with each other and with `shape`, as in NumPy.

        `inner` lists the axes of the result that reductions run over. To store once, give the output size one
        on them.
        """
        value = value if isinstance(value, Expr) else constant(value, kind_of(output.dtype))
        assert value.kind == kind_of(output.dtype), f"cannot store {value.kind} as {output.dtype}"
        if not inner:  # a reduction over no axes is its one term
            value = value.transform(lambda node: node.arguments[0] if node.op == "reduce" else node)
        loop = Loop(output, value + output.buffer.shift, len(inner), ordered, scatter)
        shape = np.broadcast_shapes(shape, output.shape, *(view.shape for view in loop.reads))
        inner = sorted(axis % len(shape) for axis in inner)
        order = [axis for axis in range(len(shape)) if axis not in inner] + inner
        if output.size:
            self.emit(loop.map_views(lambda view: view.broadcast_to(shape).transpose(order)))

    def store_number(
        self, output: Operand, number: Expr, inner: Sequence[int] = (), shape: Shape = ()
    ) -> None:
        """Store in the output's type, after the layer's fused activation if it has one."""
        self.store(output.view, encode(output.info, number, self.bounds, self.ties), inner, shape)

    def copy(self, output: View, source: View) -> None:
        self.store(output, load(source))

    def materialize(self, value: Expr, dtype: Any = None) -> View:
        """A new dense buffer that holds `value`."""
        shape = np.broadcast_shapes(*(view.shape for view in value.views()))
        result = self.temporary(shape, dtype or value.kind)
        self.store(result, value)
        return result

    def fail_if(self, condition: Expr, message: str) -> None:
        """Make the run end in a `RunError` if `condition` holds anywhere. The run goes on, so clamp too."""
        shape = np.broadcast_shapes((1,), *(view.shape for view in condition.views()))
        flag = self.temporary((), np.int32)
        self.store(flag, reduce("add", condition.to("int32")), range(len(shape)), shape)
        self.faults.append((flag, f"{self.layer}: {message}"))


LoweringFunction = Callable[..., None]
"""`function(lowering, *outputs, *inputs)`, all of them dense `Operand`s, of which some may be empty."""

Objection = Callable[[Layer], str | None]
F = TypeVar("F", bound=LoweringFunction)


class LoweringTable(dict[type[Descriptor], tuple[LoweringFunction, Objection | None]]):
    def __call__(
        self, *descriptor_types: type[Descriptor], unless: Objection | None = None
    ) -> Callable[[F], F]:
        """Enter a function that takes every layer of these types, `unless` that gives a reason."""

        def enter(function: F) -> F:
            self.update(dict.fromkeys(descriptor_types, (function, unless)))
            return function

        return enter


lowers = LoweringTable()


def is_channels_first(layer: Layer) -> str | None:
    return "it computes in NHWC" if getattr(layer.descriptor, "layout", None) == "NCHW" else None
