"""Layers that only move elements. Fusion removes most of these copies."""

import numpy as np

from armpy.backends.codegen.expression import load
from armpy.backends.codegen.lowering.context import Lowering, Operand, encode, lowers
from armpy.backends.codegen.view import View
from armpy.graph import layers


@lowers(layers.ReshapeDescriptor, layers.ReinterpretDescriptor)
def reshape(program: Lowering, y: Operand, x: Operand) -> None:
    program.copy(y.view, x.view.reshape(*y.shape))


@lowers(layers.TransposeDescriptor)
def transpose(program: Lowering, y: Operand, x: Operand) -> None:
    program.copy(y.view, x.view.transpose(program.descriptor.axes()))


@lowers(layers.ConcatDescriptor)
def concat(program: Lowering, y: Operand, *parts: Operand) -> None:
    axis, start = program.descriptor.axis % len(y.shape), 0
    for part in parts:
        same = part.info.quantization == y.info.quantization
        place = y.view.along(axis, slice(start, start := start + part.shape[axis]))
        program.store(place, part.stored() if same else encode(y.info, part.real()))


@lowers(layers.PadDescriptor)
def pad(program: Lowering, y: Operand, x: Operand) -> None:
    descriptor = program.descriptor
    if descriptor.mode == "constant":
        fill = y.info.quantize(descriptor.value).item()
        return pad_with(program, y.view, x.view, [before for before, _ in descriptor.widths], fill)
    # Each padded axis reads through a table of where its elements come from.
    offset, source = None, x.view
    for axis, widths in enumerate(descriptor.widths):
        if any(widths):
            places = np.pad(np.arange(x.shape[axis]), widths, descriptor.mode) * x.view.strides[axis]
            term = load(View.constant(places.reshape(-1, *[1] * (len(y.shape) - axis - 1)), np.int32))
            offset, source = term if offset is None else offset + term, source.along(axis, slice(1))
    program.store(y.view, load(source, offset))


def pad_with(program: Lowering, output: View, source: View, before: list[int], fill: float) -> None:
    """Copy `source` into `output` at the position `before`, and fill what is around it."""
    for axis, (start, size) in enumerate(zip(before, source.shape, strict=True)):
        program.store(output.along(axis, slice(start)), fill)
        program.store(output.along(axis, slice(start + size, None)), fill)
        output = output.along(axis, slice(start, start + size))
    program.copy(output, source)
