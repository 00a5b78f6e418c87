"""Layers that change a tensor's data type."""

from dataclasses import dataclass
from typing import Literal, Self

from armpy.graph.checks import require
from armpy.graph.descriptor import Descriptor
from armpy.graph.tensor import DataType, Quantization, Shape, TensorInfo


@dataclass(frozen=True)
class Conversion(Descriptor):
    """The base of conversions, which do not care about the order of axes unless a scale runs along one."""

    def before_transpose(self, permutation: Shape) -> Self | None:
        quantization = getattr(self, "quantization", None)
        return None if quantization and quantization.axis is not None else self


@dataclass(frozen=True)
class QuantizeDescriptor(Conversion):
    """Quantizes floats, or requantizes. Values saturate, and NaN becomes the zero point."""

    dtype: DataType
    quantization: Quantization | None = None
    ties: Literal["away", "even"] = "away"  # LiteRT rounds halves away from zero, and ONNX to even

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(x.dtype.is_float or x.quantization, f"the input must be float or quantized, got {x}")
        quantizable = self.dtype.is_quantized or self.dtype is DataType.INT32
        require(quantizable, f"the output must have a quantized type, got {self.dtype}")
        require(self.quantization, f"a {self.dtype} output needs a quantization")
        return TensorInfo(x.shape, self.dtype, self.quantization)


@dataclass(frozen=True)
class DequantizeDescriptor(Conversion):
    """The real values of a quantized tensor."""

    dtype: DataType = DataType.FLOAT32
    per_axis_inputs = (0,)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(x.quantization, f"the input must be quantized, got {x}")
        require(self.dtype.is_float, f"the output must have a float type, got {self.dtype}")
        return TensorInfo(x.shape, self.dtype)


@dataclass(frozen=True)
class CastDescriptor(Conversion):
    """Converts stored values and ignores scales; a quantized output has scale 1 and zero point 0.

    Integers wrap. Floats truncate towards zero and saturate, and NaN becomes 0. To bool is `x != 0`.
    """

    dtype: DataType

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo(x.shape, self.dtype, Quantization(1.0) if self.dtype.is_quantized else None)


@dataclass(frozen=True)
class ReinterpretDescriptor(Conversion):
    """The same stored values under another quantization."""

    dtype: DataType
    quantization: Quantization | None = None
    per_axis_inputs = (0,)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(x.dtype.dtype == self.dtype.dtype, f"{x.dtype} is not stored as {self.dtype} is")
        return TensorInfo(x.shape, self.dtype, self.quantization)
