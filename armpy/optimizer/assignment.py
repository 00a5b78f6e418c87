"""Chooses a backend for each layer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from armpy.backends.api import Backend
from armpy.errors import BackendError, GraphError, UnsupportedError
from armpy.graph import GraphBuilder, Layer, Subgraph, Tensor
from armpy.optimizer.constants import evaluate
from armpy.optimizer.rewriting import Rewriter, rewrite

_MOST_NESTING = 16  # of decompositions; more means that they go round in a circle
_MOST_REPORTED = 50

Decomposition = tuple[list[Layer], Sequence[Tensor]]


@dataclass
class Assigner:
    """For each backend in order, tries a layer whole and then decomposed.

    The choice is recorded as the layer's `backend_hint`, which later passes hand on to what they make.
    """

    backends: Sequence[Backend]
    refusals: dict[str, dict[str, str]] = field(default_factory=dict)  # layer name -> backend id -> reason

    def assign(self, graph: Subgraph) -> Subgraph:
        unsupported: list[str] = []

        def place(rewriter: Rewriter, layer: Layer) -> Sequence[Tensor] | None:
            reasons: dict[str, str] = {}
            if layer.backend_hint not in (None, *(backend.id for backend in self.backends)):
                reasons[str(layer.backend_hint)] = "it is hinted, but not among the backends in use"
            for backend in sorted(self.backends, key=lambda backend: backend.id != layer.backend_hint):
                if isinstance(outcome := _fit(layer, backend), str):
                    reasons[backend.id] = outcome
                    continue
                if reasons:
                    self.refusals.setdefault(layer.name, {}).update(reasons)
                for piece in outcome[0]:
                    rewriter.append(
                        piece.replace(name=layer.name, backend_hint=backend.id, absorbed=layer.absorbed)
                    )
                return outcome[1]
            unsupported.append(f"  {layer}: " + "; ".join(f"{name}: {why}" for name, why in reasons.items()))
            return None

        assigned = rewrite(graph, place)
        if unsupported:
            more = [f"  and {len(unsupported) - _MOST_REPORTED} more"] * (len(unsupported) > _MOST_REPORTED)
            lines = ["no listed backend supports these layers:", *unsupported[:_MOST_REPORTED], *more]
            raise UnsupportedError("\n".join(lines))
        return assigned


def _fit(layer: Layer, backend: Backend, nesting: int = 0) -> Decomposition | str:
    """Layers that `backend` supports and that give `layer`'s outputs, or why there are none."""
    reason = backend.why_unsupported(layer)
    if reason is None:
        return [layer], layer.outputs
    if not isinstance(reason, str):
        raise BackendError(f"why_unsupported of {backend.id!r} must return a reason or None, got {reason!r}")
    builder = GraphBuilder(evaluate)
    try:
        results = layer.descriptor.decompose(builder, layer) if nesting < _MOST_NESTING else None
    except GraphError:
        return reason  # such as a step beyond the greatest rank
    if results is None:
        return reason
    results = [results] if isinstance(results, Tensor) else results
    if [tensor.info for tensor in results] != [tensor.info for tensor in layer.outputs]:
        raise BackendError(f"the decomposition of {layer} gives {list(results)}, not {list(layer.outputs)}")
    pieces: list[Layer] = []
    replaced: dict[Tensor, Tensor] = {}
    for piece in builder.layers:
        outcome = _fit(
            piece.replace(inputs=tuple(replaced.get(x, x) for x in piece.inputs)), backend, nesting + 1
        )
        if isinstance(outcome, str):
            return reason if outcome == reason else f"{reason}; decomposed, {outcome}"
        pieces += outcome[0]
        replaced.update(zip(piece.outputs, outcome[1], strict=True))
    return pieces, [replaced.get(tensor, tensor) for tensor in results]
