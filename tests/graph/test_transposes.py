"""A layer that lets a transpose pass gives the same results on either side of it."""

import numpy as np
import pytest

import armpy as a
from armpy.graph import layers

X = np.random.default_rng(0).normal(size=(4, 2, 6, 3)).astype(np.float32)
MASK = X > 0
CASES = [
    (a.ActivationDescriptor("elu"), X),
    (a.ArgMinMaxDescriptor("min", -2, keep_dims=True), X),
    (a.BroadcastToDescriptor((4, 5, 6, 3)), X[:, :1]),
    (a.CastDescriptor(a.DataType.INT32), X),
    (a.ChannelShuffleDescriptor(2, 2), X),
    (a.ComparisonDescriptor("less"), X, X[:1]),
    (a.ConcatDescriptor(-1), X, X),
    (a.CumulativeSumDescriptor(1, exclusive=True), X),
    (a.ElementwiseBinaryDescriptor("fmod"), X, X[..., :1]),
    (a.ElementwiseUnaryDescriptor("sin"), X),
    (a.FakeQuantizationDescriptor(), X),
    (a.L2NormalizationDescriptor(), X),
    (a.LayerNormalizationDescriptor((1, -1)), X, X[:1, :, :1]),
    (a.LocalResponseNormalizationDescriptor(2, axis=2), X),
    (a.LogicalBinaryDescriptor("xor"), MASK, MASK[:1]),
    (a.LogSoftmaxDescriptor(0), X),
    (a.MeanDescriptor((0, 3), keep_dims=True), X),
    (a.PadDescriptor(((0, 1), (2, 0), (0, 0), (1, 3))), X),
    (a.PreluDescriptor(), X, X[:1, :1, :1]),
    (a.QuantizeDescriptor(a.DataType.QASYMMS8, a.Quantization(0.1)), X),
    (a.ReduceDescriptor("max", -1, keep_dims=True), X),
    (a.ReverseDescriptor((0, -1)), X),
    (a.RmsNormalizationDescriptor(), X),
    (a.SelectDescriptor(), MASK, X, X[:1]),
    (a.SliceDescriptor((1, None), (3, None), (1, -1)), X),
    (a.SliceDescriptor((1,), (None,), axes=(-1,)), X),
    (a.SoftmaxDescriptor(), X),
    (a.SplitDescriptor(2, (1, 5)), X),
    (a.TileDescriptor((1, 2, 1, 3)), X),
]


def outputs(descriptor, inputs):
    results = a.run_layer(descriptor, *inputs, backend="ref")
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("permutation", [(0, 3, 1, 2), (3, 2, 0, 1)])
@pytest.mark.parametrize("case", CASES, ids=[case[0].type_name() for case in CASES])
def test_the_transpose_may_come_after(case, permutation):
    descriptor, *inputs = case
    sources = [x.transpose(np.argsort(permutation)) for x in inputs]
    moved = outputs(descriptor.before_transpose(permutation), sources)
    for got, expected in zip(moved, outputs(descriptor, inputs), strict=True):
        np.testing.assert_allclose(got.transpose(permutation), expected, atol=1e-5, strict=True)


def test_every_such_layer_is_among_the_cases():
    rules = {getattr(layers, name).before_transpose for name in layers.__all__}
    assert rules - {type(case[0]).before_transpose for case in CASES} == {a.Descriptor.before_transpose}
