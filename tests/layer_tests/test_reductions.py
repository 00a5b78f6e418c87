import numpy as np

from armpy import ArgMinMaxDescriptor, CumulativeSumDescriptor, DataType, Quantization, ReduceDescriptor
from armpy.testing import (
    EIGHT_BIT,
    EXACT,
    FLOAT32,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    FLOATS,
    INTEGERS,
    QUANTIZED,
    layer_test,
    seeded,
    stored,
    typed,
)

NAN, INF = np.nan, np.inf
NUMBERS = FLOAT_AND_QUANTIZED + INTEGERS
WORKED = {"sum": [2, 6], "prod": [-6, -10], "max": [3, 5], "min": [-2, -1]}
AXES = {"all": None, "none": (), "first": 0, "last": -1, "apart": (0, 2), "middle": 1}


@layer_test(dtypes=NUMBERS, tolerance=EXACT, operation=list(WORKED))
def test_reduces_rows(check, operation):
    check(ReduceDescriptor(operation, 1), [[1, -2, 3], [5, -1, 2]], expect=WORKED[operation])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2] + INTEGERS[:1], operation=["sum", "max", "min"], axes=AXES)
def test_axes(check, operation, axes):
    check(
        ReduceDescriptor(operation, axes), seeded(3, 5, 19), expect=lambda x: getattr(np, operation)(x, axes)
    )


@layer_test(dtypes=FLOAT_AND_8_BIT + INTEGERS, axes={"first": 0, "last": -1, "apart": (0, 2)})
def test_products(check, axes):
    descriptor = ReduceDescriptor("prod", axes, keep_dims=True)
    check(descriptor, seeded(2, 17, 3, low=-2, high=2), expect=lambda x: x.prod(axes, keepdims=True))


@layer_test(dtypes=FLOAT32 + EIGHT_BIT[:1], operation=["sum", "max"], length=[1, 15, 16, 17, 64, 65, 257])
def test_row_lengths(check, operation, length):
    check(ReduceDescriptor(operation, -1, keep_dims=True), seeded(3, length))


@layer_test(dtypes=QUANTIZED, tolerance=EXACT, operation=["max", "min"], axis=[0, 1])
def test_extremes_that_keep_their_quantization(check, operation, axis):
    same = Quantization(0.1)
    check(ReduceDescriptor(operation, axis), typed(seeded(5, 70), quantization=same), quantization=same)


@layer_test(dtypes=[DataType.BOOL], operation=["any", "all"], axes=AXES)
def test_any_and_all(check, operation, axes):
    check(
        ReduceDescriptor(operation, axes), seeded(2, 3, 2), expect=lambda x: getattr(np, operation)(x, axes)
    )


@layer_test(dtypes=[DataType.BOOL], operation=["any", "all"], position=[0, 63, 69])
def test_one_element_decides(check, operation, position):
    row = (np.arange(70) == position) == (operation == "any")
    check(ReduceDescriptor(operation), row, expect=operation == "any")


@layer_test(dtypes=[DataType.BOOL], operation=["any", "all"])
def test_any_and_all_of_nothing(check, operation):
    check(ReduceDescriptor(operation, 1), seeded(2, 0), expect=[operation == "all"] * 2)


@layer_test(dtypes=FLOAT32 + INTEGERS, operation=list(WORKED))
def test_no_elements(check, dtype, operation):
    low, high = (-INF, INF) if dtype.is_float else dtype.limits
    identity = {"sum": 0, "prod": 1, "max": low, "min": high}[operation]
    check(ReduceDescriptor(operation, 0), seeded(0, 3), expect=[identity] * 3)


@layer_test(dtypes=EIGHT_BIT, operation=list(WORKED))
def test_no_quantized_elements(check, operation):
    check(ReduceDescriptor(operation, 0), seeded(0, 3), quantization=Quantization(0.1, 50))


@layer_test(operation=list(WORKED))
def test_scalar(check, operation):
    check(ReduceDescriptor(operation), 3, expect=3)


@layer_test(dtypes=FLOAT32, operation=list(WORKED), position=[0, 20, 36])
def test_nan_wins(check, operation, position):
    check(ReduceDescriptor(operation), np.where(np.arange(37) == position, NAN, 1), expect=NAN)


@layer_test(dtypes=INTEGERS)
def test_integer_sums_wrap(check, dtype):
    low, high = dtype.limits
    check(ReduceDescriptor("sum", 1), [[high, 1, 1], [low, low, 5]], expect=[low + 1, 5])


@layer_test(dtypes=[DataType.QSYMMS16])
def test_quantized_sum_beyond_int32(check):
    check(ReduceDescriptor("sum"), stored(np.full(70_000, 32767)), expect=70_000 * 32767)


@layer_test(dtypes=FLOATS[1:], tolerance=EXACT)
def test_narrow_floats_sum_in_float32(check):
    check(ReduceDescriptor("sum"), np.ones(4096), expect=4096)


@layer_test(
    dtypes=NUMBERS,
    example={
        "first_max": ("max", False, [1, 0]),
        "last_max": ("max", True, [3, 3]),
        "first_min": ("min", False, [0, 0]),
        "last_min": ("min", True, [2, 3]),
    },
)
def test_which_of_equal_elements(check, example):
    function, last, expected = example
    check(ArgMinMaxDescriptor(function, last=last), [[-1, 5, -1, 5], [2, 2, 2, 2]], expect=expected)


@layer_test(dtypes=FLOAT_AND_QUANTIZED + INTEGERS[1:], function=["max", "min"], axis=[0, -1])
def test_arg_axes(check, function, axis):
    check(
        ArgMinMaxDescriptor(function, axis),
        seeded(5, 2, 21),
        expect=lambda x: getattr(x, f"arg{function}")(axis),
    )


@layer_test(dtypes=FLOAT_AND_8_BIT, length=[1, 16, 17, 256, 1001])
def test_arg_lengths_into_int64(check, length):
    descriptor = ArgMinMaxDescriptor("max", keep_dims=True, dtype=DataType.INT64)
    check(descriptor, seeded(3, length), expect=lambda x: x.argmax(-1, keepdims=True))


@layer_test(dtypes=FLOATS, function=["max", "min"])
def test_arg_of_nan_and_infinity(check, function):
    rows = [[INF, NAN, -INF, NAN], [-INF] * 4, [0, INF, -INF, 1]]
    check(ArgMinMaxDescriptor(function), rows, expect=[1, 0, 1 if function == "max" else 2])


@layer_test(dtypes=INTEGERS, function=["max", "min"])
def test_arg_of_extreme_integers(check, dtype, function):
    low, high = dtype.limits
    check(ArgMinMaxDescriptor(function), [high - 1, high, low + 1, low], expect=1 if function == "max" else 3)


@layer_test(
    dtypes=NUMBERS,
    tolerance=EXACT,
    example={
        "inclusive": (False, False, [1, 3, 6, 10]),
        "exclusive": (True, False, [0, 1, 3, 6]),
        "reverse": (False, True, [10, 9, 7, 4]),
        "exclusive_reverse": (True, True, [9, 7, 4, 0]),
    },
)
def test_running_sums(check, example):
    check(CumulativeSumDescriptor(0, *example[:2]), [1, 2, 3, 4], expect=example[2])


@layer_test(dtypes=FLOAT_AND_8_BIT + INTEGERS, axis=[0, 1, -1])
def test_running_sum_axes(check, axis):
    check(CumulativeSumDescriptor(axis), seeded(3, 6, 19), expect=lambda x: x.cumsum(axis))


@layer_test(exclusive=[False, True], shape=[(1, 5), (0, 5), (4, 0), (7, 65)])
def test_running_sum_shapes(check, exclusive, shape):
    check(CumulativeSumDescriptor(0, exclusive, reverse=True), seeded(*shape))


@layer_test(tolerance=EXACT)
def test_exclusive_sum_leaves_out_infinity(check):
    check(CumulativeSumDescriptor(exclusive=True), [1, INF, 2], expect=[0, 1, INF])


@layer_test(dtypes=INTEGERS)
def test_running_sums_wrap(check, dtype):
    low, high = dtype.limits
    check(CumulativeSumDescriptor(), [high, 1, -1], expect=[high, low, high])
