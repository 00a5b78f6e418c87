"""Activations, arithmetic and logic on each element."""

from armpy.backends.codegen.expression import apply
from armpy.backends.codegen.formulas import ACTIVATIONS, BINARY, COMPARISONS, UNARY, fma, select
from armpy.backends.codegen.lowering.context import Lowering, Operand, encode_steps, lowers, rescaled
from armpy.graph import layers


@lowers(layers.ActivationDescriptor)
def activation(program: Lowering, y: Operand, x: Operand) -> None:
    descriptor, real = program.descriptor, x.real()
    program.store_number(
        y, real if descriptor.bounds else ACTIVATIONS[descriptor.function](real, *descriptor.parameters)
    )


@lowers(layers.ElementwiseBinaryDescriptor)
def binary(program: Lowering, y: Operand, a: Operand, b: Operand) -> None:
    operation = program.descriptor.operation
    if not (y.info.quantization and operation in ("add", "sub")) or program.ties == "even":
        return program.store_number(y, BINARY[operation](a.number(), b.number()))
    first, second = (
        a.info.scale / y.info.scale,
        b.info.scale / y.info.scale * (-1 if operation == "sub" else 1),
    )
    position = fma(
        a.centred().to("float32"), first, fma(b.centred().to("float32"), second, y.info.zero_point)
    )
    program.store(y.view, encode_steps(y.info, position, program.descriptor.bounds))


@lowers(layers.ElementwiseUnaryDescriptor)
def unary(program: Lowering, y: Operand, x: Operand) -> None:
    program.store_number(y, UNARY[program.descriptor.operation](x.number()))


@lowers(layers.PreluDescriptor)
def prelu(program: Lowering, y: Operand, x: Operand, alpha: Operand) -> None:
    real = x.real()
    program.store_number(y, select(real >= 0, real, real * alpha.real()))


@lowers(layers.ComparisonDescriptor)
def comparison(program: Lowering, y: Operand, a: Operand, b: Operand) -> None:
    sides = (x.to("int32") if x.kind == "bool" else x for x in (a.number(), b.number()))
    program.store(y.view, COMPARISONS[program.descriptor.operation](*sides))


@lowers(layers.LogicalBinaryDescriptor)
def logical_binary(program: Lowering, y: Operand, a: Operand, b: Operand) -> None:
    program.store(y.view, apply(program.descriptor.operation, a.stored(), b.stored()))


@lowers(layers.SelectDescriptor)
def select_(program: Lowering, y: Operand, condition: Operand, a: Operand, b: Operand) -> None:
    program.store(y.view, select(condition.stored(), rescaled(y.info, a), rescaled(y.info, b)))
