"""A mistake is a GraphError from the call that made it, and names the layer and the cause."""

import re

import numpy as np
import pytest

import armpy as a
from armpy import DataType, Quantization, TensorInfo


def floats(*shape):
    return TensorInfo(shape)


def integers(*shape):
    return TensorInfo(shape, DataType.INT32)


def bools(*shape):
    return TensorInfo(shape, DataType.BOOL)


def quantized(*shape, scale=0.5, axis=None):
    return TensorInfo(shape, DataType.QASYMMS8, Quantization(scale, 0, axis))


class ShapeOnlyDescriptor(a.Descriptor):
    def infer(self, x):
        return x.shape


IMAGE, FILTERS, TABLE = floats(1, 4, 6, 3), floats(8, 3, 3, 3), floats(2, 3)
MISTAKES = [
    (a.ActivationDescriptor("rleu"), [TABLE], "function must be"),
    (a.ActivationDescriptor("relu", 1), [TABLE], "takes 0 parameters"),
    (a.ActivationDescriptor("clamp", 2, 1), [TABLE], "lower bound"),
    (a.ActivationDescriptor("relu"), [integers(2)], "float or quantized"),
    (a.ActivationDescriptor("relu"), [TABLE, TABLE], "takes inputs (x), got 2"),
    (a.ActivationDescriptor("relu"), [quantized(2, scale=(1, 2), axis=0)], "per-tensor"),
    (a.ArgMinMaxDescriptor("max", 2), [TABLE], "axis 2 is out of range"),
    (a.ArgMinMaxDescriptor("max"), [floats(2, 0)], "empty"),
    (a.ArgMinMaxDescriptor("max", dtype=DataType.FLOAT32), [TABLE], "int32 or int64"),
    (a.BatchMatMulDescriptor(), [TABLE, TABLE], "2x3 by 2x3"),
    (a.BatchMatMulDescriptor(), [floats(3), floats(3, 2)], "two axes"),
    (a.BatchMatMulDescriptor(), [floats(2, 1, 1), floats(3, 1, 1)], "cannot broadcast"),
    (a.BatchMatMulDescriptor(), [TABLE, quantized(3, 2)], "one data type"),
    (a.BatchMatMulDescriptor(), [bools(1, 1), bools(1, 1)], "numbers"),
    (a.BatchMatMulDescriptor(), [quantized(2, 2), quantized(2, 2, scale=(1, 2), axis=0)], "along axis 1"),
    (a.BatchMatMulDescriptor(raw_sums=True), [TABLE, floats(3, 2)], "raw_sums needs quantized"),
    (a.BatchNormalizationDescriptor(), [IMAGE, *[floats(3)] * 3, floats(4)], "beta must have shape (3,)"),
    (a.BatchToSpaceNdDescriptor((2, 2)), [IMAGE], "batch of 1"),
    (a.BatchToSpaceNdDescriptor((1,), ((3, 2),)), [IMAGE], "crop more"),
    (a.BroadcastToDescriptor((2, 1)), [TABLE], "cannot broadcast"),
    (a.BroadcastToDescriptor((2**20, 2**20)), [floats()], "over the limit"),
    (a.ChannelShuffleDescriptor(2), [TABLE], "do not fill 2 groups"),
    (a.ChannelShuffleDescriptor(0), [TABLE], "do not fill 0 groups"),
    (a.ComparisonDescriptor("less"), [TABLE, integers(3)], "one data type"),
    (a.ConcatDescriptor(0), [TABLE, floats(2, 4)], "cannot join"),
    (a.Convolution2dDescriptor(), [IMAGE, floats(8, 3, 3, 4)], "do not fit 3 channels"),
    (a.Convolution2dDescriptor(), [IMAGE, FILTERS, floats(3)], "bias must have shape (8,)"),
    (a.Convolution2dDescriptor(stride=0), [IMAGE, FILTERS], "stride must be"),
    (a.Convolution2dDescriptor(dilation=2), [IMAGE, FILTERS], "window of 5 does not fit"),
    (a.Convolution2dDescriptor(padding=-1), [IMAGE, FILTERS], "not be negative"),
    (a.Convolution2dDescriptor(), [quantized(1, 4, 6, 3), FILTERS], "8-bit quantized weights"),
    (a.Convolution2dDescriptor(), [quantized(1, 4, 6, 3), quantized(8, 3, 3, 3)], "needs quantization="),
    (a.Convolution2dDescriptor(raw_sums=True), [IMAGE, FILTERS], "raw_sums needs a quantized"),
    (a.Convolution3dDescriptor(), [IMAGE, FILTERS], "rank 5"),
    (a.CumulativeSumDescriptor(), [floats()], "out of range"),
    (a.DepthToSpaceDescriptor(2), [IMAGE], "do not fill blocks"),
    (a.DepthwiseConvolution2dDescriptor(), [IMAGE, floats(1, 3, 3, 4)], "do not fit 3 channels"),
    (a.DequantizeDescriptor(), [TABLE], "must be quantized"),
    (a.ElementwiseBinaryDescriptor("add"), [TABLE, floats(2)], "cannot broadcast (2, 3) with (2,)"),
    (a.ElementwiseBinaryDescriptor("pow"), [bools(2), bools(2)], "needs numbers"),
    (a.ElementwiseUnaryDescriptor("sqrt"), [integers(2)], "the input of sqrt must be float"),
    (a.ElementwiseUnaryDescriptor("logical_not"), [TABLE], "must be bool"),
    (a.ExpandDimsDescriptor((0, -4)), [TABLE], "distinct"),
    (a.ExpandDimsDescriptor(0), [floats(*[1] * 6)], "at most 6"),
    (a.FakeQuantizationDescriptor(1, 1), [TABLE], "not empty"),
    (a.FakeQuantizationDescriptor(np.nan, 1), [TABLE], "finite"),
    (a.FakeQuantizationDescriptor(bits=1), [TABLE], "from 2 to 16"),
    (a.FullyConnectedDescriptor(), [TABLE, floats(3, 2)], "do not fit"),
    (a.GatherDescriptor(), [TABLE, floats(1)], "indices must be int32"),
    (a.GatherDescriptor(0, batch_dims=1), [TABLE, integers(2)], "do not fit"),
    (a.GatherDescriptor(1, batch_dims=1), [TABLE, integers(3, 1)], "share their first 1"),
    (a.GatherDescriptor(), [floats(0, 3), integers(1)], "empty axis"),
    (a.GatherNdDescriptor(), [TABLE, integers(3)], "do not fit"),
    (a.GatherNdDescriptor(), [TABLE, integers()], "need an axis"),
    (a.InstanceNormalizationDescriptor(), [TABLE], "spatial axis"),
    (a.L2NormalizationDescriptor(epsilon=-1), [TABLE], "epsilon"),
    (a.LayerNormalizationDescriptor(), [TABLE, floats(4, 2, 3)], "gamma (4, 2, 3) does not fit"),
    (a.LocalResponseNormalizationDescriptor(0), [TABLE], "size must be positive"),
    (a.LogicalBinaryDescriptor("and"), [bools(2), integers(2)], "must be bool"),
    (a.LogSoftmaxDescriptor(beta=np.inf), [TABLE], "finite"),
    (a.MeanDescriptor(0), [floats(0, 3)], "empty"),
    (a.PadDescriptor(((1, 1),)), [TABLE], "2 pairs"),
    (a.PadDescriptor(((2, 0), (0, 0)), mode="reflect"), [TABLE], "too wide"),
    (a.Pooling2dDescriptor("max", 2, padding=2), [IMAGE], "less than the window"),
    (a.Pooling3dDescriptor("max", (2, 2)), [floats(1, 2, 2, 2, 1)], "3 of them"),
    (a.PreluDescriptor(), [TABLE, integers(3)], "alpha must be float"),
    (a.QuantizeDescriptor(DataType.QASYMMU8), [TABLE], "needs a quantization"),
    (a.ReduceDescriptor("any"), [TABLE], "must be bool"),
    (a.ReduceDescriptor("sum"), [bools(2)], "numbers"),
    (a.ReshapeDescriptor((4, -1)), [TABLE], "cannot reshape"),
    (a.ResizeDescriptor(2), [TABLE], "spatial axes"),
    (a.ResizeDescriptor((0, 2)), [IMAGE], "size must be"),
    (a.ResizeDescriptor(2), [integers(1, 2, 2, 1)], "float or quantized"),
    (a.ResizeDescriptor(2, coordinates=((0, 1), (0,))), [IMAGE], "as many coordinates"),
    (a.ResizeDescriptor(1, coordinates=((0,), (np.nan,))), [IMAGE], "finite"),
    (a.ReverseDescriptor(-3), [TABLE], "out of range"),
    (a.RmsNormalizationDescriptor(2), [TABLE], "out of range"),
    (a.ScatterNdDescriptor(), [TABLE, integers(4, 1), floats(4, 2)], "must have shape (4, 3)"),
    (a.ScatterNdDescriptor(), [quantized(2), integers(1), quantized(scale=1)], "share a quantization"),
    (a.ScatterNdDescriptor("add"), [quantized(2), integers(1), quantized()], "cannot add"),
    (a.SelectDescriptor(), [TABLE, TABLE, TABLE], "the condition must be bool"),
    (a.SliceDescriptor((0,), (1, 1)), [TABLE], "one start, stop and step"),
    (a.SliceDescriptor((0, 0), (1, 1), axes=(1, -1)), [TABLE], "one start, stop and step"),
    (a.SliceDescriptor((0,), (1,), (0,)), [TABLE], "must not be zero"),
    (a.SoftmaxDescriptor(1.5), [TABLE], "axis must be int"),
    (a.SpaceToBatchNdDescriptor((3, 3)), [IMAGE], "does not divide"),
    (a.SpaceToBatchNdDescriptor((2,), ((-1, 1),)), [IMAGE], "margins"),
    (a.SpaceToBatchNdDescriptor((0,)), [IMAGE], "does not fit"),
    (a.SpaceToDepthDescriptor(4), [IMAGE], "4x6 does not divide"),
    (a.SplitDescriptor(1, 2), [TABLE], "cannot split"),
    (a.SplitDescriptor(1, (4, -1)), [TABLE], "cannot split"),
    (a.SplitDescriptor(0, 2**30), [floats(0)], "outputs"),
    (a.SqueezeDescriptor(0), [TABLE], "cannot squeeze"),
    (a.StackDescriptor(), [TABLE, floats(3, 2)], "cannot stack"),
    (a.TileDescriptor((2,)), [TABLE], "2 multiples"),
    (a.TransposeConvolution2dDescriptor(padding=3), [IMAGE, FILTERS], "leaves nothing"),
    (a.TransposeConvolution2dDescriptor(padding=1, output_size=4), [IMAGE, FILTERS], "output_size needs"),
    (a.TransposeConvolution2dDescriptor(groups=3), [IMAGE, FILTERS], "groups=3"),
    (a.TransposeDescriptor((0, 0)), [TABLE], "does not permute"),
    (a.UnstackDescriptor(), [floats(2**30)], "outputs"),
]


@pytest.mark.parametrize(
    ("descriptor", "infos", "cause"), MISTAKES, ids=[mistake[0].type_name() for mistake in MISTAKES]
)
def test_an_invalid_layer(descriptor, infos, cause):
    network = a.INetwork()
    inputs = [network.add_input_layer(info) for info in infos]
    with pytest.raises(a.GraphError, match=f"^{descriptor.type_name()} layer 'mine': .*{re.escape(cause)}"):
        network.add_layer(descriptor, *inputs, name="mine")
    assert not network.graph.layers


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda net, x: net.add_softmax_layer(a.MeanDescriptor(), x), "takes an armpy.SoftmaxDescriptor"),
        (lambda net, x: net.add_softmax_layer(x, x), "got Tensor"),
        (lambda net, x: a.INetwork().add_softmax_layer(a.SoftmaxDescriptor(), x), "another network"),
        (lambda net, x: net.add_input_layer(TABLE, "x"), "already taken"),
        (lambda net, x: net.add_input_layer((2, 3)), "expected an armpy.TensorInfo"),
        (lambda net, x: net.add_output_layer(np.ones(2)), "expected a tensor"),
        (lambda net, x: net.add_constant_layer([[1], [1, 2]]), "rectangular"),
        (lambda net, x: net.add_constant_layer([300], Quantization(1), DataType.QASYMMU8), "do not fit"),
        (lambda net, x: net.add_mean_layer(a.MeanDescriptor(), x, quantization=Quantization(1)), "no quant"),
        (lambda net, x: net.add_concat_layer(a.ConcatDescriptor(0), [x, x]), r"real numbers, got \[<tensor"),
        (lambda net, x: net.add_mean_layer(a.MeanDescriptor(), x, backend_hint=["cl"]), "one backend"),
        (lambda net, x: net.add_layer(ShapeOnlyDescriptor(), x), "must return an armpy.TensorInfo"),
        (lambda net, x: net.update_state(x, x), "not a state"),
        (lambda net, x: TensorInfo((2, -1)), "negative"),
        (lambda net, x: TensorInfo((2,), DataType.QASYMMU8), "needs a quantization"),
        (lambda net, x: TensorInfo((2,), DataType.QSYMMS8, Quantization(1, 3)), "zero point"),
        (lambda net, x: Quantization(0), "positive and finite"),
    ],
)
def test_a_misused_builder(mistake, cause):
    network = a.INetwork()
    x = network.add_input_layer(TABLE, "x")
    with pytest.raises(a.GraphError, match=cause):
        mistake(network, x)


def test_python_numbers_take_the_layers_type_unless_they_are_indices():
    network = a.INetwork()
    x = network.add_input_layer(TensorInfo((4,), DataType.FLOAT16))
    network.add_elementwise_binary_layer(a.ElementwiseBinaryDescriptor("mul"), x, 2)
    network.add_scatter_nd_layer(a.ScatterNdDescriptor(), x, [[3]], [1])
    types = [[tensor.dtype for tensor in layer.inputs[1:]] for layer in network.graph.layers]
    assert types == [[DataType.FLOAT16], [DataType.INT32, DataType.FLOAT16]]


def test_a_constant_is_a_copy():
    values = np.ones(3, np.float32)
    constant = a.INetwork().add_constant_layer(values)
    values[:] = 0
    assert constant.value.tolist() == [1, 1, 1]
