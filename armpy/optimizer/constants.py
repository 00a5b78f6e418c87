"""Constant folding, by the reference backend."""

from collections.abc import Sequence

from armpy.backends.layerwise import LayerwiseBackend
from armpy.backends.registry import find_backend
from armpy.errors import GraphError, RunError
from armpy.graph import Array, Layer

# A fill or broadcast beyond these is cheaper to compute in each run than to store.
_FREE_BYTES = 1 << 24
_MOST_GROWTH = 16


def evaluate(layer: Layer) -> Sequence[Array] | None:
    """The outputs of a layer whose inputs are all constant, or None if it is better left in the graph."""
    reference = find_backend("ref")
    assert isinstance(reference, LayerwiseBackend)
    given, made = (sum(tensor.info.nbytes for tensor in side) for side in (layer.inputs, layer.outputs))
    if reference.why_unsupported(layer) or made > max(_FREE_BYTES, _MOST_GROWTH * given):
        return None
    try:
        return reference.compute(layer, [tensor.value for tensor in layer.inputs if tensor.value is not None])
    except RunError as error:
        raise GraphError(str(error)) from None
