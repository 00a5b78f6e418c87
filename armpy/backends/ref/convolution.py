"""Convolutions and fully connected."""

from collections.abc import Callable
from typing import Any

import numpy as np

from armpy.backends.ref.fixed_point import INT32_MAX, scale_exactly, scale_rounding_twice
from armpy.backends.ref.table import clamped, computes, stored
from armpy.backends.ref.windows import channels_last, in_layout, taps
from armpy.graph import Array, DataLayout, Layer, layers


@computes(layers.Convolution2dDescriptor)
def convolution(layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
    descriptor: Any = layer.descriptor
    window = descriptor.window(layer.inputs[0].info, layer.inputs[1].info)
    x, weights = (channels_last(array, descriptor.layout) for array in centred(layer, x, weights))
    groups, depth = x.shape[-1] // weights.shape[-1], weights.shape[-1]
    sums: Any = 0
    for position, seen in taps(x, window):
        filters = np.moveaxis(weights, 0, -2)[position].reshape(groups, -1, depth)
        products = seen.reshape(-1, groups, depth).swapaxes(0, 1) @ filters.swapaxes(1, 2)
        sums += products.swapaxes(0, 1).reshape(*seen.shape[:-1], len(weights))
    return in_layout(finish(layer, sums, bias, scale_rounding_twice), descriptor.layout)


@computes(layers.DepthwiseConvolution2dDescriptor)
def depthwise_convolution(layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
    descriptor: Any = layer.descriptor
    window = descriptor.window(layer.inputs[0].info, layer.inputs[1].info)
    x, weights = centred(layer, x, weights)
    x = channels_last(x, descriptor.layout)
    weights = weights[0] if descriptor.layout == DataLayout.NHWC else np.moveaxis(weights[:, 0], 0, -1)
    x = np.repeat(x, weights.shape[-1] // x.shape[-1], axis=-1)
    sums: Any = 0
    for position, seen in taps(x, window):
        sums += seen * weights[position]
    return in_layout(finish(layer, sums, bias, scale_rounding_twice), descriptor.layout)


@computes(layers.FullyConnectedDescriptor)
def fully_connected(layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
    x, weights = centred(layer, x, weights)
    return finish(layer, x @ weights.T, bias, scale_exactly)


def centred(layer: Layer, *arrays: Array) -> list[Array]:
    """Floats as float32. Quantized values less their zero point, as float64, which sums them exactly."""
    return [
        array.astype(np.float64) - tensor.info.zero_point if tensor.info.quantization else array.astype("f4")
        for tensor, array in zip(layer.inputs, arrays, strict=False)
    ]


def finish(layer: Layer, sums: Array, bias: Array | None, scale: Callable[[Array, Any], Array]) -> Array:
    """Add the bias to channels-last sums of products, and bring them to the output's type."""
    x, weights, output = layer.inputs[0].info, layer.inputs[1].info, layer.output.info
    if weights.quantization is None:
        return stored(layer, sums if bias is None else sums + bias.astype(np.float32))
    sums = sums.astype(np.int64) + (0 if bias is None else bias)
    scales = x.scale * np.array(weights.quantization.scales)
    if x.dtype.dtype == np.uint8:
        scales = scales.astype(np.float32).astype(np.float64)  # LiteRT's uint8 kernels multiply in float32
    if x.dtype.dtype.itemsize > 1 or np.abs(sums).max(initial=0) > INT32_MAX:
        scale = scale_exactly
    return clamped(layer, scale(sums, scales / output.scale) + output.zero_point)
