"""Arithmetic on each element, with NumPy's broadcasting."""

from dataclasses import dataclass
from typing import Literal, Self

from armpy.graph.checks import asymmetric, broadcast_shape, require, require_plain_integers, require_same_type
from armpy.graph.descriptor import Rescaling
from armpy.graph.layers.activation import FusedActivation
from armpy.graph.tensor import DataType, Shape, TensorInfo


@dataclass(frozen=True)
class ElementwiseBinaryDescriptor(FusedActivation):
    """Arithmetic on two tensors. Integers wrap, and their division truncates and gives 0 for `x / 0`."""

    operation: Literal["add", "sub", "mul", "div"]
    rescaling = Rescaling.REQUIRED

    def infer(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        require_same_type(a, b)
        require_plain_integers(a, b)
        require(a.dtype is not DataType.BOOL, f"{self.operation} needs numbers, got bool")
        return TensorInfo(broadcast_shape(a, b), asymmetric(a.dtype), a.quantization)

    def before_transpose(self, permutation: Shape) -> Self:
        return self
