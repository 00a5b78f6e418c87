"""Layers that only move elements."""

from typing import Any

import numpy as np

from armpy.backends.ref.table import computes
from armpy.backends.ref.windows import channels_last, in_layout
from armpy.graph import Array, Layer, layers


@computes(layers.ReshapeDescriptor, layers.SqueezeDescriptor)
def reshape(layer: Layer, x: Array) -> Array:
    return x.reshape(layer.output.shape)


@computes(layers.TransposeDescriptor)
def transpose(layer: Layer, x: Array) -> Array:
    descriptor: Any = layer.descriptor
    return x.transpose(descriptor.permutation)


@computes(layers.ConcatDescriptor)
def concat(layer: Layer, *parts: Array) -> Array:
    descriptor: Any = layer.descriptor
    output = layer.output.info

    def rescaled(part: Array, source: Any) -> Any:
        if source.quantization == output.quantization:
            return part
        scale = np.float32(source.scale) * (1 / np.float32(output.scale))
        steps = (part.astype(np.float32) * scale + -source.zero_point * scale).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + output.zero_point
        return np.clip(rounded, *output.dtype.limits).astype(part.dtype)

    return np.concatenate(list(map(rescaled, parts, (x.info for x in layer.inputs))), descriptor.axis)


@computes(layers.PadDescriptor)
def pad(layer: Layer, x: Array) -> Any:
    descriptor: Any = layer.descriptor
    if x.ndim == 0:
        return x
    if descriptor.mode != "constant":
        return np.pad(x, descriptor.widths, descriptor.mode)
    return np.pad(x, descriptor.widths, constant_values=layer.output.info.quantize(descriptor.value))


@computes(layers.DepthToSpaceDescriptor)
def depth_to_space(layer: Layer, x: Array) -> Array:
    descriptor: Any = layer.descriptor
    x, block = channels_last(x, descriptor.layout), descriptor.block
    batch, height, width, channels = x.shape
    depth = channels // block**2
    blocks = x.reshape(batch, height, width, block, block, depth).swapaxes(2, 3)
    return in_layout(blocks.reshape(batch, height * block, width * block, depth), descriptor.layout)
