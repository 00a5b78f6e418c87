"""Layers that only move elements. Fusion removes most of these copies."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from armpy.backends.codegen.expression import Expr, constant, load
from armpy.backends.codegen.lowering.context import Lowering, Operand, is_channels_first, lowers, rescaled
from armpy.backends.codegen.view import View
from armpy.graph import Array, Shape, layers


@lowers(layers.ReshapeDescriptor, layers.ReinterpretDescriptor)
def reshape(program: Lowering, y: Operand, x: Operand) -> None:
    program.copy(y.view, x.view.reshape(*y.shape))


@lowers(layers.TransposeDescriptor)
def transpose(program: Lowering, y: Operand, x: Operand) -> None:
    program.copy(y.view, x.view.transpose(program.descriptor.axes()))


@lowers(layers.SliceDescriptor)
def slice_(program: Lowering, y: Operand, x: Operand) -> None:
    program.copy(y.view, x.view.at(*program.descriptor.slices(len(x.shape))))


@lowers(layers.BroadcastToDescriptor)
def broadcast_to(program: Lowering, y: Operand, x: Operand) -> None:
    program.copy(y.view, x.view)


@lowers(layers.TileDescriptor)
def tile(program: Lowering, y: Operand, x: Operand) -> None:
    output = y.view.reshape(*_interleaved(program.descriptor.multiples, x.shape))
    program.copy(output, x.view.reshape(*_interleaved((1,) * len(x.shape), x.shape)))


@lowers(layers.ConcatDescriptor)
def concat(program: Lowering, y: Operand, *parts: Operand) -> None:
    axis, start = program.descriptor.axis % len(y.shape), 0
    for part in parts:
        place = y.view.along(axis, slice(start, start := start + part.shape[axis]))
        program.store(place, rescaled(y.info, part))


@lowers(layers.PadDescriptor)
def pad(program: Lowering, y: Operand, x: Operand) -> None:
    descriptor = program.descriptor
    if descriptor.mode == "constant":
        fill = y.info.quantize(descriptor.value).item()
        return pad_with(program, y.view, x.view, [before for before, _ in descriptor.widths], fill)
    places = {
        axis: np.pad(np.arange(x.shape[axis]), widths, descriptor.mode)
        for axis, widths in enumerate(descriptor.widths)
        if any(widths)
    }
    program.store(y.view, taken(x.view, places))


@lowers(layers.SpaceToBatchNdDescriptor, unless=is_channels_first)
def space_to_batch(program: Lowering, y: Operand, x: Operand) -> None:
    block, widths = program.descriptor.block, program.descriptor.widths
    whole = padded(
        program, x, [(0, 0), *widths, *[(0, 0)] * (len(x.shape) - len(block) - 1)], x.info.zero_point
    )
    space = _by_block_position(whole, block)
    program.copy(y.view.reshape(*space.shape), space)


@lowers(layers.BatchToSpaceNdDescriptor, unless=is_channels_first)
def batch_to_space(program: Lowering, y: Operand, x: Operand) -> None:
    block, widths = program.descriptor.block, program.descriptor.widths
    extents = [size * count for size, count in zip(x.shape[1:], block, strict=False)]
    whole = program.temporary((y.shape[0], *extents, *y.shape[len(block) + 1 :]), y.info.dtype.dtype)
    space = _by_block_position(whole, block)
    program.copy(space, x.view.reshape(*space.shape))
    kept = (slice(before, size - after) for size, (before, after) in zip(extents, widths, strict=True))
    program.copy(y.view, whole.at(slice(None), *kept))


def _by_block_position(space: View, block: Shape) -> View:
    """With the axes (*position in the block, batch, *blocks, the rest)."""
    counts = tuple(size // count for size, count in zip(space.shape[1:], block, strict=False))
    split = space.reshape(space.shape[0], *_interleaved(counts, block), -1)
    last = len(split.shape) - 1
    return split.transpose((*range(2, last, 2), 0, *range(1, last, 2), last))


def _interleaved(first: Shape, second: Shape) -> Shape:
    return tuple(itertools.chain(*zip(first, second, strict=True)))


def taken(source: View, places: Mapping[int, Array]) -> Expr:
    """`np.take` along each of these axes, through a table of offsets."""
    offset = constant(0, "int32")
    for axis, indices in places.items():
        offset = load(table_along(source, axis, indices * source.strides[axis], np.int32)) + offset
        source = source.along(axis, slice(1))
    return load(source, offset)


def table_along(peer: View, axis: int, values: Array, dtype: Any) -> View:
    """A constant that broadcasts along this axis of `peer`."""
    return View.constant(values.reshape(-1, *[1] * (len(peer.shape) - axis - 1)), dtype)


def padded(program: Lowering, x: Operand, widths: Sequence[tuple[int, int]], fill: float) -> View:
    """`x` with (before, after) stored values of `fill` on each axis, in memory."""
    if not any(map(any, widths)):
        return x.view
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    result = program.temporary(shape, x.info.dtype.dtype)
    pad_with(program, result, x.view, [before for before, _ in widths], fill)
    return result


def pad_with(program: Lowering, output: View, source: View, before: list[int], fill: float) -> None:
    """Copy `source` into `output` at the position `before`, and fill what is around it."""
    for axis, (start, size) in enumerate(zip(before, source.shape, strict=True)):
        program.store(output.along(axis, slice(start)), fill)
        program.store(output.along(axis, slice(start + size, None)), fill)
        output = output.along(axis, slice(start, start + size))
    program.copy(output, source)
