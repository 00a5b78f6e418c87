"""The shapes of fully connected. Its arithmetic is in test_weighted_sums."""

from armpy import DataType, FullyConnectedDescriptor
from armpy.testing import FLOAT_AND_8_BIT, FLOAT_AND_QUANTIZED, bias, layer_test, seeded, weights


def check_product(check, shape, outputs):
    operands = seeded(*shape), weights(seeded(outputs, shape[-1])), bias(seeded(outputs))
    check(FullyConnectedDescriptor(), *operands, expect=lambda x, w, b: x.astype(float) @ w.T + b)


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.BFLOAT16])
def test_multiplies_by_the_transposed_weights(check):
    x, w = [[1, 2, 3], [-1, 0, 2]], [[1, 0, -1], [2, 3, 4]]
    check(FullyConnectedDescriptor(), x, weights(w), bias([5, -5]), expect=[[3, 15], [2, 1]])


SIZES = [(1, 17), (3, 100), (4, 1), (8, 65), (15, 33), (16, 64), (17, 3), (24, 16), (33, 8), (64, 15),
         (65, 24), (100, 4), (1280, 101)]  # fmt: skip


@layer_test(dtypes=FLOAT_AND_8_BIT, sizes=SIZES)
def test_inputs_and_outputs_of_one_row(check, sizes):
    check_product(check, (1, sizes[0]), sizes[1])


@layer_test(dtypes=FLOAT_AND_8_BIT, rows=[2, 5, 6, 8, 13, 33])
def test_rows(check, rows):
    check_product(check, (rows, 37), 70)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, shape=[(19,), (2, 3, 19), (2, 1, 3, 2, 2, 19)])
def test_keeps_the_leading_axes(check, shape):
    check_product(check, shape, 18)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, large=True, rows=[1, 197])
def test_large(check, rows):
    check_product(check, (rows, 2048), 1001)
