"""Convolutions and fully connected."""

import math
from typing import Any

import numpy as np

from armpy.backends.codegen.expression import Expr, load, product, reduce
from armpy.backends.codegen.formulas import fma
from armpy.backends.codegen.lowering.context import (
    Lowering,
    Operand,
    encode,
    encode_steps,
    is_channels_first,
    lowers,
)
from armpy.backends.codegen.lowering.windows import padded, taps
from armpy.backends.codegen.program import Convolution, Depthwise, Filter
from armpy.backends.codegen.view import View
from armpy.graph import Array, layers
from armpy.graph.window import Window, WindowAxis

_MOST_GROUPS = 64  # each is an operation of its own; beyond this one loop does them all


@lowers(layers.Convolution2dDescriptor, unless=is_channels_first)
def convolution(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None = None
) -> None:
    convolve(program, y, x, weights, bias, program.descriptor.window(x.info, weights.info))


@lowers(layers.DepthwiseConvolution2dDescriptor, unless=is_channels_first)
def depthwise(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None = None
) -> None:
    window = program.descriptor.window(x.info, weights.info)
    convolve(program, y, x, weights.seen_as(weights.view.transpose((3, 1, 2, 0))), bias, window)


@lowers(layers.FullyConnectedDescriptor)
def fully_connected(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None = None
) -> None:
    y, x = (operand.seen_as(operand.view.reshape(1, 1, -1, operand.shape[-1])) for operand in (y, x))
    weights = weights.seen_as(weights.view.at(slice(None), None, None))
    convolve(program, y, x, weights, bias, (WindowAxis(1, 1), WindowAxis(x.shape[2], 1)))


def convolve(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None, window: Window
) -> None:
    """A channels-last convolution of any rank, with weights of shape (filters, *taps, channels / groups)."""
    filters, depth = weights.shape[0], weights.shape[-1]
    groups = x.shape[-1] // depth
    values, sums = values_of(weights.view), np.zeros(filters) if bias is None else values_of(bias.view)
    if values is None or sums is None or len(window) != 2 or (depth > 1 and groups > _MOST_GROUPS):
        return _convolve_in_a_loop(program, y, x, weights, bias, window)
    if x.info.quantization and (
        x.view.dtype.itemsize > 1 or not sums_fit_int32(values, weights.info.zero_point, sums)
    ):
        return _convolve_in_a_loop(program, y, x, weights, bias, window)
    sums = sums.astype(np.int32 if x.info.quantization else np.float32)
    value = _epilogue(program, y, x, weights, product("int32" if x.info.quantization else "float32"))
    value = (value + y.view.buffer.shift).map_views(lambda view: view.broadcast_to(y.shape))

    def emit(kind: type[Filter], source: View, values: Array, chosen: slice) -> None:
        zeros = x.info.zero_point + source.buffer.shift, weights.info.zero_point
        operation = kind(y.view, value, source, values, sums[chosen], window, *zeros)
        program.emit(operation.map_views(lambda view: view.along(3, chosen)))

    if depth == 1 and groups > 1:
        source = x.view
        if filters > groups:  # a copy of each channel for each of its filters
            source = program.temporary((*x.shape[:-1], filters), x.info.dtype.dtype)
            program.copy(source.reshape(*x.shape, -1), x.view.along(4, None))
        return emit(Depthwise, source, np.moveaxis(values[..., 0], 0, -1), slice(None))
    for group in range(groups):
        chosen = slice(group * filters // groups, (group + 1) * filters // groups)
        emit(Convolution, x.view.along(3, slice(group * depth, (group + 1) * depth)), values[chosen], chosen)


def _epilogue(
    program: Lowering, y: Operand, x: Operand, weights: Operand, total: Expr, inner: int = 0
) -> Expr:
    """From a sum of products to a stored value. Filters run along the axis before the `inner` ones."""
    bounds = program.descriptor.bounds
    if weights.info.quantization is None:
        return encode(y.info, total, bounds)
    scales = np.array(weights.info.quantization.scales) * x.info.scale / y.info.scale
    scale = load(View.constant(np.minimum(scales, 1e20).reshape(-1, *[1] * inner), np.float32))
    return encode_steps(y.info, fma(total.to("float32"), scale, y.info.zero_point), bounds)


def _convolve_in_a_loop(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None, window: Window
) -> None:
    """The general case: weights that vary, 16-bit inputs, sums beyond int32, and three spatial axes."""
    filters, *size, depth = weights.shape
    groups, inner = x.shape[-1] // depth, len(window) + 1
    seen = taps(padded(program, x.view, window, x.info.zero_point), window)
    # The loop's axes are (batch, *outputs, groups, filters of a group, *taps, depth).
    strides = (*seen.strides[:inner], depth, 0, *seen.strides[inner + 1 :], 1)
    x = x.seen_as(View(seen.buffer, (*seen.shape[:inner], groups, 1, *size, depth), strides, seen.offset))

    def by_group(view: View) -> View:
        """Splits the filters, which are the axis before the inner ones."""
        before, after = view.shape[: -inner - 1], view.shape[-inner:]
        return view.reshape(*before, groups, filters // groups, *after)

    kind: Any = "int64" if x.info.quantization else "float32"
    total = reduce("add", (x.centred() * weights.seen_as(by_group(weights.view)).centred()).to(kind))
    if bias:
        total += load(by_group(bias.view.reshape(-1, *[1] * inner))).to(kind)
    value = _epilogue(program, y, x, weights, product(kind), inner).map_views(by_group)
    value = value.transform(lambda node: total if node.op == "product" else node)
    output = by_group(y.view.reshape(*y.shape, *[1] * inner))
    program.store(output, value, range(-inner, 0), x.shape)


def values_of(view: View) -> Array | None:
    if (flat := view.buffer.value) is None:
        return None
    strides = [stride * flat.itemsize for stride in view.strides]
    return np.ndarray(view.shape, flat.dtype, flat.view(np.uint8), view.offset * flat.itemsize, strides)


def sums_fit_int32(weights: Array, zero_point: int, bias: Array) -> bool:
    room = 2**31 - 1 - np.abs(bias.astype(np.float64))
    if 255 * 255 * math.prod(weights.shape[1:]) <= room.min():
        return True
    magnitudes = np.abs(weights.astype(np.int16) - zero_point).reshape(len(weights), -1).sum(1, np.int64)
    return bool((255 * magnitudes <= room).all())
