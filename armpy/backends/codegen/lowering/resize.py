"""Resampling, through tables of where each output comes from."""

import numpy as np

from armpy.backends.codegen.expression import load
from armpy.backends.codegen.formulas import fma
from armpy.backends.codegen.lowering.context import Lowering, Operand, encode_steps, is_channels_first, lowers
from armpy.backends.codegen.lowering.movement import table_along, taken
from armpy.graph import Array, layers

_WIDE_PIXEL = 64  # bytes that fill a vector


@lowers(layers.ResizeDescriptor, unless=is_channels_first)
def resize(program: Lowering, y: Operand, x: Operand) -> None:
    positions = _in_order_of_passes(x, program.descriptor.positions(x.info))
    if not positions:
        program.copy(y.view, x.view)
    elif program.descriptor.method == "nearest":
        _nearest(program, y, x, positions)
    else:
        _linear(program, y, x, positions)


def _in_order_of_passes(x: Operand, positions: list[Array]) -> dict[int, Array]:
    """The axes that change. The pass over the largest tensor is along an outer axis, and so has long rows."""
    changed = {
        axis: places
        for axis, places in enumerate(positions, 1)
        if len(places) != x.shape[axis] or (places != np.arange(len(places))).any()
    }
    shrinking = [axis for axis in changed if len(changed[axis]) < x.shape[axis]]
    return {axis: changed[axis] for axis in (*shrinking, *reversed(changed))}


def _nearest(program: Lowering, y: Operand, x: Operand, positions: dict[int, Array]) -> None:
    source, dtype = x.view, x.info.dtype.dtype
    while len(positions) > 1 and x.shape[-1] * dtype.itemsize < _WIDE_PIXEL:
        axis = next(iter(positions))
        source = program.materialize(taken(source, {axis: positions.pop(axis)}), dtype)
    program.store(y.view, taken(source, positions))


def _linear(program: Lowering, y: Operand, x: Operand, positions: dict[int, Array]) -> None:
    """One pass for each axis. The quantization does not change, so stored values are what is blended."""
    source = x.view
    for count, (axis, places) in enumerate(positions.items(), 1):
        below, above = (taken(source, {axis: whole(places)}).to("float32") for whole in (np.floor, np.ceil))
        # At a whole position both are one element, and a weight of zero would turn infinity into NaN.
        share = np.where(places % 1, places % 1, 0.5)
        weights = [load(table_along(source, axis, part, np.float32)) for part in (1 - share, share)]
        value = fma(below, weights[0], above * weights[1])
        if count < len(positions):
            source = program.materialize(value)
    program.store(y.view, encode_steps(y.info, value) if y.info.quantization else value)
