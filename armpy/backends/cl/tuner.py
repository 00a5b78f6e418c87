"""Times the candidate tiles of each convolution and matrix product, and remembers the fastest."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Sequence

import numpy as np

from armpy.backends.cache import cache_folder
from armpy.backends.cl.commands import Command, seconds_on_device
from armpy.backends.cl.devices import Device
from armpy.backends.cl.memory import Layout, upload
from armpy.backends.cl.parameters import Parameters, Target, Tile
from armpy.backends.cl.products import PackedWeights, Product, default_tile, plan_product, usable_tiles
from armpy.backends.codegen.program import Filter
from armpy.errors import BackendError

_REPEATS = 5  # the first pays for whatever the driver put off until a launch


class Tuner:
    def __init__(self, device: Device, parameters: Parameters) -> None:
        identity = repr((device.platform, device.name, device.driver, device.compute_units, parameters))
        self._path = cache_folder() / "tuning" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.json"
        self._device, self._results = device, self._read()

    def tile(self, operation: Product, target: Target) -> Tile:
        return self._remembered(operation, target) or default_tile(operation, target)

    def tune(self, operations: Sequence[Product], target: Target) -> None:
        """Time those that have no result yet."""
        from rich.console import Console
        from rich.progress import track

        if new := {_key(x): x for x in operations if not self._remembered(x, target)}:
            for key in track(new, "Tuning OpenCL kernels", console=Console(stderr=True)):
                self._results[key] = list(self._fastest(new[key], target))
                self._write()

    def _remembered(self, operation: Product, target: Target) -> Tile | None:
        if result := self._results and self._results.get(_key(operation)):
            return next((tile for tile in _candidates(operation, target) if list(tile) == result), None)
        return None

    def _fastest(self, operation: Product, target: Target) -> Tile:
        device, tiles, packed = self._device, _candidates(operation, target), PackedWeights()
        launches = [plan_product(operation, tile, target, packed) for tile in tiles]
        # Zeros, because whatever else the memory held might be subnormal, and slow.
        variables = {
            view.buffer for view in (operation.output, *operation.reads) if view.buffer.value is None
        }
        edges = {x: upload(device, np.zeros(x.nbytes, np.uint8), writable=True) for x in variables}
        layout, seconds = Layout(device, [], edges), {}
        for tile, launch, kernel in zip(
            tiles, launches, device.kernels([x.source for x in launches]), strict=True
        ):
            if tile.group <= device.most_group_of(kernel):
                command = Command.of(launch, kernel, layout, device)
                seconds[tile] = min(seconds_on_device(device, [command] * _REPEATS))
        return min(seconds, key=seconds.__getitem__, default=default_tile(operation, target))

    def _read(self) -> dict[str, object]:
        with contextlib.suppress(OSError, ValueError):
            if isinstance(results := json.loads(self._path.read_bytes()), dict):
                return results
        return {}

    def _write(self) -> None:
        self._results = self._read() | self._results  # another process may be tuning too
        try:
            for folder in (self._path.parent.parent, self._path.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
                json.dump(self._results, file)
            os.replace(file.name, self._path)
        except OSError as error:
            raise BackendError(f"cannot save the tuning results in {self._path.parent}: {error}") from None


def _candidates(operation: Product, target: Target) -> list[Tile]:
    return usable_tiles(operation, target.parameters.tiles + target.parameters.candidates, target)


def _key(operation: Product) -> str:
    """What a kernel's speed depends on, apart from its epilogue."""
    factors = " ".join(f"{view.dtype}{list(view.shape)}" for view in operation.factors)
    window = [tuple(axis[1:]) for axis in operation.window] if isinstance(operation, Filter) else []
    return f"{type(operation).__name__} {factors} to {list(operation.shape)} {window}"
