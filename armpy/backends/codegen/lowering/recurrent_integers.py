"""LiteRT's fixed-point arithmetic, exactly. A recurrence amplifies the one step that a float would differ."""

from collections.abc import Callable
from typing import Any

import numpy as np

from armpy.backends.codegen.expression import Expr, apply, constant, load, reduce
from armpy.backends.codegen.formulas import clamp, select
from armpy.backends.codegen.view import View

_FAR = 2**20  # beyond any 16-bit range, and far inside int32's


def rescaler(scales: Any) -> Callable[[Expr], Expr]:
    """Multiplies an int32 by one scale, or one for each column, for a result that the caller then saturates.

    LiteRT rounds after a Q31 product and again after a shift. Both fit in one addition and one shift.
    """
    scales = np.clip(np.asarray(scales, np.float64).ravel(), 2.0**-33, _FAR)
    fraction, exponent = np.frexp(scales[:1] if (scales == scales[0]).all() else scales)
    fraction, carry = np.frexp(np.floor(fraction * 2**31 + 0.5) / 2**31)
    shifts = 31 - (exponent + carry).astype(np.int64)
    twice = (shifts > 31) * np.int64(2**30)
    mantissa = load(View.constant(fraction * 2**31, np.int32)).to("int64")
    halves = np.int64(1) << (shifts - 1)
    up, down, shift = (load(View.constant(array)) for array in (halves + twice, halves - twice, shifts))

    def rescale(x: Expr) -> Expr:
        wide = x.to("int64")
        scaled = (wide * mantissa + select(wide < 0, down, up)) >> shift
        return (scaled if scales.max() <= 0.5 else clamp(scaled, -_FAR, _FAR)).to("int32")

    return rescale


def shift_rounding(x: Expr, bits: Expr | int) -> Expr:
    """`x / 2 ** bits` with ties away from zero, for one bit or more."""
    half = constant(1, x.kind) << (bits - 1) if isinstance(bits, Expr) else 1 << (bits - 1)
    return (x + half + (x >> (63 if x.kind == "int64" else 31))) >> bits


def normalized(x: Expr, count: int, fallback_variance: int) -> Expr:
    """An int16 with no mean and a standard deviation of 1024 over the inner axis, as int64."""
    x = x.to("int64")
    mean = apply("quotient", reduce("add", x) * 1024, count)
    variance = (reduce("add", x * x) * (2**20 // count) - mean * mean) >> 20
    mantissa, bits = _inverse_root(select(variance < 1, fallback_variance, variance))
    return shift_rounding(_multiply(x * 1024 - mean, mantissa) * 2, bits + 1)


def _inverse_root(x: Expr) -> tuple[Expr, Expr]:
    """`1 / sqrt(x)` as a Q31 mantissa and a right shift, by LiteRT's five Newton steps."""
    scaled, bits = x, constant(12, "int64")
    for pairs in (8, 4, 2, 1):
        small = scaled < 2 ** (31 - 2 * pairs)
        scaled, bits = select(small, scaled << (2 * pairs), scaled), select(small, bits - pairs, bits)
    half, root = ((scaled >> 3) + 1) >> 1, constant(2**28, "int64")
    for _ in range(5):
        cube = apply("min", _multiply(_multiply(root, root), root) << 6, 2**31 - 1)
        root = (_multiply(root, 3 << 27) - _multiply(half, cube)) << 3
    mantissa = _multiply(root, round(2**30.5)) << apply("max", -bits, 0)
    return select(x <= 1, 2**31 - 1, mantissa), apply("max", bits, 0)


def _multiply(a: Expr, b: Expr | int) -> Expr:
    return (a * b + 2**30) >> 31
