import numpy as np

from armpy import (
    ComparisonDescriptor,
    DataType,
    LogicalBinaryDescriptor,
    PreluDescriptor,
    Quantization,
    SelectDescriptor,
)
from armpy.testing import (
    EIGHT_BIT,
    EXACT,
    FITTED,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    FLOATS,
    INTEGERS,
    ONE_OF_EACH_SIZE,
    QUANTIZED,
    constant,
    layer_test,
    seeded,
    stored,
    typed,
)

BOOL = [DataType.BOOL]
TRUTHS = {  # for less, equal and greater
    "equal": [0, 1, 0],
    "not_equal": [1, 0, 1],
    "less": [1, 0, 0],
    "less_equal": [1, 1, 0],
    "greater": [0, 0, 1],
    "greater_equal": [0, 1, 1],
}
BROADCASTS = {"same": ((2, 67), (2, 67)), "scalar": ((17,), ()), "both_ways": ((3, 1, 5), (2, 1, 4, 1))}


@layer_test(dtypes=FLOAT_AND_QUANTIZED + INTEGERS, operation=list(TRUTHS))
def test_compares(check, operation):
    check(ComparisonDescriptor(operation), [-3, 2, 5], [1, 2, -40], expect=TRUTHS[operation])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], operation=list(TRUTHS), shapes=BROADCASTS)
def test_comparisons_broadcast(check, operation, shapes):
    a, b = (seeded(*shape, low=-2, high=2) for shape in shapes)
    check(ComparisonDescriptor(operation), a, b, expect=getattr(np, operation))


@layer_test(dtypes=EIGHT_BIT, operation=list(TRUTHS))
def test_quantized_values_compare_as_reals(check, operation):
    a = stored([14, 14, 14], quantization=Quantization(0.5, 10))
    b = stored([9, 8, 7], quantization=Quantization(0.25, 0))
    check(ComparisonDescriptor(operation), a, b, expect=TRUTHS[operation])


@layer_test(dtypes=FLOATS[:2], operation=list(TRUTHS))
def test_nan_is_only_unequal(check, operation):
    a, b = [np.nan, 1, np.nan], [1, np.nan, np.nan]
    check(ComparisonDescriptor(operation), a, b, expect=[operation == "not_equal"] * 3)


@layer_test(dtypes=INTEGERS, operation=list(TRUTHS))
def test_large_integers_compare_exactly(check, dtype, operation):
    most = dtype.limits[1]
    check(ComparisonDescriptor(operation), [most - 2, most - 1, most], [most - 1], expect=TRUTHS[operation])


@layer_test(dtypes=BOOL, operation=list(TRUTHS))
def test_false_is_less_than_true(check, operation):
    check(ComparisonDescriptor(operation), [0, 1, 1], [1, 1, 0], expect=TRUTHS[operation])


@layer_test(
    dtypes=BOOL,
    table={"and": ("and", [0, 0, 0, 1]), "or": ("or", [0, 1, 1, 1]), "xor": ("xor", [0, 1, 1, 0])},
)
def test_truth_tables(check, table):
    check(LogicalBinaryDescriptor(table[0]), [0, 0, 1, 1], [0, 1, 0, 1], expect=table[1])


@layer_test(dtypes=BOOL, operation=["and", "or", "xor"], shapes={**BROADCASTS, "empty": ((0, 3), (3,))})
def test_logic_broadcasts(check, operation, shapes):
    a, b = (seeded(*shape) for shape in shapes)
    check(LogicalBinaryDescriptor(operation), a, b, expect=getattr(np, f"logical_{operation}"))


def mask(value):
    return typed(value, DataType.BOOL)


@layer_test(dtypes=FLOAT_AND_QUANTIZED + INTEGERS, tolerance=EXACT)
def test_selects(check):
    check(SelectDescriptor(), mask([1, 0, 0, 1]), [1, 2, 3, 4], [5, 6, 7, 8], alike=True, expect=[1, 6, 7, 4])


@layer_test(
    dtypes=(*ONE_OF_EACH_SIZE, DataType.BOOL),
    tolerance=EXACT,
    shapes={"same": [(3, 43)] * 3, "rows": [(4, 1), (4, 17), ()], "all_differ": [(5,), (2, 1, 1), (3, 1)]},
)
def test_select_broadcasts(check, shapes):
    condition, a, b = (seeded(*shape) for shape in shapes)
    check(SelectDescriptor(), mask(condition), a, b, alike=True, expect=np.where)


@layer_test(dtypes=QUANTIZED)
def test_select_rescales(check):
    a, b = seeded(70), seeded(70, low=0, high=9)
    check(SelectDescriptor(), mask(seeded(70)), a, b, quantization=FITTED, expect=np.where)


@layer_test(dtypes=FLOATS, tolerance=EXACT)
def test_the_side_not_selected_may_be_nan(check):
    check(SelectDescriptor(), mask([1, 0]), [1, np.nan], [np.inf, -np.inf], expect=[1, -np.inf])


@layer_test(dtypes=FLOAT_AND_QUANTIZED, tolerance=EXACT)
def test_prelu_scales_what_is_negative(check):
    check(PreluDescriptor(), [[-4, -4, -4], [2, 0, 3]], [0.25, 2, -1], expect=[[-1, -8, 4], [2, 0, 3]])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], alpha=[(), (19,), (3, 1, 1), (3, 2, 19)], known=[True, False])
def test_prelu_broadcasts(check, alpha, known):
    slopes = seeded(*alpha, low=-1, high=1)
    check(PreluDescriptor(), seeded(2, 3, 2, 19), constant(slopes) if known else slopes)
