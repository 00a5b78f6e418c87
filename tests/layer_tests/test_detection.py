import numpy as np

from armpy import DataType, DetectionPostProcessDescriptor, TopKDescriptor
from armpy.testing import (
    ALL_TYPES,
    EXACT,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    FLOATS,
    constant,
    layer_test,
    seeded,
    typed,
)

NAN, INF = np.nan, np.inf
NUMBERS = [dtype for dtype in ALL_TYPES if dtype is not DataType.BOOL]
FLOAT_AND_BYTES = (DataType.FLOAT32, DataType.QASYMMU8)


@layer_test(dtypes=NUMBERS, tolerance=EXACT, largest=[True, False])
def test_top_k_keeps_ties_in_order(check, largest):
    expect = ([[7, 7, 5], [2, 2, 2]], [[1, 4, 2], [0, 1, 2]])
    if not largest:
        expect = ([[-3, 1, 1], [2, 2, 2]], [[5, 0, 3], [0, 1, 2]])
    check(TopKDescriptor(3, largest=largest), [[1, 7, 5, 1, 7, -3], [2] * 6], expect=expect)


@layer_test(dtypes=FLOATS, tolerance=EXACT, k=[3, 6])
def test_top_k_puts_nan_last(check, k):
    expect = [INF, 0, 0, -INF, NAN, NAN][:k], [4, 3, 5, 2, 0, 1][:k]
    check(TopKDescriptor(k), [NAN, NAN, -INF, -0.0, INF, 0], expect=expect)


@layer_test(dtypes=FLOAT_AND_BYTES, tolerance=EXACT, k=[0, 1, 40, 301])
def test_top_k_of_long_rows(check, k):
    check(TopKDescriptor(k), seeded(3, 301))


@layer_test(dtypes=FLOAT_AND_BYTES, tolerance=EXACT, axis=[0, -2])
def test_top_k_along_other_axes(check, axis):
    check(TopKDescriptor(4, axis), seeded(5, 9, 3))


@layer_test(dtypes=[DataType.INT64], tolerance=EXACT, largest=[True, False])
def test_top_k_of_integers_that_no_float_holds(check, largest):
    order = [3, 1, 2, 0] if largest else [0, 2, 1, 3]
    values = np.array([-(2**63), 2**62 + 1, 2**62, 2**63 - 1])
    check(TopKDescriptor(4, largest=largest), values, expect=(values[order], order))


# Unit squares. The first two overlap by 0.6, and the third is apart.
ANCHORS = constant([[0.5, 0.5, 1, 1], [0.5, 0.75, 1, 1], [0.5, 4.5, 1, 1]])
FIRST, SECOND, THIRD, NONE = [0, 0, 1, 1], [0, 0.25, 1, 1.25], [0, 4, 1, 5], [0, 0, 0, 0]
SCORES = [[[1, 0.75, 0.25], [1, 0.5, 0.875], [1, 0.375, 0.125]]]  # the background, and two classes
WORKED = {
    "overlap_drops_the_worse": ({}, [SECOND, THIRD, NONE], [1, 0, 0], [0.875, 0.375, 0], 2),
    "overlap_allowed": ({"iou_threshold": 0.7}, [SECOND, FIRST, THIRD], [1, 0, 0], [0.875, 0.75, 0.375], 3),
    "threshold_is_kept": ({"score_threshold": 0.875}, [SECOND, NONE, NONE], [1, 0, 0], [0.875, 0, 0], 1),
    "classes_apart": ({"use_regular_nms": True}, [SECOND, FIRST, THIRD], [1, 0, 0], [0.875, 0.75, 0.375], 3),
    "one_of_each_class": (
        {"use_regular_nms": True, "detections_per_class": 1},
        *([SECOND, FIRST, NONE], [1, 0, 0], [0.875, 0.75, 0], 2),
    ),
    "more_rows_than_classes": (
        {"max_detections": 1, "max_classes_per_detection": 3},
        *([SECOND, SECOND, NONE], [1, 0, 0], [0.875, 0.5, 0], 1),
    ),
}


@layer_test(dtypes=FLOAT_AND_8_BIT, example=WORKED)
def test_suppresses_overlaps(check, example):
    options, *outputs = example
    descriptor = DetectionPostProcessDescriptor(2, 3).replace(**options)
    check(descriptor, np.zeros((1, 3, 4)), SCORES, ANCHORS, expect=tuple([output] for output in outputs))


@layer_test()
def test_decodes_against_the_anchor(check):
    descriptor = DetectionPostProcessDescriptor(1, 1, scales=(10, 20, 5, 2))
    encodings = [[[5, -5, 5 * np.log(2), 2 * np.log(0.5)]]]
    check(descriptor, encodings, [[[1]]], [[3, 7, 2, 4]], expect=([[[2, 5, 6, 7]]], [[0]], [[1]], [1]))


def detector_operands(batch=1, count=200, columns=5, width=4):
    anchors = constant(seeded(count, 4, low=0.1, high=1))
    return seeded(batch, count, width), seeded(batch, count, columns, low=0, high=1), anchors


@layer_test(dtypes=FLOAT_AND_QUANTIZED, regular=[False, True])
def test_many_anchors(check, regular):
    descriptor = DetectionPostProcessDescriptor(4, 20, 0.3, 0.4, regular, 7, max_classes_per_detection=2)
    check(descriptor, *detector_operands(batch=2, width=6))


@layer_test(dtypes=FLOAT_AND_BYTES, regular=[False, True])
def test_nearly_everything_overlaps(check, regular):
    descriptor = DetectionPostProcessDescriptor(2, 12, -INF, 0.001, regular)
    check(descriptor, *detector_operands(count=700, columns=2))


@layer_test(count=[0, 1])
def test_fewer_anchors_than_detections(check, count):
    check(DetectionPostProcessDescriptor(5, 4), *detector_operands(count=count))


@layer_test()
def test_inputs_of_different_types(check):
    encodings, scores, anchors = detector_operands()
    check(DetectionPostProcessDescriptor(4, 5), encodings, typed(scores, DataType.QASYMMS8), anchors)


@layer_test(regular=[False, True])
def test_nan_and_infinity(check, regular):
    random = np.random.default_rng(0)
    encodings, scores = (
        np.where(random.random(shape) < 0.1, random.choice([NAN, INF, -INF], shape), random.random(shape))
        for shape in ((1, 60, 4), (1, 60, 3))
    )
    descriptor = DetectionPostProcessDescriptor(3, 30, -INF, 0.3, regular)
    check(descriptor, encodings, scores, constant(seeded(60, 4, low=-0.2, high=1)))
