"""Add, sub, mul and div."""

import numpy as np

from armpy import DataType, ElementwiseBinaryDescriptor, Quantization
from armpy.testing import (
    EIGHT_BIT,
    FLOAT_AND_QUANTIZED,
    INTEGERS,
    Tolerance,
    constant,
    layer_test,
    seeded,
    typed,
)

OPERATIONS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
FLOAT_AND_INT8 = [DataType.FLOAT32, DataType.QASYMMS8]


def right_operand(operation, *shape):
    return seeded(*shape, low=0.5, high=3) if operation == "div" else seeded(*shape)


@layer_test(dtypes=[*FLOAT_AND_QUANTIZED, DataType.BFLOAT16, DataType.QASYMMU16], operation=list(OPERATIONS))
def test_equal_shapes(check, operation):
    operands = seeded(2, 7, 37), right_operand(operation, 2, 7, 37)
    check(ElementwiseBinaryDescriptor(operation), *operands, expect=OPERATIONS[operation])


SHAPES = {
    "scalars": ((), ()),
    "scalar_right": ((3, 21), ()),
    "scalar_left": ((1,), (3, 21)),
    "channels": ((2, 3, 5, 17), (17,)),
    "few_channels": ((1, 9, 7, 3), (1, 1, 1, 3)),
    "pixels": ((2, 3, 5, 17), (2, 3, 5, 1)),
    "channels_first": ((2, 5, 4, 9), (5, 1, 1)),
    "batch_of_channels": ((2, 1, 1, 16), (2, 3, 5, 16)),
    "outer": ((19, 1), (1, 18)),
    "alternating": ((2, 1, 3, 1, 2, 1), (1, 3, 1, 2, 1, 5)),
    "empty": ((0, 4), (1, 4)),
}


@layer_test(dtypes=FLOAT_AND_INT8, shapes=SHAPES)
def test_broadcasting(check, shapes):
    check(ElementwiseBinaryDescriptor("sub"), seeded(*shapes[0]), seeded(*shapes[1]), expect=np.subtract)


@layer_test(dtypes=[DataType.FLOAT32, DataType.QASYMMU8], operation=list(OPERATIONS), side=["left", "right"])
def test_a_constant_operand(check, operation, side):
    a, b = seeded(5, 1, 19), right_operand(operation, 3, 19)
    operands = (constant(a), b) if side == "left" else (a, constant(b))
    check(ElementwiseBinaryDescriptor(operation), *operands, expect=OPERATIONS[operation])


@layer_test(dtypes=FLOAT_AND_QUANTIZED, operation=["add", "mul"])
def test_fused_activation(check, operation):
    descriptor = ElementwiseBinaryDescriptor(operation, activation="relu6")
    check(descriptor, seeded(300), seeded(300), expect=lambda a, b: OPERATIONS[operation](a, b).clip(0, 6))


@layer_test(dtypes=EIGHT_BIT, operation=["add", "mul"])
def test_unlike_scales_and_saturation(check, dtype, operation):
    low, high = dtype.limits
    a = typed(seeded(500), quantization=Quantization(0.9, low))
    b = typed(seeded(500), quantization=Quantization(0.003, high))
    check(ElementwiseBinaryDescriptor(operation), a, b, quantization=Quantization(0.21, low + 100))


@layer_test(dtypes=INTEGERS, operation=["add", "sub", "mul"])
def test_integers_wrap(check, dtype, operation):
    operand = seeded(3, 23, low=dtype.limits[0], high=dtype.limits[1])
    check(ElementwiseBinaryDescriptor(operation), operand, operand, expect=OPERATIONS[operation])


@layer_test(dtypes=INTEGERS)
def test_integer_division_truncates_and_never_traps(check, dtype):
    least = dtype.limits[0]
    dividend, divisor = [7, -7, 7, -7, 5, least], [2, 2, -2, -2, 0, -1]
    check(ElementwiseBinaryDescriptor("div"), dividend, divisor, expect=[3, -3, -3, 3, 0, least])


@layer_test(dtypes=INTEGERS)
def test_integer_activation(check):
    check(ElementwiseBinaryDescriptor("add", activation="relu6"), [-9, 2, 9], [1], expect=[0, 3, 6])


@layer_test(dtypes=[DataType.FLOAT32, DataType.FLOAT16], operation=list(OPERATIONS))
def test_non_finite_values(check, operation):
    special = np.array([np.nan, np.inf, -np.inf, 0, 1, -60_000])
    check(ElementwiseBinaryDescriptor(operation), special[:, None], special, expect=OPERATIONS[operation])


@layer_test(dtypes=EIGHT_BIT)
def test_quantized_division_by_zero_saturates(check, dtype):
    quantization = Quantization(1, dtype.limits[0] + 100)
    expected = typed([155, -100, 0], quantization=quantization)
    check(ElementwiseBinaryDescriptor("div"), [3, -3, 0], [0, 0, 0], expect=expected)


# The type's reach, the dividend, the divisor, the activation and the quotient.
FLOAT_QUOTIENTS = {
    "plain": (0, [-0.2, 0.2, -1.2, 0.8], [0.5, 0.2, -1.5, 0.5], None, [-0.4, 1, 0.8, 1.6]),
    "clamped": (0, [-0.2, 0.2, -1.2, 0.8], [0.1, 0.2, -1.5, 0.5], "relu_n1_to_1", [-1, 1, 0.8, 1]),
    "one_divisor": (0, [-0.2, 0.2, 0.07, 0.08, 0.11, -0.123, -0.32, 0.54], [0.1], None,
                    [-2, 2, 0.7, 0.8, 1.1, -1.23, -3.2, 5.4]),
}  # fmt: skip
INT8_QUOTIENTS = {
    "plain": (1, [-0.8, -0.2, 0.3, 0.7], [-0.8, 0.4, 0.8, 1], None, [1, -0.5, 0.375, 0.7]),
    "clamped": (1, [-0.8, 0.2, 0.9, 0.7], [0.6, 0.4, 0.9, -0.8], "relu_n1_to_1", [-1, 0.5, 1, -0.875]),
    "one_divisor": (3, [-2, 0.2, 0.7, 0.8, -0.5, 1.1, -1.3, 1.2], [0.7], None,
                    [-2.857, 0.286, 1, 1.143, -0.714, 1.571, -1.857, 1.714]),
}  # fmt: skip


def check_quotient(check, example, rank):
    reach, dividend, divisor, activation, quotient = example
    shape = [(-1,), (2, -1), (2, 1, -1), (1, 2, -1, 1), (1, 2, 1, -1, 2)][rank - 1]
    quantization = Quantization(2 * reach / 255) if reach else None
    a, b, y = (
        typed(np.reshape(values, shape if len(values) > 1 else 1), quantization=quantization)
        for values in (dividend, divisor, quotient)
    )
    check(ElementwiseBinaryDescriptor("div", activation=activation), a, b, expect=y)


@layer_test(tolerance=Tolerance(absolute=1e-5, relative=0), example=FLOAT_QUOTIENTS, rank=range(1, 6))
def test_worked_float_division(check, example, rank):
    check_quotient(check, example, rank)


@layer_test(
    dtypes=[DataType.QASYMMS8], tolerance=Tolerance(steps=2), example=INT8_QUOTIENTS, rank=range(1, 6)
)
def test_worked_int8_division(check, example, rank):
    """Two steps, because these dividends and divisors are themselves rounded."""
    check_quotient(check, example, rank)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, large=True, shape=[(1, 113, 111, 65), (65,)])
def test_large(check, shape):
    check(ElementwiseBinaryDescriptor("add"), seeded(1, 113, 111, 65), seeded(*shape))
