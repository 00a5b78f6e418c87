"""The sigmoid and tanh that define the integer LSTM, as tables over every int16.

They are LiteRT's 16-bit fixed-point approximations, which are several steps from the true functions. A
recurrence amplifies such differences, so every backend looks up the same values.
"""

import functools
import math
from typing import Any

import numpy as np

from armpy.graph.tensor import Array

ONE = 2**15 - 1  # results are in Q0.15
CENTRE = 2**15  # the entry for x is at `CENTRE + x`


@functools.cache
def sigmoid_table() -> Array:
    """For inputs in Q3.12."""
    upper = np.minimum(_reciprocal_of_half_sum(_decay(12)) * 2, ONE)
    return _joined(ONE - upper, 2**14, upper)


@functools.cache
def tanh_table(fraction_bits: int) -> Array:
    upper = np.minimum((_reciprocal_of_half_sum(_decay(fraction_bits - 1)) - 2**13) * 4, ONE)
    return _joined(-upper, 0, upper)


def _joined(lower: Array, middle: int, upper: Array) -> Array:
    table = np.concatenate([lower[::-1], [middle], upper[:-1]]).astype(np.int16)
    table.flags.writeable = False
    return table


def _multiply(a: Any, b: Any) -> Any:
    return (a * b + 2**14) >> 15


def _decay(fraction_bits: int) -> Array:
    """`exp(-x)` for the stored values 1 to 32768: a series over a quarter, times powers of `exp(-1/4)`."""
    quarter = 1 << (fraction_bits - 2)
    x = 2**12 - (np.arange(1, quarter + 1, dtype=np.int32) << (15 - fraction_bits))
    square = _multiply(x, x)
    higher = ((_multiply(square, square) + 2) >> 2) + _multiply(square, x)
    tail = (_multiply(higher, round(2**15 / 3)) + square + 1) >> 1
    centre = round(math.exp(-1 / 8) * 2**15)
    result = np.minimum(centre + _multiply(centre, x + tail), ONE)
    for power in range(-2, 15 - fraction_bits):
        result = np.concatenate([result, _multiply(result, round(math.exp(-(2.0**power)) * 2**15))])
    return np.asarray(result)


def _reciprocal_of_half_sum(x: Array) -> Any:
    """`2 / (1 + x)` in Q2.13, by three Newton steps."""
    half_sum = (x + ONE + 1) >> 1
    estimate = round(48 / 17 * 2**13) + _multiply(half_sum, round(-32 / 17 * 2**13))
    for _ in range(3):
        estimate = estimate + 4 * _multiply(estimate, 2**13 - _multiply(half_sum, estimate))
    return estimate
