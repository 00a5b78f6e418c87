"""Lays weights out in the order in which kernels read them."""

from typing import Any

import numpy as np

from armpy.backends.codegen.program import Filter
from armpy.backends.cpu.kernels.kernel import tile_starts
from armpy.graph import Array


def centred_weights(operation: Filter) -> Array:
    """Floats as float32, and quantized weights less their zero point, as int8 or int16."""
    if not operation.is_quantized:
        return operation.weights.astype(np.float32, copy=False)
    if operation.weights.dtype == np.int8 and not operation.weight_zero:
        return operation.weights
    return operation.weights.astype(np.int16) - np.int16(operation.weight_zero)


def starting_sums(operation: Filter, weights_by_filter: Array) -> Array:
    """The bias, less what the input's zero point will add. It may wrap, as the sums then wrap back."""
    if not operation.is_quantized or not operation.input_zero:
        return operation.bias
    totals = weights_by_filter.reshape(len(operation.bias), -1).sum(1, np.int64)
    return np.asarray(operation.bias - operation.input_zero * totals).astype(np.int32)


def planes(weights: Array, dtype: np.dtype[Any], pair_limit: int = 0) -> list[Array]:
    """Arrays of `dtype` that add up to the weights.

    uint8 weights less their zero point need nine bits. Only the extreme ones spill into a second.
    So does whatever takes a pair along the last axis beyond `pair_limit`.
    """
    if weights.dtype.itemsize <= dtype.itemsize and not pair_limit:
        return [weights.astype(dtype, copy=False)]
    first = np.clip(weights, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(np.int16, copy=False)
    if pair_limit:
        even, odd = first[..., :-1:2], first[..., 1::2]
        odd[...] = np.clip(odd, -pair_limit - np.minimum(even, 0), pair_limit - np.maximum(even, 0))
    rest = weights - first
    return [first.astype(dtype), *(planes(rest, dtype, pair_limit) if rest.any() else [])]


def by_tile(values: Array, tile: int) -> Array:
    """Cut the first axis into (tiles, tile) as `Kernel.tile_start` does, with zeros after a short one."""
    if len(values) % tile == 0:
        return values.reshape(-1, tile, *values.shape[1:])
    if len(values) < tile:
        return padded_to(values, tile, axis=0)[None]
    return values[np.add.outer(tile_starts(len(values), tile), np.arange(tile))]


def padded_to(values: Array, multiple: int, axis: int) -> Array:
    missing = -values.shape[axis] % multiple
    if not missing:
        return values
    zeros = np.zeros((*values.shape[:axis], missing, *values.shape[axis + 1 :]), values.dtype)
    return np.concatenate([values, zeros], axis)


def panels(weights: Array, filters: int, width: int) -> Array:
    """(filters, runs, run length) as (panels, steps, `filters`, `width`), where a run takes whole steps."""
    tiled = by_tile(np.ascontiguousarray(padded_to(weights, width, axis=2)), filters)
    # NumPy transposes faster when each step's elements move as one.
    whole_steps = tiled.reshape(len(tiled), filters, -1).view(f"u{width * weights.itemsize}")
    moved = np.ascontiguousarray(whole_steps.swapaxes(1, 2))
    return moved.view(weights.dtype).reshape(len(tiled), -1, filters, width)
