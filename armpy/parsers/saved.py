"""armpy's own format: a safetensors file of the constants, whose metadata holds the graph as JSON.

Nothing here names a layer type. A descriptor is written field by field, and read back through the same
validation as any layer that a user adds.
"""

import dataclasses
import enum
import functools
import json
import math
import typing
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from armpy.errors import GraphError, ParseError, UnsupportedError
from armpy.graph import (
    Array,
    DataType,
    Descriptor,
    INetwork,
    Interface,
    Layer,
    Quantization,
    Subgraph,
    Tensor,
    TensorInfo,
    constant,
    make_layer,
)

VERSION = 1

DescriptorTypes = Mapping[str, type[Descriptor]]  # by `type_name`


def serialize(network: INetwork, descriptor_types: DescriptorTypes) -> bytes:
    import safetensors.numpy

    graph, interface = network.graph, network.interface
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors())}
    arrays = {str(number): x.value for x, number in numbers.items() if x.value is not None}
    sources, results = ([numbers[x] for x in side] for side in (graph.inputs, graph.outputs))
    updates = results[len(interface.outputs) :]
    content = {
        "tensors": [{"name": x.name, "constant": x.is_constant, **_info_to_json(x.info)} for x in numbers],
        "inputs": list(zip(interface.inputs, sources, strict=False)),
        "states": list(zip(interface.states, sources[len(interface.inputs) :], updates, strict=True)),
        "layers": [_layer_to_json(layer, numbers, descriptor_types) for layer in graph.layers],
        "outputs": list(zip(interface.outputs, results, strict=False)),
    }
    document = {"version": VERSION, "crc32": checksum(content, arrays.values()), "graph": content}
    return safetensors.numpy.save(arrays, {"armpy": _compact(document)})


def parse(data: bytes, descriptor_types: DescriptorTypes) -> INetwork:
    try:
        # The safetensors library would copy the weights, and gives the metadata of files only.
        header_end = 8 + int.from_bytes(data[:8], "little")
        header, body = json.loads(data[8:header_end]), memoryview(data)[header_end:]
        if "armpy" not in header.get("__metadata__", {}):
            raise ParseError("it is a safetensors file of weights alone, with no armpy graph")
        document = json.loads(header["__metadata__"]["armpy"])
        if document["version"] > VERSION:
            raise UnsupportedError(
                f"the network was saved in format version {document['version']}, and this armpy reads "
                f"up to version {VERSION}: upgrade armpy"
            )
        content = document["graph"]
        arrays = {
            number: _array(body, header[str(number)], _info_from_json(entry))
            for number, entry in enumerate(content["tensors"])
            if entry["constant"]
        }
        if checksum(content, arrays.values()) != document["crc32"]:
            raise ValueError("its checksum does not match")
        return _network(content, arrays, descriptor_types)
    except (KeyError, IndexError) as error:
        raise ParseError(f"the saved network is damaged: it lacks an entry ({error})") from None
    except (GraphError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ParseError(f"the saved network is damaged or cut short: {error}") from None


def checksum(content: Any, arrays: Iterable[Array]) -> int:
    """The CRC-32 of a JSON value followed by contiguous arrays."""
    crc = zlib.crc32(_compact(content).encode())
    for array in arrays:
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return crc


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _array(body: memoryview, entry: Any, info: TensorInfo) -> Array:
    start, end = entry["data_offsets"]
    return np.frombuffer(body[start:end], info.dtype.dtype).reshape(info.shape)


def _network(content: Any, arrays: Mapping[int, Array], descriptor_types: DescriptorTypes) -> INetwork:
    tensors: dict[int, Tensor] = {}  # those defined so far, which are all that a layer may read

    def define(number: int) -> Tensor:
        if number in tensors:
            raise ValueError(f"tensor {number} is defined twice")
        info, name = _info_from_json(content["tensors"][number]), str(content["tensors"][number]["name"])
        is_constant = number in arrays
        tensors[number] = (
            constant(arrays[number], info.quantization, info.dtype, name)
            if is_constant
            else Tensor(info, name)
        )
        return tensors[number]

    for number in arrays:
        define(number)
    names = [tuple(str(entry[0]) for entry in content[group]) for group in ("inputs", "outputs", "states")]
    if any(len(set(group)) < len(group) for group in names):
        raise ValueError("its inputs, outputs or states share a name")
    sources = [define(entry[1]) for entry in content["inputs"] + content["states"]]
    layers = []
    for entry in content["layers"]:
        inputs = [tensors[number] for number in entry["inputs"]]
        layers.append(_layer(entry, inputs, tuple(map(define, entry["outputs"])), descriptor_types))
    if any(tensors[state].info != tensors[update].info for _, state, update in content["states"]):
        raise ValueError("a state differs from its next value in shape or type")
    results = [tensors[entry[-1]] for entry in content["outputs"] + content["states"]]
    return INetwork.from_graph(Subgraph(tuple(layers), tuple(sources), tuple(results)), Interface(*names))


def _layer(
    entry: Any, inputs: list[Tensor], outputs: tuple[Tensor, ...], descriptor_types: DescriptorTypes
) -> Layer:
    if entry["type"] not in descriptor_types:
        raise UnsupportedError(
            f"layer {entry['name']!r} has the type {entry['type']!r}, which needs a plugin that is not "
            "installed, or a newer armpy"
        )
    layer = make_layer(
        _descriptor(descriptor_types[entry["type"]], entry["fields"]),
        *inputs,
        name=str(entry["name"]),
        quantization=outputs[0].info.quantization,
        backend_hint=None if entry["backend_hint"] is None else str(entry["backend_hint"]),
    )
    if [x.info for x in layer.outputs] != [x.info for x in outputs]:
        raise ValueError(f"{layer} gives {list(layer.outputs)}, not {list(outputs)}")
    return layer.replace(outputs=outputs)


def _layer_to_json(layer: Layer, numbers: Mapping[Tensor, int], descriptor_types: DescriptorTypes) -> Any:
    kind: Any = type(layer.descriptor)
    classes = _classes_in(kind)
    if kind is not descriptor_types.get(layer.descriptor.type_name()):
        raise UnsupportedError(
            f"cannot save {layer}: no plugin registers {kind.__name__}, so it would not load"
        )
    try:
        fields = _fields_to_json(layer.descriptor, classes)
    except TypeError as error:
        raise UnsupportedError(f"cannot save {layer}: {error}") from None
    return {
        "type": layer.descriptor.type_name(),
        "name": layer.name,
        "fields": fields,
        "inputs": [numbers[x] for x in layer.inputs],
        "outputs": [numbers[x] for x in layer.outputs],
        "backend_hint": layer.backend_hint,
    }


def _descriptor(kind: Any, fields: Mapping[str, Any]) -> Any:
    if unknown := fields.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise UnsupportedError(
            f"{kind.__name__} has no field {min(unknown)!r}: it needs a newer armpy or plugin"
        )
    return kind(**_fields_from_json(fields, _classes_in(kind)))


def _info_to_json(info: TensorInfo) -> dict[str, Any]:
    quantization = info.quantization and _quantization_to_json(info.quantization)
    return {"shape": info.shape, "dtype": info.dtype.value, "quantization": quantization}


def _info_from_json(entry: Any) -> TensorInfo:
    quantization = entry["quantization"] and Quantization(*entry["quantization"])
    return TensorInfo(entry["shape"], DataType(entry["dtype"]), quantization)


def _quantization_to_json(quantization: Quantization) -> list[Any]:
    return [quantization.scales, quantization.zero_point, quantization.axis]


@functools.cache
def _classes_in(kind: Any) -> dict[str, type]:
    """The enums and dataclasses that a descriptor's annotations name. A file can construct no others."""
    classes: dict[str, type] = {}
    pending: list[Any] = [kind, DataType]
    while pending:
        item = pending.pop()
        pending += typing.get_args(item)
        if isinstance(item, enum.EnumType):
            classes[item.__name__] = item
        elif isinstance(item, type) and dataclasses.is_dataclass(item) and item.__name__ not in classes:
            classes[item.__name__] = item
            hints = typing.get_type_hints(item)
            pending += [hints[field.name] for field in dataclasses.fields(item)]
    return classes


def _fields_to_json(instance: Any, classes: Mapping[str, type]) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance) if field.init)
    return {name: _to_json(getattr(instance, name), classes) for name in names}


def _fields_from_json(fields: Mapping[str, Any], classes: Mapping[str, type]) -> dict[str, Any]:
    return {name: _from_json(value, classes) for name, value in fields.items()}


def _to_json(value: Any, classes: Mapping[str, type]) -> Any:
    """What JSON has no type for becomes `{type name: content}`."""
    name = type(value).__name__
    match value:
        case Quantization():
            return {"Quantization": _quantization_to_json(value)}
        case TensorInfo():
            return {"TensorInfo": _info_to_json(value)}
        case _ if classes.get(name) is type(value):
            return {name: value.name if isinstance(value, enum.Enum) else _fields_to_json(value, classes)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case tuple():
            return [_to_json(item, classes) for item in value]
        case None | int() | float() | str():
            return value
    raise TypeError(
        f"a field holds a {name}; the format takes numbers, text, bytes, tuples, enums and dataclasses"
    )


def _from_json(value: Any, classes: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return tuple(_from_json(item, classes) for item in value)
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    match name:
        case "Quantization":
            return Quantization(*content)
        case "TensorInfo":
            return _info_from_json(content)
        case "float":
            return float(content)
        case "bytes":
            return bytes.fromhex(content)
    kind = classes[name]
    return kind[content] if isinstance(kind, enum.EnumType) else kind(**_fields_from_json(content, classes))
