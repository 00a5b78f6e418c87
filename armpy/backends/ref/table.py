"""The table that the reference functions enter themselves in."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from armpy.backends.layerwise import LayerFunction
from armpy.graph import Array, Descriptor, Layer

F = TypeVar("F", bound=LayerFunction)
FUNCTIONS: dict[type[Descriptor], LayerFunction] = {}


def computes(*descriptor_types: type[Descriptor]) -> Callable[[F], F]:
    """Enter a function of stored arrays."""

    def enter(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(descriptor_types, function))
        return function

    return enter


def computes_on_reals(*descriptor_types: type[Descriptor]) -> Callable[[F], F]:
    """Enter a function of real numbers, which then serves the float and quantized types alike."""

    def enter(function: F) -> F:
        computes(*descriptor_types)(lambda layer, *x: stored(layer, function(layer, *reals(layer, *x))))
        return function

    return enter


def reals(layer: Layer, *arrays: Array) -> list[Array]:
    """A layer's first inputs as float32 real numbers."""
    return [tensor.info.dequantize(array) for tensor, array in zip(layer.inputs, arrays, strict=False)]


def stored(layer: Layer, real: Array) -> Array:
    """Real numbers in the type of the layer's output, after its fused activation."""
    return clamped(layer, layer.output.info.quantize(real))


def clamped(layer: Layer, values: Array) -> Array:
    """Stored values, perhaps in a wider type, saturated to the output's type and fused activation."""
    info = layer.output.info
    bounds = getattr(layer.descriptor, "bounds", None) or (-np.inf, np.inf)
    if info.quantization:
        values = np.clip(values, *info.quantize(bounds).tolist())
    elif info.dtype.is_integer:
        low, high = info.dtype.limits
        low, high = (int(min(max(bound, low), high)) for bound in bounds)
        values = np.clip(values, low, high)
    elif info.dtype.is_float:
        values = np.clip(np.asarray(values, np.float32), *bounds)
    return np.asarray(values).astype(info.dtype.dtype)
