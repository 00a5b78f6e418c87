import numpy as np

from armpy import ElementwiseBinaryDescriptor as Binary
from armpy.testing import (
    EXACT,
    FLOAT32,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    FLOATS,
    INTEGERS,
    constant,
    layer_test,
    seeded,
)

NAN, INF = np.nan, np.inf
OPERATIONS = ["maximum", "minimum", "floor_div", "floor_mod", "fmod", "squared_difference"]
WORKED = {
    "maximum": [7, 2, 7, -2, 6],
    "minimum": [2, -7, -2, -7, 3],
    "floor_div": [3, -4, -4, 3, 2],
    "floor_mod": [1, 1, -1, -1, 0],
    "fmod": [1, -1, 1, -1, 0],
    "squared_difference": [25, 81, 81, 25, 9],
}
BROADCASTS = {
    "same": ((3, 37), (3, 37)),
    "scalar": ((), (2, 17)),
    "both_ways": ((2, 1, 5, 1), (3, 1, 16)),
}


@layer_test(dtypes=FLOAT_AND_QUANTIZED + INTEGERS, tolerance=EXACT, operation=list(WORKED))
def test_every_pair_of_signs(check, operation):
    check(Binary(operation), [7, -7, 7, -7, 6], [2, 2, -2, -2, 3], expect=WORKED[operation])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2] + INTEGERS[:1], operation=OPERATIONS, shapes=BROADCASTS)
def test_broadcasts(check, operation, shapes):
    check(Binary(operation), seeded(*shapes[0]), seeded(*shapes[1], low=1, high=3))


@layer_test(dtypes=FLOAT_AND_QUANTIZED + INTEGERS)
def test_powers(check):
    check(Binary("pow"), [2, -2, 3, 5, 0, -1], [3, 3, 2, 0, 0, 4], expect=[8, -8, 9, 1, 1, 1])


@layer_test(dtypes=FLOAT_AND_8_BIT, shapes=BROADCASTS)
def test_fractional_powers(check, shapes):
    base, exponent = seeded(*shapes[0], low=0.5, high=3), seeded(*shapes[1], low=-2, high=2)
    check(Binary("pow"), base, exponent, expect=np.power)


@layer_test(dtypes=FLOAT32 + INTEGERS, exponent=[0, 1, 2, 3, 4, 5, 11])
def test_constant_exponent(check, exponent):
    check(Binary("pow"), seeded(19, low=-5, high=5), constant(exponent), expect=np.power)


@layer_test(dtypes=INTEGERS)
def test_negative_integer_powers_truncate(check):
    check(Binary("pow"), [1, -1, -1, 2, 0, -3], [-5, -2, -3, -1, -1, -2], expect=[1, 1, -1, 0, 0, 0])


@layer_test(dtypes=INTEGERS)
def test_integer_powers_wrap(check, dtype):
    half = -dtype.limits[0]
    pairs = [(3, 100), (2, 64), (-7, 41), (5, half - 1)]
    wrapped = [(pow(base, exponent, 2 * half) + half) % (2 * half) - half for base, exponent in pairs]
    check(Binary("pow"), *zip(*pairs, strict=True), expect=wrapped)


@layer_test()
def test_powers_at_the_edges(check):
    base, exponent = [-8, 0, -INF, NAN, 1, 0.5, -2], [0.5, -1, 3, 0, NAN, INF, -2]
    check(Binary("pow"), base, exponent, expect=[NAN, INF, -INF, 1, 1, 0, 0.25])


@layer_test(dtypes=INTEGERS, operation=["floor_div", "floor_mod", "fmod"])
def test_integer_division_by_zero_gives_zero(check, operation):
    check(Binary(operation), [5, -5, 0], [0, 0, 0], expect=[0, 0, 0])


@layer_test(dtypes=INTEGERS, operation=["floor_div", "floor_mod", "fmod"])
def test_least_integer_by_minus_one(check, dtype, operation):
    least = dtype.limits[0]
    check(Binary(operation), [least], [-1], expect=[least if operation == "floor_div" else 0])


@layer_test(tolerance=EXACT)
def test_floor_div_floors_the_exact_quotient(check):
    check(Binary("floor_div"), [1, -1, 0.3], [0.1, 0.1, 0.1], expect=[9, -10, 3])


@layer_test(
    dtypes=FLOATS,
    tolerance=EXACT,
    case={
        "maximum": ("maximum", [NAN, NAN, INF, 1, 0, INF]),
        "minimum": ("minimum", [NAN, NAN, 2, 0, 0, 3]),
        "floor_div": ("floor_div", [NAN, NAN, INF, INF, NAN, 0]),
        "floor_mod": ("floor_mod", [NAN, NAN, NAN, NAN, NAN, 3]),
        "fmod": ("fmod", [NAN, NAN, NAN, NAN, NAN, 3]),
    },
)
def test_nan_infinity_and_zero(check, case):
    check(Binary(case[0]), [NAN, 1, INF, 1, 0, 3], [1, NAN, 2, 0, 0, INF], expect=case[1])


@layer_test(dtypes=FLOAT_AND_8_BIT + INTEGERS[:1], operation=["maximum", "floor_mod", "squared_difference"])
def test_fused_activation(check, operation):
    check(Binary(operation, activation=(1.0, 2.0)), seeded(67), seeded(67, low=2, high=4))


@layer_test(operation=[*OPERATIONS, "pow"], shape=[(), (3, 0)])
def test_scalars_and_empty_tensors(check, operation, shape):
    check(Binary(operation), seeded(*shape, low=1), seeded(*shape, low=1))
