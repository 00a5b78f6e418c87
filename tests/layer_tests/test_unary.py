import numpy as np

from armpy import DataType, FakeQuantizationDescriptor, Quantization
from armpy import ElementwiseUnaryDescriptor as Unary
from armpy.testing import EIGHT_BIT, EXACT, FLOAT_AND_8_BIT, FLOATS, INTEGERS, QUANTIZED, layer_test, seeded

NAN, INF = np.nan, np.inf
WORKED = {
    "abs": ([-2, 0, 1.5], [2, 0, 1.5]),
    "neg": ([-2, 0, 1.5], [2, 0, -1.5]),
    "sign": ([-2, 0, 0.25], [-1, 0, 1]),
    "square": ([-2, 0, 1.5], [4, 0, 2.25]),
    "sqrt": ([0, 0.25, 9], [0, 0.5, 3]),
    "rsqrt": ([0.25, 1, 4], [2, 1, 0.5]),
    "reciprocal": ([-2, 0.25, 1], [-0.5, 4, 1]),
    "exp": ([-1, 0, 2], [0.36787944, 1, 7.3890561]),
    "log": ([0.5, 1, 8], [-0.69314718, 0, 2.0794415]),
    "sin": ([-1, 0, 4], [-0.84147098, 0, -0.7568025]),
    "cos": ([-1, 0, 4], [0.54030231, 1, -0.65364362]),
    "erf": ([-1, 0, 0.5], [-0.84270079, 0, 0.52049988]),
    "floor": ([-1.5, -1, 0.75, 2], [-2, -1, 0, 2]),
    "ceil": ([-1.5, -1, 0.25, 2], [-1, -1, 1, 2]),
    "round": ([-2.5, -1.5, 0.5, 1.5, 1.75], [-2, -2, 0, 2, 2]),
}
AT_THE_EDGES = {  # of NaN, -infinity, infinity and 0
    "abs": [NAN, INF, INF, 0],
    "sign": [NAN, -1, 1, 0],
    "sqrt": [NAN, NAN, INF, 0],
    "rsqrt": [NAN, NAN, 0, INF],
    "reciprocal": [NAN, 0, 0, INF],
    "exp": [NAN, 0, INF, 1],
    "log": [NAN, NAN, INF, -INF],
    "sin": [NAN, NAN, NAN, 0],
    "cos": [NAN, NAN, NAN, 1],
    "erf": [NAN, -1, 1, 0],
    "floor": [NAN, -INF, INF, 0],
    "ceil": [NAN, -INF, INF, 0],
    "round": [NAN, -INF, INF, 0],
}
FOR_INTEGERS = {"abs": np.abs, "neg": np.negative, "sign": np.sign, "square": np.square}


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], operation=list(WORKED))
def test_worked_values(check, operation):
    check(Unary(operation), WORKED[operation][0], expect=WORKED[operation][1])


@layer_test(dtypes=FLOATS[:2] + QUANTIZED[1:], operation=list(WORKED))
def test_whole_vectors_and_a_tail(check, operation):
    positive = operation in ("sqrt", "rsqrt", "reciprocal", "log")
    check(Unary(operation), seeded(3, 91, low=0.25 if positive else None))


@layer_test(operation=list(AT_THE_EDGES))
def test_nan_infinity_and_zero(check, operation):
    check(Unary(operation), [NAN, -INF, INF, 0], expect=AT_THE_EDGES[operation])


@layer_test(operation=["sin", "cos", "log", "sqrt", "floor", "round"])
def test_magnitudes_from_tiny_to_huge(check, operation):
    check(Unary(operation), np.geomspace(1e-30, 1e30, 61), expect=getattr(np, operation))


@layer_test(dtypes=EIGHT_BIT, tolerance=EXACT, operation=["sqrt", "log"])
def test_quantized_nan_becomes_zero(check, operation):
    check(Unary(operation), [-4, -1], quantization=Quantization(0.25, 7), expect=[0, 0])


@layer_test(dtypes=INTEGERS, operation=list(FOR_INTEGERS))
def test_integers_wrap(check, dtype, operation):
    check(Unary(operation), [*dtype.limits, *range(-9, 10)], expect=FOR_INTEGERS[operation])


@layer_test(dtypes=[DataType.BOOL], shape=[(), (0,), (15,), (2, 65)])
def test_logical_not(check, shape):
    check(Unary("logical_not"), seeded(*shape), expect=np.logical_not)


@layer_test(operation=["neg", "exp", "round"], shape=[(), (2, 0)])
def test_scalars_and_empty_tensors(check, operation, shape):
    check(Unary(operation), seeded(*shape))


@layer_test(
    dtypes=FLOATS,
    example={
        "range_holds_zero": (FakeQuantizationDescriptor(-1, 2, bits=2), [-1, -1, 0, 1, 1, 2]),
        "range_moves_to_zero": (FakeQuantizationDescriptor(-1.25, 1.75, bits=2), [-1, -1, 0, 1, 1, 2]),
        "range_above_zero": (FakeQuantizationDescriptor(1, 4, bits=2), [0, 0, 0, 1, 1, 3]),
        "narrow": (FakeQuantizationDescriptor(-1, 1, bits=2, narrow_range=True), [-1, -1, 0, 1, 1, 1]),
    },
)
def test_fake_quantization(check, example):
    check(example[0], [-5, -0.75, 0.25, 0.5, 1.25, 9], expect=example[1])


@layer_test(dtypes=FLOATS[:2], bits=[4, 8, 16])
def test_fake_quantization_of_many_values(check, bits):
    check(FakeQuantizationDescriptor(-2.7, 3.1, bits), seeded(5, 29))
