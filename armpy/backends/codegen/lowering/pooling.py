"""Pooling."""

import functools
import math

import numpy as np

from armpy.backends.codegen.expression import Expr, apply, load, reduce
from armpy.backends.codegen.formulas import clamp
from armpy.backends.codegen.lowering.context import Lowering, Operand, is_channels_first, lowers
from armpy.backends.codegen.lowering.reduction import extreme, real_sum
from armpy.backends.codegen.lowering.windows import positions, taps
from armpy.backends.codegen.view import View
from armpy.graph import layers
from armpy.graph.layers.activation import UNBOUNDED
from armpy.graph.window import Window


@lowers(layers.Pooling2dDescriptor, layers.Pooling3dDescriptor, unless=is_channels_first)
def pooling(program: Lowering, y: Operand, x: Operand) -> None:
    descriptor, info = program.descriptor, x.info
    window = descriptor.window(info)
    inner = range(-len(window), 0)
    y = y.seen_as(y.view.reshape(*y.shape, *[1] * len(window)))
    least = info.dtype.limits[0] if info.quantization else -math.inf
    fill = least if descriptor.function == "max" else info.zero_point
    x = x.seen_as(taps(program, x, window, fill))
    if descriptor.function == "max":
        bounds = descriptor.bounds
        bounds = info.quantize(bounds).tolist() if info.quantization and bounds != UNBOUNDED else bounds
        return program.store(y.view, clamp(extreme("max", x), *bounds), inner, x.shape)
    share = 1 / math.prod(axis.size for axis in window) if descriptor.count_padding else _shares(window)
    if descriptor.function == "l2":
        result = apply("sqrt", reduce("add", x.real() * x.real()) * share)
    else:
        result = real_sum(x, math.prod(axis.size for axis in window)) * share
    program.store_number(y, result, inner, x.shape)


def _shares(window: Window) -> Expr | float:
    """One over the number of taps inside the input, for each output."""
    inside = [((positions(axis) >= 0) & (positions(axis) < axis.input)).sum(1) for axis in window]
    counts = functools.reduce(np.multiply.outer, inside)
    if counts.min() == counts.max():
        return 1 / int(counts.min())
    return load(View.constant((1 / counts).reshape(*counts.shape, *[1] * (1 + len(window))), np.float32))
