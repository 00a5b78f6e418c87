"""Turns layers into operations. A layer type with no function here is served by its decomposition."""

from typing import Any

import numpy as np

from armpy.backends.codegen.lowering import (  # noqa: F401 (each module enters its functions in the table)
    conversion,
    convolution,
    elementwise,
    indexing,
    matmul,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    resize,
    transpose_convolution,
)
from armpy.backends.codegen.lowering.context import Lowering, LoweringTable, Operand, lowers
from armpy.backends.codegen.program import Program
from armpy.backends.codegen.view import Buffer, View
from armpy.graph import Layer, Subgraph, Tensor

__all__ = ["LoweringTable", "lower", "lowers", "why_not_lowered"]


def why_not_lowered(layer: Layer, table: LoweringTable = lowers) -> str | None:
    if type(layer.descriptor) not in table:
        return f"it has no {layer.descriptor.type_name()} kernel"
    _, objection = table[type(layer.descriptor)]
    return objection(layer) if objection else None


def lower(
    subgraph: Subgraph, byte_type: np.dtype[Any] | None = None, table: LoweringTable = lowers
) -> Program:
    """With `byte_type`, every 8-bit buffer inside the subgraph has that signedness."""
    lowering = Lowering(byte_type)
    edges = {
        x: View.of(Buffer(x.info.size, x.dtype.dtype), x.shape) for x in subgraph.inputs + subgraph.outputs
    }
    views = dict(edges)

    def operand(tensor: Tensor) -> Operand:
        if tensor not in views:
            constant = tensor.value is not None
            views[tensor] = (
                View.constant(tensor.value)
                if constant
                else lowering.temporary(tensor.shape, tensor.dtype.dtype)
            )
        return Operand(views[tensor], tensor.info)

    for lowering.layer in subgraph.layers:
        operands = [operand(tensor) for tensor in lowering.layer.outputs + lowering.layer.inputs]
        if any(tensor.info.size for tensor in lowering.layer.outputs):
            table[type(lowering.descriptor)][0](lowering, *operands)
    faults = lowering.temporary((len(lowering.faults),), np.int32)
    for index, (flag, _) in enumerate(lowering.faults):
        lowering.copy(faults.at(index), flag)
    inputs, outputs = ([edges[x].buffer for x in side] for side in (subgraph.inputs, subgraph.outputs))
    messages = [message for _, message in lowering.faults]
    return Program(lowering.operations, inputs, outputs, faults.buffer if messages else None, messages)
