import numpy as np

from armpy import DataType, PadDescriptor
from armpy.testing import ALL_TYPES, EXACT, FLOAT_AND_8_BIT, FLOAT_AND_QUANTIZED, layer_test, seeded

FLOAT_AND_INT8 = [DataType.FLOAT32, DataType.QASYMMS8]


@layer_test(dtypes=ALL_TYPES, tolerance=EXACT)
def test_pads_with_real_zeros(check):
    widths = (1, 0), (2, 3), (0, 1)
    check(PadDescriptor(widths), seeded(2, 3, 17), expect=lambda x: np.pad(x, widths))


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.INT32], tolerance=EXACT)
def test_pads_with_a_value(check):
    check(PadDescriptor([(0, 1), (1, 0)], -3), [[4, -5]], expect=[[-3, 4, -5], [-3, -3, -3]])


@layer_test(dtypes=FLOAT_AND_INT8, tolerance=EXACT)
def test_pads_with_minus_infinity(check):
    check(PadDescriptor([(1, 2)], -np.inf), [1, 2], expect=[-np.inf, 1, 2, -np.inf, -np.inf])


WIDTHS = {
    "spatial": ((1, 5, 7, 19), [(0, 0), (1, 2), (3, 1), (0, 0)]),
    "channels": ((2, 3, 3, 24), [(0, 0), (0, 0), (0, 0), (5, 8)]),
    "rank6": ((2, 2, 3, 2, 2, 3), [(1, 0), (0, 1), (2, 2), (0, 0), (1, 1), (0, 2)]),
}


@layer_test(
    dtypes=FLOAT_AND_INT8, tolerance=EXACT, mode=["constant", "reflect", "symmetric", "edge"], example=WIDTHS
)
def test_modes(check, mode, example):
    shape, widths = example
    check(PadDescriptor(widths, mode=mode), seeded(*shape), expect=lambda x: np.pad(x, widths, mode))


@layer_test(
    tolerance=EXACT, widest={"reflect": ("reflect", 2), "symmetric": ("symmetric", 3), "edge": ("edge", 40)}
)
def test_widest_padding(check, widest):
    mode, width = widest
    check(PadDescriptor([(width, width)], mode=mode), [1, 2, 3], expect=lambda x: np.pad(x, width, mode))


@layer_test(tolerance=EXACT, example={"nothing": ((3, 2), 0), "scalar": ((), 0), "empty": ((0, 2), 1)})
def test_degenerate(check, example):
    shape, width = example
    check(PadDescriptor([(width, width)] * len(shape), 7), seeded(*shape))


@layer_test(dtypes=FLOAT_AND_8_BIT, tolerance=EXACT, large=True)
def test_large(check):
    check(PadDescriptor([(0, 0), (3, 3), (3, 3), (0, 0)]), seeded(2, 224, 224, 3))
