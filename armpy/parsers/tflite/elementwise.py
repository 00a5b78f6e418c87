"""Operators on each element."""

from typing import Any

import tflite

from armpy.errors import ParseError
from armpy.graph import Tensor, layers
from armpy.parsers.tflite.converter import Operator, converts, fused_activation
from armpy.parsers.tflite.tensors import has_scale

_ARITHMETIC = {
    "ADD": tflite.AddOptions,
    "SUB": tflite.SubOptions,
    "MUL": tflite.MulOptions,
    "DIV": tflite.DivOptions,
}
_ACTIVATIONS = {
    "RELU": layers.ActivationDescriptor("relu"),
    "RELU6": layers.ActivationDescriptor("relu6"),
    "RELU_N1_TO_1": layers.ActivationDescriptor("relu_n1_to_1"),
    "RELU_0_TO_1": layers.ActivationDescriptor("clamp", 0, 1),
    "ELU": layers.ActivationDescriptor("elu"),
    "HARD_SWISH": layers.ActivationDescriptor("hard_swish"),
    "LOGISTIC": layers.ActivationDescriptor("sigmoid"),
    "TANH": layers.ActivationDescriptor("tanh"),
}


@converts(*_ARITHMETIC)
def arithmetic(op: Operator) -> Tensor:
    operation: Any = op.code.lower()
    activation = fused_activation(op.options(_ARITHMETIC[op.code]))
    return op.add(layers.ElementwiseBinaryDescriptor(operation, activation=activation), *op.inputs)


@converts(*_ACTIVATIONS)
def activation(op: Operator) -> Tensor:
    return op.add(_ACTIVATIONS[op.code], *op.inputs)


@converts("LEAKY_RELU")
def leaky_relu(op: Operator) -> Tensor:
    alpha = op.options(tflite.LeakyReluOptions).alpha
    return op.add(layers.ActivationDescriptor("leaky_relu", alpha), *op.inputs)


@converts("GELU")
def gelu(op: Operator) -> Tensor:
    approximate = op.options(tflite.GeluOptions).approximate
    return op.add(layers.ActivationDescriptor("gelu_tanh" if approximate else "gelu"), *op.inputs)


@converts("QUANTIZE")
def quantize(op: Operator) -> Tensor:
    output = op.output
    if not output.dtype.is_float and not has_scale(op.scope.file.tensor(op.record.outputs[0])):
        raise ParseError(f"its {output.dtype.dtype} output {op.name!r} has no quantization")
    x = op.input(0, keep_scale=True)
    return op.add(layers.QuantizeDescriptor(output.dtype, output.quantization), x)


@converts("DEQUANTIZE")
def dequantize(op: Operator) -> Tensor:
    x = op.input(0, keep_scale=True)
    widen = layers.CastDescriptor if x.dtype.is_float else layers.DequantizeDescriptor
    return op.add(widen(op.output.dtype), x)


@converts("CAST")
def cast(op: Operator) -> Tensor:
    """The tensors give the types, which the options only repeat."""
    return op.add(layers.CastDescriptor(op.output.dtype), *op.inputs)


@converts("DENSIFY")
def densify(op: Operator) -> Tensor:
    """Constants are dense once they are read."""
    return op.input(0)
