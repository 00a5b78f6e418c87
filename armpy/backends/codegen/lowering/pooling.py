"""Pooling."""

import functools
import math

import numpy as np

from armpy.backends.codegen.expression import Expr, apply, load, reduce
from armpy.backends.codegen.formulas import clamp
from armpy.backends.codegen.lowering.context import Lowering, Operand, is_channels_first, lowers
from armpy.backends.codegen.lowering.windows import padded, positions, taps
from armpy.backends.codegen.view import View
from armpy.graph import layers
from armpy.graph.layers.activation import UNBOUNDED
from armpy.graph.window import Window


@lowers(layers.Pooling2dDescriptor, unless=is_channels_first)
def pooling(program: Lowering, y: Operand, x: Operand) -> None:
    descriptor, info = program.descriptor, x.info
    window = descriptor.window(info)
    inner = range(-len(window), 0)
    y = y.seen_as(y.view.reshape(*y.shape, *[1] * len(window)))
    least = info.dtype.limits[0] if info.quantization else -math.inf
    fill = least if descriptor.function == "max" else info.zero_point
    x = x.seen_as(taps(padded(program, x.view, window, fill), window))
    if descriptor.function == "max":
        # Shifts and scales keep the order, so the maximum is taken of what the buffer holds.
        shift, bounds = x.view.buffer.shift, descriptor.bounds
        largest = reduce("max", x.stored() + shift) - shift
        bounds = info.quantize(bounds).tolist() if info.quantization and bounds != UNBOUNDED else bounds
        return program.store(y.view, clamp(largest, *bounds), inner, x.shape)
    share = 1 / math.prod(axis.size for axis in window) if descriptor.count_padding else _shares(window)
    if descriptor.function == "l2":
        result = apply("sqrt", reduce("add", x.real() * x.real()) * share)
    else:
        result = real_sum(x, math.prod(axis.size for axis in window)) * share
    program.store_number(y, result, inner, x.shape)


def real_sum(x: Operand, count: int) -> Expr:
    """The sum of `count` real values. Quantized ones add exactly, as integers."""
    if not x.info.quantization:
        return reduce("add", x.real())
    held, zero = x.stored() + x.view.buffer.shift, x.info.zero_point + x.view.buffer.shift
    total = reduce("add", held.to("int32" if count * held.limit < 2**30 else "int64"))
    return (total - zero * count).to("float32") * x.info.scale


def _shares(window: Window) -> Expr | float:
    """One over the number of taps inside the input, for each output."""
    inside = [((positions(axis) >= 0) & (positions(axis) < axis.input)).sum(1) for axis in window]
    counts = functools.reduce(np.multiply.outer, inside)
    if counts.min() == counts.max():
        return 1 / int(counts.min())
    return load(View.constant((1 / counts).reshape(*counts.shape, *[1] * (1 + len(window))), np.float32))
