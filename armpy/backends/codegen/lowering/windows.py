"""Sliding windows for loops, whose axes are then (batch, *outputs, channels, *taps)."""

import numpy as np

from armpy.backends.codegen.lowering.context import Lowering
from armpy.backends.codegen.lowering.movement import pad_with
from armpy.backends.codegen.view import View
from armpy.graph import Array
from armpy.graph.window import Window, WindowAxis


def padded(program: Lowering, x: View, window: Window, fill: float) -> View:
    """A channels-last `x` with the window's padding in memory."""
    if not any(axis.before or axis.after for axis in window):
        return x
    dtype = x.dtype if not x.buffer.shift else np.int8 if x.buffer.shift > 0 else np.uint8
    result = program.temporary((x.shape[0], *(axis.padded for axis in window), x.shape[-1]), dtype)
    pad_with(program, result, x, [0, *(axis.before for axis in window), 0], fill)
    return result


def taps(x: View, window: Window) -> View:
    """What each tap sees of an `x` that is already padded."""
    pairs = list(zip(window, x.strides[1:-1], strict=True))
    shape = (x.shape[0], *(axis.output for axis in window), x.shape[-1], *(axis.size for axis in window))
    outputs, inside = (
        [getattr(axis, step) * stride for axis, stride in pairs] for step in ("stride", "dilation")
    )
    return View(x.buffer, shape, (x.strides[0], *outputs, x.strides[-1], *inside), x.offset)


def positions(axis: WindowAxis) -> Array:
    """The input index for each output and tap, which is out of range in the padding."""
    return np.arange(axis.output)[:, None] * axis.stride + np.arange(axis.size) * axis.dilation - axis.before
