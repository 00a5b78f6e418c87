import numpy as np

from armpy import DataType, SoftmaxDescriptor
from armpy.testing import FITTED, FLOAT_AND_8_BIT, FLOAT_AND_QUANTIZED, layer_test, seeded


def check_softmax(check, x, axis=-1, beta=1.0, **arguments):
    def softmax(logits):
        powers = np.exp(beta * logits.astype(np.float64))
        return powers / powers.sum(axis, keepdims=True)

    check(SoftmaxDescriptor(axis, beta), x, expect=softmax, **arguments)


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.BFLOAT16])
def test_known_values(check):
    expected = [[0.0900306, 0.2447285, 0.6652410], [1 / 3] * 3]
    check(SoftmaxDescriptor(), [[1, 2, 3], [-4, -4, -4]], expect=expected)


@layer_test(dtypes=FLOAT_AND_8_BIT, length=[1, 2, 16, 17, 1001])
def test_lengths(check, length):
    check_softmax(check, seeded(5, length, low=-10, high=10))


@layer_test(dtypes=FLOAT_AND_8_BIT, axis=[0, 1, -2])
def test_axes(check, axis):
    check_softmax(check, seeded(3, 4, 5, 17), axis)


@layer_test(dtypes=[DataType.FLOAT32, DataType.QASYMMS8], beta=[0.1, 8.0, 0.0, -2.0])
def test_beta(check, beta):
    check_softmax(check, seeded(9, 12), beta=beta)


@layer_test(dtypes=[DataType.QASYMMU8, DataType.QSYMMS16])
def test_another_output_quantization(check):
    check_softmax(check, seeded(20, 30), quantization=FITTED)


@layer_test()
def test_large_logits_do_not_overflow(check):
    x = [[1000, 1000, 0], [-1000, -1000, -2000], [0, -np.inf, 0], [1e30, -1e30, 0], [1, np.nan, 2]]
    check(
        SoftmaxDescriptor(), x, expect=[[0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [1, 0, 0], [np.nan] * 3]
    )


@layer_test(dtypes=FLOAT_AND_8_BIT, large=True)
def test_large(check):
    check_softmax(check, seeded(12, 197, 197))
