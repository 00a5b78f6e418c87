"""Activations and arithmetic on each element."""

from armpy.backends.codegen.formulas import ACTIVATIONS, BINARY, fma
from armpy.backends.codegen.lowering.context import Lowering, Operand, encode_steps, lowers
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
    if not (y.info.quantization and operation in ("add", "sub")):
        return program.store_number(y, BINARY[operation](a.number(), b.number()))
    first, second = (
        a.info.scale / y.info.scale,
        b.info.scale / y.info.scale * (-1 if operation == "sub" else 1),
    )
    position = fma(
        a.centred().to("float32"), first, fma(b.centred().to("float32"), second, y.info.zero_point)
    )
    program.store(y.view, encode_steps(y.info, position, program.descriptor.bounds))
