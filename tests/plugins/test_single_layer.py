import numpy as np
import pytest

import armpy
from armpy import DataType, Quantization, QuantizeDescriptor, TensorInfo

HALVES = Quantization(0.5, 10)


def test_runs_a_quantized_layer(backend):
    x, weights = armpy.constant(np.uint8([[12, 14]]), HALVES), armpy.constant(np.uint8([[16, 18]]), HALVES)
    y = armpy.run_layer(armpy.FullyConnectedDescriptor(), x, weights, backend=backend, quantization=HALVES)
    np.testing.assert_array_equal(y, np.uint8([[32]]), strict=True)


def test_several_outputs_come_as_a_tuple():
    left, right = armpy.run_layer(armpy.SplitDescriptor(0, 2), [1.0, 2, 3, 4], backend="ref")
    assert (left.tolist(), right.tolist()) == ([1, 2], [3, 4])


def test_there_is_no_fallback():
    with armpy.register(armpy.LayerwiseBackend("empty", {})):
        with pytest.raises(armpy.UnsupportedError, match="no softmax function"):
            armpy.run_layer(armpy.SoftmaxDescriptor(), [1.0], backend="empty")
        reason = armpy.why_unsupported(armpy.SoftmaxDescriptor(), TensorInfo((1,)), backend="empty")
    assert reason == "it has no softmax function"


def test_the_query_counts_decompositions_and_allocates_nothing():
    class Untouchable(armpy.LayerwiseBackend):
        def create_workload_factory(self, options):
            raise AssertionError

    huge, layer = TensorInfo((1, 2**10, 2**10, 2**10)), armpy.SqueezeDescriptor()
    with armpy.register(Untouchable("reshaper", {armpy.ReshapeDescriptor: None})):
        assert armpy.why_unsupported(layer, huge, backend="reshaper") is None


@pytest.mark.parametrize(
    ("descriptor", "output", "reason"),
    [
        (QuantizeDescriptor(DataType.FLOAT32), None, "must have a quantized type"),
        (QuantizeDescriptor(DataType.QASYMMU16), None, "needs a quantization"),
        (
            QuantizeDescriptor(DataType.QASYMMU8, HALVES),
            TensorInfo((3, 2), DataType.QASYMMU8, HALVES),
            "[3, 2]",
        ),
    ],
)
def test_quantize_is_refused_with_a_reason(backend, descriptor, output, reason):
    assert reason in armpy.why_unsupported(descriptor, TensorInfo((2, 3)), backend=backend, output=output)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_python_numbers_take_the_type_of_an_array(dtype):
    y = armpy.run_layer(armpy.ElementwiseBinaryDescriptor("add"), np.array([1, 2], dtype), 1, backend="ref")
    np.testing.assert_array_equal(y, np.array([2, 3], dtype), strict=True)


def test_the_query_takes_a_tensor_info_as_the_output():
    with pytest.raises(armpy.GraphError, match="output must be"):
        armpy.why_unsupported(armpy.SoftmaxDescriptor(), TensorInfo((2,)), backend="ref", output=(2,))


def test_a_yes_or_no_is_not_a_reason():
    backend = armpy.LayerwiseBackend("terse", {})
    backend.why_unsupported = lambda layer: False
    with armpy.register(backend), pytest.raises(armpy.BackendError, match="a reason or None, got False"):
        armpy.run_layer(armpy.SoftmaxDescriptor(), [1.0], backend="terse")


def test_a_functions_own_exception_says_where_it_was_raised():
    backend = armpy.LayerwiseBackend("faulty", {armpy.SoftmaxDescriptor: lambda layer, x: 1 / 0})
    with armpy.register(backend), pytest.raises(ZeroDivisionError, match="'faulty' in softmax layer"):
        armpy.run_layer(armpy.SoftmaxDescriptor(), [1.0], backend="faulty")
