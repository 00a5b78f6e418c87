"""The kernels on either side of Winograd's products."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from armpy.backends.codegen.view import View
from armpy.backends.cpu.builder import Pointer, Type, Value
from armpy.backends.cpu.kernels.approximations import expand
from armpy.backends.cpu.kernels.frame import Frame
from armpy.backends.cpu.kernels.kernel import Kernel, tile_count
from armpy.backends.cpu.kernels.product import convolution
from armpy.backends.cpu.winograd import Fallback, FromTiles, ToTiles, transforms
from armpy.graph import Array, Shape


def to_tiles(b: Kernel, operation: ToTiles) -> None:
    image, tiles, points = operation.image, operation.tiles, operation.tiles.shape[3]
    batch, height, width, channels = image.shape
    source = b.pointer(image)
    with _each_tile(b, tiles, (batch, height - 2, width - 2, channels)) as (corner, tile):
        for start, stride in zip(corner, image.strides, strict=True):
            source += start * stride
        patch = _transformed(b, transforms(points - 2)[0], source, image.strides[1:3])
        for row, column in np.ndindex(points, points):
            (tile + row * tiles.strides[3] + column * tiles.strides[4]).store(patch[row][column])


def from_tiles(b: Kernel, operation: FromTiles) -> None:
    tiles, size = operation.tiles, operation.tiles.shape[3] - 2
    frame, alarm = Frame(b, operation.replace(value=expand(operation.value)), 3), b.pointer(operation.alarm)
    with _each_tile(b, tiles, operation.shape) as (corner, tile):
        for axis, start in enumerate(corner):
            frame = frame.moved(axis, start)
        patch = _transformed(b, transforms(size)[2], tile, tiles.strides[3:5])
        # A tile that overlaps another rounds differently, so it must leave the other's outputs alone.
        rows, columns = (_own_ranges(b, corner[axis], size, operation.shape[axis]) for axis in (1, 2))
        for (in_rows, own_rows), (in_columns, own_columns) in itertools.product(rows, columns):
            with b.when(own_rows & own_columns):
                part, sites = frame.moved(0, 0), []
                for row, column in itertools.product(in_rows, in_columns):
                    sites.append(part.site(part.lanes, (1, row), (2, column)))
                    part.define_product(sites[-1], patch[row][column])
                part.store(sites)
        nothing = b.constant(patch[0][0].type, 0)
        for value in itertools.chain(*patch):
            nothing = b.intrinsic("fmuladd", value, 0.0, nothing)
        with b.when(b.any(nothing.compare("", nothing, "uno"))):
            alarm.store(b.constant(Type("i32"), 1))


def _own_ranges(b: Kernel, start: Value, size: int, extent: int) -> list[tuple[range, Value]]:
    """Parts of a tile along one axis, each with whether it is the tile's own. Only the last tile overlaps."""
    overlap, always = -extent % size, b.constant(Type("i1"), True)
    parts = [(range(overlap), (start % size).equals(0)), (range(overlap, size), always)]
    return [part for part in parts if part[0]]


def fallback(b: Kernel, operation: Fallback) -> None:
    with b.when(b.pointer(operation.alarm).load() > 0):
        convolution(b, operation)


@contextlib.contextmanager
def _each_tile(b: Kernel, tiles: View, outputs: Shape) -> Iterator[tuple[list[Value], Pointer]]:
    """For each tile and vector of channels: where it starts in the image, and its address among the tiles."""
    size, lanes, tile = tiles.shape[3] - 2, b.target.lanes, b.pointer(tiles)
    with b.tasks(*tiles.shape[:3]) as position, b.loop(0, tile_count(outputs[3], lanes)) as vector:
        corner = list(map(b.tile_start, [*position, vector], (1, size, size, lanes), outputs))
        for index, stride in zip(position, tiles.strides, strict=False):
            tile += index * stride
        yield corner, tile + corner[3]


def _transformed(b: Kernel, matrix: Array, source: Pointer, strides: Shape) -> list[list[Value]]:
    """`matrix @ patch @ matrix.T`."""
    points = range(matrix.shape[1])
    rows = [
        _multiply(
            b,
            matrix,
            [(source + row * strides[0] + column * strides[1]).load(b.target.lanes) for column in points],
        )
        for row in points
    ]
    return [
        list(row)
        for row in zip(*(_multiply(b, matrix, column) for column in zip(*rows, strict=True)), strict=True)
    ]


def _multiply(b: Kernel, matrix: Array, x: Sequence[Value]) -> list[Value]:
    """Points come in pairs of opposite sign, so pairs of rows, or of columns, share sums and differences."""

    def dot(factors: Array, vectors: Sequence[Value]) -> Value:
        terms = sorted(
            ((float(factor), at) for at, factor in enumerate(factors) if factor),
            key=lambda term: term[0] != 1,
        )
        total = vectors[terms[0][1]] * terms[0][0]
        for factor, at in terms[1:]:
            total = total + vectors[at] if factor == 1 else b.intrinsic("fmuladd", vectors[at], factor, total)
        return total

    pairs = range(1, len(x) - 1, 2)
    if len(matrix) < len(x):
        sums, differences = list(x), list(x)
        for at in pairs:
            sums[at], differences[at] = x[at] + x[at + 1], x[at] - x[at + 1]
        kept = np.isin(range(len(x)), [0, *pairs, len(x) - 1])
        return [dot(row * kept, differences if power % 2 else sums) for power, row in enumerate(matrix)]
    results = [dot(matrix[0], x)]
    for at in pairs:
        even, odd = dot((matrix[at] + matrix[at + 1]) / 2, x), dot((matrix[at] - matrix[at + 1]) / 2, x)
        results += [even + odd, even - odd]
    return [*results, dot(matrix[-1], x)]
