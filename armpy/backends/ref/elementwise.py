"""Arithmetic on each element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from armpy.backends.ref.fixed_point import scale_rounding_twice
from armpy.backends.ref.table import clamped, computes, reals, stored
from armpy.graph import Array, Layer, layers


def truncating_divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
}
INTEGER_BINARY = BINARY | {"div": truncating_divide}


@computes(layers.ElementwiseBinaryDescriptor)
def binary(layer: Layer, a: Array, b: Array) -> Array:
    descriptor: Any = layer.descriptor
    operation, output = descriptor.operation, layer.output.info
    if output.dtype.is_integer:
        return clamped(layer, INTEGER_BINARY[operation](a, b))
    if output.quantization and a.itemsize == 1 and operation in ("add", "sub", "mul"):
        return clamped(layer, _fixed_point_binary(layer, operation, a, b) + output.zero_point)
    return stored(layer, BINARY[operation](*reals(layer, a, b)))


def _fixed_point_binary(layer: Layer, operation: str, a: Array, b: Array) -> Array:
    first, second, output = layer.inputs[0].info, layer.inputs[1].info, layer.output.info
    a, b = a.astype(np.int64) - first.zero_point, b.astype(np.int64) - second.zero_point
    if operation == "mul":
        return scale_rounding_twice(a * b, np.float32(first.scale) * second.scale / np.float32(output.scale))
    # Both operands move to a common scale, with 20 bits of headroom.
    common = 2 * max(first.scale, second.scale)
    a = scale_rounding_twice(a << 20, first.scale / common)
    b = scale_rounding_twice(b << 20, second.scale / common)
    return scale_rounding_twice(BINARY[operation](a, b), common / (2**20 * output.scale))
