"""From a model file to a network, or all the way to one that is ready to run."""

import os
from collections.abc import Mapping, Sequence

from armpy.errors import ParseError
from armpy.graph import INetwork
from armpy.optimizer import DEFAULT_BACKENDS, evaluate, optimize
from armpy.runtime import LoadedNetwork, Options, Runtime

Model = str | os.PathLike[str] | bytes | bytearray | memoryview


def parse(
    model: Model, *, input_shapes: Mapping[str, Sequence[int]] | None = None, signature: str | None = None
) -> INetwork:
    """Read a model from a path or from bytes."""
    from armpy.parsers import tflite

    try:
        if isinstance(model, (str, os.PathLike)):
            with open(model, "rb") as file:
                model = file.read()
    except OSError as error:
        raise ParseError(f"cannot read {error.filename}: {error.strerror}") from None
    return tflite.parse(bytes(model), evaluate, input_shapes=input_shapes, signature=signature)


def load(
    model: Model | INetwork,
    backends: Sequence[str] = DEFAULT_BACKENDS,
    *,
    threads: int | None = None,
    options: Options | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    reduce_float32_to_float16: bool = False,
) -> LoadedNetwork:
    """`parse`, `optimize` and `Runtime.load_network` in one."""
    runtime = Runtime(threads, options)
    if not isinstance(model, INetwork):
        model = parse(model, input_shapes=input_shapes, signature=signature)
    return runtime.load_network(
        optimize(model, backends, reduce_float32_to_float16=reduce_float32_to_float16)
    )
