"""Plans the launch of a convolution, depthwise convolution or matrix product. See filter.cl and matmul.cl."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armpy.backends.cl.parameters import Target, Tile
from armpy.backends.cl.rendering import Renderer, generalize
from armpy.backends.cl.source import Launch, Source, ceiling, instantiate, padded_axes, type_code
from armpy.backends.codegen.program import Depthwise, Filter, MatMul
from armpy.backends.codegen.view import View
from armpy.graph import Array

Product = Filter | MatMul

PackedWeights = dict[object, tuple[View, Array]]
"""The weights packed so far, and their sums. The steps of a recurrent layer all have the same ones."""


class Size(NamedTuple):
    batches: int  # that no tile may straddle
    pixels: int
    filters: int
    terms: int

    @staticmethod
    def of(operation: Product) -> "Size":
        *others, filters = operation.shape
        if isinstance(operation, MatMul):
            return Size(math.prod(others[:-1]), others[-1], filters, operation.left.shape[-1])
        return Size(1, math.prod(others), filters, operation.weights.size // filters)

    def tiles(self, tile: Tile) -> int:
        return ceiling(self.pixels, tile.pixels)

    def blocks(self, tile: Tile) -> int:
        return ceiling(self.filters, tile.filters)


def usable_tiles(operation: Product, tiles: Sequence[Tile], target: Target) -> list[Tile]:
    fitted = (target.fit(tile._replace(team=1) if isinstance(operation, MatMul) else tile) for tile in tiles)
    return list(dict.fromkeys(fitted))


def default_tile(operation: Product, target: Target) -> Tile:
    size = Size.of(operation)

    def cost(tile: Tile) -> int:
        """Multiplications and loads, counting those that idle compute units could have done."""
        items = size.batches * size.tiles(tile) * size.blocks(tile) * tile.team
        sums = tile.pixels * tile.vectors
        loads = tile.pixels + tile.vectors + (sums if isinstance(operation, Depthwise) else 0)
        work = ceiling(size.terms, tile.team) * (sums + loads) + sums * (8 + tile.team)
        return max(items, target.busy_items) * work

    return min(usable_tiles(operation, target.parameters.tiles, target), key=cost)


def plan_product(operation: Product, tile: Tile, target: Target, packed: PackedWeights) -> Launch:
    if isinstance(operation, MatMul):
        return _plan_matmul(operation, tile, target)
    return _plan_filter(operation, tile, target, packed)


def _plan_filter(operation: Filter, tile: Tile, target: Target, packed: PackedWeights) -> Launch:
    size, source, depthwise = Size.of(operation), operation.input, isinstance(operation, Depthwise)
    tiles, blocks = size.tiles(tile), size.blocks(tile)
    runs = tiles if tile.team > 1 else ceiling(tiles, min(target.run(tiles * blocks), 32))
    channels, sign_bit = 1 if depthwise else source.shape[-1], 128 if source.dtype == np.int8 else 0

    weights, bias = _constants(operation, tile, operation.input_zero + sign_bit, packed)
    padding = View.constant(np.full(channels + tile.filters, operation.input_zero, source.dtype))
    constants = [View.of(view.buffer, (1, 1, 1, 1)) for view in (weights, bias, padding)]
    code = _epilogue(operation, [source, *constants], tile)

    header = [operation.shape[0], size.filters, blocks, ceiling(tiles, runs), channels, size.terms]
    header += [weights.strides[0] // tile.width, weights.strides[1] // tile.width, sign_bit]
    for axis in operation.window:
        header += [axis.input, axis.output, axis.size, axis.span, axis.stride, axis.dilation, axis.before]
    macros = {"DEPTHWISE": int(depthwise), "INPUT": 8 * source.dtype.itemsize, "TEAM": tile.team}
    macros |= {} if operation.is_quantized else {"INPUT_TYPE": type_code(source.dtype)}
    items = ceiling(runs * blocks, tile.group // tile.team) * tile.group
    views = [view.transpose((3, 0, 1, 2)) for view in code.views]
    kernel = _instantiate("filter", tile, target, code, macros)
    return Launch(_title(operation, tile), kernel, items, header, views, code.numbers)


def _plan_matmul(operation: MatMul, tile: Tile, target: Target) -> Launch:
    size, rank = Size.of(operation), len(operation.shape)
    code = _epilogue(operation, [operation.left, operation.right], tile)
    sizes = operation.shape[-2::-1]
    header = [*size, size.tiles(tile), size.blocks(tile), len(sizes), *padded_axes(sizes)]
    macros = {"LEFT_TYPE": type_code(operation.left.dtype), "RIGHT_TYPE": type_code(operation.right.dtype)}
    items = size.batches * size.tiles(tile) * size.blocks(tile)
    views = [view.transpose(range(rank)[::-1]) for view in code.views]
    kernel = _instantiate("matmul", tile, target, code, macros)
    return Launch(_title(operation, tile), kernel, items, header, views, code.numbers)


def _constants(operation: Filter, tile: Tile, zero: int, packed: PackedWeights) -> tuple[View, View]:
    """Float weights as (blocks, terms, filters of a block), and a bias that allows for the input's `zero`."""
    weights, size = operation.weights, Size.of(operation)
    blocks, by_term = size.blocks(tile), tile.group > 1
    if (key := (operation.weights_identity, type(operation), tile.filters, by_term)) not in packed:
        rows = np.zeros((blocks * tile.filters, size.terms), np.float32)
        filters_first = np.moveaxis(weights, -1, 0) if isinstance(operation, Depthwise) else weights
        rows[: size.filters] = filters_first.reshape(size.filters, size.terms)
        if operation.weight_zero:
            rows[: size.filters] -= operation.weight_zero
        panels = rows.reshape(blocks, tile.filters, size.terms).transpose(0, 2, 1)
        # A lone work-item streams through its own panel. Those of a group read one term's weights together.
        order = (1, 0, 2) if by_term else (0, 1, 2)
        sums = rows.sum(1, np.float64) if operation.is_quantized else np.zeros(0)
        packed[key] = View.constant(panels.transpose(order)).transpose(order), sums.astype(np.int64)
    panels_view, sums = packed[key]
    bias = np.zeros(blocks * tile.filters, operation.bias.dtype)
    bias[: size.filters] = operation.bias
    if operation.is_quantized:
        bias = (bias - zero * sums).astype(np.int32)  # it may wrap, and the sum wraps back
    return panels_view, View.constant(bias)


def _epilogue(operation: Product, factors: list[View], tile: Tile) -> Renderer:
    code = Renderer([operation.output, *factors], tile.width, lambda view: view.strides[-1] != 0)
    code.store(generalize(operation.value))
    return code


def _instantiate(template: str, tile: Tile, target: Target, code: Renderer, macros: dict[str, int]) -> Source:
    unroll = target.parameters.unroll
    return instantiate(
        template,
        tile.width,
        tile.group,
        len(code.views),
        PIXELS=tile.pixels,
        VECTORS=tile.vectors,
        EACH_OUTPUT="UNROLLED" if unroll else "ROLLED",
        EACH_TERM='_Pragma("unroll 4")' if unroll else "ROLLED",
        COMPUTE=code.text,
        **macros,
    )


def _title(operation: Product, tile: Tile) -> str:
    team = f"/{tile.team}" if tile.team > 1 else ""
    return f"{type(operation).__name__.lower()} {tile.pixels}x{tile.filters}{team}"
