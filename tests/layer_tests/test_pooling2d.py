import numpy as np

from armpy import DataType, Pooling2dDescriptor, Quantization
from armpy.testing import (
    BOTH,
    EXACT,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    layer_test,
    nhwc,
    seeded,
    stored,
)

FLOAT_AND_INT8 = [DataType.FLOAT32, DataType.QASYMMS8]


def plane(rows):
    return nhwc(np.asarray(rows)[np.newaxis, :, :, np.newaxis])


WORKED = {
    "2x2": ([[2, 3], [5, 2]], [[5]]),
    "4x4": ([[1, 2, 2, 3], [5, 6, 7, 8], [3, 2, 1, 0], [1, 2, 3, 4]], [[6, 8], [3, 4]]),
}


@layer_test(dtypes=[DataType.FLOAT32, DataType.QASYMMU8], layouts=BOTH, tolerance=EXACT, example=WORKED)
def test_worked_maximum(check, layout, example):
    x, y = (stored(plane(rows), quantization=Quantization(1)) for rows in example)
    check(Pooling2dDescriptor("max", 2, 2, layout=layout), x, expect=y)


@layer_test(dtypes=FLOAT_AND_8_BIT, tolerance=EXACT)
def test_padding_never_wins_a_maximum(check):
    x = plane([[-4, -3], [-2, -5]])
    check(Pooling2dDescriptor("max", 2, 1, "same"), x, expect=plane([[-2, -3], [-2, -5]]))


@layer_test(dtypes=FLOAT_AND_8_BIT, count_padding=[False, True])
def test_average_divides_by_what_it_counts(check, count_padding):
    descriptor = Pooling2dDescriptor("average", 2, 1, "same", count_padding=count_padding)
    expected = [[10, 6], [7, 4]] if count_padding else [[10, 12], [14, 16]]
    check(descriptor, plane([[4, 8], [12, 16]]), expect=plane(expected))


@layer_test(dtypes=FLOAT_AND_8_BIT)
def test_l2_is_the_root_mean_square(check):
    check(Pooling2dDescriptor("l2", (1, 2)), plane([[1, -7], [-2, 2]]), expect=plane([[5], [2]]))


WINDOWS = {
    "2x2_leftover": {"size": 2},
    "3x3_stride1_same": {"size": 3, "stride": 1, "padding": "same"},
    "3x3_stride2_same": {"size": 3, "stride": 2, "padding": "same"},
    "1x1_stride2": {"size": 1, "stride": 2},
    "5x2_stride1x3": {"size": (5, 2), "stride": (1, 3)},
    "lopsided": {"size": (3, 4), "stride": 2, "padding": ((2, 0), (1, 3))},
    "lopsided_counted": {"size": (3, 4), "stride": 2, "padding": ((2, 0), (1, 3)), "count_padding": True},
    "wider_than_the_input": {"size": 13, "stride": 4, "padding": "same"},
    "global": {"size": (9, 12)},
}


@layer_test(dtypes=FLOAT_AND_INT8, function=["max", "average"], window=WINDOWS)
def test_windows(check, function, window):
    exact = EXACT if function == "max" else None
    check(Pooling2dDescriptor(function, **window), seeded(2, 9, 12, 19), tolerance=exact)


@layer_test(dtypes=[DataType.FLOAT32, DataType.QASYMMU8], function=["max", "average"], channels=[1, 16, 65])
def test_channels(check, function, channels):
    check(Pooling2dDescriptor(function, 3, 2, "same"), seeded(1, 7, 18, channels))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH, function=["max", "average", "l2"])
def test_every_option_at_once(check, layout, function):
    descriptor = Pooling2dDescriptor(function, (3, 2), (1, 2), (1, (0, 1)), layout, activation=(-0.5, 2))
    check(descriptor, nhwc(seeded(2, 5, 7, 6)))


@layer_test(dtypes=[DataType.QASYMMU8, DataType.QASYMMU16])
def test_average_of_many_large_values(check):
    check(Pooling2dDescriptor("average", (33, 33)), seeded(1, 33, 33, 5, low=3, high=4))


@layer_test(function=["max", "average"])
def test_non_finite_values(check, function):
    x = plane([[1, np.nan, np.nan, 1, np.inf, 2, -np.inf, -np.inf]])
    check(Pooling2dDescriptor(function, (1, 2)), x, expect=plane([[np.nan, np.nan, np.inf, -np.inf]]))


@layer_test(dtypes=FLOAT_AND_8_BIT, large=True, function=["max", "average"])
def test_large(check, function):
    check(Pooling2dDescriptor(function, 3, 2, "same"), seeded(1, 112, 113, 64))
