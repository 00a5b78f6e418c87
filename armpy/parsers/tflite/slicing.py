"""Operators that cut tensors. Each part is a layer of its own, which gives it the file's name for it."""

import itertools
from typing import NamedTuple

import tflite

from armpy.errors import ParseError
from armpy.graph import Shape, Tensor, layers
from armpy.graph.checks import normalize_axis
from armpy.parsers.tflite.converter import Operator, check_count, converts


@converts("SLICE")
def slice_of(op: Operator) -> Tensor:
    x = op.input(0)
    begin, size = op.integers(1, x.info.rank), op.integers(2, x.info.rank)
    end = [extent if n == -1 else start + n for start, n, extent in zip(begin, size, x.shape, strict=True)]
    if not all(0 <= start <= stop <= extent for start, stop, extent in zip(begin, end, x.shape, strict=True)):
        raise ParseError(f"a slice of {size} at {begin} does not fit {x.shape}")
    return op.add(layers.SliceDescriptor(begin, tuple(end)), x)


class _Cut(NamedTuple):
    start: int | None = None
    stop: int | None = None
    step: int = 1
    shrinks: bool = False


@converts("STRIDED_SLICE")
def strided_slice(op: Operator) -> Tensor:
    x = op.input(0)
    keys = _strided_keys(op, x.shape)
    cuts = [key for key in keys if key is not None]
    descriptor = layers.SliceDescriptor(
        tuple(cut.start for cut in cuts), tuple(cut.stop for cut in cuts), tuple(cut.step for cut in cuts)
    )
    if not any(key is None or key.shrinks for key in keys):
        return op.add(descriptor, x)
    part = op.step(descriptor, x)
    sizes = iter(part.shape)
    kept = [(1, False) if key is None else (next(sizes), key.shrinks) for key in keys]
    return op.add(layers.ReshapeDescriptor(tuple(size for size, shrinks in kept if not shrinks)), part)


def _strided_keys(op: Operator, shape: Shape) -> list[_Cut | None]:
    """A cut for every axis of the input, with None wherever a new axis goes."""
    options = op.options(tflite.StridedSliceOptions)
    begin = op.integers(1)
    count = len(begin)
    end, strides = op.integers(2, count), op.integers(3, count)

    def marked(mask: int) -> set[int]:
        return {position for position in range(min(count, 32)) if mask >> position & 1}

    ellipses = marked(options.ellipsis_mask)
    new_axes = marked(options.new_axis_mask) - ellipses
    skipped = len(shape) - (count - len(ellipses) - len(new_axes))
    if len(ellipses) > 1 or skipped < 0:
        raise ParseError(f"{count} indices with ellipsis_mask={options.ellipsis_mask} do not fit {shape}")

    keys: list[_Cut | None] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if position in ellipses or position in new_axes:
            keys += [_Cut()] * skipped if position in ellipses else [None]
            continue
        extent = shape[len(keys) - keys.count(None)]
        from_edge, to_edge = position in marked(options.begin_mask), position in marked(options.end_mask)
        if position in marked(options.shrink_axis_mask):
            index = (0 if step > 0 else -1) if from_edge else start
            if not -extent <= index < extent:
                raise ParseError(f"index {index} is out of range for an axis of {extent}")
            keys.append(_Cut(index % extent, index % extent + 1, shrinks=True))
            continue
        if options.offset:  # the end counts from the start
            stop += slice(None if from_edge else start, None, step or 1).indices(extent)[0]
        keys.append(_Cut(None if from_edge else start, None if to_edge else stop, step))
    return keys if ellipses else keys + [_Cut()] * skipped


@converts("REVERSE_V2")
def reverse(op: Operator) -> Tensor:
    return op.add(layers.ReverseDescriptor(op.integers(1)), op.input(0))


@converts("SPLIT")
def split(op: Operator) -> list[Tensor]:
    count = op.options(tflite.SplitOptions).num_splits
    check_count("num_splits", count, len(op.outputs), "outputs")
    return _split(op, op.input(1), op.integer(0), count)


@converts("SPLIT_V")
def split_by_sizes(op: Operator) -> list[Tensor]:
    check_count("num_splits", op.options(tflite.SplitVOptions).num_splits, len(op.outputs), "outputs")
    x, sizes, axis = op.input(0), op.integers(1, len(op.outputs)), op.integer(2)
    if sizes.count(-1) == 1:
        rest = x.shape[normalize_axis(axis, x.info.rank)] - sum(sizes) - 1
        sizes = tuple(rest if size == -1 else size for size in sizes)
    return _split(op, x, axis, sizes)


@converts("UNPACK")
def unpack(op: Operator) -> list[Tensor]:
    options, x = op.options(tflite.UnpackOptions), op.input(0)
    check_count("num", options.num, len(op.outputs), "outputs")
    axis = normalize_axis(options.axis, x.info.rank)
    check_count("num", options.num, x.shape[axis], "slices")
    parts = (op.step(_between(axis, index, index + 1), x) for index in range(options.num))
    return [op.add(layers.SqueezeDescriptor(axis), part, output=index) for index, part in enumerate(parts)]


def _split(op: Operator, x: Tensor, axis: int, parts: int | Shape) -> list[Tensor]:
    sizes = (part.shape[axis] for part in layers.SplitDescriptor(axis, parts).infer(x.info))
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [op.add(_between(axis, *pair), x, output=index) for index, pair in enumerate(edges)]


def _between(axis: int, start: int, stop: int) -> layers.SliceDescriptor:
    return layers.SliceDescriptor((start,), (stop,), axes=(axis,))
