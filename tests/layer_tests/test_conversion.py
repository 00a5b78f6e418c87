"""Quantize, dequantize, cast and reinterpret."""

import numpy as np
import pytest

from armpy import (
    CastDescriptor,
    DataType,
    DequantizeDescriptor,
    GraphError,
    Quantization,
    QuantizeDescriptor,
    ReinterpretDescriptor,
)
from armpy.testing import (
    ALL_TYPES,
    EIGHT_BIT,
    EXACT,
    FLOATS,
    QUANTIZED,
    Tolerance,
    layer_test,
    seeded,
    stored,
    typed,
)

U8, S8, S16, U16 = DataType.QASYMMU8, DataType.QASYMMS8, DataType.QSYMMS16, DataType.QASYMMU16
SHAPES = {"3d": (3, 5, 19), "4d": (2, 3, 4, 33)}
LARGE_SHAPES = {"3d": (33, 129, 65), "4d": (3, 57, 56, 31)}
HALVES = Quantization(0.5, 10)


def conversion_tests(source, table):
    """A small and a large test of the rows of `table`: (input quantization, type, output quantization)."""

    def test(check, row, shape):
        before, dtype, after = row
        x = typed(seeded(*shape), quantization=before) if before else seeded(*shape, low=-80, high=140)
        check(QuantizeDescriptor(dtype, after), x, expect=lambda real: real)

    rows = {f"to_{row[1]}": row for row in table}
    small = layer_test(dtypes=[source], row=rows, shape=SHAPES)
    return small(test), layer_test(dtypes=[source], large=True, row=rows, shape=LARGE_SHAPES)(test)


test_worked_float32, test_large_float32 = conversion_tests(
    DataType.FLOAT32, [(None, U8, HALVES), (None, S8, HALVES), (None, U16, HALVES)]
)
test_worked_float16, test_large_float16 = conversion_tests(DataType.FLOAT16, [(None, U8, HALVES)])
test_worked_qasymmu8, test_large_qasymmu8 = conversion_tests(
    U8,
    [
        (Quantization(2, 15), U8, HALVES),
        (Quantization(1, 15), S8, Quantization(1, 10)),
        (Quantization(4, 23), U16, Quantization(1, 10)),
    ],
)
test_worked_qasymms8, test_large_qasymms8 = conversion_tests(
    S8, [(Quantization(2, 5), S8, Quantization(1, 10)), (Quantization(1, 30), U8, Quantization(2, 10))]
)


@layer_test(
    refusal={
        "float_output": (QuantizeDescriptor(DataType.FLOAT32), "must have a quantized type"),
        "no_quantization": (QuantizeDescriptor(U16), "needs a quantization"),
    }
)
def test_worked_refusals(check, refusal):
    with pytest.raises(GraphError, match=refusal[1]):
        check(refusal[0], seeded(2, 3, 4))


@layer_test(dtypes=FLOATS, tolerance=EXACT, ties={"away": ("away", 1), "even": ("even", 0)})
def test_quantize_rounds_ties(check, ties):
    rule, away = ties
    x = [-2.5, -1.5, -0.5, 0.25, 0.5, 0.75, 1.5, 2.5]
    expected = [-2 - away, -2, -away, 0, away, 1, 2, 2 + away]
    check(QuantizeDescriptor(S8, Quantization(1, 3), rule), x, expect=expected)


@layer_test(tolerance=EXACT, target=[U8, S8, DataType.QSYMMS8, S16, U16, DataType.INT32])
def test_quantize_saturates_and_sends_nan_to_the_zero_point(check, target):
    (low, high), zero = target.limits, 0 if target.is_symmetric else 10
    x = [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, 0]
    expected = stored([zero, high, low, high, low, high, zero])
    check(QuantizeDescriptor(target, Quantization(0.5, zero)), x, expect=expected)


@layer_test(dtypes=[*QUANTIZED, U16], target=[S8, S16])
def test_requantize(check, target):
    quantization = Quantization(7 / 2 ** (8 * target.dtype.itemsize), 0 if target.is_symmetric else -9)
    check(QuantizeDescriptor(target, quantization), seeded(7, 75), expect=lambda real: real)


@layer_test(axis=[0, 1, 2])
def test_quantize_per_axis(check, axis):
    shape = 3, 5, 18
    quantization = Quantization(np.linspace(0.02, 0.1, shape[axis]), axis=axis)
    check(QuantizeDescriptor(DataType.QSYMMS8, quantization), seeded(*shape), expect=lambda real: real)


@layer_test(dtypes=[*QUANTIZED, DataType.QSYMMS8, U16], target=FLOATS[:2])
def test_dequantize(check, target):
    check(DequantizeDescriptor(target), seeded(3, 67), expect=lambda real: real)


@layer_test(dtypes=[DataType.INT32])
def test_dequantize_int32(check):
    x = stored([-(2**31), -3, 2**31 - 1], DataType.INT32, Quantization(0.25, 5))
    check(DequantizeDescriptor(), x, expect=[-(2**29), -2, 2**29])


@layer_test(dtypes=EIGHT_BIT, axis=[0, 1])
def test_dequantize_per_axis(check, axis):
    x = stored([[3, 5], [7, 1]], quantization=Quantization([0.5, 2], 3, axis))
    check(DequantizeDescriptor(), x, expect=[[0, 4], [2, -4]] if axis else [[0, 1], [8, -4]])


@layer_test(tolerance=Tolerance(0), target=ALL_TYPES)
def test_cast_from_float32(check, target):
    special = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**63, 65_520, -0.0]
    check(CastDescriptor(target), [*special, *np.linspace(-300.7, 300.7, 57)])


@layer_test(dtypes=ALL_TYPES, tolerance=EXACT, target=[DataType.FLOAT32, DataType.INT32])
def test_cast_ignores_scales(check, target):
    check(CastDescriptor(target), seeded(3, 23))


CASTS = {
    "floats_truncate": (DataType.FLOAT32, [-1.9, -0.9, 0.9, 1.9], DataType.INT64, [-1, 0, 0, 1]),
    "floats_saturate": (DataType.FLOAT16, [-1, 300, np.nan], U8, [0, 255, 0]),
    "integers_wrap": (DataType.INT32, [127, 128, -129, 513], S8, [127, -128, 127, 1]),
    "int64_wraps": (DataType.INT64, [2**32 + 5, 2**31], DataType.INT32, [5, -(2**31)]),
    "sign_extends": (S8, [-128, -1, 127], DataType.INT64, [-128, -1, 127]),
    "zero_extends": (U8, [128, 255], S16, [128, 255]),
    "any_bit_is_true": (DataType.INT64, [0, 256, 2**32, -1], DataType.BOOL, [0, 1, 1, 1]),
    "fractions_are_true": (DataType.FLOAT32, [-0.0, 0.25, np.nan], DataType.BOOL, [0, 1, 1]),
    "bfloat16_rounds_to_even": (DataType.FLOAT32, [257, 259, 258.5], DataType.BFLOAT16, [256, 260, 258]),
    "float16_rounds_to_even": (DataType.FLOAT32, [2049, 2051, 1e5], DataType.FLOAT16, [2048, 2052, np.inf]),
}


@layer_test(tolerance=EXACT, example=CASTS)
def test_cast_rules(check, example):
    source, values, target, expected = example
    check(CastDescriptor(target), stored(values, source), expect=stored(expected))


@layer_test(dtypes=[*QUANTIZED, DataType.INT32], tolerance=EXACT)
def test_reinterpret_keeps_stored_values(check, dtype):
    values = stored([[0, 1, 2], [100, 127, 5]])
    check(ReinterpretDescriptor(dtype, Quantization(0.3)), values, expect=values)
