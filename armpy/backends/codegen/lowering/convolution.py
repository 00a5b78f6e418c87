"""Convolutions."""

import math
from typing import Any

import numpy as np

from armpy.backends.codegen.expression import Expr, kind_of, load, product, reduce
from armpy.backends.codegen.lowering.context import (
    Lowering,
    Operand,
    encode,
    encode_scaled,
    is_channels_first,
    lowers,
    values_of,
)
from armpy.backends.codegen.lowering.windows import taps
from armpy.backends.codegen.program import Convolution, Depthwise, Filter
from armpy.backends.codegen.view import View
from armpy.graph import Array, DataType, Quantization, Shape, TensorInfo, layers
from armpy.graph.window import Window, WindowAxis

_MOST_GROUPS = 64  # each is an operation of its own; beyond this one loop does them all


@lowers(layers.Convolution2dDescriptor, layers.Convolution3dDescriptor, unless=is_channels_first)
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


def convolve(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None, window: Window
) -> None:
    """A channels-last convolution, with weights of shape (filters, *taps, channels / groups)."""
    values, sums = (
        values_of(weights.view),
        np.zeros(weights.shape[0]) if bias is None else values_of(bias.view),
    )
    depth = weights.shape[-1]
    if values is None or sums is None or (depth > 1 and x.shape[-1] > depth * _MOST_GROUPS):
        _convolve_in_a_loop(program, y, x, weights, bias, window)
    elif len(window) == 3:
        _convolve_slices(
            program, y, x, weights.seen_as(View.constant(np.moveaxis(values, 1, 3))), bias, window
        )
    elif not x.info.quantization:
        value = epilogue(program, y, x, weights, product("float32"))
        _emit_filters(program, y.view, value, x, values, sums.astype(np.float32), window)
    elif x.view.dtype.itemsize == 1 and sums_fit_int32(values, weights.info.zero_point, sums):
        value = epilogue(program, y, x, weights, product("int32"))
        _emit_filters(
            program, y.view, value, x, values, sums.astype(np.int32), window, weights.info.zero_point
        )
    elif not sums_fit_int32(values, weights.info.zero_point, np.zeros(1)):
        _convolve_in_a_loop(program, y, x, weights, bias, window)
    elif x.view.dtype.itemsize == 1:
        # Quantizers give a dead channel a tiny scale, and so a bias that leaves the sums no room.
        total = product("int32").to("int64") + load(View.constant(sums, np.int64))
        value, no_bias = epilogue(program, y, x, weights, total), np.zeros(len(sums), np.int32)
        _emit_filters(program, y.view, value, x, values, no_bias, window, weights.info.zero_point)
    else:
        total = _sums_by_byte(program, y.shape, x, values, weights.info.zero_point, window)
        total += load(View.constant(sums, np.int64))
        program.store(y.view, epilogue(program, y, x, weights, total))


def _emit_filters(
    program: Lowering,
    output: View,
    value: Expr,
    x: Operand,
    weights: Array,
    bias: Array,
    window: Window,
    weight_zero: int = 0,
) -> None:
    """One depthwise operation, or one convolution for each group."""
    filters, depth = weights.shape[0], weights.shape[-1]
    groups = x.shape[-1] // depth
    value = (value + output.buffer.shift).map_views(lambda view: view.broadcast_to(output.shape))

    def emit(kind: type[Filter], source: View, values: Array, chosen: slice) -> None:
        zeros = x.info.zero_point + source.buffer.shift, weight_zero
        operation = kind(output, value, source, values, bias[chosen], window, *zeros)
        program.emit(operation.map_views(lambda view: view.along(3, chosen)))

    if depth == 1 and groups > 1:
        source = x.view
        if filters > groups:  # a copy of each channel for each of its filters
            source = program.temporary((*x.shape[:-1], filters), x.info.dtype.dtype)
            program.copy(source.reshape(*x.shape, -1), x.view.along(4, None))
        return emit(Depthwise, source, np.moveaxis(weights[..., 0], 0, -1), slice(None))
    for group in range(groups):
        chosen = slice(group * filters // groups, (group + 1) * filters // groups)
        emit(Convolution, x.view.along(3, slice(group * depth, (group + 1) * depth)), weights[chosen], chosen)


def _convolve_slices(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None, window: Window
) -> None:
    """Three spatial axes as two: the slices that an output reads lie side by side, as more channels.

    The weights are (filters, height, width, slices, channels / groups).
    """
    *leading, slices, depth = weights.shape
    seen = taps(
        program, x, (window[0], *(WindowAxis(axis.input, 1) for axis in window[1:])), x.info.zero_point
    )
    *outer, channel, step, _, _ = seen.strides
    shape = (*seen.shape[:4], x.shape[-1] // depth, slices, depth)
    stacked = program.temporary(shape, x.info.dtype.dtype)
    program.copy(stacked, View(seen.buffer, shape, (*outer, channel * depth, step, channel), seen.offset))
    y, x = (
        y.seen_as(y.view.reshape(-1, *y.shape[2:])),
        x.seen_as(stacked.reshape(-1, *x.shape[2:4], x.shape[4] * slices)),
    )
    convolve(program, y, x, weights.seen_as(weights.view.reshape(*leading, -1)), bias, window[1:])


def _sums_by_byte(
    program: Lowering, shape: Shape, x: Operand, weights: Array, weight_zero: int, window: Window
) -> Expr:
    """The exact int64 sums for a 16-bit input, from 8-bit convolutions of its high and its low bytes."""
    lift = -x.info.dtype.limits[0]
    unsigned, zero, no_bias = x.stored() + lift, x.info.zero_point + lift, np.zeros(len(weights), np.int32)
    sums = []
    for byte, byte_zero in ((unsigned >> 8, zero >> 8), (unsigned & 255, zero & 255)):
        info = TensorInfo(x.shape, DataType.QASYMMU8, Quantization(1, byte_zero))
        part, output = program.temporary(x.shape, np.uint8), program.temporary(shape, np.int32)
        program.store(part, byte)
        _emit_filters(
            program, output, product("int32"), Operand(part, info), weights, no_bias, window, weight_zero
        )
        sums.append(load(output).to("int64"))
    return sums[0] * 256 + sums[1]


def epilogue(
    program: Lowering, y: Operand, x: Operand, weights: Operand, total: Expr, inner: int = 0
) -> Expr:
    """From a sum of products to a stored value. Filters run along the axis before the `inner` ones."""
    bounds = program.bounds
    if weights.info.quantization is None or y.info.quantization is None:
        return encode(y.info, total.to(kind_of(y.view.dtype)), bounds)
    scales = np.array(weights.info.quantization.scales) * x.info.scale / y.info.scale
    scale = load(View.constant(np.minimum(scales, 1e20).reshape(-1, *[1] * inner), np.float32))
    return encode_scaled(y.info, total.to("float32"), scale, bounds, program.ties)


def _convolve_in_a_loop(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None, window: Window
) -> None:
    """The general case: weights that vary, sums beyond int32, and very many groups."""
    filters, *size, depth = weights.shape
    groups, inner = x.shape[-1] // depth, len(window) + 1
    seen = taps(program, x, window, x.info.zero_point)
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
    value = epilogue(program, y, x, weights, product(kind), inner).map_views(by_group)
    value = value.transform(lambda node: total if node.op == "product" else node)
    output = by_group(y.view.reshape(*y.shape, *[1] * inner))
    program.store(output, value, range(-inner, 0), x.shape)


def sums_fit_int32(weights: Array, zero_point: int, bias: Array) -> bool:
    room = 2**31 - 1 - np.abs(bias.astype(np.float64))
    if 255 * 255 * math.prod(weights.shape[1:]) <= room.min():
        return True
    magnitudes = np.abs(weights.astype(np.int16) - zero_point).reshape(len(weights), -1).sum(1, np.int64)
    return bool((255 * magnitudes <= room).all())
