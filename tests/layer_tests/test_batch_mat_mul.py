import numpy as np

from armpy import (
    BatchMatMulDescriptor,
    Convolution2dDescriptor,
    DataType,
    FullyConnectedDescriptor,
    Quantization,
)
from armpy.testing import (
    EIGHT_BIT,
    FLOAT32,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    INTEGERS,
    QUANTIZED,
    bias,
    constant,
    layer_test,
    seeded,
    stored,
    typed,
    weights,
)

A, B, PRODUCT = np.array([[1, 2, 3], [4, 5, 6]]), np.array([[1, 0], [-1, 2], [2, -3]]), [[5, -5], [11, -8]]
SIDES = {"variable": lambda x: x, "constant": constant}
BATCHES = {
    "shared": ((3,), (3,)),
    "left_only": ((2, 3), ()),
    "right_only": ((), (3,)),
    "both_ways": ((2, 1), (1, 3)),
}
SIZES = {
    "dot": (1, 67, 1),
    "outer": (7, 1, 9),
    "row": (1, 20, 65),
    "tiles": (13, 33, 17),
    "whole": (8, 16, 64),
}


@layer_test(dtypes=FLOAT_AND_QUANTIZED + INTEGERS, transpose_a=[False, True], transpose_b=[False, True])
def test_multiplies(check, transpose_a, transpose_b):
    a, b = A.T if transpose_a else A, B.T if transpose_b else B
    check(BatchMatMulDescriptor(transpose_a, transpose_b), a, b, expect=PRODUCT)


@layer_test(dtypes=FLOAT32 + QUANTIZED[1:], side=SIDES, sizes=SIZES)
def test_sizes(check, side, sizes):
    rows, depth, columns = sizes
    check(BatchMatMulDescriptor(), seeded(2, rows, depth), side(seeded(depth, columns)), expect=np.matmul)


@layer_test(dtypes=FLOAT_AND_8_BIT + INTEGERS[:1], side=SIDES, batches=BATCHES)
def test_batches_broadcast(check, side, batches):
    check(
        BatchMatMulDescriptor(), seeded(*batches[0], 5, 7), side(seeded(*batches[1], 7, 3)), expect=np.matmul
    )


@layer_test(dtypes=FLOAT_AND_8_BIT, side=SIDES, batch=[(), (2,)])
def test_transposed_batches(check, side, batch):
    a, b = seeded(2, 9, 5), side(seeded(*batch, 18, 9))
    check(BatchMatMulDescriptor(True, True), a, b, expect=lambda a, b: a.mT @ b.mT)


@layer_test(dtypes=FLOAT_AND_8_BIT)
def test_constant_on_the_left(check):
    check(BatchMatMulDescriptor(), constant(seeded(6, 11)), seeded(2, 11, 19), expect=np.matmul)


@layer_test(dtypes=QUANTIZED, side=SIDES, transpose_b=[False, True])
def test_a_scale_for_each_column(check, side, transpose_b):
    scales = Quantization(np.linspace(0.01, 0.03, 5), axis=0 if transpose_b else 1)
    b = typed(seeded(5, 5), DataType.QSYMMS8, scales)
    descriptor = BatchMatMulDescriptor(transpose_b=transpose_b)
    check(descriptor, seeded(2, 4, 5), side(b), expect=lambda a, b: a @ (b.T if transpose_b else b))


@layer_test(dtypes=QUANTIZED, side=SIDES)
def test_raw_sums(check, dtype, side):
    zero = 0 if dtype.is_symmetric else 9
    a = stored(A + zero, quantization=Quantization(0.3, zero))
    b = stored(B + 5, DataType.QASYMMU8, Quantization(0.7, 5))
    check(BatchMatMulDescriptor(raw_sums=True), a, side(b), expect=PRODUCT)


@layer_test(dtypes=QUANTIZED, side=SIDES)
def test_long_raw_sums_are_exact(check, side):
    check(BatchMatMulDescriptor(raw_sums=True), seeded(3, 1100), side(seeded(1100, 5)))


@layer_test(dtypes=QUANTIZED, variable=[False, True])
def test_raw_sums_of_fully_connected(check, variable):
    filters = weights(seeded(17, 35), variable=variable)
    check(FullyConnectedDescriptor(raw_sums=True), seeded(3, 35), filters, bias(seeded(17)))


@layer_test(dtypes=QUANTIZED)
def test_raw_sums_of_convolution(check):
    descriptor = Convolution2dDescriptor(padding="same", raw_sums=True)
    check(descriptor, seeded(1, 4, 5, 3), weights(seeded(7, 3, 3, 3)))


@layer_test(dtypes=EIGHT_BIT, side=SIDES)
def test_sums_beyond_int32(check, dtype, side):
    low, high = dtype.limits
    a, b = (
        stored(np.full(shape, high), quantization=Quantization(1, low))
        for shape in ((1, 40_000), (40_000, 1))
    )
    check(BatchMatMulDescriptor(), a, side(b), expect=[[255 * 255 * 40_000]])


@layer_test(dtypes=INTEGERS)
def test_integers_wrap(check, dtype):
    low, high = dtype.limits
    check(BatchMatMulDescriptor(), [[high, 1]], [[1], [1]], expect=[[low]])


@layer_test(dtypes=FLOAT_AND_8_BIT + INTEGERS[:1], sizes={"no_rows": (0, 3, 2), "no_depth": (2, 0, 3)})
def test_empty_matrices(check, sizes):
    check(BatchMatMulDescriptor(), seeded(*sizes[:2]), seeded(*sizes[1:]), expect=np.matmul)


@layer_test(dtypes=FLOAT32, side=SIDES)
def test_nan_and_infinity_stay_in_their_rows(check, side):
    a = [[np.nan, 1], [np.inf, 1], [1, 1]]
    check(BatchMatMulDescriptor(), a, side([[1, 0], [1, 1]]), expect=[[np.nan] * 2, [np.inf, np.nan], [2, 1]])
