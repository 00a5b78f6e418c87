"""What every kernel is: `kernel(bases, operands, begin, end)`, which does a range of independent tasks."""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from armpy.backends.codegen.view import Buffer, View
from armpy.backends.cpu.builder import I64, PTR, Builder, Index, Pointer, Value
from armpy.backends.cpu.targets.portable import Target

T = TypeVar("T")


class Kernel(Builder):
    """Addresses come from a table, so operations that differ only in where they work share their code."""

    def __init__(self, target: Target, memo: dict[Hashable, Any]) -> None:
        super().__init__(bases=PTR, operands=PTR, begin=I64, end=I64)
        self.target = target
        self.operands: list[View] = []
        self.task_count, self.task = 1, self.index(0)
        self._memo = memo
        self._on_stack: dict[Buffer, Pointer] = {}

    def scratch(self, size: int, dtype: Any) -> View:
        """Memory that belongs to one call."""
        buffer = Buffer(size, np.dtype(dtype))
        self._on_stack[buffer] = self.stack_array(size, dtype)
        return View.of(buffer, (size,))

    def pointer(self, view: View) -> Pointer:
        """The address of the view's first element: one of the `bases` plus an offset, as `operands` says."""
        if view.buffer in self._on_stack:
            return self._on_stack[view.buffer] + view.offset
        bases, operands = (
            Pointer(self.parameters[name], np.dtype(np.int64)) for name in ("bases", "operands")
        )
        entry = operands + 2 * len(self.operands)
        self.operands.append(view)
        with self.prologue():
            base = Pointer((bases + entry.load()).load_as(PTR), np.dtype(np.uint8))
            return (base + (entry + 1).load()).cast(view.dtype)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Share packed weights between the operations of a program."""
        if key not in self._memo:
            self._memo[key] = make()
        made: T = self._memo[key]
        return made

    def task_range(self, count: int) -> tuple[Index, Index]:
        self.task_count = count
        return (0, 1) if count == 1 else (self.parameters["begin"], self.parameters["end"])

    @contextlib.contextmanager
    def tasks(self, *counts: int) -> Iterator[list[Value]]:
        """This call's share of a loop nest."""
        with self.loop(*self.task_range(math.prod(counts))) as self.task:
            task = self.task
            quotients = [task // math.prod(counts[level + 1 :]) for level in range(len(counts))]
            yield [
                index % count if count > 1 else self.index(0)
                for index, count in zip(quotients, counts, strict=True)
            ]

    def tile_start(self, index: Value, tile: int, size: int) -> Value:
        """The last tile overlaps the one before it, and so needs no code of its own."""
        return index * tile if size % tile == 0 else self.intrinsic("smin", index * tile, max(size - tile, 0))


def tile_count(size: int, tile: int) -> int:
    return -(-size // tile)


def tile_starts(size: int, tile: int) -> list[int]:
    return [min(start, max(size - tile, 0)) for start in range(0, size, tile)]
