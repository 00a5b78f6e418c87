"""Which tensor of the network each tensor of the file has become."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from armpy.errors import GraphError, ParseError
from armpy.graph import INetwork, Shape, Tensor, TensorInfo
from armpy.parsers.tflite.reader import ModelFile
from armpy.parsers.tflite.tensors import constant_tensor, tensor_info


class UniqueNames:
    def __init__(self) -> None:
        self._repeats: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._repeats[name] = 0
        return name


class Scope:
    def __init__(self, file: ModelFile, network: INetwork) -> None:
        self.file = file
        self.network = network
        self.resized = False
        self.batch: tuple[int, int] | None = None  # the file's batch size and the user's, if they differ
        self.values: dict[int, Tensor] = {}
        self.states: dict[int, Tensor] = {}
        self._names: dict[int, str] = {}
        self._unique = UniqueNames()

    def name(self, index: int) -> str:
        if index not in self._names:
            self._names[index] = self._unique.claim(self.file.tensor(index).name)
        return self._names[index]

    def value(self, index: int, resized_state: Shape | None = None) -> Tensor:
        if index not in self.values:
            record = self.file.tensor(index)
            if record.is_variable:
                if record.data.any():
                    raise ParseError(
                        f"the variable {record.name!r} has initial values; variables start at zero"
                    )
                info = tensor_info(record)
                if self.resized and resized_state is not None:
                    info = info.with_shape(resized_state)
                state = self.network.add_state_layer(info, self.name(index))
                self.values[index] = self.states[index] = state
            elif record.data.size or 0 in record.shape:
                self.values[index] = constant_tensor(record)
            else:
                raise ParseError(f"tensor {record.name!r} has no data, and no earlier operator writes it")
        return self.values[index]

    def add_inputs(self, shapes: Mapping[str, Sequence[int]]) -> None:
        named = self._edges(dict.fromkeys(self.file.inputs), self.file.signature.inputs)
        if not isinstance(shapes, Mapping) or not shapes.keys() <= named.keys():
            raise GraphError(
                f"input_shapes must map some of the inputs {list(named)} to shapes, got {shapes}"
            )
        for name, index in named.items():
            info = tensor_info(self.file.tensor(index))
            if name in shapes:
                info = self._resize(name, info, shapes[name])
            self.values[index] = self.network.add_input_layer(info, name)

    def add_outputs(self) -> None:
        if not self.file.outputs:
            raise ParseError("the model has no outputs")
        # A signature may give one output several names.
        named, listed = self.file.signature.outputs, Counter(self.file.outputs)
        repeats = Counter(index for _, index in named if index in listed) - listed
        for name, index in self._edges([*self.file.outputs, *repeats.elements()], named).items():
            self.network.add_output_layer(self.value(index), name)
        for index, state in self.states.items():
            self.network.update_state(state, self.values[index])

    def _resize(self, name: str, old: TensorInfo, shape: Sequence[int]) -> TensorInfo:
        try:
            new = old.with_shape(shape)
        except GraphError as error:
            raise GraphError(f"input {name!r}: {error}") from None
        if old.shape and new.rank != old.rank:
            raise GraphError(f"input {name!r} is {old}, so its shape has {old.rank} sizes, got {new.shape}")
        self.resized |= new != old
        if old.size and old.shape and new.shape[0] != old.shape[0]:
            self.batch = old.shape[0], new.shape[0]
        return new

    def _edges(self, indices: Iterable[int], signature: list[tuple[str, int]]) -> dict[str, int]:
        """Inputs or outputs in the file's order, under the signature's names where it has them."""
        aliases: dict[int, list[str]] = {}
        for alias, index in reversed(signature):
            aliases.setdefault(index, []).append(alias)
        unique, edges = UniqueNames(), {}
        for index in indices:
            alias = aliases[index].pop() if aliases.get(index) else ""
            edges[unique.claim(alias or self.file.tensor(index).name)] = index
        return edges
