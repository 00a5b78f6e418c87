"""Small networks for the tests of cpu and the runtime."""

import numpy as np

import armpy
from armpy import DataType, Quantization, TensorInfo


def convolutions(dtype=DataType.FLOAT32, size=24, channels=32, seed=0):
    """Pointwise, depthwise and pointwise with a shortcut: large enough for threads to share."""
    rng, net = np.random.default_rng(seed), armpy.INetwork()
    quantization = Quantization(0.05, 3) if dtype.is_quantized else None

    def weights(*shape):
        real = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:3]) * (shape[3] if shape[0] > 1 else 1))
        info = TensorInfo(shape, DataType.QSYMMS8, Quantization(0.01)) if quantization else TensorInfo(shape)
        return net.add_constant_layer(info.quantize(real), info.quantization)

    x = net.add_input_layer(TensorInfo((1, size, size, channels), dtype, quantization), "x")
    wide, options = 6 * channels, {"quantization": quantization}
    y = net.add_convolution2d_layer(
        armpy.Convolution2dDescriptor(activation="relu6"), x, weights(wide, 1, 1, channels), **options
    )
    y = net.add_depthwise_convolution2d_layer(
        armpy.DepthwiseConvolution2dDescriptor(padding="same"), y, weights(1, 3, 3, wide), **options
    )
    y = net.add_convolution2d_layer(
        armpy.Convolution2dDescriptor(), y, weights(channels, 1, 1, wide), **options
    )
    net.add_output_layer(
        net.add_elementwise_binary_layer(armpy.ElementwiseBinaryDescriptor("add"), x, y, **options), "y"
    )
    return net


def accumulator():
    """Adds each input to its state, and returns the sum."""
    net, info = armpy.INetwork(), TensorInfo((3,))
    state = net.add_state_layer(info, "total")
    total = net.add_elementwise_binary_layer(
        armpy.ElementwiseBinaryDescriptor("add"), state, net.add_input_layer(info, "x")
    )
    net.update_state(state, total)
    net.add_output_layer(total, "y")
    return net


def random_input(model, seed=0):
    (info,) = model.inputs.values()
    return info.quantize(np.random.default_rng(seed).standard_normal(info.shape))
