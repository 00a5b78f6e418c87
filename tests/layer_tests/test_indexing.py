import numpy as np

from armpy import DataType, GatherDescriptor, GatherNdDescriptor, ScatterNdDescriptor
from armpy.testing import (
    ALL_TYPES,
    EXACT,
    FLOAT32,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    INTEGERS,
    ONE_OF_EACH_SIZE,
    constant,
    layer_test,
    seeded,
    typed,
)

TABLE = [[1, 2, 3], [4, 5, 6]]
KINDS = {
    "int32": lambda values: typed(values, DataType.INT32),
    "int64": lambda values: typed(values, DataType.INT64),
    "constant": lambda values: constant(typed(values, DataType.INT32)),
}
indices = KINDS["int32"]
OUT_OF_RANGE = {
    "one_beyond": (3, False),
    "negative": (-1, False),
    "far": (2**31 - 1, True),
    "beyond_the_start": (-4, True),
    "least": (-(2**31), True),
}


@layer_test(
    dtypes=FLOAT32,
    tolerance=EXACT,
    kind=KINDS,
    example={
        "rows": (GatherDescriptor(), [1, 1, 0], [[4, 5, 6], [4, 5, 6], [1, 2, 3]]),
        "scalar_index": (GatherDescriptor(1), 2, [3, 6]),
        "batch": (GatherDescriptor(1, batch_dims=1), [[2, 0], [1, 1]], [[3, 1], [5, 5]]),
        "from_the_end": (GatherDescriptor(-1, negative_indices=True), [-1, -3, 1], [[3, 1, 2], [6, 4, 5]]),
        "nd_elements": (GatherNdDescriptor(), [[1, 2], [0, 1]], [6, 2]),
        "nd_rows": (GatherNdDescriptor(), [[1]], [[4, 5, 6]]),
        "nd_batch": (GatherNdDescriptor(batch_dims=1), [[2], [0]], [3, 4]),
        "nd_from_the_end": (GatherNdDescriptor(negative_indices=True), [-2, -1], 3),
    },
)
def test_gathers(check, kind, example):
    check(example[0], TABLE, kind(example[1]), expect=example[2])


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, axis=[0, 1, 2])
def test_gather_axes(check, axis):
    chosen = indices(seeded(2, 9, low=0, high=3))
    check(GatherDescriptor(axis), seeded(4, 5, 19), chosen, expect=lambda x, i: x.take(i, axis))


@layer_test(dtypes=ONE_OF_EACH_SIZE, tolerance=EXACT, width=[1, 16, 65])
def test_embedding_lookup(check, width):
    chosen = indices(seeded(2, 37, low=0, high=299))
    check(GatherDescriptor(), constant(seeded(300, width)), chosen, expect=lambda table, i: table[i])


@layer_test(dtypes=FLOAT_AND_8_BIT, tolerance=EXACT, dimensions=[(1, 1), (2, 1), (2, 2), (3, 2)])
def test_gather_batches(check, dimensions):
    check(GatherDescriptor(*dimensions), seeded(2, 3, 4, 5), indices(seeded(2, 3, 7, low=0, high=2)))


@layer_test(dtypes=FLOAT_AND_8_BIT[:2], tolerance=EXACT, batch_dims=[0, 1], depth=[0, 1, 2, 3])
def test_gather_nd_depths(check, batch_dims, depth):
    check(GatherNdDescriptor(batch_dims), seeded(3, 4, 3, 17), indices(seeded(3, 6, depth, low=0, high=2)))


@layer_test(kind=KINDS, descriptor={"gather": GatherDescriptor(), "nd": GatherNdDescriptor()})
def test_no_indices(check, kind, descriptor):
    check(descriptor, seeded(3, 4), kind(seeded(0, 1)))


@layer_test(kind=KINDS, fault=OUT_OF_RANGE)
def test_gather_out_of_range(check, kind, fault):
    index, wraps = fault
    check(GatherDescriptor(1, negative_indices=wraps), TABLE, kind([0, index]), run_error="out of range")


@layer_test(kind=KINDS, row=[(2, 0), (0, 3), (1, -1)])
def test_gather_nd_out_of_range(check, kind, row):
    check(GatherNdDescriptor(), TABLE, kind([(0, 0), row]), run_error=r"expected \[0, 1\] x \[0, 2\]")


@layer_test(index=[2**32, 2**32 + 1, -(2**63)])
def test_int64_indices_are_not_truncated(check, index):
    check(GatherDescriptor(negative_indices=True), TABLE, KINDS["int64"]([index]), run_error="out of range")


@layer_test(
    dtypes=FLOAT32 + INTEGERS[1:],
    kind=KINDS,
    example={
        "replace": ("replace", [4, 2, -1, 4]),
        "add": ("add", [5, 2, 7, 4]),
        "mul": ("mul", [4, 2, -15, 4]),
        "max": ("max", [4, 2, 5, 4]),
        "min": ("min", [1, 2, -1, 4]),
    },
)
def test_scatters_in_order(check, kind, example):
    check(ScatterNdDescriptor(example[0]), [1, 2, 3, 4], kind([[2], [0], [2]]), [5, 4, -1], expect=example[1])


@layer_test(dtypes=FLOAT_AND_QUANTIZED, tolerance=EXACT)
def test_scatters_rows_from_the_end(check):
    descriptor = ScatterNdDescriptor(negative_indices=True)
    check(descriptor, TABLE, indices([[-2]]), [[7, 8, 9]], alike=True, expect=[[7, 8, 9], [4, 5, 6]])


@layer_test(dtypes=ALL_TYPES, tolerance=EXACT, combine=["replace", "max"])
def test_scatters_every_type(check, combine):
    chosen = indices(seeded(2, 5, 2, low=0, high=2))
    check(ScatterNdDescriptor(combine), seeded(3, 4, 19), chosen, seeded(2, 5, 19), alike=True)


@layer_test(dtypes=(*FLOAT32, *INTEGERS, DataType.BOOL), depth=[0, 1, 3])
def test_scatter_adds_repeated_indices(check, depth):
    shape = (3, 2, 35)
    check(
        ScatterNdDescriptor("add"),
        seeded(*shape),
        indices(seeded(40, depth, low=0, high=1)),
        seeded(40, *shape[depth:]),
    )


@layer_test(kind=KINDS)
def test_scatters_nothing(check, kind):
    check(ScatterNdDescriptor(), TABLE, kind(seeded(0, 1)), seeded(0, 3), expect=TABLE)


@layer_test(kind=KINDS, fault=OUT_OF_RANGE)
def test_scatter_out_of_range(check, kind, fault):
    index, wraps = fault
    descriptor = ScatterNdDescriptor(negative_indices=wraps)
    check(descriptor, np.ones(3), kind([[0], [index]]), [5, 6], run_error="out of range")
