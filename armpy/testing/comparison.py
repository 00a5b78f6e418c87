"""How close a result must be, and how a difference is shown."""

import math
from typing import NamedTuple

import numpy as np

from armpy.graph import Array, DataType, Layer, TensorInfo

_EPSILONS = {DataType.FLOAT32: 2**-23, DataType.FLOAT16: 2**-10, DataType.BFLOAT16: 2**-7}
_SHOWN = 8


class Tolerance(NamedTuple):
    """Quantized values may be `steps` apart, and floats `absolute + relative * |expected|`.

    A field left as None follows from the layer and its type. Integers and booleans are always exact.
    """

    steps: int = 1
    absolute: float | None = None
    relative: float | None = None


EXACT = Tolerance(0, 0, 0)


def difference(
    layer: Layer, info: TensorInfo, got: Array, expected: Array, tolerance: Tolerance
) -> str | None:
    """What is wrong with one of a layer's outputs, if anything."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return f"expected {expected.dtype}{list(expected.shape)}, got {got.dtype}{list(got.shape)}"
    if info.dtype.is_float:
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        allowed = _allowed_float_error(layer, info, expected, tolerance)
        with np.errstate(invalid="ignore"):
            same = (got == expected) | np.isnan(got) & np.isnan(expected)
            wrong = ~(same | np.isfinite(expected) & (abs(got - expected) <= allowed))
        return _report(wrong, got, expected, "")
    if not info.quantization:
        if info.dtype is DataType.BOOL:
            got, expected = got.view(np.uint8), expected.astype(np.uint8)
        return _report(got != expected, got, expected, "")
    steps = abs(got.astype(np.int64) - expected)
    report = _report(steps > tolerance.steps, got, expected, " steps")
    # Ties and double rounding move up to a quarter of the results by a step. Truncation moves half.
    if not report and tolerance.steps == 1 and steps.sum() > steps.size / 3 + 2 * math.sqrt(steps.size):
        return f"results are not rounded to the nearest step: {_report(steps > 0, got, expected, ' steps')}"
    return report


def _allowed_float_error(layer: Layer, info: TensorInfo, expected: Array, tolerance: Tolerance) -> Array:
    """A few roundings of the result, plus those of a float32 sum, whose terms may cancel."""
    epsilon = _EPSILONS[info.dtype]
    magnitudes = np.sort(abs(expected[np.isfinite(expected)]))
    typical = max(1, magnitudes[(magnitudes.size - 1) * 3 // 4]) if magnitudes.size else 1
    absolute, relative = tolerance.absolute, tolerance.relative
    if absolute is None:
        absolute = typical * (epsilon + 4e-6 * math.sqrt(_reduction_length(layer)))
    if relative is None:
        relative = 2 * epsilon + 1e-5
    return np.asarray(absolute + relative * np.nan_to_num(abs(expected)))


def _reduction_length(layer: Layer) -> int:
    if (axis := getattr(layer.descriptor, "filter_axis", None)) is not None:
        weights = layer.inputs[1].info
        return int(weights.size // weights.shape[axis])
    return max(1, *(x.info.size // max(layer.output.info.size, 1) for x in layer.inputs))


def _report(wrong: Array, got: Array, expected: Array, unit: str) -> str | None:
    if not wrong.any():
        return None
    with np.errstate(invalid="ignore"):
        errors = got.astype(np.float64) - expected
    lines = [f"{wrong.sum()} of {wrong.size} elements differ, by up to {abs(errors[wrong]).max():.6g}{unit}"]
    for index in map(tuple, np.argwhere(wrong)[:_SHOWN].tolist()):
        lines.append(
            f"  at {list(index)}: got {got[index]}, expected {expected[index]} ({errors[index]:+.6g}{unit})"
        )
    return "\n".join(lines)
