"""Each fault is planted in a copy of `ref`, and the layer tests must catch it."""

import ctypes
import dataclasses

import numpy as np
import pytest

import armpy
from armpy import Quantization
from armpy.backends.registry import find_backend
from armpy.testing import Check
from armpy.testing.guarding import MemoryFault
from armpy.testing.support import layer_tests

CONVOLUTION, DEPTHWISE = armpy.Convolution2dDescriptor, armpy.DepthwiseConvolution2dDescriptor
FULLY_CONNECTED, POOLING = armpy.FullyConnectedDescriptor, armpy.Pooling2dDescriptor
FAULTS = {}


def fault(descriptor_type, file):
    """Enter `function(right, layer, *arrays)`, where `right` is what it should have been."""

    def enter(function):
        FAULTS[function.__name__] = descriptor_type, file, function
        return function

    return enter


def with_options(layer, **changes):
    return layer.replace(descriptor=layer.descriptor.replace(**changes))


def with_quantization(layer, position, change):
    inputs = list(layer.inputs)
    if quantization := (info := inputs[position].info).quantization:
        inputs[position] = dataclasses.replace(
            inputs[position], info=info.with_quantization(change(quantization))
        )
    return layer.replace(inputs=tuple(inputs))


@fault(CONVOLUTION, "convolution2d")
def ignored_input_zero_point(right, layer, *arrays):
    return right(with_quantization(layer, 0, lambda q: Quantization(q.scale)), *arrays)


@fault(FULLY_CONNECTED, "fully_connected")
def ignored_weights_zero_point(right, layer, *arrays):
    return right(with_quantization(layer, 1, lambda q: Quantization(q.scales, 0, q.axis)), *arrays)


@fault(DEPTHWISE, "convolution2d")
def one_scale_for_all_filters(right, layer, *arrays):
    return right(with_quantization(layer, 1, lambda q: Quantization(q.scales[0], q.zero_point)), *arrays)


@fault(CONVOLUTION, "convolution2d")
def swapped_height_and_width(right, layer, x, weights, *bias):
    is_square = layer.descriptor.layout == "NHWC" and weights.shape[1] == weights.shape[2]
    return right(layer, x, weights.swapaxes(1, 2) if is_square else weights, *bias)


@fault(CONVOLUTION, "convolution2d")
def ignored_dilation(right, layer, *arrays):
    return right(with_options(layer, dilation=1) if layer.descriptor.padding == "same" else layer, *arrays)


@fault(POOLING, "pooling2d")
def padding_on_the_wrong_side(right, layer, x):
    window = layer.descriptor.window(layer.inputs[0].info)
    return right(with_options(layer, padding=[(axis.after, axis.before) for axis in window]), x)


@fault(POOLING, "pooling2d")
def padding_counted_in_the_average(right, layer, x):
    return right(with_options(layer, count_padding=True), x)


@fault(FULLY_CONNECTED, "weighted_sums")
def ignored_quantized_activation(right, layer, *arrays):
    return right(with_options(layer, activation=None) if layer.output.info.quantization else layer, *arrays)


def steps_of_sum(layer, a, b):
    first, second, output = layer.inputs[0].info, layer.inputs[1].info, layer.output.info
    if layer.descriptor != armpy.ElementwiseBinaryDescriptor("add") or not output.quantization:
        return None
    return (first.dequantize(a) + second.dequantize(b)) / output.scale + output.zero_point


@fault(armpy.ElementwiseBinaryDescriptor, "arithmetic")
def truncation_for_rounding(right, layer, a, b):
    if (steps := steps_of_sum(layer, a, b)) is None:
        return right(layer, a, b)
    return np.floor(steps).clip(*layer.output.dtype.limits).astype(a.dtype)


@fault(armpy.ElementwiseBinaryDescriptor, "arithmetic")
def wrapping_for_saturation(right, layer, a, b):
    if (steps := steps_of_sum(layer, a, b)) is None:
        return right(layer, a, b)
    return np.rint(steps).astype(np.int64).astype(a.dtype)


@fault(FULLY_CONNECTED, "fully_connected")
def half_precision_weights(right, layer, x, weights, *bias):
    return right(layer, x, weights.astype(np.float16).astype(weights.dtype), *bias)


@fault(armpy.SoftmaxDescriptor, "softmax")
def maximum_not_subtracted(right, layer, x):
    if x.dtype != np.float32:
        return right(layer, x)
    powers = np.exp(x * layer.descriptor.beta)
    return powers / powers.sum(layer.descriptor.axis, keepdims=True)


@fault(armpy.ActivationDescriptor, "activation")
def lost_nan(right, layer, x):
    return right(layer, np.where(x == x, x, x.dtype.type(0)))


@fault(armpy.MeanDescriptor, "mean")
def only_the_first_of_a_batch(right, layer, x):
    return right(layer, np.broadcast_to(x[:1], x.shape) if x.ndim == 4 else x)


@fault(FULLY_CONNECTED, "weighted_sums")
def stale_weights(right, layer, x, weights, *bias):
    return right(layer, x, vars(layer).setdefault("packed", weights.copy()), *bias)


@fault(armpy.PadDescriptor, "pad")
def stale_result(right, layer, x):
    return vars(layer).setdefault("result", right(layer, x))


@fault(armpy.SoftmaxDescriptor, "softmax")
def input_used_as_scratch(right, layer, x):
    y = right(layer, x)
    ctypes.memset(x.ctypes.data, 0, x.nbytes)
    return y


@fault(armpy.TransposeDescriptor, "shape")
def write_past_the_end(right, layer, x):
    ctypes.memset(x.ctypes.data + x.nbytes, 0, 1)  # within the harness's guard bytes
    return right(layer, x)


class Tailless(armpy.TensorHandle):
    """Passes on only whole vectors of 16 elements."""

    def __init__(self, handle):
        self.handle = handle

    def write(self, array):
        count = array.size // 16 * 16
        self.handle.host_view().flat[:count] = array.flat[:count]

    read = None


class TaillessBackend(armpy.LayerwiseBackend):
    def create_workload_factory(self, options):
        factory = super().create_workload_factory(options)
        create = factory.create_workload
        factory.create_workload = lambda graph, inputs, outputs: create(
            graph, inputs, [*map(Tailless, outputs)]
        )
        return factory


def problem_in(test, case, backend):
    with armpy.register(backend):
        try:
            test.run(Check(backend.id, {}, case))
        except pytest.skip.Exception:
            pass
        except (pytest.fail.Exception, MemoryFault) as failure:
            return str(failure)
    return None


def assert_caught(faulty, file):
    sound = armpy.LayerwiseBackend("sound", find_backend("ref").functions)
    for test in layer_tests():
        for case in test.cases if test.run.__module__.endswith(f".test_{file}") else ():
            if not case.large and problem_in(test, case, faulty):
                assert problem_in(test, case, sound) is None
                return
    pytest.fail("no layer test caught the fault")


@pytest.mark.parametrize("name", FAULTS)
def test_the_suite_catches(name):
    descriptor_type, file, function = FAULTS[name]
    right = find_backend("ref").functions[descriptor_type]
    table = {descriptor_type: lambda *arguments: function(right, *arguments)}
    assert_caught(armpy.LayerwiseBackend("faulty", table), file)


def test_the_suite_catches_an_unwritten_tail():
    assert_caught(TaillessBackend("faulty", find_backend("ref").functions), "pad")
