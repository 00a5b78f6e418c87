"""The geometry of convolution and depthwise convolution. Their arithmetic is in test_weighted_sums."""

import numpy as np

from armpy import Convolution2dDescriptor, DataType, DepthwiseConvolution2dDescriptor, Quantization
from armpy.testing import (
    BOTH,
    EIGHT_BIT,
    EXACT,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    bias,
    layer_test,
    nhwc,
    seeded,
    stored,
    weights,
)

FLOAT_AND_INT8 = [DataType.FLOAT32, DataType.QASYMMS8]
CHANNELS = [1, 3, 4, 8, 15, 16, 17, 24, 33, 64, 65, 100]

# The input's height and width, the window's, and the options.
WINDOWS = {
    "1x1_stride2": ((7, 10), (1, 1), {"stride": 2}),
    "1x1_padded": ((3, 4), (1, 1), {"padding": 1}),
    "2x2_same": ((5, 6), (2, 2), {"padding": "same"}),
    "3x3_valid": ((6, 11), (3, 3), {}),
    "3x3_stride2_even": ((8, 14), (3, 3), {"stride": 2, "padding": "same"}),
    "3x3_stride2_odd": ((9, 15), (3, 3), {"stride": 2, "padding": "same"}),
    "3x3_stride2_leftover": ((8, 12), (3, 3), {"stride": 2}),
    "3x3_stride2x1": ((9, 7), (3, 3), {"stride": (2, 1), "padding": 1}),
    "3x3_stride1x3": ((5, 16), (3, 3), {"stride": (1, 3), "padding": "same"}),
    "3x3_dilation2": ((9, 12), (3, 3), {"dilation": 2, "padding": "same"}),
    "3x3_dilation3x1_stride2": ((13, 9), (3, 3), {"dilation": (3, 1), "stride": 2, "padding": "same"}),
    "3x3_dilated_past_the_input": ((4, 5), (3, 3), {"dilation": 6, "padding": "same"}),
    "3x3_lopsided": ((5, 7), (3, 3), {"padding": ((0, 2), (3, 1))}),
    "3x3_on_one_pixel": ((1, 1), (3, 3), {"padding": "same"}),
    "3x3_on_one_row": ((1, 13), (3, 3), {"padding": "same"}),
    "4x4_patches": ((8, 12), (4, 4), {"stride": 4}),
    "5x5": ((7, 13), (5, 5), {"padding": "same"}),
    "5x5_stride2": ((12, 11), (5, 5), {"stride": 2, "padding": "same"}),
    "7x7_stride2": ((14, 17), (7, 7), {"stride": 2, "padding": 3}),
    "1x7": ((4, 12), (1, 7), {"padding": "same"}),
    "7x1": ((12, 4), (7, 1), {"padding": "same"}),
    "10x4_stride2": ((25, 10), (10, 4), {"stride": 2, "padding": "same"}),
    "whole_input": ((4, 5), (4, 5), {}),
}


def windows_of(x, size, stride=1, dilation=1, padding=0):
    """Each window of an NHWC input, as (batch, row, column, channel, window row, window column)."""
    stride, dilation = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    span = (np.array(size) - 1) * dilation + 1
    if padding == "same":
        total = np.maximum((np.array(x.shape[1:3]) - 1) // stride * stride + span - x.shape[1:3], 0)
        padding = np.transpose([total // 2, total - total // 2])
    padded = np.pad(x.astype(np.float64), [(0, 0), *np.broadcast_to(padding, (2, 2)), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(span), (1, 2))
    return windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def check_convolution(check, shape, filters, size, groups=1, **options):
    def convolved(x, w, b):
        parts = zip(np.split(windows_of(x, size, **options), groups, 3), np.split(w, groups), strict=True)
        return np.concatenate([np.einsum("nhwcyx,fyxc->nhwf", *part, optimize=True) for part in parts], 3) + b

    filter_bank = weights(seeded(filters, *size, shape[3] // groups))
    descriptor = Convolution2dDescriptor(groups=groups, **options)
    check(descriptor, seeded(*shape), filter_bank, bias(seeded(filters)), expect=convolved)


def check_depthwise(check, shape, size, multiplier=1, **options):
    def convolved(x, w, b):
        return np.einsum("nhwfyx,yxf->nhwf", windows_of(x.repeat(multiplier, 3), size, **options), w[0]) + b

    filters = shape[3] * multiplier
    operands = seeded(*shape), weights(seeded(1, *size, filters)), bias(seeded(filters))
    check(DepthwiseConvolution2dDescriptor(**options), *operands, expect=convolved)


def plane(values, quantization=None):
    """A square image of one channel."""
    side = round(len(values) ** 0.5)
    return stored(nhwc(np.reshape(values, (1, side, side, 1))), quantization=quantization)


# The input, the weights and their zero point, the bias, the options, the output and its zero point.
WORKED = {
    "no_bias": (range(1, 10), [2, 1, 0, 6, 2, 1, 4, 1, 2], 0, None, {}, [49], 0),
    "same": ([1, 2, 3, 4], [2, 1, 0, 6], 0, [10], {"padding": "same"}, [19, 7, 10, 9], 0),
    "relu": ([1, 2, 4, 8], [2, 1, 0, 6], 4, [16], {"padding": "same", "activation": "relu"},
             [24, 20, 20, 20], 20),
    "relu6": ([1, 2, 4, 1], [2, 1, 0, 6], 0, [0], {"padding": "same", "activation": "relu6"},
              [3, 2, 3, 1], 0),
}  # fmt: skip


@layer_test(dtypes=[DataType.QASYMMU8], layouts=BOTH, example=WORKED)
def test_worked_uint8(check, layout, example):
    x, w, weights_zero, b, options, y, output_zero = example
    check(
        Convolution2dDescriptor(layout=layout, **options),
        plane(x),
        weights(plane(w, Quantization(1, weights_zero))),
        b and bias(b),
        expect=plane(y, Quantization(2, output_zero)),
    )


@layer_test(dtypes=[DataType.QASYMMS8], layouts=BOTH)
def test_worked_per_channel_with_rounded_bias_scales(check, layout):
    x = [-11, 40, -26, 11, -28, 8, 0, -8, -10, 34, 47, 0, -33, -14, 28, 35,
         6, -28, -26, 8, 13, 33, -31, -41, 31, -20, -31, -16, 8, -18, -44, 0]  # fmt: skip
    w = [157, 201, 86, 129, 17, 33, 209, 13, 76, 249, 127, 138, 35, 18, 250, 233,
         15, 205, 98, 127, 68, 196, 246, 177, 65, 197, 230, 246, 127, 66, 212, 30]  # fmt: skip
    y = [-21, -17, -23, -14, -1, -14, 1, 9, 1, -12, -22, -23, 2, -1, -3, 12,
         7, 6, 8, -13, -21, -6, -31, 0, 9, -6, 24, 0, -22, -4, -7, -22,
         -7, -9, 9, 11, -11, -16, 9, -27, -1, 0, -26, 0, 9, -12, -8, -18,
         -11, -3, -15, 7, 16, -2, -8, -7, -14, -15, -14, 3, 9, -12, -6, -11]  # fmt: skip
    weight_scales = Quantization([0.003922, 0.003084, 0.003907, 0.003513], axis=0)
    bias_scales = Quantization([0.001523, 0.001197, 0.001517, 0.001364], axis=0)
    check(
        Convolution2dDescriptor(padding="same", layout=layout),
        stored(nhwc(np.reshape(x, (1, 4, 4, 2))), quantization=Quantization(0.388235, 1)),
        weights(stored(np.reshape(w, (4, 2, 2, 2)), quantization=weight_scales)),
        bias(stored([0] * 4, quantization=bias_scales)),
        expect=stored(nhwc(np.reshape(y, (1, 4, 4, 4))), quantization=Quantization(0.536143, -4)),
    )


@layer_test(dtypes=[DataType.QASYMMU8])
def test_worked_first_layer_of_mobilenet(check):
    descriptor = Convolution2dDescriptor(stride=2, padding="same")
    (y,) = check(descriptor, seeded(1, 224, 224, 3), weights(seeded(32, 3, 3, 3)), bias(seeded(32)))
    assert y.shape == (1, 112, 112, 32)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH, tolerance=EXACT)
def test_depthwise_filters_follow_their_channel(check, layout):
    check(
        DepthwiseConvolution2dDescriptor(layout=layout),
        nhwc([[[[1, 2], [3, 4]]]]),
        weights([[[[1, 0, 2, -1], [0, 1, 1, 1]]]]),
        bias([10, 20, 30, 40]),
        expect=nhwc([[[[11, 23, 38, 42]]]]),
    )


@layer_test(dtypes=FLOAT_AND_8_BIT, window=WINDOWS)
def test_windows(check, window):
    extents, size, options = window
    check_convolution(check, (1, *extents, 5), 19, size, **options)


@layer_test(dtypes=FLOAT_AND_8_BIT, window=WINDOWS)
def test_depthwise_windows(check, window):
    extents, size, options = window
    check_depthwise(check, (1, *extents, 19), size, **options)


@layer_test(dtypes=FLOAT_AND_8_BIT, pair=list(zip(CHANNELS, CHANNELS[5:] + CHANNELS[:5], strict=True)))
def test_pointwise_channels_and_filters(check, pair):
    check_convolution(check, (1, 5, 7, pair[0]), pair[1], (1, 1))


@layer_test(dtypes=FLOAT_AND_8_BIT, pair=list(zip(CHANNELS, CHANNELS[8:] + CHANNELS[:8], strict=True)))
def test_3x3_channels_and_filters(check, pair):
    check_convolution(check, (1, 6, 9, pair[0]), pair[1], (3, 3), padding="same")


@layer_test(dtypes=FLOAT_AND_8_BIT, channels=CHANNELS)
def test_depthwise_channels(check, channels):
    check_depthwise(check, (1, 5, 9, channels), (3, 3), padding="same")


@layer_test(dtypes=FLOAT_AND_INT8, channels=[1, 8, 16, 32, 96])
def test_depthwise_channels_with_stride(check, channels):
    check_depthwise(check, (2, 10, 21, channels), (3, 3), stride=2, padding="same")


@layer_test(dtypes=FLOAT_AND_INT8, width=[1, 2, 6, 7, 8, 13, 17, 33])
def test_widths(check, width):
    check_convolution(check, (1, 3, width, 8), 32, (3, 3), padding="same")


@layer_test(dtypes=FLOAT_AND_INT8, width=[1, 2, 3, 4, 8, 17, 33])
def test_depthwise_widths(check, width):
    check_depthwise(check, (1, 4, width, 64 if width % 2 else 8), (3, 3), padding="same")


@layer_test(dtypes=FLOAT_AND_8_BIT, size=[1, 3])
def test_batches_of_many_tiles(check, size):
    check_convolution(check, (3, 19, 22, 32), 48, (size, size), padding="same")


@layer_test(dtypes=FLOAT_AND_8_BIT, size=[3, 5])
def test_depthwise_batches_of_many_tiles(check, size):
    check_depthwise(check, (3, 19, 22, 48), (size, size), padding="same")


# Channels, filters, groups and the window's size.
GROUPS = {
    "two": (8, 32, 2, 3),
    "odd": (15, 21, 3, 3),
    "pointwise": (64, 40, 4, 1),
    "one_per_channel": (17, 17, 17, 3),
    "two_filters_per_channel": (6, 12, 6, 3),
    "one_filter_each": (12, 4, 4, 2),
}


@layer_test(dtypes=FLOAT_AND_8_BIT, grouping=GROUPS)
def test_groups(check, grouping):
    channels, filters, groups, size = grouping
    check_convolution(check, (2, 5, 6, channels), filters, (size, size), groups, padding="same")


@layer_test(dtypes=FLOAT_AND_8_BIT, pair=[(1, 8), (3, 2), (16, 2), (7, 5)])
def test_depthwise_channels_and_multiplier(check, pair):
    check_depthwise(check, (2, 6, 7, pair[0]), (3, 3), pair[1], stride=(1, 2), padding="same")


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.BFLOAT16], layouts=BOTH)
def test_every_option_at_once(check, layout):
    descriptor = Convolution2dDescriptor((2, 1), ((1, 0), (2, 3)), (1, 2), layout, 2, activation="relu6")
    check(descriptor, nhwc(seeded(2, 7, 9, 6)), weights(seeded(10, 2, 3, 3)), bias(seeded(10)))


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.BFLOAT16], layouts=BOTH)
def test_depthwise_every_option_at_once(check, layout):
    descriptor = DepthwiseConvolution2dDescriptor((2, 1), ((1, 0), (2, 3)), (1, 2), layout, activation="relu")
    check(descriptor, nhwc(seeded(2, 7, 9, 5)), weights(seeded(1, 2, 3, 15)), bias(seeded(15)))


@layer_test(dtypes=EIGHT_BIT)
def test_empty_batch(check):
    check_convolution(check, (0, 4, 4, 3), 5, (3, 3))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, large=True, size=[1, 3], stride=[1, 2])
def test_large(check, size, stride):
    check_convolution(check, (1, 56, 57, 96), 136, (size, size), stride=stride, padding="same")


@layer_test(dtypes=FLOAT_AND_QUANTIZED, large=True, size=[3, 5], stride=[1, 2])
def test_depthwise_large(check, size, stride):
    check_depthwise(check, (1, 112, 113, 72), (size, size), stride=stride, padding="same")
