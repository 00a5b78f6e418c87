"""The opt-in reduction of float32 to float16."""

import numpy as np

from armpy.errors import GraphError
from armpy.graph import DataType, Layer, Subgraph, Tensor, constant, layers, make_layer
from armpy.optimizer.rewriting import Rewriter, rewrite

_LARGEST_HALF = float(np.finfo(np.float16).max)


def reduce_to_float16(graph: Subgraph) -> Subgraph:
    """Store the tensors between float32 layers as float16. Inputs and outputs keep their types."""
    halves: dict[Tensor, Tensor] = {}

    def halved(rewriter: Rewriter, x: Tensor) -> Tensor:
        if x.dtype is DataType.FLOAT32 and x not in halves:
            if x.value is None:
                halves[x] = rewriter.add(layers.CastDescriptor(DataType.FLOAT16), x)
            else:
                halves[x] = constant(x.value, dtype=DataType.FLOAT16, name=x.name)
        return halves.get(x, x)

    def reduce(rewriter: Rewriter, layer: Layer) -> list[Tensor] | None:
        floats = [x for x in layer.inputs if x.dtype is DataType.FLOAT32]
        if not floats or isinstance(layer.descriptor, layers.CastDescriptor) or any(map(_overflows, floats)):
            return None
        inputs = [halved(rewriter, x) for x in layer.inputs]
        try:
            reduced = make_layer(layer.descriptor, *inputs, quantization=layer.output.info.quantization)
        except GraphError:
            return None  # the layer has no float16 form
        results = []
        for old, new in zip(layer.outputs, rewriter.append(reduced), strict=True):
            results.append(
                new if new.dtype is old.dtype else rewriter.add(layers.CastDescriptor(old.dtype), new)
            )
            halves[results[-1]] = new
        return results

    return rewrite(graph, reduce)


def _overflows(x: Tensor) -> bool:
    return x.value is not None and bool((np.isfinite(x.value) & (np.abs(x.value) > _LARGEST_HALF)).any())
