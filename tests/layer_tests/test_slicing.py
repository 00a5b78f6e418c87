import numpy as np

from armpy import (
    BroadcastToDescriptor,
    ExpandDimsDescriptor,
    ReverseDescriptor,
    SliceDescriptor,
    SplitDescriptor,
    StackDescriptor,
    TileDescriptor,
    UnstackDescriptor,
)
from armpy.testing import (
    ALL_TYPES,
    EXACT,
    FITTED,
    FLOAT_AND_8_BIT,
    ONE_OF_EACH_SIZE,
    QUANTIZED,
    constant,
    layer_test,
    seeded,
)

TABLE = [[1, 2, 3], [4, 5, 6]]
WORKED = {
    "slice": (SliceDescriptor((1, 0), (2, 2)), [[4, 5]]),
    "slice_backwards": (SliceDescriptor((-1,), (None,), (-2,), axes=(1,)), [[3, 1], [6, 4]]),
    "split": (SplitDescriptor(1, (1, 2)), ([[1], [4]], [[2, 3], [5, 6]])),
    "unstack": (UnstackDescriptor(-1), ([1, 4], [2, 5], [3, 6])),
    "reverse": (ReverseDescriptor(), [[6, 5, 4], [3, 2, 1]]),
    "tile": (TileDescriptor((1, 2)), [[1, 2, 3, 1, 2, 3], [4, 5, 6, 4, 5, 6]]),
    "broadcast_to": (BroadcastToDescriptor((2, 2, 3)), [TABLE, TABLE]),
    "expand_dims": (ExpandDimsDescriptor(1), [[[1, 2, 3]], [[4, 5, 6]]]),
}
KEYS = {
    "whole": np.s_[:,],
    "inside": np.s_[1:3, 1:4, 2:67],
    "strided": np.s_[::2, 1::3, ::2],
    "backwards": np.s_[::-1, 3:0:-2, ::-1],
    "clamped": np.s_[-99:99, 99:-99:-1, -5:],
    "one_column": np.s_[:, :, 69:],
    "huge_step": np.s_[:: 2**40, :: -(2**40)],
    "empty": np.s_[2:1,],
}


@layer_test(dtypes=FLOAT_AND_8_BIT, tolerance=EXACT, example=WORKED)
def test_worked_values(check, example):
    check(example[0], TABLE, expect=example[1])


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, key=KEYS)
def test_slices_as_python_does(check, key):
    start, stop, step = zip(*((part.start, part.stop, part.step or 1) for part in key), strict=True)
    check(SliceDescriptor(start, stop, step), seeded(4, 5, 70), expect=lambda x: x[key])


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], tolerance=EXACT, axis=[0, 1, -1], parts=[1, 3, (1, 0, 5)])
def test_splits(check, axis, parts):
    cuts = parts if isinstance(parts, int) else np.cumsum(parts[:-1])
    check(SplitDescriptor(axis, parts), seeded(6, 6, 6), expect=lambda x: tuple(np.split(x, cuts, axis)))


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, case=[((3, 2, 17), 0), ((17, 2, 3), 1), ((2,), 0)])
def test_unstacks(check, case):
    shape, axis = case
    check(UnstackDescriptor(axis), seeded(*shape), expect=lambda x: tuple(np.moveaxis(x, axis, 0)))


@layer_test(dtypes=FLOAT_AND_8_BIT, tolerance=EXACT)
def test_stacks(check):
    check(StackDescriptor(1), [1, 4], constant([2, 5]), [3, 6], alike=True, expect=TABLE)


@layer_test(
    dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, case=[((3, 17), 0), ((3, 17), 1), ((3, 17), -1), ((), 0)]
)
def test_stack_axes(check, case):
    shape, axis = case
    check(StackDescriptor(axis), *[seeded(*shape)] * 3, alike=True, expect=lambda *x: np.stack(x, axis))


@layer_test(dtypes=QUANTIZED)
def test_stack_rescales(check):
    parts = seeded(35), seeded(35, low=0, high=9)
    check(StackDescriptor(), *parts, quantization=FITTED, expect=lambda *x: np.stack(x))


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, axes=[0, -1, (0, 1), ()])
def test_reverses(check, axes):
    check(ReverseDescriptor(axes), seeded(3, 2, 67), expect=lambda x: np.flip(x, axes))


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, multiples=[(1, 1, 1), (2, 3, 1), (2, 1, 5), (1, 0, 2)])
def test_tiles(check, multiples):
    check(TileDescriptor(multiples), seeded(2, 1, 17), expect=lambda x: np.tile(x, multiples))


@layer_test(
    dtypes=ONE_OF_EACH_SIZE,
    tolerance=EXACT,
    shapes={"fill": ((), (3, 67)), "columns": ((5, 1), (2, 5, 17)), "middle": ((2, 1, 9), (2, 4, 9))},
)
def test_broadcasts(check, shapes):
    check(
        BroadcastToDescriptor(shapes[1]), seeded(*shapes[0]), expect=lambda x: np.broadcast_to(x, shapes[1])
    )


@layer_test(tolerance=EXACT, axes=[0, -1, (0, 3), (-1, -2, 1)])
def test_expands(check, axes):
    check(ExpandDimsDescriptor(axes), seeded(3, 5), expect=lambda x: np.expand_dims(x, axes))


@layer_test(
    tolerance=EXACT,
    descriptor={
        "slice": SliceDescriptor((), ()),
        "reverse": ReverseDescriptor(),
        "tile": TileDescriptor(()),
        "broadcast_to": BroadcastToDescriptor(()),
    },
)
def test_scalar(check, descriptor):
    check(descriptor, 5, expect=5)


@layer_test(
    dtypes=ALL_TYPES[-1:] + FLOAT_AND_8_BIT[:1],
    tolerance=EXACT,
    descriptor={
        "slice": SliceDescriptor((None,) * 6, (None,) * 6, (1, 2, -1, 2, -1, 2)),
        "reverse": ReverseDescriptor((0, 2, 4)),
        "tile": TileDescriptor((2,) * 6),
        "unstack": UnstackDescriptor(3),
    },
)
def test_greatest_rank(check, descriptor):
    check(descriptor, seeded(2, 3, 2, 3, 2, 3))
