"""Depthwise convolutions. A task makes a few rows of output, which share the rows of input that they read."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from armpy.backends.codegen.expression import Expr
from armpy.backends.codegen.program import Depthwise
from armpy.backends.codegen.view import View
from armpy.backends.cpu.builder import Pointer, Type, Value, Variable, element_of
from armpy.backends.cpu.kernels import packing
from armpy.backends.cpu.kernels.approximations import expand
from armpy.backends.cpu.kernels.arithmetic import widen
from armpy.backends.cpu.kernels.frame import Frame
from armpy.backends.cpu.kernels.kernel import Kernel, tile_count
from armpy.backends.cpu.targets.portable import Dot, Grid, Target
from armpy.graph import Array

_EXACT_IN_FLOAT = 2**24


def depthwise(b: Kernel, operation: Depthwise) -> None:
    operation = operation.replace(value=expand(operation.value))
    if b.target.window_dot and slides(operation, b.target) and operation.window[1].dilation == 1:
        _slide_windows(b, operation, b.target.window_dot)
    else:
        _multiply_taps(b, operation)


def slides(operation: Depthwise, target: Target) -> bool:
    """Whether a dot instruction can take a row of taps at once, given adjacent taps."""
    rows, columns = operation.window
    return (
        bool(target.window_dot)
        and operation.is_quantized
        and max(rows.size, columns.size, columns.stride) <= 8
    )


class Strip(NamedTuple):
    """`height` rows of output, in blocks of `vectors` vectors of channels.

    A row of input outside the image points at a row of zeros.
    """

    b: Kernel
    operation: Depthwise
    frame: Frame
    height: int
    vectors: int
    rows: dict[int, Pointer]  # by their distance from the first

    @property
    def block(self) -> int:
        return self.vectors * self.b.target.lanes

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Where each vector starts in a block, and the lanes that it uses."""
        lanes, channels = self.b.target.lanes, self.operation.shape[3]
        return [(at, min(channels - at, lanes)) for at in range(0, self.block, lanes)]

    def pack(self, by_channel: Array, axis: int) -> View:
        """(channels, ...) as (blocks, ...), with a block's channels at `axis`."""
        return View.constant(np.moveaxis(packing.by_tile(by_channel, self.block), 1, axis))

    def load(self, place: Pointer) -> list[Value]:
        return [self.b.target.load(self.b, place + at, self.b.target.lanes, used) for at, used in self.spans]

    def store(self, frame: Frame, products: Grid) -> None:
        sites = []
        for row, vectors in enumerate(products):
            for (at, used), product in zip(self.spans, vectors, strict=True):
                sites.append(frame.site(used, (1, row), (3, at)))
                frame.define_product(sites[-1], product)
        frame.store(sites)


def _multiply_taps(b: Kernel, operation: Depthwise) -> None:
    """One multiply-add for each tap, in float32 wherever that is exact."""
    (down, across), (_, _, width, channels), lanes = operation.window, operation.shape, b.target.lanes
    weights = packing.centred_weights(operation)
    if operation.is_quantized:
        operation = _in_floats(operation, weights)
    weights, source = weights.T.astype(operation.bias.dtype), operation.input
    integer, type = operation.is_quantized, Type(element_of(weights.dtype), lanes)

    def centred(bits: Value) -> Value:
        x = widen(b, bits, source.dtype)
        return (x - operation.input_zero).convert("sitofp", type) if source.dtype.kind in "iu" else x

    with (
        _strips(b, operation, most_rows=min(8, b.target.registers // 4), most_vectors=2) as strip,
        b.loop(0, tile_count(channels, strip.block)) as block,
        b.loop(0, width) as x,
    ):
        left = x * across.stride - across.before
        # Only the taps that fall inside the image run.
        first = b.intrinsic("smax", b.index(across.dilation - 1) - left, 0) // across.dilation
        stop = b.intrinsic("smax", b.index(across.input + across.dilation - 1) - left, 0) // across.dilation
        channel = b.tile_start(block, strip.block, channels)
        bias = _vectors(b.pointer(strip.pack(operation.bias, 1)) + block * strip.block, strip.vectors, lanes)
        sums = [list(map(Variable, bias)) for _ in range(strip.height)]
        packed = b.pointer(strip.pack(weights, -1)) + block * (weights[0].size * strip.block)

        with b.loop(first, b.intrinsic("smin", stop, across.size)) as tap:
            column = (left + tap * across.dilation) * source.strides[2] + channel
            by_row = (packed + (tap * down.size + at) * strip.block for at in range(down.size))
            factors = [_vectors(place, strip.vectors, lanes) for place in by_row]
            for distance, row in strip.rows.items():
                seen = list(map(centred, strip.load(row + column)))
                for output, at in _readers(operation, strip.height, distance):
                    for total, a, w in zip(sums[output], seen, factors[at], strict=True):
                        total.value = (
                            total.value + a * w if integer else b.intrinsic("fmuladd", a, w, total.value)
                        )
        products = [[total.value for total in row] for row in sums]
        strip.store(strip.frame.moved(2, x).moved(3, channel), products)


def _in_floats(operation: Depthwise, weights: Array) -> Depthwise:
    """The same sums in float32, which multiplies faster, unless one of them might round."""
    most = abs(operation.bias.astype(np.int64)) + 255 * abs(weights.astype(np.int64)).sum((0, 1))
    if most.max() > _EXACT_IN_FLOAT:
        return operation
    total = Expr("product", "float32", limit=_EXACT_IN_FLOAT)
    whole = total.to("int32")

    def replace(node: Expr) -> Expr:
        if node.op == "cast" and node.kind == "float32" and node.arguments == (whole,):
            return total
        return whole if node.op == "product" else node

    return operation.replace(bias=operation.bias.astype(np.float32), value=operation.value.transform(replace))


def _slide_windows(b: Kernel, operation: Depthwise, dot: Dot) -> None:
    """Each lane keeps the last four bytes of a row for its channel, so one dot does four taps of that row."""
    (down, across), (_, _, width, channels), lanes = operation.window, operation.shape, b.target.lanes
    source, parts = operation.input, tile_count(across.size, 4)
    weights = packing.centred_weights(operation).transpose(2, 0, 1)
    # The newest column is in the last byte, so the taps are aligned to the end.
    aligned = packing.padded_to(weights[..., ::-1], 4, axis=2)[..., ::-1]
    planes = np.stack(packing.planes(aligned.reshape(channels, down.size, parts, 4), dot.weight), axis=1)
    zeros = b.constant(Type("i8", lanes), operation.input_zero)

    with (
        _strips(b, operation, most_rows=4 if b.target.registers > 16 else 2, most_vectors=1) as strip,
        b.loop(0, tile_count(channels, strip.block)) as block,
    ):
        channel = b.tile_start(block, strip.block, channels)
        starts = b.pointer(strip.pack(packing.starting_sums(operation, weights), 1)) + block * strip.block
        packed = b.pointer(strip.pack(planes, -2)) + block * (planes[0].size * strip.block)
        empty = b.join([zeros] * 4).reinterpret("i32")
        windows = {distance: [Variable(empty) for _ in range(parts)] for distance in strip.rows}
        rows = [row + channel for row in strip.rows.values()]

        def shift_in(column: Value | int | None) -> None:
            for row, window in zip(rows, windows.values(), strict=True):
                (newest,) = [zeros] if column is None else strip.load(row + column * source.strides[2])
                if parts > 1:
                    window[0].value = b.intrinsic("fshr", window[1].value, window[0].value, 8)
                window[-1].value = b.target.shift_in(b, window[-1].value, newest)

        fresh = min(across.stride, across.size)
        for column in range(max(-across.before, 0), across.size - fresh - across.before):
            shift_in(column if column < across.input else None)
        frame = strip.frame.moved(3, channel)
        frame.hoist([frame.site(used, (3, at)) for at, used in strip.spans], (1, 2), frame.nodes)
        initial = starts.load(lanes)
        factors = {
            tap: (packed + index * 4 * lanes).load(4 * lanes)
            for index, tap in enumerate(np.ndindex(planes.shape[1:4]))
        }
        with b.loop(0, width) as x:
            for start in range(across.size - fresh - across.before, across.size - across.before):
                if start >= 0 and start + (width - 1) * across.stride < across.input:
                    shift_in(x * across.stride + start)
                    continue
                with b.either((x * across.stride + start).within(across.input)) as otherwise:
                    shift_in(x * across.stride + start)
                    otherwise()
                    shift_in(None)
            sums = [initial] * strip.height
            for (_, at, part), factor in factors.items():
                for output in range(strip.height):
                    window = windows[output * down.stride + at * down.dilation][part]
                    sums[output] = dot.add(b, sums[output], window.value, factor)
            strip.store(frame.moved(2, x), [[total] for total in sums])


def _vectors(first: Pointer, count: int, lanes: int) -> list[Value]:
    return [(first + vector * lanes).load(lanes) for vector in range(count)]


def _tile(size: int, most: int, overhead: float) -> int:
    """The extent that costs least, when each tile has an overhead and the last overlaps the one before."""
    return min(range(1, min(most, size) + 1), key=lambda tile: tile_count(size, tile) * (tile + overhead))


def _readers(operation: Depthwise, height: int, distance: int) -> list[tuple[int, int]]:
    """The pairs of an output row and a tap that read the input row at this distance."""
    down = operation.window[0]
    return [
        (row, tap)
        for row in range(height)
        for tap in range(down.size)
        if row * down.stride + tap * down.dilation == distance
    ]


@contextlib.contextmanager
def _strips(b: Kernel, operation: Depthwise, most_rows: int, most_vectors: int) -> Iterator[Strip]:
    height = _tile(operation.shape[1], most_rows, overhead=1)
    vectors = _tile(tile_count(operation.shape[3], b.target.lanes), most_vectors, overhead=0.3)
    source, down = operation.input, operation.window[0]
    batches, size = operation.shape[:2]
    distances = sorted(
        {row * down.stride + tap * down.dilation for row in range(height) for tap in range(down.size)}
    )
    frame, image = Frame(b, operation, 3), b.pointer(source)
    with b.tasks(batches, tile_count(size, height)) as (batch, strip):
        first = b.tile_start(strip, height, size)
        top = first * down.stride - down.before
        image += batch * source.strides[0] + top * source.strides[1]
        rows = {distance: image + distance * source.strides[1] for distance in distances}
        for distance, row in rows.items():
            if not down.before <= distance < down.before + down.input - (size - height) * down.stride:
                chosen = b.select(
                    (top + distance).within(down.input), row.address, _zero_row(b, operation).address
                )
                rows[distance] = Pointer(chosen, source.dtype)
        yield Strip(b, operation, frame.moved(0, batch).moved(1, first), height, vectors, rows)


def _zero_row(b: Kernel, operation: Depthwise) -> Pointer:
    source = operation.input
    reach = (source.shape[2] - 1) * source.strides[2]
    size, key = abs(reach) + source.shape[3], (operation.input_zero, source.dtype)
    row = b.once((*key, size), lambda: View.constant(np.full(size, *key)))
    return b.pointer(row._replace(offset=max(-reach, 0)))
