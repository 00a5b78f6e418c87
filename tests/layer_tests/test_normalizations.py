import numpy as np

from armpy import (
    DataType,
    InstanceNormalizationDescriptor,
    L2NormalizationDescriptor,
    LayerNormalizationDescriptor,
    LocalResponseNormalizationDescriptor,
    LogSoftmaxDescriptor,
    RmsNormalizationDescriptor,
)
from armpy.testing import (
    BOTH,
    FLOAT_AND_8_BIT,
    FLOAT_AND_QUANTIZED,
    FLOATS,
    Tolerance,
    constant,
    layer_test,
    nhwc,
    seeded,
    typed,
)

NAN, INF = np.nan, np.inf
AXES = {"last": (2,), "last_two": (1, 2), "middle": (1,), "all": (0, 1, 2)}
ALONG_ROWS = {
    "layer": LayerNormalizationDescriptor(),
    "rms": RmsNormalizationDescriptor(),
    "l2": L2NormalizationDescriptor(),
    "local_response": LocalResponseNormalizationDescriptor(5),
    "log_softmax": LogSoftmaxDescriptor(),
}


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_layer_normalization(check):
    rows, gamma, beta = [[1, 3, 1, 3], [2, 2, 2, 2]], [2, 4, 6, 8], [0, 1, 0, -1]
    check(LayerNormalizationDescriptor(epsilon=3), rows, gamma, beta, expect=[[-1, 3, -3, 3], beta])


@layer_test(dtypes=FLOAT_AND_QUANTIZED, axes=AXES)
def test_layer_normalization_axes(check, axes):
    parameters = constant(seeded(19)), constant(seeded(5, 1))
    descriptor = LayerNormalizationDescriptor(axes)
    check(descriptor, seeded(2, 5, 19), *parameters, expect=lambda x, g, b: standardized(x, axes) * g + b)


@layer_test(dtypes=FLOAT_AND_8_BIT, descriptor={"layer": ALONG_ROWS["layer"], "rms": ALONG_ROWS["rms"]})
def test_float_gamma_that_varies(check, descriptor):
    check(descriptor, seeded(4, 33), typed(seeded(33), DataType.FLOAT32))


@layer_test(tolerance=Tolerance(absolute=2e-3))
def test_a_large_mean_does_not_swamp_the_variance(check):
    check(LayerNormalizationDescriptor(), 4096 + np.tile([-1, 1], 48), expect=np.tile([-1, 1], 48))


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_rms_normalization(check):
    check(RmsNormalizationDescriptor(epsilon=11), [[1, -3], [0, 0]], [4, 2], expect=[[1, -1.5], [0, 0]])


@layer_test(dtypes=FLOAT_AND_QUANTIZED, axes=AXES)
def test_rms_normalization_axes(check, axes):
    def formula(x, gamma):
        return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5) * gamma

    check(RmsNormalizationDescriptor(axes), seeded(2, 5, 19), constant(seeded(19)), expect=formula)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, layouts=BOTH)
def test_instance_normalization(check, layout):
    x, expected = nhwc([[[1, 0], [3, 0]], [[5, 4], [5, 2]]]), nhwc([[[0, -1], [2, -1]], [[1, 1], [1, -3]]])
    check(InstanceNormalizationDescriptor(3, layout), x, [2, 4], [1, -1], expect=expected)


@layer_test(dtypes=FLOAT_AND_8_BIT, layouts=BOTH, shape=[(2, 5, 7, 3), (1, 3, 3, 33), (2, 2, 3, 4, 16)])
def test_instance_normalization_shapes(check, layout, shape):
    parameters = [constant(seeded(shape[-1]))] * (len(shape) == 4) * 2
    check(InstanceNormalizationDescriptor(layout=layout), nhwc(seeded(*shape)), *parameters)


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_l2_normalization(check):
    check(L2NormalizationDescriptor(), [[3, -4], [0, 0]], expect=[[0.6, -0.8], [0, 0]])


@layer_test(dtypes=FLOAT_AND_8_BIT)
def test_l2_epsilon_bounds_the_length(check):
    check(L2NormalizationDescriptor(epsilon=10), [[3, -4], [12, 16]], expect=[[0.3, -0.4], [0.6, 0.8]])


@layer_test(dtypes=FLOAT_AND_QUANTIZED, axis=[0, 1, -1])
def test_l2_axes(check, axis):
    descriptor = L2NormalizationDescriptor(axis)
    check(descriptor, seeded(3, 5, 19), expect=lambda x: x / np.linalg.norm(x, axis=axis, keepdims=True))


@layer_test(
    dtypes=FLOAT_AND_QUANTIZED,
    example={
        "itself": (1, [1 / 3, 2 / 9, -3 / 19]),
        "even_reaches_forward": (2, [1 / 11, 2 / 27, -3 / 19]),
        "both_neighbours": (3, [1 / 11, 2 / 29, -3 / 27]),
        "wider_than_the_axis": (10**9, [1 / 29, 2 / 29, -3 / 29]),
    },
)
def test_local_response_windows(check, example):
    check(LocalResponseNormalizationDescriptor(example[0], alpha=2, beta=1), [1, 2, -3], expect=example[1])


@layer_test(dtypes=FLOAT_AND_8_BIT, axis=[1, -1], beta=[0.5, 0.75])
def test_local_response_axes(check, axis, beta):
    check(LocalResponseNormalizationDescriptor(5, 0.1, beta, 2, axis), seeded(2, 7, 3, 19))


@layer_test(dtypes=FLOAT_AND_QUANTIZED)
def test_log_softmax(check):
    expected = [[-2.407606, -1.407606, -0.407606], [-1.0986123] * 3]
    check(LogSoftmaxDescriptor(), [[1, 2, 3], [5, 5, 5]], expect=expected)


@layer_test(dtypes=FLOAT_AND_QUANTIZED, axis=[0, -1], beta=[1, -0.5])
def test_log_softmax_axes(check, axis, beta):
    def formula(x):
        return beta * x - np.logaddexp.reduce(beta * x.astype(np.float64), axis, keepdims=True)

    check(LogSoftmaxDescriptor(axis, beta), seeded(5, 2, 19), expect=formula)


@layer_test(dtypes=FLOATS[:2])
def test_log_softmax_of_extreme_logits(check):
    rows = [[1000, 0], [-INF, 3], [NAN, 0]]
    check(LogSoftmaxDescriptor(), rows, expect=[[0, -1000], [-INF, 0], [NAN, NAN]])


@layer_test(tolerance=Tolerance(absolute=0))
def test_log_softmax_of_a_near_certainty(check):
    check(LogSoftmaxDescriptor(), [0, -18, -18], expect=[-2 * np.exp(-18), -18, -18])


@layer_test(descriptor=ALONG_ROWS, length=[0, 1, 15, 16, 17, 65, 384])
def test_row_lengths(check, descriptor, length):
    check(descriptor, seeded(3, length))


@layer_test(descriptor=ALONG_ROWS)
def test_nan_stays_in_its_row(check, descriptor):
    check(descriptor, [[1, NAN, 2], [1, 4, 2], [INF, 1, 2]])
