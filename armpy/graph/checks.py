"""What `infer` methods have in common."""

from collections.abc import Iterable

import numpy as np

from armpy.errors import GraphError
from armpy.graph.tensor import DataType, Shape, TensorInfo


def require(condition: object, message: str) -> None:
    if not condition:
        raise GraphError(message)


def require_rank(info: TensorInfo, rank: int, role: str = "the input") -> None:
    if info.rank != rank:
        raise GraphError(f"{role} must have rank {rank}, got {info}")


def require_real(info: TensorInfo, role: str = "the input") -> None:
    if not (info.dtype.is_float or info.dtype.is_quantized):
        raise GraphError(f"{role} must be float or quantized, got {info}")


def require_same_type(*infos: TensorInfo) -> None:
    """QAsymmS8 and QSymmS8 count as one type, as they do in model files."""
    if len({info.dtype.dtype for info in infos}) > 1:
        raise GraphError(f"the inputs must have one data type, got {', '.join(map(str, infos))}")


def require_plain_integers(*infos: TensorInfo) -> None:
    for info in infos:
        if info.dtype.is_integer and info.quantization:
            raise GraphError(f"an int32 or int64 input must have no quantization, got {info}")


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: int | Iterable[int] | None, rank: int) -> Shape:
    """Sorted, distinct and not negative. None means every axis."""
    given = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return tuple(sorted({normalize_axis(axis, rank) for axis in given}))


def broadcast_shape(*infos: TensorInfo) -> Shape:
    try:
        return np.broadcast_shapes(*(info.shape for info in infos))
    except ValueError:
        raise GraphError(f"cannot broadcast {' with '.join(str(info.shape) for info in infos)}") from None


def asymmetric(dtype: DataType) -> DataType:
    """The output type of a layer that rescales, whose zero point is then the caller's choice."""
    return DataType.QASYMMS8 if dtype is DataType.QSYMMS8 else dtype
