"""Gather and scatter."""

import functools
import math
import operator

import numpy as np

from armpy.backends.codegen.expression import Expr, Kind, apply, constant, load
from armpy.backends.codegen.formulas import clamp, select
from armpy.backends.codegen.lowering.context import Lowering, Operand, lowers, values_of
from armpy.backends.codegen.view import View
from armpy.graph import layers


@lowers(layers.GatherDescriptor)
def gather(program: Lowering, y: Operand, x: Operand, indices: Operand) -> None:
    axes = program.descriptor.indexed_axes(x.info, indices.info)
    _gather(program, y, x, indices.seen_as(indices.view.reshape(*indices.shape, 1)), axes)


@lowers(layers.GatherNdDescriptor)
def gather_nd(program: Lowering, y: Operand, x: Operand, indices: Operand) -> None:
    axes = program.descriptor.indexed_axes(x.info, indices.info)
    _gather(program, y, x, indices, axes)


def _gather(program: Lowering, y: Operand, x: Operand, rows: Operand, axes: range) -> None:
    """The loop's axes are (batch, the others before `axes`, rows, those after `axes`)."""
    shared = program.descriptor.batch_dims
    batch, between = math.prod(x.shape[:shared]), math.prod(x.shape[shared : axes.start])
    count, after = math.prod(rows.shape[shared:-1]), math.prod(x.shape[axes.stop :])
    offset = _offsets(program, x, rows.seen_as(rows.view.reshape(batch, 1, count, 1, len(axes))), axes)
    source = x.view.reshape(batch, between, -1, after).along(2, slice(1))
    program.store(y.view.reshape(batch, between, count, after), load(source, offset))


@lowers(layers.ScatterNdDescriptor)
def scatter_nd(program: Lowering, y: Operand, x: Operand, indices: Operand, updates: Operand) -> None:
    program.copy(y.view, x.view)
    if not updates.view.size:
        return
    axes, count = program.descriptor.indexed_axes(x.info, indices.info), math.prod(indices.shape[:-1])
    offset = _offsets(program, x, indices.seen_as(indices.view.reshape(count, 1, len(axes))), axes)
    value = load(updates.view.reshape(count, -1))
    output = y.view.reshape(-1, updates.view.size // count).at(slice(1))
    if (combine := program.descriptor.combine) != "replace":
        kind: Kind = "int32" if value.kind == "bool" else value.kind
        value = apply(combine, load(output, offset).to(kind), value.to(kind)).to(value.kind)
    program.store(output, value, [0], (count, 1), ordered=True, scatter=offset)


def _offsets(program: Lowering, x: Operand, rows: Operand, axes: range) -> Expr:
    """Where in `x` each row of indices points. One that is out of range is a fault, and points inside."""
    sizes, strides = x.shape[axes.start : axes.stop], x.view.strides[axes.start : axes.stop]
    wraps = program.descriptor.negative_indices
    known = values_of(rows.view) if axes else np.zeros(rows.shape, np.int32)
    if known is not None and ((known >= np.multiply(sizes, -wraps)) & (known < sizes)).all():
        return load(View.constant((known % sizes * strides).sum(-1), np.int32))
    offset, faults = constant(0, "int32"), []
    for column, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        index = load(rows.view.along(len(rows.shape) - 1, column))
        index = select(index < 0, index + size, index) if wraps else index
        faults.append((index < 0) | (index >= size))
        offset = clamp(index, 0, size - 1).to("int32") * stride + offset
    message = program.descriptor.out_of_range(x.info, rows.info)
    program.fail_if(functools.reduce(operator.or_, faults), message)
    return offset
