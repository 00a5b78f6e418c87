"""TFLite files. A `Converter` turns one `Operator` into layers, and plugins add those of custom operators."""

from collections.abc import Mapping, Sequence

from armpy.errors import GraphError, ParseError, UnsupportedError
from armpy.graph import Evaluate, INetwork, Tensor, TensorInfo, layers
from armpy.parsers.tflite import (  # noqa: F401 (each module enters its converters in the table)
    convolution,
    detection,
    elementwise,
    indexing,
    joining,
    recurrent,
    reduction,
    shape,
    slicing,
    spatial,
)
from armpy.parsers.tflite.converter import CONVERTERS, CUSTOM_CONVERTERS, Converter, Operator
from armpy.parsers.tflite.reader import ModelFile, OperatorRecord
from armpy.parsers.tflite.scope import Scope

__all__ = ["Converter", "Operator", "parse"]

_CONTROL_FLOW = {"IF", "WHILE", "CALL", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_CASE"}
_DATA_DEPENDENT = {"WHERE", "UNIQUE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "SEGMENT_SUM"}


def parse(
    data: bytes,
    fold: Evaluate,
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    custom_operators: Mapping[str, Converter] | None = None,
) -> INetwork:
    """The network of one signature. `custom_operators` has a converter for each custom code."""
    file = ModelFile(data, signature)
    converters = _find_converters(file.operators, {} if custom_operators is None else custom_operators)
    scope = Scope(file, INetwork(fold))
    scope.add_inputs({} if input_shapes is None else input_shapes)
    for number, (record, converter) in enumerate(zip(file.operators, converters, strict=True)):
        try:
            _convert(Operator(scope, record), converter)
        except (GraphError, ParseError, UnsupportedError) as error:
            kind = UnsupportedError if isinstance(error, UnsupportedError) else ParseError
            raise kind(f"operator {number} ({record.code}): {error}") from None
    scope.add_outputs()
    return scope.network


def _find_converters(operators: list[OperatorRecord], custom: Mapping[str, Converter]) -> list[Converter]:
    found = [
        custom.get(code) or CUSTOM_CONVERTERS.get(code) if is_custom else CONVERTERS.get(code)
        for code, is_custom, *_ in operators
    ]
    missing = dict.fromkeys(
        (record.code, record.is_custom)
        for record, converter in zip(operators, found, strict=True)
        if converter is None
    )
    if missing:
        lines = (f"\n  {_why_missing(*key)}" for key in missing)
        raise UnsupportedError("the model uses operators that are not supported:" + "".join(lines))
    return [converter for converter in found if converter is not None]


def _why_missing(code: str, is_custom: bool) -> str:
    if is_custom:
        return f"{code!r}: a custom operator; docs/writing-a-backend.md shows how to add its converter"
    if code in _CONTROL_FLOW:
        return f"{code}: control flow; export the model with its loops unrolled and its branches resolved"
    return f"{code}: its output has a data-dependent shape" if code in _DATA_DEPENDENT else code


def _convert(operator: Operator, converter: Converter) -> None:
    returned = converter(operator)
    results = returned if isinstance(returned, Sequence) else [returned]
    if not all(isinstance(result, Tensor) for result in results):
        raise GraphError(f"a converter returns a tensor for each output, got {returned!r}")
    if len(results) != len(operator.outputs):
        raise ParseError(f"it has {len(results)} outputs, but the file lists {len(operator.outputs)}")
    for index, declared, result in zip(operator.record.outputs, operator.outputs, results, strict=True):
        operator.scope.values[index] = _as_declared(operator.scope, index, declared, result)


def _as_declared(scope: Scope, index: int, declared: TensorInfo, result: Tensor) -> Tensor:
    if result.info == declared:
        return result
    name, sizes = scope.name(index), scope.file.tensor(index).shape
    known = sizes and -1 not in sizes and not scope.resized and not scope.file.is_dynamic(index)
    if result.dtype.dtype != declared.dtype.dtype or (known and result.shape != sizes):
        raise ParseError(f"its output {name!r} is {result.info}, but the file declares {declared}")
    if (result.dtype, result.info.quantization) == (declared.dtype, declared.quantization):
        return result
    # LiteRT's kernels that only move bytes pay no attention to quantization.
    descriptor = layers.ReinterpretDescriptor(declared.dtype, declared.quantization)
    return scope.network.add_reinterpret_layer(descriptor, result, name=name)
