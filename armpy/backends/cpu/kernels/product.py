"""Convolutions and matrix products: a tile of pixels by a panel of filters, summed in registers."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from armpy.backends.api import ALIGNMENT
from armpy.backends.codegen.program import Convolution, MatMul, Store
from armpy.backends.codegen.view import View, coalesce
from armpy.backends.cpu.builder import Index, Pointer, Type, Value, Variable, element_of
from armpy.backends.cpu.kernels import packing
from armpy.backends.cpu.kernels.approximations import expand
from armpy.backends.cpu.kernels.frame import Frame
from armpy.backends.cpu.kernels.kernel import Kernel, tile_count
from armpy.backends.cpu.kernels.tiling import PIPELINE, Tile, product_tile
from armpy.backends.cpu.targets.portable import Dot

S = TypeVar("S", bound=Store)

_CACHED_WEIGHT_BYTES = 192 << 10  # more than this, and a panel serves every pixel before the next is read
_FEW_PIXELS = 4
_PREFETCHED_WEIGHT_BYTES = 32 << 10
_FASTEST_PREFETCH = 2 * ALIGNMENT  # bytes a step: beyond it memory is the limit, and prefetches only add work


class Sums:
    """The accumulators of one tile, and where each of its pixels reads the input.

    A small tile has several sets, which take turns, so that no step waits for the one before.
    """

    def __init__(
        self, b: Kernel, dot: Dot, rows: list[Pointer], initial: list[Value], run_steps: int
    ) -> None:
        self.b, self.dot, self.run_steps = b, dot, run_steps
        self.rows = rows + rows[-1:] * (-len(rows) % dot.rows_together)
        sets = max(min(PIPELINE // (len(self.rows) * len(initial)), run_steps // dot.steps_per_load // 4), 1)
        starts = [initial, *[[value.like(0) for value in initial]] * (sets - 1)]
        self.sets = [
            [list(map(Variable, row)) for row in dot.arrange(b, [start] * len(self.rows))] for start in starts
        ]

    def add(self, offset: Index, weights: list[list[Value]], turn: int = 0) -> None:
        """Take a step for each list of weights, starting `offset` elements along the rows."""
        moved = self.rows[0]._replace(displacement=0) + offset
        rows = [moved._replace(displacement=moved.displacement + row.displacement) for row in self.rows]
        self.dot.accumulate(self.b, self.sets[turn % len(self.sets)], rows, weights)

    def add_run(self, offset: Index, weights: Callable[[Index], list[Value]]) -> None:
        """Take the steps of one run of contiguous input."""
        width, group, sets = self.dot.width, self.dot.steps_per_load, len(self.sets)
        trips = self.run_steps // (group * sets) if self.run_steps > 3 else 0
        if trips:
            with self.b.loop(0, trips) as trip:
                for turn in range(sets):
                    first = trip * (group * sets) + turn * group
                    self.add(first * width + offset, [weights(first + at) for at in range(group)], turn)
        for step in range(trips * group * sets, self.run_steps):
            self.add(offset + step * width, [weights(step)], step)

    def results(self) -> list[list[Value]]:
        by_row = (zip(*rows, strict=True) for rows in zip(*self.sets, strict=True))
        return self.dot.arrange(
            self.b, [[sum((x.value for x in rest), first.value) for first, *rest in row] for row in by_row]
        )


class _Prefetcher:
    """Fetches constant weights at an even pace, `lead` elements ahead of their first use.

    A model's weights seldom stay in the cache from one run to the next. After a layer's own come the next's.
    """

    def __init__(self, b: Kernel, weights: View, lead: int, steps: int) -> None:
        self.b, self.pace = b, -(-weights.buffer.nbytes // (b.task_count * steps))  # in bytes for each step
        is_large = weights.buffer.value is not None and weights.buffer.nbytes > _PREFETCHED_WEIGHT_BYTES
        self.lines = range(0, self.pace if is_large and self.pace <= _FASTEST_PREFETCH else 0, ALIGNMENT)
        self.start = (b.pointer(weights) + lead).cast(np.uint8) + b.task * (steps * self.pace)

    def fetch(self, step: Index) -> None:
        for line in self.lines:
            self.b.prefetch(self.start + step * self.pace + line)


class Packed(NamedTuple):
    sums: View  # (panels, filters): the values that they start from
    weights: View  # (panels, steps, filters, width)
    # The few steps that hold what the weights' type could not: each panel's range, input offsets, weights.
    spill: tuple[View, View, View] | None


def convolution(b: Kernel, operation: Convolution) -> None:
    """The input is already padded. Taps that are contiguous in memory form one run, so there is no im2col."""
    source, (rows, columns) = operation.input, operation.window
    dot = b.target.dot_for(source.dtype)
    batch, down, across, _ = source.strides
    pixels = source._replace(
        shape=operation.shape, strides=(batch, down * rows.stride, across * columns.stride, 0)
    )
    taps = tap_view(operation)
    run_steps = tile_count(taps.shape[-1], dot.width)
    steps = math.prod(taps.shape[:-1]) * run_steps
    operation, (pixels,) = _over_pixels(operation, [pixels])
    tile = product_tile(b.target, dot, operation.shape[-3:], steps)
    filters = tile.vectors * b.target.lanes
    # With few pixels the time goes on fetching weights, so they stay bytes until they are in a register.
    few_pixels = math.prod(operation.shape[:-1]) <= _FEW_PIXELS
    stored = np.dtype(np.int8) if few_pixels and operation.is_quantized else dot.weight
    key = (
        operation.weights_identity,
        operation.bias.tobytes(),
        operation.input_zero,
        taps.shape,
        taps.strides,
        filters,
        stored,
    )
    packed = b.once(key, lambda: _pack(operation, taps, dot, stored, filters))

    def vectors(weights: Pointer, step: Index) -> list[Value]:
        size, first = b.target.lanes * dot.width, weights + step * (filters * dot.width)
        loaded = ((first + vector * size).load(size) for vector in range(tile.vectors))
        return [vector.resize(element_of(dot.weight)) for vector in loaded]

    panels_first = packed.weights.buffer.nbytes > _CACHED_WEIGHT_BYTES
    with _tiles(b, operation, tile, [pixels], panels_first) as (frame, panel, _, (origin,)):
        initial = b.pointer(packed.sums) + panel * filters
        initial_sums = [(initial + at).load(b.target.lanes) for at in range(0, filters, b.target.lanes)]
        sums = Sums(b, dot, _rows(origin, pixels, tile), initial_sums, run_steps)
        weights = b.pointer(packed.weights) + panel * packed.weights.strides[0]
        lead = packed.weights.strides[0] if panels_first else packed.weights.size
        ahead = _Prefetcher(b, packed.weights, lead, steps)
        with contextlib.ExitStack() as loops:
            run, offset = b.index(0), b.index(0)
            for size, stride in zip(taps.shape[:-1], taps.strides, strict=False):
                tap = loops.enter_context(b.loop(0, size))
                run, offset = run * size + tap, offset + tap * stride
            weights += run * (run_steps * filters * dot.width)

            def streamed(step: Index) -> list[Value]:
                ahead.fetch(run * run_steps + step)
                return vectors(weights, step)

            sums.add_run(offset, streamed)
        if packed.spill:
            ranges, offsets, spilled = map(b.pointer, packed.spill)
            with b.loop((ranges + panel).load(), (ranges + panel + 1).load()) as step:
                sums.add((offsets + step).load(), [vectors(spilled, step)])
        _finish(frame, tile, sums)


def matmul(b: Kernel, operation: MatMul) -> None:
    """The right side's rows serve as a panel's steps where they lie."""
    left, right, dot, lanes = operation.left, operation.right, b.target.float_dot, b.target.lanes
    pixels = left._replace(shape=operation.shape, strides=(*left.strides[:-1], 0))
    columns = right._replace(shape=operation.shape, strides=(*right.strides[:-2], 0, 0))
    operation, (pixels, columns) = _over_pixels(operation, [pixels, columns])
    # A tile spans only axes along which the right side stays the same.
    extent = tuple(1 if columns.strides[axis] else operation.shape[axis] for axis in (-3, -2, -1))
    tile, filters = product_tile(b.target, dot, extent, left.shape[-1]), extent[-1]
    with _tiles(b, operation, tile, [pixels, columns], False) as (frame, _, first, (origin, panel)):
        sums = Sums(
            b,
            dot,
            _rows(origin, pixels, tile),
            [b.constant(Type("float", lanes), 0)] * tile.vectors,
            left.shape[-1],
        )

        ahead = _Prefetcher(b, right, math.prod(right.shape[-2:]), left.shape[-1])

        def vectors(step: Index) -> list[Value]:
            ahead.fetch(step)
            row = panel + first + step * right.strides[-2]
            return [
                b.target.load(b, row + at, lanes, min(filters - at, lanes))
                for at in range(0, tile.vectors * lanes, lanes)
            ]

        sums.add_run(0, vectors)
        _finish(frame, tile, sums)


def tap_view(operation: Convolution) -> View:
    """What one pixel reads, as runs along a last axis that is contiguous."""
    source, (rows, columns) = operation.input, operation.window
    strides = source.strides[1] * rows.dilation, source.strides[2] * columns.dilation, 1
    (taps,) = coalesce([source._replace(shape=operation.weights.shape[1:], strides=strides)])
    return taps if taps.strides[-1] == 1 or taps.size == 1 else taps.along(len(taps.shape), None)


def _over_pixels(operation: S, others: list[View]) -> tuple[S, list[View]]:
    """Merge the axes before the filters where every view allows it, and keep at least two."""
    views = list(dict.fromkeys([operation.output, *operation.value.views(), *others]))
    merged = coalesce(views, [len(operation.shape) - 1])
    moved = {
        old: new.at(None) if len(new.shape) == 2 else new for old, new in zip(views, merged, strict=True)
    }
    operation = operation.replace(value=expand(operation.value))
    return operation.map_views(moved.__getitem__), [moved[view] for view in others]


@contextlib.contextmanager
def _tiles(
    b: Kernel, operation: Store, tile: Tile, views: Sequence[View], panels_first: bool
) -> Iterator[tuple[Frame, Value, Value, list[Pointer]]]:
    """For each tile: a frame, the panel, its first filter, and each view's address."""
    shape = operation.shape
    sizes = (*[1] * (len(shape) - 3), tile.height, tile.width, tile.vectors * b.target.lanes)
    counts = list(map(tile_count, shape, sizes))
    frame, pointers = Frame(b, operation, len(shape) - 1), list(map(b.pointer, views))
    with b.tasks(*(counts[-1:] + counts[:-1] if panels_first else counts)) as indices:
        indices = indices[1:] + indices[:1] if panels_first else indices
        for axis, index in enumerate(indices):
            start = b.tile_start(index, sizes[axis], shape[axis])
            frame = frame.moved(axis, start)
            pointers = [
                pointer + start * view.strides[axis] for pointer, view in zip(pointers, views, strict=True)
            ]
        yield frame, indices[-1], start, pointers


def _rows(origin: Pointer, pixels: View, tile: Tile) -> list[Pointer]:
    return [origin + row * pixels.strides[-3] + column * pixels.strides[-2] for row, column in tile.pixels]


def _finish(frame: Frame, tile: Tile, sums: Sums) -> None:
    filters, lanes, sites = frame.operation.shape[-1], frame.lanes, []
    for (row, column), results in zip(tile.pixels, sums.results(), strict=False):
        for at, result in zip(range(0, filters, lanes), results, strict=False):
            sites.append(frame.site(min(filters - at, lanes), (-3, row), (-2, column), (-1, at)))
            frame.define_product(sites[-1], result)
    frame.store(sites)


def _pack(operation: Convolution, taps: View, dot: Dot, dtype: np.dtype[Any], filters: int) -> Packed:
    weights = packing.centred_weights(operation).reshape(len(operation.bias), -1, taps.shape[-1])
    sums = packing.by_tile(packing.starting_sums(operation, weights), filters)
    main, *rest = (
        packing.panels(plane, filters, dot.width) for plane in packing.planes(weights, dtype, dot.pair_limit)
    )
    if not rest:
        return Packed(View.constant(sums), View.constant(main), None)
    runs = sum(
        index * stride for index, stride in zip(np.indices(taps.shape[:-1]), taps.strides, strict=False)
    )
    offsets = np.tile(np.add.outer(runs, np.arange(0, taps.shape[-1], dot.width)).ravel(), len(rest))
    spilled = np.concatenate(rest, axis=1)
    needed = np.asarray(spilled.any((2, 3)))
    ranges = np.concatenate([[0], np.cumsum(needed.sum(1))])
    spill = (
        View.constant(ranges, np.int64),
        View.constant(offsets[needed.nonzero()[1]], np.int64),
        View.constant(spilled[needed]),
    )
    return Packed(View.constant(sums), View.constant(main), spill)
