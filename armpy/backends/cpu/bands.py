"""Runs a chain of convolutions a few rows at a time, so that the tensors between them stay in the cache."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

from armpy.backends.codegen.program import Filter, Operation, Program
from armpy.backends.codegen.view import Buffer, View
from armpy.backends.cpu.kernels.kernel import tile_count, tile_starts

_LARGE_BYTES = 512 << 10  # a tensor that a core's cache would not keep beside its neighbours
_BAND_BYTES = 256 << 10
_MOST_REPEATED = 0.08  # of a chain's products, since bands overlap where a window reads across them


def in_bands(program: Program) -> Program:
    uses = Counter(view.buffer for op in program.operations for view in (*op.reads, *op.writes))
    uses.update(program.edges)

    def feeds(producer: Operation, reader: Operation) -> bool:
        if not (isinstance(producer, Filter) and isinstance(reader, Filter)):
            return False
        between = producer.output
        private = between == reader.input and between.is_whole and uses[between.buffer] == 2
        return private and between.buffer.nbytes > _LARGE_BYTES

    chains = [[operation] for operation in program.operations[:1]]
    for producer, reader in itertools.pairwise(program.operations):
        if feeds(producer, reader):
            chains[-1].append(reader)
        else:
            chains.append([reader])
    return program._replace(operations=[part for chain in chains for part in _banded(chain)])


def _banded(chain: list[Operation]) -> list[Operation]:
    filters = [operation for operation in chain if isinstance(operation, Filter)]
    if len(filters) < 2:
        return chain
    batch, height = filters[-1].shape[:2]
    largest = max(operation.output.buffer.nbytes for operation in filters[:-1]) // batch
    for count in range(min(tile_count(largest, _BAND_BYTES), height), 0, -1):
        size = tile_count(height, count)
        bands = itertools.product(range(batch), tile_starts(height, size))
        parts = [
            part for image, top in bands for part in reversed(list(_band(filters, image, top, top + size)))
        ]
        fits = all(part.window[0].input > 0 for part in parts)
        if fits and sum(part.macs for part in parts) <= (1 + _MOST_REPEATED) * sum(
            whole.macs for whole in chain
        ):
            return list(parts)
    return chain


def _band(chain: list[Filter], image: int, top: int, bottom: int) -> Iterator[Filter]:
    """What makes these rows of the chain's output, last operation first."""
    output = None
    for operation in reversed(chain):
        down, across = operation.window
        part = operation.map_views(lambda view: view.at(slice(image, image + 1), slice(top, bottom)))  # noqa: B023
        start, stop = top * down.stride - down.before, (bottom - 1) * down.stride - down.before + down.span
        top, bottom = max(start, 0), min(stop, down.input)
        source = operation.input.at(slice(image, image + 1), slice(top, max(top, bottom)))
        if operation is not chain[0]:
            source = View.of(
                Buffer(math.prod(source.shape), source.dtype, shift=source.buffer.shift), source.shape
            )
        down = down._replace(input=bottom - top, before=top - start, after=stop - bottom)
        yield part.replace(output=output or part.output, input=source, window=(down, across))
        output = source
