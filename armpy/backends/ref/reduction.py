"""Reductions."""

import math
from typing import Any

import numpy as np

from armpy.backends.ref.elementwise import truncating_divide
from armpy.backends.ref.fixed_point import INT32_MAX, scale_by_parts, split_multiplier
from armpy.backends.ref.table import clamped, computes, reals, stored
from armpy.graph import Array, Layer, layers


@computes(layers.MeanDescriptor)
def mean(layer: Layer, x: Array) -> Array:
    descriptor: Any = layer.descriptor
    source, output = layer.inputs[0].info, layer.output.info
    axes = descriptor.reduced_axes(source)
    count = math.prod(x.shape[axis] for axis in axes)
    if source.dtype.is_integer:
        return clamped(layer, truncating_divide(x.sum(axes, np.int64).reshape(output.shape), count))
    if x.itemsize > 1 or count * 255 > INT32_MAX:
        return stored(layer, reals(layer, x)[0].mean(axes, np.float64).reshape(output.shape))
    # The division by the count moves into the multiplier, which keeps as many bits as it can.
    mantissa, exponent = split_multiplier(source.scale / output.scale)
    bits = min(count.bit_length() - 1, 32, 31 + int(exponent))
    sums = x.sum(axes, np.int64).reshape(output.shape) - source.zero_point * count
    return clamped(
        layer, scale_by_parts(sums, (mantissa << bits) // count, exponent - bits) + output.zero_point
    )
