"""Small networks and plugins for the tools' tests."""

import numpy as np

import armpy
from armpy import DataType, Quantization, TensorInfo
from armpy.backends.registry import find_backend
from armpy.tools import random_inputs


def classifier(names=("first", "second", "pool", "scores")):
    """Float32, from 1x8x8x3 to 1x4. The activation after the first convolution gets fused."""
    random, network = np.random.default_rng(0).standard_normal, armpy.INetwork()
    convolution = armpy.Convolution2dDescriptor(padding="same")
    x = network.add_input_layer(TensorInfo((1, 8, 8, 3)), "image")
    x = network.add_convolution2d_layer(convolution, x, random((6, 3, 3, 3)), name=names[0])
    x = network.add_activation_layer(armpy.ActivationDescriptor("relu"), x, name="relu")
    x = network.add_convolution2d_layer(convolution, x, random((5, 1, 1, 6)), name=names[1])
    x = network.add_mean_layer(armpy.MeanDescriptor((1, 2)), x, name=names[2])
    x = network.add_fully_connected_layer(armpy.FullyConnectedDescriptor(), x, random((4, 5)), name=names[3])
    network.add_output_layer(x, "scores")
    return network


def quantized_chain():
    network = armpy.INetwork()
    x = network.add_input_layer(TensorInfo((1, 16), DataType.QASYMMS8, Quantization(0.05)), "x")
    for name in ("a", "b", "c"):
        x = network.add_activation_layer(armpy.ActivationDescriptor("linear", 0.5, 0.1), x, name=name)
    network.add_output_layer(x, "y")
    return network


def accumulator():
    """Gives the sum of all the inputs so far."""
    network = armpy.INetwork()
    x, state = (
        network.add_input_layer(TensorInfo((2,)), "x"),
        network.add_state_layer(TensorInfo((2,)), "sum"),
    )
    total = network.add_elementwise_binary_layer(
        armpy.ElementwiseBinaryDescriptor("add"), x, state, name="add"
    )
    network.update_state(state, total)
    network.add_output_layer(total, "total")
    return network


def npu(descriptor_type, fault=None, layer_name=None):
    """A backend for one layer type, which passes the named layer's result through `fault`."""

    def compute(layer, *inputs):
        (result,) = find_backend("ref").compute(layer, inputs)
        return fault(result) if layer.name == layer_name else result

    return armpy.LayerwiseBackend("npu", {descriptor_type: compute})


def outputs_of(model, backends=("ref",), **settings):
    """On seeded inputs."""
    with armpy.load(model, backends, **settings) as loaded:
        return loaded.run(random_inputs(loaded.inputs))


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], err_msg=name, strict=True)
