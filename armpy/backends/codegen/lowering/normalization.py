"""Normalization and softmax."""

from armpy.backends.codegen.expression import apply, load, reduce
from armpy.backends.codegen.formulas import exp, fma
from armpy.backends.codegen.lowering.context import Lowering, Operand, is_channels_first, lowers
from armpy.graph import layers


@lowers(layers.BatchNormalizationDescriptor, unless=is_channels_first)
def batch_normalization(
    program: Lowering, y: Operand, x: Operand, mean: Operand, variance: Operand, gamma: Operand, beta: Operand
) -> None:
    factor = program.materialize(gamma.real() / apply("sqrt", variance.real() + program.descriptor.epsilon))
    program.store_number(y, fma(x.real() - mean.real(), load(factor), beta.real()))


@lowers(layers.SoftmaxDescriptor)
def softmax(program: Lowering, y: Operand, x: Operand) -> None:
    logits = x.real() * program.descriptor.beta
    powers = exp(logits - reduce("max", logits))
    program.store_number(y, powers * (1 / reduce("add", powers)), [program.descriptor.axis])
