import numpy as np

from armpy import DataType, Quantization
from armpy import TransposeConvolution2dDescriptor as Transposed
from armpy.testing import (
    BOTH,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    bias,
    layer_test,
    nhwc,
    seeded,
    stored,
    weights,
)

WORKED = {
    "overlapping": ({}, [[1, 4, 4], [6, 20, 16], [9, 24, 16]]),
    "side_by_side": ({"stride": 2}, [[1, 2, 2, 4], [3, 4, 6, 8], [3, 6, 4, 8], [9, 12, 12, 16]]),
    "same": ({"padding": "same"}, [[1, 4], [6, 20]]),
    "cropped": ({"padding": ((1, 0), (0, 1))}, [[6, 20], [9, 24]]),
    "extended": ({"padding": ((0, -1), (-1, 1))}, [[0, 1, 4], [0, 6, 20], [0, 9, 24], [0, 0, 0]]),
    "dilated": ({"dilation": (1, 2)}, [[1, 2, 2, 4], [6, 10, 10, 16], [9, 12, 12, 16]]),
    "with_gaps": ({"stride": (1, 3)}, [[1, 2, 0, 2, 4], [6, 10, 0, 10, 16], [9, 12, 0, 12, 16]]),
}
GEOMETRIES = {
    "2x2_stride_2": ((2, 2), {"stride": 2}),
    "3x3_stride_2_same": ((3, 3), {"stride": 2, "padding": "same"}),
    "3x3_odd_output": ((3, 3), {"stride": 2, "padding": "same", "output_size": (5, 7)}),
    "3x3_longer_output": ((3, 3), {"stride": 2, "output_size": (8, 10)}),
    "4x4_stride_2": ((4, 4), {"stride": 2, "padding": 1}),
    "1x1_stride_2": ((1, 1), {"stride": 2, "padding": "same"}),
    "2x8_stride_1x4": ((2, 8), {"stride": (1, 4), "padding": (0, 2)}),
    "dilated": ((2, 3), {"stride": 2, "dilation": (2, 3), "padding": 1}),
    "only_a_gap_is_left": ((1, 1), {"stride": (3, 1), "padding": ((1, 4), 0)}),
}


def image(rows):
    return nhwc(np.array(rows)[None, :, :, None])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], layouts=BOTH, example=WORKED)
def test_spreads_each_input_over_a_window(check, layout, example):
    square = image([[1, 2], [3, 4]])
    check(Transposed(layout=layout, **example[0]), square, weights(square), expect=image(example[1]))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, geometry=GEOMETRIES)
def test_geometries(check, geometry):
    size, options = geometry
    check(Transposed(**options), seeded(2, 3, 4, 5), weights(seeded(7, *size, 5)), bias(seeded(7)))


@layer_test(dtypes=FLOAT_AND_8_BIT, channels=[(1, 1), (16, 1), (3, 16), (17, 33)])
def test_channel_counts(check, channels):
    depth, filters = channels
    check(Transposed(stride=2), seeded(1, 2, 9, depth), weights(seeded(filters, 2, 2, depth)))


@layer_test(dtypes=FLOAT_AND_8_BIT, layouts=BOTH, groups=[2, 6])
def test_groups(check, layout, groups):
    descriptor = Transposed(stride=2, padding=(0, 1), layout=layout, groups=groups)
    check(
        descriptor, nhwc(seeded(1, 3, 3, 6)), weights(nhwc(seeded(12, 1, 4, 6 // groups))), bias(seeded(12))
    )


@layer_test(dtypes=FLOAT_AND_QUANTIZED, size=[(1, 2), (2, 3)])
def test_weights_and_bias_that_vary(check, size):
    filters, offsets = weights(seeded(4, *size, 3), variable=True), bias(seeded(4), variable=True)
    check(Transposed(stride=2, padding="same"), seeded(1, 3, 2, 3), filters, offsets)


@layer_test(dtypes=FLOAT_AND_8_BIT, activation=["relu", "relu_n1_to_1"])
def test_activation_reaches_the_gaps(check, activation):
    descriptor = Transposed(stride=(1, 3), activation=activation)
    check(descriptor, seeded(1, 2, 3, 4), weights(seeded(9, 2, 2, 4)), bias(seeded(9)))


@layer_test(dtypes=[DataType.QASYMMU8])
def test_raw_sums(check):
    x = stored([[[[11], [12]]]], quantization=Quantization(0.3, 10))
    filters = weights(stored([[[[5], [1]]]], quantization=Quantization(0.1, 2)))
    check(Transposed(stride=(1, 3), raw_sums=True), x, filters, expect=image([[3, -1, 0, 6, -2]]))


@layer_test(dtypes=FLOAT_AND_8_BIT, large=True)
def test_large(check):
    descriptor = Transposed(stride=2, padding="same")
    check(descriptor, seeded(1, 56, 56, 64), weights(seeded(32, 4, 4, 64)), bias(seeded(32)))
