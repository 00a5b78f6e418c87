"""Operators that read or change a shape."""

import math

import tflite

from armpy.errors import ParseError
from armpy.graph import Shape, Tensor, constant, layers
from armpy.graph.checks import normalize_axis
from armpy.graph.tensor import MAX_RANK
from armpy.parsers.tflite.converter import Operator, converts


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
    x = op.input(0)
    axis = normalize_axis(*op.integers(1, 1), rank=x.info.rank + 1)
    return op.add(layers.ReshapeDescriptor((*x.shape[:axis], 1, *x.shape[axis:])), x)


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


@converts("DEPTH_TO_SPACE")
def depth_to_space(op: Operator) -> Tensor:
    return op.add(
        layers.DepthToSpaceDescriptor(op.options(tflite.DepthToSpaceOptions).block_size), *op.inputs
    )
