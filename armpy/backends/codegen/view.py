"""Buffers, and strided windows onto them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armpy.graph import Array, Shape


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory. It holds `value + shift`, which lets a backend choose the signedness of its bytes."""

    size: int
    dtype: np.dtype[Any]
    value: Array | None = None
    shift: int = 0

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Element `index` is at `offset + dot(index, strides)`, in elements. The methods are NumPy's."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(buffer: Buffer, shape: Shape) -> "View":
        return View(buffer, shape, dense_strides(shape))

    @staticmethod
    def constant(value: Any, dtype: Any = None) -> "View":
        array = np.asarray(value, dtype, order="C")
        return View.of(Buffer(array.size, array.dtype, array.reshape(-1)), array.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def is_whole(self) -> bool:
        return self.is_dense and self.size == self.buffer.size

    def transpose(self, axes: Sequence[int]) -> "View":
        return self._replace(
            shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes)
        )

    def broadcast_to(self, shape: Shape) -> "View":
        kept = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return View(self.buffer, shape, (0,) * (len(shape) - len(self.shape)) + tuple(kept), self.offset)

    def reshape(self, *shape: int) -> "View":
        if -1 in shape:
            shape = tuple(self.size // -math.prod(shape) if size == -1 else size for size in shape)
        result = self.through(View.of(self.buffer, shape))
        assert result is not None and result.size == self.size, f"cannot reshape {self} to {shape}"
        return result

    def at(self, *keys: int | slice | None) -> "View":
        """`array[keys]`."""
        shape, strides, offset = list[int](), list[int](), self.offset
        axes = iter(zip(self.shape, self.strides, strict=True))
        for key in keys:
            size, stride = (1, 0) if key is None else next(axes)
            if isinstance(key, int):
                offset += range(size)[key] * stride
            else:
                chosen = range(size)[key or slice(None)]
                shape.append(len(chosen))
                strides.append(chosen.step * stride)
                offset += chosen.start * stride if chosen else 0
        for size, stride in axes:
            shape.append(size)
            strides.append(stride)
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    def along(self, axis: int, key: int | slice | None) -> "View":
        return self.at(*[slice(None)] * axis, key)

    def through(self, outer: "View") -> "View | None":
        """What `outer` would see of a dense copy of this view, if strides can say that without the copy."""
        if self.is_dense or not outer.size:
            return View(self.buffer, outer.shape, outer.strides, self.offset + outer.offset)
        (inner,) = coalesce([self])
        first = _digits(outer.offset, inner.shape)
        least, most, strides = first.copy(), first.copy(), []
        for size, stride in zip(outer.shape, outer.strides, strict=True):
            digits = _digits(abs(stride), inner.shape) * np.sign(stride) * (size > 1)
            (most if stride > 0 else least)[:] += digits * (size - 1)
            strides.append(int(digits @ inner.strides))
        if (least < 0).any() or (most >= inner.shape).any():
            return None  # some step carries from one axis into the next
        return View(self.buffer, outer.shape, tuple(strides), self.offset + int(first @ inner.strides))


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def coalesce(views: Sequence[View], barriers: Sequence[int] = ()) -> list[View]:
    """Views of one shape with as few axes as visit the same elements in the same order.

    Each barrier is an axis that starts a new group. Every group keeps at least one axis.
    """
    shape = views[0].shape
    axes: list[tuple[int, list[int]]] = []
    for start, stop in zip((0, *barriers), (*barriers, len(shape)), strict=True):
        group: list[tuple[int, list[int]]] = []
        for axis in (axis for axis in range(start, stop) if shape[axis] != 1):
            size, strides = shape[axis], [view.strides[axis] for view in views]
            if group and group[-1][1] == [stride * size for stride in strides]:
                size *= group.pop()[0]
            group.append((size, strides))
        axes += group or [(1, [0] * len(views))]
    shape = tuple(size for size, _ in axes)
    return [
        View(view.buffer, shape, tuple(s[i] for _, s in axes), view.offset) for i, view in enumerate(views)
    ]


def _digits(index: int, shape: Shape) -> Array:
    strides = dense_strides(shape)
    return np.array(
        [index // strides[0], *(index // s % n for n, s in zip(shape[1:], strides[1:], strict=True))]
    )
