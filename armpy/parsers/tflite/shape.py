"""Operators that read or change a shape, or make a tensor of a given one."""

import math

import numpy as np
import tflite

from armpy.errors import ParseError
from armpy.graph import DataType, Shape, Tensor, TensorInfo, constant, layers
from armpy.graph.checks import broadcast_shape
from armpy.graph.tensor import MAX_RANK
from armpy.parsers.tflite.converter import Operator, converts

MAX_RANGE = 1 << 24


@converts("RESHAPE")
def reshape(op: Operator) -> Tensor:
    x, given = op.input(0), op.optional(1)
    if given and given.info.rank == 1:
        shape = op.integers(1)
    else:
        shape = op.options(tflite.ReshapeOptions).new_shape
        if shape == (0,) and x.info.size:  # how early converters wrote a scalar
            shape = ()
        elif not shape and x.info.size != 1:
            shape = op.integers(1) if given else op.output.shape
    if len(shape) > MAX_RANK:
        raise ParseError(f"a shape has at most {MAX_RANK} sizes, got {len(shape)}")
    return op.add(layers.ReshapeDescriptor(_with_new_batch(op, x, shape)), x)


def _with_new_batch(op: Operator, x: Tensor, shape: Shape) -> Shape:
    """Converters write the batch size into a constant shape, and `input_shapes` may have changed it."""
    if op.scope.batch is None or not shape or math.prod(shape) == x.info.size:
        return shape
    old, new = op.scope.batch
    file = op.scope.file
    declared = file.tensor(op.record.inputs[0]).shape
    carries_batch = not declared or (x.shape and x.shape[0] * old == declared[0] * new)
    # A matrix may have the batch flattened into its rows.
    leads = shape[0] == old or (len(shape) == 2 and shape[0] > 0 and shape[0] % old == 0 and -1 not in shape)
    made_for_any_size = -1 in shape and file.is_dynamic(op.record.outputs[0])
    if carries_batch and leads and not made_for_any_size:
        return shape[0] // old * new, *shape[1:]
    return shape


@converts("SQUEEZE")
def squeeze(op: Operator) -> Tensor:
    return op.add(
        layers.SqueezeDescriptor(op.options(tflite.SqueezeOptions).squeeze_dims or None), *op.inputs
    )


@converts("EXPAND_DIMS")
def expand_dims(op: Operator) -> Tensor:
    return op.add(layers.ExpandDimsDescriptor(op.integer(1)), op.input(0))


@converts("TRANSPOSE")
def transpose(op: Operator) -> Tensor:
    x = op.input(0)
    return op.add(layers.TransposeDescriptor(op.integers(1, x.info.rank)), x)


@converts("SHAPE")
def shape_of(op: Operator) -> Tensor:
    return constant(op.input(0).shape, dtype=op.output.dtype, name=op.name)


@converts("RANK")
def rank_of(op: Operator) -> Tensor:
    return constant(op.input(0).info.rank, dtype=op.output.dtype, name=op.name)


@converts("BROADCAST_ARGS")
def broadcast_arguments(op: Operator) -> Tensor:
    shape = broadcast_shape(TensorInfo(op.integers(0)), TensorInfo(op.integers(1)))
    return constant(shape, dtype=op.output.dtype, name=op.name)


@converts("BROADCAST_TO")
def broadcast_to(op: Operator) -> Tensor:
    return op.add(layers.BroadcastToDescriptor(op.integers(1)), op.input(0))


@converts("FILL")
def fill(op: Operator) -> Tensor:
    return op.add(layers.BroadcastToDescriptor(op.integers(0)), op.input(1))


@converts("ZEROS_LIKE")
def zeros_like(op: Operator) -> Tensor:
    zero = constant(op.output.zero_point, op.output.quantization, op.output.dtype)
    return op.add(layers.BroadcastToDescriptor(op.input(0).shape), zero)


@converts("RANGE")
def range_of(op: Operator) -> Tensor:
    arguments = [op.constant(position) for position in range(3)]
    dtype = op.output.dtype
    if dtype is DataType.BOOL or any(x.size != 1 or x.dtype != dtype.dtype for x in arguments):
        raise ParseError(f"the start, limit and step must each be one {dtype} number")
    start, limit, step = (x.ravel()[0] for x in arguments)
    with np.errstate(all="ignore"):
        steps = (
            (limit - start) / step if dtype.is_float else np.divide(int(limit) - int(start), step, dtype="f8")
        )
        if not 0 <= steps <= MAX_RANGE:
            raise ParseError(f"a range has 0 to {MAX_RANGE} steps, got from {start} to {limit} by {step}")
        terms = np.full(math.ceil(steps), step)
        terms[:1] = start
        # Floats round as they do in LiteRT, which adds the step again and again.
        return constant(terms.cumsum(dtype=terms.dtype), op.output.quantization, dtype, op.name)


@converts("TILE")
def tile(op: Operator) -> Tensor:
    return op.add(layers.TileDescriptor(op.integers(1)), op.input(0))
