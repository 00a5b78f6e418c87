"""Reductions."""

import math

from armpy.backends.codegen.expression import apply, reduce
from armpy.backends.codegen.lowering.context import Lowering, Operand, lowers
from armpy.backends.codegen.lowering.pooling import real_sum
from armpy.graph import Shape, layers


def keeping_axes(y: Operand, x: Operand, axes: Shape) -> Operand:
    """`y` with the reduced axes of `x` in place, at size one."""
    return y.seen_as(y.view.reshape(*(1 if axis in axes else size for axis, size in enumerate(x.shape))))


@lowers(layers.MeanDescriptor)
def mean(program: Lowering, y: Operand, x: Operand) -> None:
    axes = program.descriptor.reduced_axes(x.info)
    count = math.prod(x.shape[axis] for axis in axes)
    if x.info.dtype.is_integer:
        result = apply("quotient", reduce("add", x.stored().to("int64")), count).to(x.stored().kind)
    else:
        result = real_sum(x, count) * (1 / count)
    program.store_number(keeping_axes(y, x, axes), result, axes, x.shape)
