"""LiteRT as the judge of what a file means."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import armpy


class LiteRT:
    """The reference kernels, or the default ones. State carries over between calls of `run`."""

    def __init__(self, data, reference=True, input_shapes=()):
        resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
        self.interpreter = Interpreter(
            model_content=data, experimental_op_resolver_type=resolver, num_threads=1
        )
        self.inputs = [detail["index"] for detail in self.interpreter.get_input_details()]
        self.outputs = [detail["index"] for detail in self.interpreter.get_output_details()]
        for index, shape in zip(self.inputs, input_shapes, strict=False):
            self.interpreter.resize_tensor_input(index, shape)
        self.interpreter.allocate_tensors()

    def run(self, *arrays):
        for index, array in zip(self.inputs, arrays, strict=True):
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self.outputs]


def random_array(rng, shape, dtype):
    """Floats of about 1, narrow integers over their whole range, and small wide ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind not in "iu":
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (-50, 50)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def random_inputs(model, seed=0):
    rng = np.random.default_rng(seed)
    return [random_array(rng, info.shape, info.dtype.dtype) for info in model.inputs.values()]


def assert_close(actual, expected, steps=0, tolerance=1e-5):
    """Quantized values within `steps`, and floats within `tolerance` of the largest one."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest)
    elif expected.dtype.kind == "b" or expected.itemsize > 2:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(int), expected.astype(int), rtol=0, atol=steps)


def assert_matches(data, backend="ref", inputs=None, steps=1, tolerance=1e-5, reference=True):
    """Run a file on one backend alone and on LiteRT, with seeded inputs by default, and compare."""
    with armpy.load(data, [backend], threads=1) as model:
        inputs = random_inputs(model) if inputs is None else inputs
        actual = list(model.run(*inputs).values())
    for ours, theirs in zip(actual, LiteRT(data, reference).run(*inputs), strict=True):
        assert_close(ours, theirs, steps, tolerance)
    return actual
