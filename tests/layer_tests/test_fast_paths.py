"""Shapes at which a tuned backend is likely to switch to another algorithm."""

import numpy as np

from armpy import (
    Convolution2dDescriptor,
    DataType,
    DepthwiseConvolution2dDescriptor,
    ElementwiseBinaryDescriptor,
    FullyConnectedDescriptor,
    Quantization,
    SoftmaxDescriptor,
    TransposeDescriptor,
)
from armpy.testing import EXACT, FLOAT_AND_8_BIT, bias, layer_test, seeded, stored, typed, weights

WINOGRAD = {  # batch, height, width, channels, filters
    "whole_tiles": (1, 16, 16, 32, 64),
    "ragged": (2, 13, 18, 40, 72),
    "small_tiles": (1, 7, 7, 128, 96),
}


@layer_test(dtypes=[DataType.FLOAT32, DataType.FLOAT16], size=WINOGRAD, padding=["same", "valid"])
def test_wide_3x3_convolution(check, size, padding):
    *shape, filters = size
    descriptor = Convolution2dDescriptor(padding=padding, activation="relu")
    check(descriptor, seeded(*shape), weights(seeded(filters, 3, 3, shape[3])), bias(seeded(filters)))


@layer_test(dtypes=[DataType.FLOAT32], value=[np.inf, np.nan])
def test_wide_3x3_convolution_keeps_a_non_finite_input_local(check, value):
    x = np.ones((1, 16, 16, 32), np.float32)
    x[0, 5, 6, 7] = value
    check(Convolution2dDescriptor(padding="same"), typed(x), weights(seeded(64, 3, 3, 32, low=0.5, high=1)))


@layer_test(dtypes=FLOAT_AND_8_BIT, dilation=[2, 3], padding=["same", "valid"])
def test_dilated_depthwise_on_uneven_grids(check, dilation, padding):
    descriptor = DepthwiseConvolution2dDescriptor(padding=padding, dilation=dilation)
    check(descriptor, seeded(1, 13, 11, 20), weights(seeded(1, 3, 3, 20)))


@layer_test(dtypes=FLOAT_AND_8_BIT, rows=[1, 2], units=[4, 40])
def test_deep_product_with_few_outputs(check, rows, units):
    check(FullyConnectedDescriptor(), seeded(rows, 1003), weights(seeded(units, 1003)), bias(seeded(units)))


@layer_test(dtypes=[DataType.QASYMMU8, DataType.QASYMMS8], size=[1, 3], side=[1, 9], channels=[131, 160])
def test_small_weights_with_a_few_extreme_pairs(check, dtype, size, side, channels):
    """Two such products overflow 16 bits, and they are most of the result."""
    (low, high), unsigned = dtype.limits, dtype is DataType.QASYMMU8
    values = np.arange(24 * size * size * channels).reshape(24, size, size, channels) % 5 - 2
    values[::2, ..., 8:12], values[1::2, ..., 8:12] = (135, -120) if unsigned else (127, -127)
    kernel = stored(values + 120 * unsigned, quantization=Quantization(0.01, 120 * unsigned))
    x = stored(np.full((1, side, side, channels), high), quantization=Quantization(0.01, low))
    check(Convolution2dDescriptor(padding="same"), x, weights(kernel))


@layer_test(
    dtypes=FLOAT_AND_8_BIT,
    shape={"square": (2, 64, 64), "ragged": (1, 70, 19), "rgb": (2, 3, 50), "thin": (1, 37, 5)},
)
def test_transposed_blocks(check, shape):
    check(TransposeDescriptor((0, 2, 1)), seeded(*shape), tolerance=EXACT)


@layer_test(dtypes=FLOAT_AND_8_BIT, channels=[2, 3, 4])
def test_arithmetic_on_few_channels(check, channels):
    check(ElementwiseBinaryDescriptor("sub"), seeded(5, 11, channels), seeded(channels))


@layer_test(dtypes=FLOAT_AND_8_BIT, length=[4096, 4097])
def test_softmax_of_long_rows(check, length):
    check(SoftmaxDescriptor(), seeded(2, length))
