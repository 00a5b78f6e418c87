"""Lays out a program's temporary buffers in one arena."""

from collections.abc import Sequence
from typing import NamedTuple

from armpy.backends.codegen.program import Operation
from armpy.backends.codegen.view import Buffer


class Arena(NamedTuple):
    offsets: dict[Buffer, int]  # in bytes
    size: int
    peak: int  # the most bytes alive at once, which no layout can beat


def plan_arena(
    operations: Sequence[Operation], edges: Sequence[Buffer], alignment: int, reuse: bool = True
) -> Arena:
    """Give each buffer the lowest place that is free for as long as it lives, in the best of a few orders."""
    lives: dict[Buffer, range] = {}
    outside = set(edges)
    for time, operation in enumerate(operations):
        for view in (*operation.reads, *operation.writes):
            if view.buffer.value is None and view.buffer not in outside:
                first = lives[view.buffer].start if view.buffer in lives else time
                lives[view.buffer] = range(first, time + 1) if reuse else range(1)
    sizes = {buffer: -(-buffer.nbytes // alignment) * alignment for buffer in lives}
    alive = [0] * len(operations)
    for buffer, life in lives.items():
        for time in life:
            alive[time] += sizes[buffer]
    peak = max(alive, default=0)
    crowding = {buffer: max(alive[life.start : life.stop]) for buffer, life in lives.items()}
    orders = (
        sorted(lives, key=lambda buffer: -sizes[buffer]),
        sorted(lives, key=lambda buffer: (-crowding[buffer], -len(lives[buffer]))),
        sorted(lives, key=lambda buffer: -sizes[buffer] * len(lives[buffer])),
    )
    layouts = [_place(order, lives, sizes, len(operations)) for order in orders]
    return Arena(*min(layouts, key=lambda layout: layout[1]), peak)


def _place(
    order: list[Buffer], lives: dict[Buffer, range], sizes: dict[Buffer, int], duration: int
) -> tuple[dict[Buffer, int], int]:
    offsets: dict[Buffer, int] = {}
    taken: list[list[tuple[int, int]]] = [[] for _ in range(duration)]
    for buffer in order:
        offset = 0
        for start, stop in sorted({span for time in lives[buffer] for span in taken[time]}):
            if start >= offset + sizes[buffer]:
                break
            offset = max(offset, stop)
        offsets[buffer] = offset
        for time in lives[buffer]:
            taken[time].append((offset, offset + sizes[buffer]))
    return offsets, max((offsets[buffer] + sizes[buffer] for buffer in order), default=0)
