import numpy as np

from armpy import Convolution3dDescriptor, Pooling3dDescriptor
from armpy.testing import (
    BOTH,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    bias,
    layer_test,
    nhwc,
    seeded,
    weights,
)

CUBE = np.arange(1, 9).reshape(1, 2, 2, 2, 1)
GEOMETRIES = {
    "pointwise": ((1, 1, 1), {}),
    "same": ((3, 3, 3), {"padding": "same"}),
    "strided": ((2, 3, 2), {"stride": (2, 1, 3), "padding": "same"}),
    "dilated": ((2, 2, 2), {"dilation": (3, 2, 1)}),
    "uneven_padding": ((3, 1, 2), {"padding": ((2, 0), 1, (0, 1))}),
}
WINDOWS = {
    "halves": {"size": 2},
    "same": {"size": 3, "stride": (1, 2, 2), "padding": "same"},
    "counts_padding": {"size": (2, 1, 3), "stride": 1, "padding": (1, 0, 1), "count_padding": True},
}


def volume(values, *extents):
    return nhwc(np.reshape(values, (1, *extents, 1)))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH)
def test_convolves_along_depth(check, layout):
    descriptor = Convolution3dDescriptor(padding=((1, 0), 0, 0), layout=layout)
    expected = volume([3, 5, 7, 9, 10, 11, 12, 13], 2, 2, 2)
    check(descriptor, nhwc(CUBE), weights(volume([-1, 2], 2, 1, 1)), bias([1]), expect=expected)


@layer_test(dtypes=FLOAT_AND_8_BIT, layouts=BOTH)
def test_weights_are_depth_height_width(check, layout):
    filters = weights(volume([1, 0, 0, -1, 2, 0, 1, 0], 2, 2, 2))
    check(Convolution3dDescriptor(layout=layout), nhwc(CUBE), filters, expect=volume(14, 1, 1, 1))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, geometry=GEOMETRIES)
def test_convolution_geometries(check, geometry):
    size, options = geometry
    filters = weights(seeded(17, *size, 3))
    check(Convolution3dDescriptor(**options), seeded(2, 4, 3, 5, 3), filters, bias(seeded(17)))


@layer_test(dtypes=FLOAT_AND_8_BIT, layouts=BOTH, groups=[2, 4])
def test_convolution_groups(check, layout, groups):
    descriptor = Convolution3dDescriptor(layout=layout, groups=groups, activation="relu")
    check(descriptor, nhwc(seeded(1, 3, 3, 4, 4)), weights(seeded(8, 2, 2, 2, 4 // groups)))


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_convolution_weights_that_vary(check):
    filters = weights(seeded(3, 2, 2, 2, 5), variable=True)
    check(Convolution3dDescriptor(padding="same"), seeded(1, 3, 2, 4, 5), filters, bias(seeded(3)))


@layer_test(
    dtypes=FLOAT_AND_8_BIT[:2],
    layouts=BOTH,
    example={
        "max": ("max", [6, 8]),
        "average": ("average", [3.5, 5.5]),
        "l2": ("l2", [16.5**0.5, 34.5**0.5]),
    },
)
def test_pools_depth_and_width(check, layout, example):
    descriptor = Pooling3dDescriptor(example[0], (2, 1, 2), layout=layout)
    check(descriptor, nhwc(CUBE), expect=volume(example[1], 1, 2, 1))


@layer_test(dtypes=FLOAT_AND_8_BIT, function=["max", "average", "l2"], window=WINDOWS)
def test_pooling_windows(check, function, window):
    check(Pooling3dDescriptor(function, **window), seeded(2, 4, 3, 5, 19))
