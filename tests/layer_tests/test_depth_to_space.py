import numpy as np

from armpy import DepthToSpaceDescriptor
from armpy.testing import (
    ALL_TYPES,
    BOTH,
    EXACT,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    layer_test,
    nhwc,
    seeded,
)

BLOCKS = [1, 2, 5, 6, 3, 4, 7, 8, 9, 10, 13, 14, 11, 12, 15, 16]
WORKED = {
    "one_pixel": ((1, 1, 1, 8), (1, 2, 2, 2), range(1, 9)),
    "batch_of_pixels": ((2, 1, 1, 4), (2, 2, 2, 1), range(1, 9)),
    "four_pixels": ((1, 2, 2, 4), (1, 4, 4, 1), BLOCKS),
    "batch_of_four_pixels": ((2, 2, 2, 4), (2, 4, 4, 1), BLOCKS + [value + 16 for value in BLOCKS]),
}


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH, tolerance=EXACT, example=WORKED)
def test_moves_channel_blocks_into_space(check, layout, example):
    input_shape, output_shape, values = example
    counting = np.arange(1, len(values) + 1).reshape(input_shape)
    check(DepthToSpaceDescriptor(2, layout), nhwc(counting), expect=nhwc(np.reshape(values, output_shape)))


@layer_test(dtypes=FLOAT_AND_8_BIT, layouts=BOTH, tolerance=EXACT, block=[1, 3])
def test_other_blocks_on_odd_sizes(check, layout, block):
    check(DepthToSpaceDescriptor(block, layout), nhwc(seeded(2, 3, 5, 17 * block**2)))


@layer_test(dtypes=ALL_TYPES, tolerance=EXACT)
def test_every_type(check):
    def rearranged(x):
        return x.reshape(1, 3, 2, 2, 2, 3).swapaxes(2, 3).reshape(1, 6, 4, 3)

    check(DepthToSpaceDescriptor(2), seeded(1, 3, 2, 12), expect=rearranged)


@layer_test(dtypes=FLOAT_AND_8_BIT, layouts=BOTH, tolerance=EXACT, large=True)
def test_large(check, layout):
    check(DepthToSpaceDescriptor(4, layout), nhwc(seeded(1, 90, 160, 48)))
