"""Operators that work along axes."""

import tflite

from armpy.graph import Tensor, layers
from armpy.parsers.tflite.converter import Operator, converts


@converts("MEAN")
def mean(op: Operator) -> Tensor:
    keep_dims = op.options(tflite.ReducerOptions).keep_dims
    return op.add(layers.MeanDescriptor(op.integers(1), keep_dims), op.input(0))


@converts("SOFTMAX")
def softmax(op: Operator) -> Tensor:
    return op.add(layers.SoftmaxDescriptor(beta=op.options(tflite.SoftmaxOptions).beta), *op.inputs)
