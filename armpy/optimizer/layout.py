"""Cancels reshapes and transposes. Transposes sink towards the outputs until they meet their inverse."""

from collections.abc import Sequence

from armpy.graph import Layer, Shape, Tensor, layers, make_layer
from armpy.graph.layers.shape import reshape, transpose
from armpy.optimizer.rewriting import Rewriter

_RESHAPES = (layers.ReshapeDescriptor, layers.SqueezeDescriptor, layers.ExpandDimsDescriptor)


def merge_reshapes(graph: Rewriter, layer: Layer) -> Tensor | None:
    if not _is_reshape(layer):
        return None
    x = layer.inputs[0]
    if (producer := graph.producers.get(x)) and _is_reshape(producer):
        return reshape(graph, producer.inputs[0], layer.output.shape)
    return x if x.shape == layer.output.shape else None


def merge_transposes(graph: Rewriter, layer: Layer) -> Tensor | None:
    if not isinstance(layer.descriptor, layers.TransposeDescriptor):
        return None
    if not (found := _transposed(graph, layer.inputs[0])):
        return None
    source, first = found
    return transpose(graph, source, tuple(first[axis] for axis in layer.descriptor.axes()))


def sink_transposes(graph: Rewriter, layer: Layer) -> Sequence[Tensor] | None:
    """Run a layer on the tensors that its inputs are transposes of, and transpose its outputs instead."""
    candidates = [(x.info.size, found) for x in layer.inputs if (found := _transposed(graph, x))]
    if not candidates or any(x.info.is_per_axis for x in layer.inputs):
        return None
    largest, (_, permutation) = max(candidates, key=lambda candidate: candidate[0])
    rank = len(permutation)
    if any(x.info.rank != rank for x in layer.outputs) or any(x.info.rank > rank for x in layer.inputs):
        return None
    if (descriptor := layer.descriptor.before_transpose(permutation)) is None:
        return None
    sources = [
        found[0] if (found := _transposed(graph, x)) and found[1] == permutation else None
        for x in layer.inputs
    ]
    # Any other input needs a transpose of its own, which must not cost as much as the one that sinks.
    others = [x for x, source in zip(layer.inputs, sources, strict=True) if source is None]
    if any(x.info.size >= largest and not x.is_constant for x in others):
        return None
    inverse = tuple(permutation.index(axis) for axis in range(rank))
    inputs = [
        source or transpose(graph, reshape(graph, x, (1,) * (rank - x.info.rank) + x.shape), inverse)
        for x, source in zip(layer.inputs, sources, strict=True)
    ]
    outputs = graph.append(make_layer(descriptor, *inputs, quantization=layer.output.info.quantization))
    return [transpose(graph, output, permutation) for output in outputs]


def _transposed(graph: Rewriter, tensor: Tensor) -> tuple[Tensor, Shape] | None:
    producer = graph.producers.get(tensor)
    if producer and isinstance(producer.descriptor, layers.TransposeDescriptor):
        return producer.inputs[0], producer.descriptor.axes()
    return None


def _is_reshape(layer: Layer) -> bool:
    """True also of a transpose that moves only axes of size one."""
    if isinstance(layer.descriptor, layers.TransposeDescriptor) and not layer.output.info.is_per_axis:
        moved = [axis for axis in layer.descriptor.axes() if layer.inputs[0].shape[axis] != 1]
        return moved == sorted(moved)
    return isinstance(layer.descriptor, _RESHAPES)
