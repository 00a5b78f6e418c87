import numpy as np

from armpy import DataType, MeanDescriptor
from armpy.testing import FITTED, FLOAT_AND_8_BIT, FLOAT_AND_QUANTIZED, INTEGERS, layer_test, seeded

AXES = {
    "spatial": ((2, 7, 7, 33), (1, 2)),
    "spatial_channels_first": ((2, 5, 7, 9), (2, 3)),
    "last": ((5, 67), -1),
    "first": ((9, 3, 17), 0),
    "scattered": ((2, 3, 4, 5, 2, 3), (0, 2, 5)),
    "repeated_and_negative": ((3, 4, 5), (-2, 1)),
    "all": ((3, 5, 11), None),
    "none": ((3, 5), ()),
    "of_one": ((4, 1, 6), 1),
    "scalar": ((), None),
}


@layer_test(dtypes=FLOAT_AND_8_BIT, example=AXES)
def test_axes(check, example):
    shape, axes = example
    distinct = None if axes is None else tuple({axis % len(shape) for axis in np.ravel(axes)})
    check(MeanDescriptor(axes), seeded(*shape), expect=lambda x: x.mean(distinct))


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.BFLOAT16])
def test_keeps_dimensions_and_rescales(check):
    descriptor = MeanDescriptor((1, 2), keep_dims=True)
    check(
        descriptor, seeded(3, 3, 5, 70), expect=lambda x: x.mean((1, 2), keepdims=True), quantization=FITTED
    )


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_a_sum_that_would_overflow_the_type(check):
    check(MeanDescriptor(1), seeded(2, 70_000, low=30, high=40), expect=lambda x: x.mean(1, np.float64))


@layer_test(dtypes=INTEGERS)
def test_integers_truncate(check):
    x = [[1, 2], [-1, -2], [2**31 - 1, 2**31 - 3]]
    check(MeanDescriptor(1), x, expect=[1, -1, 2**31 - 2])


@layer_test()
def test_non_finite_values(check):
    x = [[1, np.nan], [np.inf, 1], [np.inf, -np.inf], [1, 3]]
    check(MeanDescriptor(1), x, expect=[np.nan, np.inf, np.nan, 2])


@layer_test(dtypes=FLOAT_AND_8_BIT, large=True)
def test_large(check):
    check(MeanDescriptor((1, 2)), seeded(2, 112, 113, 72))
