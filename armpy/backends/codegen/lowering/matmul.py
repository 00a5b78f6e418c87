"""Products of matrices. A constant matrix on the right makes one a 1x1 convolution."""

import math
from typing import Any

import numpy as np

from armpy.backends.codegen.expression import Expr, constant, kind_of, product, reduce
from armpy.backends.codegen.lowering.context import Lowering, Operand, encode, lowers
from armpy.backends.codegen.lowering.convolution import convolve, epilogue
from armpy.backends.codegen.program import MatMul
from armpy.backends.codegen.view import View
from armpy.graph import layers
from armpy.graph.window import WindowAxis


@lowers(layers.FullyConnectedDescriptor)
def fully_connected(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None = None
) -> None:
    if x.info.quantization or all(operand.is_constant for operand in (weights, bias) if operand):
        return _as_convolution(program, y, x, weights, bias)
    y, x = _as_matrix(y), _as_matrix(x)
    total = product("float32") + (bias.stored() if bias else 0)
    _multiply(program, y, x, _transposed(weights), encode(y.info, total, program.bounds))


@lowers(layers.BatchMatMulDescriptor)
def batch_mat_mul(program: Lowering, y: Operand, a: Operand, b: Operand) -> None:
    descriptor = program.descriptor
    a, b = _transposed(a) if descriptor.transpose_a else a, _transposed(b) if descriptor.transpose_b else b
    if not a.shape[-1]:
        return program.store(y.view, constant(y.info.zero_point, kind_of(y.view.dtype)))
    if math.prod(b.shape[:-2]) == 1:  # one matrix for the whole batch, which then adds to the rows
        y, b = _as_matrix(y), b.seen_as(b.view.at(*[0] * (len(b.shape) - 2)))
        a = _as_matrix(a.seen_as(_in_rows(program, a)))
        if b.is_constant and (b.info.dtype.is_float or b.view.dtype.itemsize == 1):
            return _as_convolution(program, y, a, _transposed(b), None)
    if y.info.dtype.is_integer:
        left = a.seen_as(a.view.along(len(a.shape), None))
        right = b.seen_as(b.view.along(len(b.shape) - 2, None))
        total = reduce("add", left.centred() * right.centred())
        return program.store(y.view.along(len(y.shape) - 1, None), total, [-2], left.shape)
    _multiply(program, y, a, b, epilogue(program, y, a, b, product("float32")))


def _as_convolution(
    program: Lowering, y: Operand, x: Operand, weights: Operand, bias: Operand | None
) -> None:
    y, x = (operand.seen_as(_as_matrix(operand).view.at(None, None)) for operand in (y, x))
    weights = weights.seen_as(weights.view.at(slice(None), None, None))
    convolve(program, y, x, weights, bias, (WindowAxis(1, 1), WindowAxis(x.shape[2], 1)))


def _multiply(program: Lowering, y: Operand, a: Operand, b: Operand, value: Expr) -> None:
    """Quantized factors multiply as floats, less their zero points."""
    sides = [
        _in_rows(program, x, np.float32) if x.info.quantization else _in_rows(program, x) for x in (a, b)
    ]
    left, right = (side.broadcast_to((*y.shape[:-2], *side.shape[-2:])) for side in sides)
    value = (value + y.view.buffer.shift).map_views(lambda view: view.broadcast_to(y.shape))
    program.emit(MatMul(y.view, value, left, right))


def _in_rows(program: Lowering, x: Operand, centred_as: Any = None) -> View:
    """A dense copy, unless `x` is dense and is wanted as it is stored."""
    if x.view.is_dense and not centred_as:
        return x.view.reshape(*x.shape)
    result = program.temporary(x.shape, centred_as or x.info.dtype.dtype)
    program.store(result, x.centred().to("float32") if centred_as else x.stored())
    return result


def _as_matrix(x: Operand) -> Operand:
    return x.seen_as(x.view.reshape(-1, x.shape[-1]))


def _transposed(x: Operand) -> Operand:
    rank = len(x.shape)
    return x.seen_as(x.view.transpose((*range(rank - 2), rank - 1, rank - 2)))
