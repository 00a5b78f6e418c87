"""Reshape, squeeze and transpose."""

import numpy as np

from armpy import DataType, Quantization, ReshapeDescriptor, SqueezeDescriptor, TransposeDescriptor
from armpy.testing import ALL_TYPES, EXACT, ONE_OF_EACH_SIZE, layer_test, seeded, typed

FLOAT_AND_UINT8 = [DataType.FLOAT32, DataType.QASYMMU8]


@layer_test(dtypes=ALL_TYPES, tolerance=EXACT)
def test_reshape_keeps_the_order(check):
    check(ReshapeDescriptor((5, -1)), seeded(2, 3, 5), expect=lambda x: x.reshape(5, 6))


@layer_test(tolerance=EXACT, shapes=[((1, 1), ()), ((), (1, 1)), ((4, 3), (4, 3)), ((0, 3), (3, 0))])
def test_degenerate_reshapes(check, shapes):
    check(ReshapeDescriptor(shapes[1]), seeded(*shapes[0]), expect=lambda x: x.reshape(shapes[1]))


@layer_test(dtypes=FLOAT_AND_UINT8, tolerance=EXACT, axes=[None, 0, (-1, 2), ()])
def test_squeeze(check, axes):
    check(SqueezeDescriptor(axes), seeded(1, 3, 1, 5, 1), expect=lambda x: x.squeeze(axes))


@layer_test(dtypes=ALL_TYPES, tolerance=EXACT)
def test_transposes_a_matrix(check):
    check(TransposeDescriptor((1, 0)), seeded(19, 35), expect=np.transpose)


PERMUTATIONS = {
    "to_channels_first": ((2, 5, 7, 3), (0, 3, 1, 2)),
    "to_channels_last": ((1, 33, 4, 17), (0, 2, 3, 1)),
    "last_axis_stays": ((2, 5, 3, 18), (0, 2, 1, 3)),
    "whole_tiles": ((32, 64), (-1, -2)),
    "rank6": ((2, 3, 2, 4, 1, 5), (5, 2, 0, 4, 3, 1)),
    "identity": ((3, 4), (0, 1)),
}


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, example=PERMUTATIONS)
def test_permutations(check, example):
    shape, permutation = example
    check(TransposeDescriptor(permutation), seeded(*shape), expect=lambda x: x.transpose(permutation))


@layer_test(dtypes=[DataType.QSYMMS8], tolerance=EXACT)
def test_transpose_moves_the_axis_of_the_scales(check):
    x = typed(seeded(3, 4), quantization=Quantization([0.5, 1, 2], axis=0))
    check(TransposeDescriptor((1, 0)), x, expect=np.transpose)


@layer_test(dtypes=[DataType.FLOAT32, DataType.FLOAT16], tolerance=EXACT)
def test_transpose_keeps_non_finite_and_subnormal_values(check):
    check(TransposeDescriptor((1, 0)), [[np.nan, np.inf, 1e-7], [-np.inf, 1e-40, 0]], expect=np.transpose)


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, large=True)
def test_large_transpose(check):
    check(TransposeDescriptor((0, 3, 1, 2)), seeded(2, 57, 56, 130))
