import numpy as np

from armpy import (
    BatchToSpaceNdDescriptor,
    ChannelShuffleDescriptor,
    SpaceToBatchNdDescriptor,
    SpaceToDepthDescriptor,
)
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

IMAGE = np.arange(1, 9).reshape(1, 2, 4, 1)
BATCH = np.reshape([1, 3, 2, 4, 5, 7, 6, 8], (4, 1, 2, 1))
BLOCKS = {  # the shape in space, the block and the margins
    "square": ((2, 4, 6, 17), (2, 2), None),
    "margins": ((2, 3, 4, 5), (2, 3), ((0, 1), (3, 2))),
    "rank_3": ((2, 7, 16), (4,), ((1, 0),)),
    "three_axes": ((1, 2, 3, 3, 2), (2, 3, 2), ((0, 0), (0, 0), (1, 0))),
    "height_only": ((2, 4, 3, 3), (2,), None),
}


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH, tolerance=EXACT)
def test_moves_space_into_channels(check, layout):
    check(SpaceToDepthDescriptor(2, layout), nhwc(IMAGE), expect=nhwc([[[[1, 2, 5, 6], [3, 4, 7, 8]]]]))


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], layouts=BOTH, tolerance=EXACT, block=[1, 2, 3])
def test_space_to_depth_blocks(check, layout, block):
    check(SpaceToDepthDescriptor(block, layout), nhwc(seeded(2, 6, 12, 7)))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH, tolerance=EXACT)
def test_moves_space_into_the_batch(check, layout):
    check(SpaceToBatchNdDescriptor((2, 2), layout=layout), nhwc(IMAGE), expect=nhwc(BATCH))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH, tolerance=EXACT)
def test_moves_the_batch_into_space(check, layout):
    check(BatchToSpaceNdDescriptor((2, 2), layout=layout), nhwc(BATCH), expect=nhwc(IMAGE))


@layer_test(dtypes=FLOAT_AND_QUANTIZED, tolerance=EXACT)
def test_pads_with_real_zeros_and_keeps_samples_together(check):
    expected = [[0, 2], [0, 5], [1, 3], [4, 6]]
    check(SpaceToBatchNdDescriptor((2,), ((1, 0),)), [[1, 2, 3], [4, 5, 6]], expect=expected)


@layer_test(dtypes=FLOAT_AND_8_BIT, tolerance=EXACT)
def test_crops(check):
    batch = [[9, 2], [9, 5], [1, 3], [4, 6]]
    check(BatchToSpaceNdDescriptor((2,), ((1, 0),)), batch, expect=[[1, 2, 3], [4, 5, 6]])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], layouts=BOTH, tolerance=EXACT, blocks=BLOCKS)
def test_space_to_batch_shapes(check, layout, blocks):
    shape, block, margins = blocks
    check(SpaceToBatchNdDescriptor(block, margins, layout), nhwc(seeded(*shape)))


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], layouts=BOTH, tolerance=EXACT, blocks=BLOCKS)
def test_batch_to_space_shapes(check, layout, blocks):
    shape, block, margins = blocks
    check(
        BatchToSpaceNdDescriptor(block, margins, layout),
        nhwc(seeded(shape[0] * int(np.prod(block)), *shape[1:])),
    )


@layer_test(
    descriptor={
        "space_to_depth": SpaceToDepthDescriptor(2),
        "space_to_batch": SpaceToBatchNdDescriptor((2, 2), ((1, 1), (0, 0))),
        "batch_to_space": BatchToSpaceNdDescriptor((2, 2)),
        "channel_shuffle": ChannelShuffleDescriptor(2),
    },
    shape=[(0, 2, 2, 4), (4, 0, 2, 4)],
)
def test_empty_tensors(check, descriptor, shape):
    check(descriptor, seeded(*shape))


@layer_test(dtypes=ALL_TYPES[:-1], tolerance=EXACT)
def test_shuffles_channels(check):
    check(ChannelShuffleDescriptor(2), [[0, 1, 2, 3, 4, 5]], expect=[[0, 3, 1, 4, 2, 5]])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], tolerance=EXACT, groups=[1, 3, 4], axis=[1, -1])
def test_shuffle_groups_and_axes(check, groups, axis):
    check(ChannelShuffleDescriptor(groups, axis), seeded(2, 12, 3, 72))
