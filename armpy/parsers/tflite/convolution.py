"""Operators with weights or a sliding window."""

from types import SimpleNamespace
from typing import Any

import tflite

from armpy.errors import ParseError
from armpy.graph import Tensor, layers
from armpy.parsers.tflite.converter import Operator, choice, converts, fused_activation, padding

_POOLING = {"AVERAGE_POOL_2D": "average", "MAX_POOL_2D": "max", "L2_POOL_2D": "l2"}


@converts("CONV_2D")
def convolution_2d(op: Operator) -> Tensor:
    x, weights, bias = _operands(op)
    depth = weights.shape[-1] if weights.shape else 0
    groups = x.shape[-1] // depth if x.shape and depth else 1
    window = _dilated_window(op.options(tflite.Conv2DOptions))
    return op.add(layers.Convolution2dDescriptor(groups=groups, **window), x, weights, bias)


@converts("DEPTHWISE_CONV_2D")
def depthwise_convolution_2d(op: Operator) -> Tensor:
    """The shapes give the multiplier. The schema calls the option redundant, and files get it wrong."""
    window = _dilated_window(op.options(tflite.DepthwiseConv2DOptions))
    return op.add(layers.DepthwiseConvolution2dDescriptor(**window), *_operands(op))


@converts("FULLY_CONNECTED")
def fully_connected(op: Operator) -> Tensor:
    options = op.options(tflite.FullyConnectedOptions)
    choice("weights_format", tflite.FullyConnectedOptionsWeightsFormat, options.weights_format, "DEFAULT")
    x, weights, bias = _operands(op)
    if not options.keep_num_dims and x.shape != (*x.shape[:1], *weights.shape[1:]):
        x = op.step(layers.ReshapeDescriptor((-1, *weights.shape[1:])), x)
    return op.add(layers.FullyConnectedDescriptor(activation=fused_activation(options)), x, weights, bias)


@converts(*_POOLING)
def pooling_2d(op: Operator) -> Tensor:
    options = op.options(tflite.Pool2DOptions)
    function: Any = _POOLING[op.code]
    size = options.filter_height, options.filter_width
    return op.add(layers.Pooling2dDescriptor(function, size, **_window(options)), op.unscaled_input(0))


def _window(options: SimpleNamespace, axes: str = "hw") -> dict[str, Any]:
    stride = tuple(getattr(options, f"stride_{axis}") for axis in axes)
    return {"stride": stride, "padding": padding(options), "activation": fused_activation(options)}


def _dilated_window(options: SimpleNamespace, axes: str = "hw") -> dict[str, Any]:
    dilation = tuple(getattr(options, f"dilation_{axis}_factor") for axis in axes)
    return {"dilation": dilation, **_window(options, axes)}


def _operands(op: Operator, x_at: int = 0, bias_at: int = 2) -> tuple[Tensor, Tensor, Tensor | None]:
    x, weights, bias = op.input(x_at), op.input(1), op.optional(bias_at)
    if bias and bias.info.rank != 1:
        bias = op.step(layers.ReshapeDescriptor((-1,)), bias)
    if x.dtype.is_float:
        return x, op.dequantized(weights), bias
    if bias and not weights.info.is_per_axis:
        # LiteRT's rule: files round a bias's scale, but an error that shows in the output is a mistake.
        given, expected = op.input(bias_at, keep_scale=True).info, x.info.scale * weights.info.scale
        if given.quantization and abs(given.scale - expected) > 0.02 * max(op.output.scale, expected):
            raise ParseError(
                f"the bias must have the input's scale times the weights', {expected:.7g}, got {given}"
            )
    return x, weights, bias
