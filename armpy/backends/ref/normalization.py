"""Normalization and softmax."""

from typing import Any

import numpy as np

from armpy.backends.ref import fixed_point as q31
from armpy.backends.ref.table import clamped, computes, computes_on_reals, reals, stored
from armpy.backends.ref.windows import channels_last, in_layout
from armpy.graph import Array, Layer, layers


@computes_on_reals(layers.BatchNormalizationDescriptor)
def batch_normalization(
    layer: Layer, x: Array, mean: Array, variance: Array, gamma: Array, beta: Array
) -> Array:
    descriptor: Any = layer.descriptor
    x = channels_last(x, descriptor.layout)
    return in_layout((x - mean) / np.sqrt(variance + descriptor.epsilon) * gamma + beta, descriptor.layout)


@computes(layers.SoftmaxDescriptor)
def softmax(layer: Layer, x: Array) -> Array:
    descriptor: Any = layer.descriptor
    source, output = layer.inputs[0].info, layer.output.info
    if x.size and x.itemsize == 1 and output.scale == 1 / 256 and descriptor.beta * source.scale > 2**-26:
        steps = _fixed_point_softmax(x.astype(np.int64), descriptor.axis, descriptor.beta * source.scale)
        return clamped(layer, steps + output.zero_point)
    logits = reals(layer, x)[0] * descriptor.beta
    powers = np.exp(logits - logits.max(descriptor.axis, keepdims=True, initial=-np.inf))
    return stored(layer, powers / powers.sum(descriptor.axis, keepdims=True))


def _fixed_point_softmax(x: Array, axis: int, scale: float) -> Array:
    """Probabilities in 256ths, from differences in Q5.26 and their exponentials' sum in Q12.19."""
    mantissa, exponent = q31.split_multiplier(min(scale * 2**26, q31.INT32_MAX))
    differences = x - x.max(axis, keepdims=True)
    counted = differences >= -np.floor(31 * 2**26 / 2.0**exponent)
    powers = q31.exp_of_negative(q31.scale_by_parts(differences * counted, mantissa, exponent), 5) * counted
    total = q31.shift_right_rounding(powers, 12).sum(axis, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    fraction = ((total << 32) >> bits) - 2**31
    reciprocal = q31.shift_left_saturating(q31.reciprocal_of_half_sum(fraction), 1)
    return q31.shift_right_rounding(q31.multiply_q31(reciprocal, powers), bits + 3)
