"""Operators that join and pad tensors."""

import tflite

from armpy.errors import ParseError
from armpy.graph import Tensor, layers
from armpy.parsers.tflite.converter import Operator, check_count, choice, converts, fused_activation


@converts("CONCATENATION")
def concatenation(op: Operator) -> Tensor:
    options = op.options(tflite.ConcatenationOptions)
    fused_activation(options, "NONE")  # LiteRT has never applied one
    return op.add(layers.ConcatDescriptor(options.axis), *op.inputs)


@converts("PACK")
def pack(op: Operator) -> Tensor:
    options = op.options(tflite.PackOptions)
    check_count("values_count", options.values_count, op.input_count, "inputs")
    return op.add(layers.StackDescriptor(options.axis), *op.inputs)


@converts("PAD", "PADV2")
def pad(op: Operator) -> Tensor:
    value = 0
    if op.has_input(2):
        stored = op.constant(2)
        if stored.size != 1:
            raise ParseError(f"the padding value must be one number, got {op.input(2).info}")
        value = (op.output.dequantize(stored) if op.output.dtype.is_quantized else stored).item()
    return op.add(layers.PadDescriptor(op.pairs(1), value), op.unscaled_input(0))


@converts("MIRROR_PAD")
def mirror_pad(op: Operator) -> Tensor:
    mode = choice(
        "mode", tflite.MirrorPadMode, op.options(tflite.MirrorPadOptions).mode, "REFLECT", "SYMMETRIC"
    )
    return op.add(layers.PadDescriptor(op.pairs(1), mode=mode), op.input(0))
