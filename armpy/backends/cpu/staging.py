"""Rewrites a program so that each kernel finds its input in the form that it is fastest on."""

import itertools
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from armpy.backends.codegen.expression import load
from armpy.backends.codegen.fusion import attach_epilogues
from armpy.backends.codegen.lowering.context import Lowering
from armpy.backends.codegen.lowering.movement import pad_with
from armpy.backends.codegen.program import Convolution, Depthwise, Filter, MatMul, Operation, Program
from armpy.backends.codegen.view import Buffer, View
from armpy.backends.cpu.bands import in_bands
from armpy.backends.cpu.kernels import packing
from armpy.backends.cpu.kernels.depthwise import slides
from armpy.backends.cpu.kernels.kernel import tile_count
from armpy.backends.cpu.kernels.product import tap_view
from armpy.backends.cpu.targets.portable import Dot, Target
from armpy.backends.cpu.winograd import with_winograd
from armpy.graph.window import WindowAxis

F = TypeVar("F", bound=Filter)

_MOST_SPILLED = 0.2  # of the steps: any more, and repeating them costs what the faster dot gains


class _Stager(Lowering):
    names: tuple[str, ...] = ()

    def emit(self, operation: Operation) -> None:
        self.operations.append(operation.replace(layers=self.names))


def stage(program: Program, target: Target, fuse: bool) -> Program:
    stager, edges = _Stager(None), set(program.edges)
    for operation in program.operations:
        stager.names = operation.layers
        if isinstance(operation, Convolution):
            operation = _stage_convolution(stager, operation, target, operation.input.buffer in edges)
        elif (
            isinstance(operation, Depthwise)
            and slides(operation, target)
            and operation.input.dtype != target.byte_type
        ):
            operation = _with_input(stager, operation, target.byte_type, padded=False)
        elif isinstance(operation, MatMul):
            left, right = (_as_float32(stager, side) for side in (operation.left, operation.right))
            operation = operation.replace(left=left, right=right)
        stager.emit(operation)
    program = program._replace(operations=stager.operations)
    # Whatever made a staged input can often write it in its new form at once.
    program = in_bands(attach_epilogues(program)) if fuse else program
    dense = (part for whole in program.operations for part in _by_phase(whole, target))
    return program._replace(
        operations=[part for whole in dense for part in with_winograd(whole, target.lanes)]
    )


def _stage_convolution(stager: _Stager, operation: Convolution, target: Target, on_edge: bool) -> Convolution:
    dot = _choose_dot(operation, target)
    padded = any(axis.before or axis.after for axis in operation.window)
    # A run's last step reads a few bytes too many, which only memory of our own has room for.
    overreads = on_edge and tap_view(operation).shape[-1] % dot.width
    if padded or overreads or operation.input.dtype != dot.activation:
        return _with_input(stager, operation, dot.activation, padded)
    return operation


def _choose_dot(operation: Convolution, target: Target) -> Dot:
    if not operation.is_quantized:
        return target.float_dot
    if not (dot := target.pair_dot):
        return target.byte_dot
    # One panel's worth of filters stands for all: the choice affects only speed.
    filters = operation.weights[:: tile_count(len(operation.bias), 2 * target.lanes)]
    sample = packing.centred_weights(operation.replace(weights=filters.reshape(len(filters), -1)))
    _, *rest = packing.planes(packing.padded_to(sample, dot.width, axis=1), dot.weight, dot.pair_limit)
    spilled = sum(plane.reshape(len(plane), -1, dot.width).any((0, 2)).mean() for plane in rest)
    return dot if spilled <= _MOST_SPILLED else target.byte_dot


def _with_input(stager: _Stager, operation: F, dtype: np.dtype[np.generic], padded: bool) -> F:
    source, window = operation.input, operation.window
    # The copy holds what the source's buffer does, moved into the range of its own type.
    shift = int(np.iinfo(dtype).min - np.iinfo(source.dtype).min) if dtype.itemsize == 1 else 0  # type: ignore[type-var]
    shape = (source.shape[0], *(axis.padded if padded else axis.input for axis in window), source.shape[3])
    staged = View.of(Buffer(int(np.prod(shape)), dtype, shift=shift + source.buffer.shift), shape)
    before = [0, *(axis.before * padded for axis in window), 0]
    pad_with(stager, staged, source, before, operation.input_zero - source.buffer.shift)
    if padded:
        window = tuple(axis._replace(input=axis.padded, before=0, after=0) for axis in window)
    return operation.replace(input=staged, window=window, input_zero=operation.input_zero + shift)


def _as_float32(stager: _Stager, view: View) -> View:
    return view if view.dtype == np.float32 else stager.materialize(load(view)).broadcast_to(view.shape)


def _by_phase(operation: Operation, target: Target) -> Iterator[Operation]:
    """A dilated depthwise convolution is a dense one on each of the interleaved grids of its pixels."""
    if not isinstance(operation, Depthwise) or not slides(operation, target):
        yield operation
        return
    window = operation.window
    if any(
        axis.dilation > 1 and (axis.stride > 1 or axis.dilation > min(axis.input, axis.output, 8))
        for axis in window
    ):
        yield operation
        return
    for phases in itertools.product(*(range(axis.dilation) for axis in window)):
        outputs = [slice(phase, None, axis.dilation) for phase, axis in zip(phases, window, strict=True)]
        inputs, dense = zip(*map(_phase, window, phases), strict=True)
        part = operation.map_views(lambda view: view.at(slice(None), *outputs))  # noqa: B023
        yield part.replace(input=operation.input.at(slice(None), *inputs), window=dense)


def _phase(axis: WindowAxis, phase: int) -> tuple[slice, WindowAxis]:
    """The inputs that every `dilation`-th output from `phase` reads, and the dense window over them."""
    if axis.dilation == 1:
        return slice(None), axis
    skipped, first = divmod(phase - axis.before, axis.dilation)
    size, outputs = (
        len(range(first, axis.input, axis.dilation)),
        len(range(phase, axis.output, axis.dilation)),
    )
    return slice(first, None, axis.dilation), WindowAxis(
        size, axis.size, 1, 1, -skipped, outputs + axis.size - 1 + skipped - size
    )
