from armpy import BatchNormalizationDescriptor, DataType
from armpy.testing import BOTH, FLOAT_AND_QUANTIZED, constant, layer_test, nhwc, seeded


def parameters(channels):
    return seeded(channels), seeded(channels, low=0.5, high=3), seeded(channels), seeded(channels)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH)
def test_scales_and_shifts_each_channel(check, layout):
    mean, variance, gamma, beta = map(constant, [[1, -2], [3, 15], [4, -2], [0.5, 1]])
    x, y = nhwc([[[[1, 2], [3, -6], [-1, 6]]]]), nhwc([[[[0.5, -1], [4.5, 3], [-3.5, -3]]]])
    check(BatchNormalizationDescriptor(1.0, layout), x, mean, variance, gamma, beta, expect=y)


@layer_test(
    dtypes=[DataType.FLOAT32, DataType.QASYMMS8], layouts=BOTH, shape=[(5, 17), (2, 9, 3), (2, 3, 5, 33)]
)
def test_ranks(check, layout, shape):
    check(
        BatchNormalizationDescriptor(layout=layout),
        nhwc(seeded(*shape)),
        *map(constant, parameters(shape[-1])),
    )


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_parameters_that_change_between_runs(check):
    check(BatchNormalizationDescriptor(1e-3), seeded(2, 3, 4, 18), *parameters(18))
