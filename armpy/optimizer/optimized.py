"""The optimizer's result."""

from collections.abc import Mapping
from dataclasses import dataclass

from armpy.graph import Interface, Subgraph
from armpy.optimizer.partition import Partition


@dataclass(frozen=True, eq=False, repr=False)
class OptimizedNetwork:
    interface: Interface
    graph: Subgraph  # each layer's `backend_hint` is the backend that it was given to
    partitions: tuple[Partition, ...]
    refusals: Mapping[str, Mapping[str, str]]  # layer name -> backend id -> reason
    unavailable: Mapping[str, str]  # backend id -> reason

    def explain(self) -> str:
        """The subgraphs and the copies between them, with each layer's fusions and each refusal's reason."""
        lines = [f"{name} is unavailable: {reason}" for name, reason in self.unavailable.items()]
        for index, (backend, subgraph, copies) in enumerate(self.partitions):
            lines += [f"copy {x.name!r} {x.info} from {source} to {target}" for x, source, target in copies]
            lines.append(f"subgraph {index} on {backend.id}")
            for layer in subgraph.layers:
                lines.append(f"  {layer} -> {', '.join(str(x.info) for x in layer.outputs)}")
                lines += [f"    absorbed {name!r}" for name in layer.absorbed]
                lines += [
                    f"    not on {name}: {why}" for name, why in self.refusals.get(layer.name, {}).items()
                ]
        return "\n".join(lines)
