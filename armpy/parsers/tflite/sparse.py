"""Sparse constants: each axis, in some order and perhaps cut into blocks, is dense or compressed."""

import math

import numpy as np

from armpy.errors import ParseError
from armpy.graph import Array
from armpy.parsers.tflite.reader import Sparsity, TensorRecord

# Pruning keeps a few percent of the weights, so far more growth than this is damage.
_FREE_ELEMENTS = 1 << 22
_MOST_GROWTH = 1000


def stored_count(sparsity: Sparsity) -> int:
    count = 1
    for axis in sparsity.axes[:12]:
        count = count * axis.size if axis.indices is None else axis.indices.size
    return count


def densify(record: TensorRecord, values: Array) -> Array:
    """The dense elements in row-major order."""

    def require(condition: object, fault: str) -> None:
        if not condition:
            raise ParseError(f"sparse tensor {record.name!r} of shape {record.shape} has {fault}")

    assert record.sparsity
    (order, blocked, axes), shape = record.sparsity, record.shape
    rank, size = len(shape), math.prod(shape)
    require(0 < size <= max(_FREE_ELEMENTS, _MOST_GROWTH * values.size), f"only {values.size} elements")
    require(len(set(blocked) & set(range(rank))) == len(blocked), f"the block map {blocked}")
    complete = sorted(order) == list(range(rank + len(blocked))) and len(axes) == len(order)
    require(complete, f"the traversal order {order}")

    # A blocked axis becomes two: which block, and where in it.
    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = axes[order.index(inner)].size
        require(block > 0 and shape[axis] % block == 0, f"blocks of {block}")
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block

    offsets: Array = np.zeros(1, np.int64)
    for axis, (dense_size, segments, indices) in zip(order, axes, strict=True):
        if segments is None or indices is None:
            require(dense_size == extents[axis], f"a dense axis of {dense_size}")
            offsets = (offsets[:, None] + np.arange(dense_size) * strides[axis]).ravel()
            continue
        require(segments.size == offsets.size + 1 and segments[0] == 0, "the wrong number of segments")
        counts: Array = np.diff(segments.astype(np.int64))
        fits = ((counts >= 0) & (counts <= extents[axis])).all() and segments[-1] == indices.size
        require(fits, "segments that do not fit its indices")
        require(((indices >= 0) & (indices.astype(np.int64) < extents[axis])).all(), "an index out of range")
        offsets = np.repeat(offsets, counts) + indices.astype(np.int64) * strides[axis]
    dense = np.zeros(size, values.dtype)
    dense[offsets] = values
    return dense
