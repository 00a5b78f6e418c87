"""Small networks of odd sizes that reach every kind of kernel, and a check of cl against ref."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import armpy
from armpy import DataType, Quantization, TensorInfo


def normal(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) / 4).astype(dtype)


def integers(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


class Example(armpy.INetwork):
    """A network that keeps an array for each input."""

    def __init__(self):
        super().__init__()
        self.arrays = []

    def given(self, array, dtype=DataType.FLOAT32, quantization=None):
        self.arrays.append(array)
        return self.add_input_layer(TensorInfo(array.shape, dtype, quantization))

    def giving(self, *tensors):
        for tensor in tensors:
            self.add_output_layer(tensor)
        return self

    def on_cl(self, **options):
        return armpy.load(self, ["cl"], options={"cl": options})

    def check(self, loaded):
        actual, expected = loaded.run(*self.arrays), armpy.load(self, ["ref"]).run(*self.arrays)
        for name, info in loaded.outputs.items():
            tolerance = 1 if info.quantization else 4e-3 if info.dtype is DataType.FLOAT16 else 2e-5
            np.testing.assert_allclose(
                actual[name].astype(np.float64), expected[name], rtol=0, atol=tolerance, err_msg=name
            )


def residual_block(size=(5, 7), channels=5, expanded=19):
    net, convolution = Example(), armpy.Convolution2dDescriptor(padding="same")
    x = net.given(normal(2, *size, channels))
    y = net.add_convolution2d_layer(convolution, x, normal(expanded, 3, 3, channels), normal(expanded))
    y = net.add_activation_layer(armpy.ActivationDescriptor("hard_swish"), y)
    depthwise = armpy.DepthwiseConvolution2dDescriptor(padding="same", dilation=(1, 2), activation="relu6")
    y = net.add_depthwise_convolution2d_layer(depthwise, y, normal(1, 3, 3, expanded))
    y = net.add_convolution2d_layer(convolution, y, normal(channels, 1, 1, expanded))
    return net.giving(net.add_elementwise_binary_layer(armpy.ElementwiseBinaryDescriptor("add"), x, y))


def quantized_filters():
    """The convolution has more terms than a float can sum exactly."""
    net, output = Example(), Quantization(8, -3)
    x = net.given(integers(1, 5, 3, 37), DataType.QASYMMS8, Quantization(0.5, 7))
    weights = net.add_constant_layer(integers(7, 3, 3, 37), Quantization(np.arange(1, 8) / 1000, axis=0))
    taps = net.add_constant_layer(integers(1, 2, 3, 37), Quantization(0.03))
    convolution = armpy.Convolution2dDescriptor(stride=2, padding="same")
    depthwise = armpy.DepthwiseConvolution2dDescriptor(padding="same")
    return net.giving(
        net.add_convolution2d_layer(convolution, x, weights, quantization=output),
        net.add_depthwise_convolution2d_layer(depthwise, x, taps, quantization=output),
    )


def matrix_product():
    net = Example()
    left, right = (net.given(normal(*x, dtype=np.float16), DataType.FLOAT16) for x in ((2, 9, 5), (1, 5, 19)))
    return net.giving(net.add_batch_mat_mul_layer(armpy.BatchMatMulDescriptor(), left, right))


def reductions():
    net = Example()
    rows, image = net.given(normal(3, 301)), net.given(normal(1, 9, 7, 3))
    return net.giving(
        net.add_softmax_layer(armpy.SoftmaxDescriptor(), rows),
        net.add_mean_layer(armpy.MeanDescriptor((1, 2)), image),
        net.add_pooling2d_layer(armpy.Pooling2dDescriptor("max", 3, 2, "same"), image),
    )


def movements():
    net = Example()
    x, indices = net.given(normal(5, 3, 19)), net.given(np.array([4, 0, 4], np.int32), DataType.INT32)
    return net.giving(
        net.add_transpose_layer(armpy.TransposeDescriptor((2, 0, 1)), x),
        net.add_gather_layer(armpy.GatherDescriptor(), x, indices),
        net.add_cumulative_sum_layer(armpy.CumulativeSumDescriptor(1), x),
    )


EXAMPLES = [residual_block, quantized_filters, matrix_product, reductions, movements]


def run_python(code, before=(), **environment):
    """Run in a new process, where this module can be imported, and return what it prints."""
    result = subprocess.run(
        [*before, sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
