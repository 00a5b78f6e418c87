"""Maps whose vectors would be strided or nearly empty. They work on 2-D blocks that turn in registers."""

import contextlib
from collections.abc import Iterator, Sequence

from armpy.backends.codegen.expression import Expr
from armpy.backends.codegen.program import Loop
from armpy.backends.cpu.builder import Value
from armpy.backends.cpu.kernels import arithmetic
from armpy.backends.cpu.kernels.frame import SHORT_STRIDE, Frame, works_on_bytes
from armpy.backends.cpu.kernels.kernel import Kernel, tile_count


def map_by_blocks(b: Kernel, operation: Loop) -> bool:
    """Emit the loop if blocks suit it, and say whether they did."""
    shape, last = operation.shape, len(operation.shape) - 1
    loads = [node for node in operation.value.walk() if node.op == "load"]
    if operation.inner or operation.ordered or not last or operation.output.strides[last] != 1:
        return False
    short = shape[last] <= min(SHORT_STRIDE, b.target.lanes // 2) and shape[last - 1] >= b.target.lanes
    dense = operation.output.strides[last - 1] == shape[last]
    if short and dense and all(abs(x.detail.strides[last - 1]) <= SHORT_STRIDE for x in loads):
        _interleave(b, operation)
        return True
    for axis in range(last):
        turned = [
            x for x in loads if x.detail.strides[axis] == 1 and abs(x.detail.strides[last]) > SHORT_STRIDE
        ]
        if turned and min(shape[axis], shape[last]) > 2 and not any(x.arguments for x in loads):
            _transpose(b, operation, axis, turned)
            return True
    return False


def _interleave(b: Kernel, operation: Loop) -> None:
    """Vectors run along the axis before a short one, such as over the pixels of an RGB picture."""
    short, output, lanes = operation.shape[-1], operation.output, b.target.lanes
    axis = len(operation.shape) - 2
    with _blocks(b, Frame(b, operation, axis), {axis: lanes, axis + 1: short}) as frame:
        values = [frame.value(operation.value, frame.site(lanes, (-1, at))) for at in range(short)]
        joined = b.join(
            [
                arithmetic.narrow(b, value, output.dtype)
                for value in (values * 2)[: 1 << (short - 1).bit_length()]
            ]
        )
        order = [at * lanes + lane for lane in range(lanes) for at in range(short)]
        frame.pointers[output].store(b.shuffle(order, joined))


def _transpose(b: Kernel, operation: Loop, axis: int, turned: list[Expr]) -> None:
    """The `turned` loads are contiguous along `axis`, and everything else along the last one."""
    last = len(operation.shape) - 1
    as_bytes = works_on_bytes(operation) and len(turned) == len(operation.reads)
    frame, side = Frame(b, operation, last, as_bytes), 16 if as_bytes else b.target.lanes
    rows, columns = min(operation.shape[axis], side), min(operation.shape[last], frame.lanes)
    with _blocks(b, frame, {axis: rows, last: columns}) as frame:
        sites = [frame.site(columns, (axis, row)) for row in range(rows)]
        for node in turned:
            source, stride = frame.pointers[node.detail], node.detail.strides[last]
            lines = [b.target.load(b, source + column * stride, side, rows) for column in range(columns)]
            lines += lines[-1:] * (frame.lanes - columns)
            # A vector of bytes holds several squares side by side, which all turn at once.
            vectors = _turned(b, [b.join(lines[line::side]) for line in range(side)])
            for site, bits in zip(sites, vectors, strict=False):
                frame.define(node, site, bits if as_bytes else arithmetic.widen(b, bits, node.detail.dtype))
        frame.store(sites)


def _turned(b: Kernel, vectors: Sequence[Value]) -> Sequence[Value]:
    """Transpose each square, by zipping the first half of the vectors with the second, log2(side) times."""
    side, lanes = len(vectors), vectors[0].type.lanes
    zips = [
        [square + start + at // 2 + at % 2 * lanes for square in range(0, lanes, side) for at in range(side)]
        for start in (0, side // 2)
    ]
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
        vectors = [b.shuffle(order, *pair) for pair in pairs for order in zips]
    return vectors


@contextlib.contextmanager
def _blocks(b: Kernel, frame: Frame, sizes: dict[int, int]) -> Iterator[Frame]:
    shape = frame.operation.shape
    tiles = [sizes.get(axis, 1) for axis in range(len(shape))]
    with b.tasks(*map(tile_count, shape, tiles)) as indices:
        for axis, index in enumerate(indices):
            frame = frame.moved(axis, b.tile_start(index, tiles[axis], shape[axis]))
        yield frame
