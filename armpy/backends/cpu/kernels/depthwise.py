"""Depthwise convolutions. A task makes a few rows of output, which share the rows of input that they read."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from armpy.backends.codegen.program import Depthwise
from armpy.backends.codegen.view import View
from armpy.backends.cpu.builder import Index, Pointer, Type, Value, Variable
from armpy.backends.cpu.kernels import packing
from armpy.backends.cpu.kernels.approximations import expand
from armpy.backends.cpu.kernels.arithmetic import widen
from armpy.backends.cpu.kernels.frame import Frame
from armpy.backends.cpu.kernels.kernel import Kernel, tile_count
from armpy.backends.cpu.targets.portable import Dot, Target

_EXACT_FLOAT_TAPS = 256  # float32 sums this many products of bytes without rounding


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
    """`height` rows of output. A row of input outside the image points at a row of zeros."""

    frame: Frame
    height: int
    rows: dict[int, Pointer]  # by their distance from the first

    def store(self, frame: Frame, products: list[Value]) -> None:
        count = min(frame.operation.shape[3], frame.lanes)
        sites = [frame.site(count, (1, row)) for row in range(self.height)]
        for site, product in zip(sites, products, strict=True):
            frame.define_product(site, product)
        frame.store(sites)


def _multiply_taps(b: Kernel, operation: Depthwise) -> None:
    """One multiply-add for each tap, in float32 wherever that is exact."""
    (down, across), (_, _, width, channels), lanes = operation.window, operation.shape, b.target.lanes
    integer = operation.is_quantized and down.size * across.size > _EXACT_FLOAT_TAPS
    weights = (
        packing.centred_weights(operation).transpose(2, 1, 0).astype(np.int32 if integer else np.float32)
    )
    packed = b.pointer(View.constant(np.moveaxis(packing.by_tile(weights, lanes), 1, -1)))
    bias = b.pointer(View.constant(packing.by_tile(operation.bias, lanes)))
    source, type = operation.input, Type("i32" if integer else "float", lanes)

    def load(place: Pointer) -> Value:
        x = widen(b, b.target.load(b, place, lanes, min(channels, lanes)), source.dtype)
        return (x - operation.input_zero).convert("sitofp", type) if operation.is_quantized else x

    with (
        _strips(b, operation, _strip_height(operation, min(8, b.target.registers // 4))) as strip,
        b.loop(0, width) as x,
    ):
        left = x * across.stride - across.before
        # Only the taps that fall inside the image run.
        first = b.intrinsic("smax", b.index(across.dilation - 1) - left, 0) // across.dilation
        stop = b.intrinsic("smax", b.index(across.input + across.dilation - 1) - left, 0) // across.dilation
        taps = (
            (first, b.intrinsic("smin", stop, across.size))
            if across.before or across.after
            else (0, across.size)
        )
        pixel = strip.frame.moved(2, x)
        with b.loop(0, tile_count(channels, lanes)) as vector:
            channel, initial = b.tile_start(vector, lanes, channels), (bias + vector * lanes).load(lanes)
            sums = [
                Variable(initial if initial.type == type else b.constant(type, 0))
                for _ in range(strip.height)
            ]
            with b.loop(*taps) as tap:
                column = (left + tap * across.dilation) * source.strides[2] + channel
                tap_weights = packed + (vector * across.size + tap) * (down.size * lanes)
                factors = [(tap_weights + at * lanes).load(lanes) for at in range(down.size)]
                for distance, row in strip.rows.items():
                    seen = load(row + column)
                    for output, at in _readers(operation, strip.height, distance):
                        total = sums[output]
                        total.value = (
                            total.value + seen * factors[at]
                            if integer
                            else b.intrinsic("fmuladd", seen, factors[at], total.value)
                        )
            products = [total.value for total in sums]
            if initial.type != type:
                products = [product.convert("fptosi", initial.type) + initial for product in products]
            strip.store(pixel.moved(3, channel), products)


def _slide_windows(b: Kernel, operation: Depthwise, dot: Dot) -> None:
    """Each lane keeps the last four bytes of a row for its channel, so one dot does four taps of that row."""
    (down, across), (_, _, width, channels), lanes = operation.window, operation.shape, b.target.lanes
    source, parts = operation.input, tile_count(across.size, 4)
    weights = packing.centred_weights(operation).transpose(2, 0, 1)
    bias = b.pointer(View.constant(packing.by_tile(packing.starting_sums(operation, weights), lanes)))
    # The newest column is in the last byte, so the taps are aligned to the end.
    aligned = packing.padded_to(weights[..., ::-1], 4, axis=2)[..., ::-1].reshape(
        channels, down.size, parts, 4
    )
    planes = np.stack(packing.planes(aligned, dot.weight), axis=1)
    packed_view = View.constant(np.moveaxis(packing.by_tile(planes, lanes), 1, -2))
    packed, zeros = b.pointer(packed_view), b.constant(Type("i8", lanes), operation.input_zero)
    height = _strip_height(operation, 4 if b.target.registers > 16 else 2)

    with _strips(b, operation, height) as strip, b.loop(0, tile_count(channels, lanes)) as vector:
        channel, initial = b.tile_start(vector, lanes, channels), (bias + vector * lanes).load(lanes)
        first = packed + vector * packed_view.strides[0]
        factors = {
            at: (first + index * 4 * lanes).load(4 * lanes)
            for index, at in enumerate(np.ndindex(planes.shape[1:4]))
        }
        empty = b.join([zeros] * 4).reinterpret("i32")
        windows = {distance: [Variable(empty) for _ in range(parts)] for distance in strip.rows}
        rows = [row + channel for row in strip.rows.values()]

        def load(column: Index) -> list[Value]:
            return [
                b.target.load(b, row + column * source.strides[2], lanes, min(channels, lanes))
                for row in rows
            ]

        def shift_in(column: list[Value]) -> None:
            for window, newest in zip(windows.values(), column, strict=True):
                if parts > 1:
                    window[0].value = b.intrinsic("fshr", window[1].value, window[0].value, 8)
                window[-1].value = b.target.shift_in(b, window[-1].value, newest)

        fresh = min(across.stride, across.size)
        for column in range(max(-across.before, 0), across.size - fresh - across.before):
            shift_in(load(column) if column < across.input else [zeros] * len(rows))
        frame = strip.frame.moved(3, channel)
        frame.hoist([frame.site(min(channels, lanes))], (1, 2), frame.nodes)
        with b.loop(0, width) as x:
            for tap in range(across.size - fresh, across.size):
                start = tap - across.before
                if start >= 0 and start + (width - 1) * across.stride < across.input:
                    shift_in(load(x * across.stride + start))
                    continue
                seen = [Variable(zeros) for _ in rows]
                with b.when((x * across.stride + start).within(across.input)):
                    for variable, loaded in zip(seen, load(x * across.stride + start), strict=True):
                        variable.value = loaded
                shift_in([variable.value for variable in seen])
            sums = [initial] * strip.height
            for (_, at, part), factor in factors.items():
                for output in range(strip.height):
                    window = windows[output * down.stride + at * down.dilation][part]
                    sums[output] = dot.add(b, sums[output], window.value, factor)
            strip.store(frame.moved(2, x), sums)


def _strip_height(operation: Depthwise, most: int) -> int:
    """The height that reads and makes the fewest rows, counting those that the last strip repeats."""
    size, down = operation.shape[1], operation.window[0]
    cost = {
        height: tile_count(size, height) * (height * down.size + down.size)
        for height in range(1, min(most, size) + 1)
    }
    return min(cost, key=cost.__getitem__)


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
def _strips(b: Kernel, operation: Depthwise, height: int) -> Iterator[Strip]:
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
        yield Strip(frame.moved(0, batch).moved(1, first), height, rows)


def _zero_row(b: Kernel, operation: Depthwise) -> Pointer:
    source = operation.input
    reach = (source.shape[2] - 1) * source.strides[2]
    size, key = abs(reach) + source.shape[3], (operation.input_zero, source.dtype)
    row = b.once((*key, size), lambda: View.constant(np.full(size, *key)))
    return b.pointer(row._replace(offset=max(-reach, 0)))
