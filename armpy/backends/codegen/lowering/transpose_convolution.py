"""A transposed convolution is an ordinary one for each phase of the output: every `stride`-th pixel."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from armpy.backends.codegen.expression import constant
from armpy.backends.codegen.lowering.context import Lowering, Operand, is_channels_first, lowers, values_of
from armpy.backends.codegen.lowering.convolution import convolve, epilogue
from armpy.backends.codegen.lowering.movement import padded
from armpy.backends.codegen.view import View
from armpy.graph import Quantization, TensorInfo, layers
from armpy.graph.window import WindowAxis


class _Phase(NamedTuple):
    """Along one axis. The inputs may reach beyond either end, and there are none if there are no taps."""

    outputs: slice
    taps: range  # from the last to the first, so that they read ascending inputs
    inputs: range
    window: WindowAxis

    @property
    def tap_slice(self) -> slice:
        return slice(self.taps.start, None, self.taps.step)


@lowers(layers.TransposeConvolution2dDescriptor, unless=is_channels_first)
def transpose_convolution(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None = None
) -> None:
    window = program.descriptor.window(x.info, weights.info)
    rows, columns = ([_phase(axis, at) for at in range(min(axis.stride, axis.input))] for axis in window)
    if not all(phase.taps for phase in rows + columns):
        total = bias.stored() if bias else constant(0, x.stored().kind)
        program.store(y.view, epilogue(program, y, x, weights, total))
    rows, columns = ([phase for phase in phases if phase.taps] for phases in (rows, columns))
    if not (rows and columns):
        return
    margins = _margins(rows, x.shape[1]), _margins(columns, x.shape[2])
    source = padded(program, x, [(0, 0), *margins, (0, 0)], x.info.zero_point)
    mergeable = program.descriptor.groups == 1 and all(item.is_constant for item in (weights, bias) if item)
    for row, run in itertools.product(rows, _runs(columns) if mergeable else [[phase] for phase in columns]):
        reached = zip((row.inputs, run[0].inputs), margins, strict=True)
        seen = source.at(slice(None), *(slice(r.start + pad, r.stop + pad) for r, (pad, _) in reached))
        output = y.view.at(slice(None), row.outputs, run[0].outputs)
        output = output._replace(shape=(*output.shape[:3], len(run) * y.shape[3]))
        filters = _joined(weights, [weights.view.at(slice(None), row.tap_slice, p.tap_slice) for p in run])
        biases = bias and _joined(bias, [bias.view] * len(run))
        convolve(program, y.seen_as(output), x.seen_as(seen), filters, biases, (row.window, run[0].window))


def _phase(axis: WindowAxis, first: int) -> _Phase:
    outputs, common = slice(first, None, axis.stride), math.gcd(axis.stride, axis.dilation)
    fitting = [
        tap for tap in range(axis.size) if (first + axis.before - tap * axis.dilation) % axis.stride == 0
    ]
    if not fitting:
        return _Phase(outputs, range(0), range(0), axis)
    window = WindowAxis(0, len(fitting), 1, axis.dilation // common)
    start = (first + axis.before - fitting[-1] * axis.dilation) // axis.stride
    count = len(range(axis.input)[outputs]) - 1 + window.span
    taps = range(fitting[-1], -1, -axis.stride // common)
    return _Phase(outputs, taps, range(start, start + count), window._replace(input=count))


def _runs(columns: list[_Phase]) -> list[list[_Phase]]:
    """Neighbouring phases that read the same inputs, and so are one convolution with more filters."""
    runs = itertools.groupby(
        enumerate(columns), lambda p: (p[1].outputs.start - p[0], p[1].inputs, p[1].window)
    )
    return [[phase for _, phase in run] for _, run in runs]


def _margins(phases: list[_Phase], size: int) -> tuple[int, int]:
    return max(0, *(-p.inputs.start for p in phases)), max(0, *(p.inputs.stop - size for p in phases))


def _joined(operand: Operand, parts: list[View]) -> Operand:
    """Constant parts of `operand`, one after the other along the filters."""
    if len(parts) == 1:
        return operand.seen_as(parts[0])
    view, quantization = (
        View.constant(np.concatenate([values_of(part) for part in parts])),
        operand.info.quantization,
    )
    if quantization and quantization.axis is not None:
        quantization = Quantization(quantization.scales * len(parts), quantization.zero_point, 0)
    return Operand(view, TensorInfo(view.shape, operand.info.dtype, quantization))
