"""Gives operands the data type and layout of a case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from armpy.graph import Array, DataLayout, DataType, Descriptor, Quantization, Shape, TensorInfo
from armpy.graph.window import to_channels_first
from armpy.testing.operands import Operand

RUNS = 2


class Input(NamedTuple):
    info: TensorInfo
    runs: tuple[Array, ...]  # the stored values for each run; a literal is as written in the last
    is_constant: bool


@dataclass
class Converter:
    descriptor: Descriptor
    dtype: DataType
    layout: DataLayout | None
    random: "np.random.Generator"

    def inputs(self, operands: Sequence[Operand], alike: bool) -> list[Input]:
        operands = [self.laid_out(operand) for operand in operands]
        if alike and self.dtype.is_quantized:
            operands = self._with_one_quantization(operands)
        inputs: list[Input] = []
        for operand in operands:
            operand = self._with_type(operand, [earlier.info for earlier in inputs])
            info = TensorInfo(operand.shape, operand.dtype or self.dtype, operand.quantization)
            values = self.values(operand, info)
            if operand.is_constant:
                other = values
            elif operand.literal is None:
                other = self.values(operand, info)
            else:  # only the first is shuffled, since indices and the like must stay valid
                is_first = all(earlier.is_constant for earlier in inputs)
                other = np.roll(values, 1) if is_first else values
            inputs.append(Input(info, (other, values), operand.is_constant))
        return inputs

    def laid_out(self, operand: Operand) -> Operand:
        if self.layout != DataLayout.NCHW:
            return operand
        descriptor: Any = self.descriptor
        if operand.role == "weights" and hasattr(descriptor, "weights_to_channels_last"):
            axes: Shape = tuple(np.argsort(descriptor.weights_to_channels_last()))
        elif operand.is_channels_last:
            axes = to_channels_first(len(operand.shape))
        else:
            return operand
        literal = None if operand.literal is None else operand.literal.transpose(axes)
        return replace(operand, shape=tuple(operand.shape[axis] for axis in axes), literal=literal)

    def values(self, operand: Operand, info: TensorInfo) -> Array:
        if operand.literal is not None:
            return operand.literal.astype(info.dtype) if operand.is_stored else store(info, operand.literal)
        if info.dtype is DataType.BOOL:
            return np.asarray(self.random.random(info.shape) < 0.5)
        if info.dtype.is_quantized and operand.low is None and operand.high is None:
            low, high = info.dtype.limits
        elif info.dtype.is_integer and not info.quantization:
            low, high = map(int, _range(operand, 100))
        else:
            return store(info, self.random.uniform(*_range(operand), info.shape))
        return np.asarray(self.random.integers(low, high, info.shape, endpoint=True)).astype(info.dtype)

    def _with_type(self, operand: Operand, earlier: Sequence[TensorInfo]) -> Operand:
        dtype, quantization = operand.dtype or self.dtype, operand.quantization
        if operand.role == "bias" and earlier[0].quantization and earlier[1].quantization:
            wide = earlier[0].dtype.dtype.itemsize > 1
            products = Quantization(np.multiply(earlier[1].quantization.scales, earlier[0].scale), 0, 0)
            dtype = operand.dtype or (DataType.INT64 if wide else DataType.INT32)
            return replace(operand, dtype=dtype, quantization=quantization or products)
        if not dtype.is_quantized:
            return replace(operand, quantization=quantization if operand.dtype else None)
        if operand.role == "weights" and not operand.dtype and dtype is not DataType.QASYMMU8:
            dtype = DataType.QSYMMS8
        return replace(operand, dtype=dtype, quantization=quantization or self._quantization(operand, dtype))

    def _quantization(self, operand: Operand, dtype: DataType) -> Quantization:
        if operand.literal is not None:
            return Quantization(1.0) if operand.is_stored else fit_exactly(operand.literal, dtype)
        low, high = _range(operand)
        trims = self.random.uniform(0, (high - low) / 4, 2)
        fitted = fit(low + trims[0], high - trims[1], dtype)
        by_default = operand.role == "weights" and dtype.is_symmetric
        if not (by_default if operand.per_axis is None else operand.per_axis):
            return fitted
        axis = getattr(self.descriptor, "filter_axis", 0)
        scales = fitted.scale * self.random.uniform(0.5, 1, operand.shape[axis])
        return Quantization(scales, fitted.zero_point, axis)

    def _with_one_quantization(self, operands: Sequence[Operand]) -> list[Operand]:
        free = [x for x in operands if x.role == "data" and not x.dtype and not x.quantization]
        ends = np.concatenate([_range(x) if x.literal is None else x.literal.ravel() for x in free])
        shared = fit_exactly(ends, self.dtype)
        return [replace(x, quantization=shared) if x in free else x for x in operands]


def store(info: TensorInfo, real: Any) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(info.quantize(real), order="C")


def real_values(info: TensorInfo, values: Array) -> Array:
    """Floats and quantized values as float32; integers and booleans as they are."""
    return info.dequantize(values) if info.quantization or info.dtype.is_float else values


def finite_range(values: Any) -> tuple[float, float]:
    """The least interval that holds zero and every finite value."""
    array = np.asarray(values, np.float64)
    finite = array[np.isfinite(array)]
    return finite.min(initial=0), finite.max(initial=0)


def fit(low: float, high: float, dtype: DataType) -> Quantization:
    """The quantization that just covers zero and an interval."""
    low, high = min(low, 0), max(high, 0)
    least, most = dtype.limits
    if dtype.is_symmetric:
        return Quantization((max(-low, high) or 1) / most)
    scale = (high - low or 1) / (most - least)
    return Quantization(scale, least + round(-low / scale))


def fit_exactly(values: Any, dtype: DataType) -> Quantization:
    """A power of two that covers the values, and a zero point that matters."""
    low, high = finite_range(values)
    scale = 2.0 ** math.ceil(math.log2(fit(low, high, dtype).scale * 1.05))
    least, most = dtype.limits
    spare = most - least - math.ceil(high / scale) + math.floor(low / scale)
    return Quantization(scale, 0 if dtype.is_symmetric else least - math.floor(low / scale) + spare // 3)


def _range(operand: Operand, reach: float = 4) -> tuple[float, float]:
    reach = 1 if operand.role == "weights" else reach
    return -reach if operand.low is None else operand.low, reach if operand.high is None else operand.high
