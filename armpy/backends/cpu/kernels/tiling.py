"""Chooses register tiles from a model of what they cost."""

import functools
from typing import NamedTuple

from armpy.backends.cpu.kernels.kernel import tile_count
from armpy.backends.cpu.targets.portable import Dot, Target
from armpy.graph import Shape

_MOST_VECTORS = 8
_MOST_PIXELS = 12
PIPELINE = 8  # independent multiply-adds that keep the units busy: two a cycle, four cycles each


class Tile(NamedTuple):
    height: int
    width: int
    vectors: int

    @property
    def pixels(self) -> list[tuple[int, int]]:
        return [(row, column) for row in range(self.height) for column in range(self.width)]


def product_tile(target: Target, dot: Dot, shape: Shape, steps: int) -> Tile:
    """The tile that covers the output in the fewest issue slots, counting what overlapping tiles repeat."""
    height, width, filters = shape
    vectors = tile_count(filters, target.lanes)

    def cost(tile: Tile) -> float:
        rows = _padded_rows(tile, dot)
        products, loads = rows * tile.vectors, rows / dot.steps_per_load + tile.vectors
        # Even loads that the processor has slots for cost a little: they miss the cache now and then.
        step = max(products, loads / target.loads_per_product, PIPELINE) + 0.25 * loads + 0.25 * tile.vectors
        count = (
            tile_count(height, tile.height)
            * tile_count(width, tile.width)
            * tile_count(vectors, tile.vectors)
        )
        return count * (steps * step + 2 * products + 12)

    fitting = (
        tile for tile in _tiles(target.registers, dot) if tile.height <= height and tile.width <= width
    )
    return min(
        (tile for tile in fitting if tile.vectors == vectors or tile.vectors * target.lanes <= filters),
        key=cost,
    )


@functools.cache
def _tiles(registers: int, dot: Dot) -> list[Tile]:
    def registers_needed(tile: Tile) -> int:
        rows = _padded_rows(tile, dot)
        return rows * tile.vectors + dot.registers(rows, tile.vectors)

    shapes = [(h, w) for h in range(1, _MOST_PIXELS + 1) for w in range(1, _MOST_PIXELS // h + 1)]
    tiles = (Tile(*shape, vectors) for shape in shapes for vectors in range(1, _MOST_VECTORS + 1))
    return [tile for tile in tiles if registers_needed(tile) <= registers]


def _padded_rows(tile: Tile, dot: Dot) -> int:
    return tile_count(tile.height * tile.width, dot.rows_together) * dot.rows_together
