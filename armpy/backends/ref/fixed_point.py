"""The integer arithmetic of LiteRT's reference kernels, on int64 arrays that hold int32 values."""

from typing import Any

import numpy as np

from armpy.graph import Array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def saturate(x: Any) -> Array:
    return np.asarray(np.clip(x, INT32_MIN, INT32_MAX))


def split_multiplier(real: Any) -> tuple[Array, Array]:
    """`(mantissa, exponent)` with `real` close to `mantissa * 2 ** (exponent - 31)`."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carried = mantissa == 2**31
    mantissa, exponent = np.where(carried, mantissa // 2, mantissa), exponent.astype(np.int64) + carried
    vanishes = exponent < -31
    return np.where(vanishes, 0, mantissa), np.where(vanishes, 0, exponent)


def multiply_q31(a: Any, b: Any) -> Array:
    """The high half of `2 * a * b`, with ties upwards."""
    return saturate((np.asarray(a, np.int64) * b + 2**30) >> 31)


def shift_right_rounding(x: Array, bits: Any) -> Array:
    """`x / 2 ** bits`, with ties away from zero."""
    half = (np.int64(1) << bits) >> 1
    return np.asarray((x + half - ((x < 0) & (half > 0))) >> bits)


def shift_left_saturating(x: Any, bits: Any) -> Array:
    return saturate(np.asarray(x, np.int64) << np.minimum(bits, 31))


def scale_by_parts(x: Array, mantissa: Any, exponent: Any) -> Array:
    widened = shift_left_saturating(x, np.maximum(exponent, 0))
    return shift_right_rounding(multiply_q31(widened, mantissa), np.maximum(-exponent, 0))


def scale_rounding_twice(x: Array, real: Any) -> Array:
    """`x * real`, rounded after the Q31 product and again after the shift."""
    return scale_by_parts(x, *split_multiplier(real))


def scale_exactly(x: Array, real: Any) -> Array:
    """`x * real` in double precision, with ties away from zero. It also serves sums beyond int32."""
    product = np.clip(x * np.asarray(real, np.float64), -(2.0**62), 2.0**62)
    return np.asarray(np.trunc(product + np.copysign(0.5, product))).astype(np.int64)


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """`exp(x)` in Q0.31, for `x <= 0` with `integer_bits` before the point."""
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    remainder = (x & (quarter - 1)) - quarter
    result = _exp_near_zero(shift_left_saturating(remainder, integer_bits))
    quarters = remainder - x
    for power in range(-2, min(integer_bits, 5)):
        factor = round(float(np.exp(-(2.0**power))) * 2**31)
        result = np.where(quarters & (1 << (fraction_bits + power)), multiply_q31(result, factor), result)
    if integer_bits > 5:
        result = np.where(x < -(1 << (36 - integer_bits)), 0, result)
    return np.where(x == 0, INT32_MAX, result)


def _exp_near_zero(x: Array) -> Array:
    """`exp(x)` in Q0.31 on [-1/4, 0): four Taylor terms around -1/8."""
    centre, third = round(float(np.exp(-1 / 8)) * 2**31), round(2**31 / 3)
    x = x + (1 << 28)
    square = multiply_q31(x, x)
    cube, fourth = multiply_q31(square, x), multiply_q31(square, square)
    tail = shift_right_rounding(multiply_q31(shift_right_rounding(fourth, 2) + cube, third) + square, 1)
    return np.asarray(centre + multiply_q31(centre, x + tail))


def reciprocal_of_half_sum(x: Array) -> Array:
    """`2 / (1 + x)` in Q2.29, for `x` in Q0.31: three Newton steps."""
    half_sum = (x + 2**31) >> 1
    estimate = round(48 / 17 * 2**29) + multiply_q31(half_sum, round(-32 / 17 * 2**29))
    for _ in range(3):
        error = 2**29 - multiply_q31(half_sum, estimate)
        estimate = estimate + shift_left_saturating(multiply_q31(estimate, error), 2)
    return np.asarray(estimate)
