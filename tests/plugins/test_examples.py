"""The example plugins in real networks. `.ci/wheel` installs them and runs the layer tests on them."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import armpy

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "minimal_backend")
    monkeypatch.syspath_prepend(EXAMPLES / "simulated_npu")
    minimal, npu = map(importlib.import_module, ["armpy_minimal", "armpy_npu"])
    with armpy.register(minimal), armpy.register(npu):
        yield


@pytest.fixture
def mobilenet(shared):
    return shared / "models/int8/tf2_mobilenet_v2_1.0_224_ptq.tflite"


def test_the_minimal_backend_shares_a_network():
    network = armpy.INetwork()
    x = network.add_input_layer(armpy.TensorInfo((2,)))
    for operation in ("add", "div", "mul"):
        x = network.add_elementwise_binary_layer(armpy.ElementwiseBinaryDescriptor(operation), x, [2, 4])
    network.add_output_layer(x, "y")
    loaded = armpy.load(network, ["minimal", "ref"])
    assert loaded.backends == ("minimal", "ref", "minimal")
    assert loaded.run(np.float32([1, 3]))["y"].tolist() == [3, 7]


def test_mobilenet_is_split_between_the_npu_and_cpu(mobilenet, shared):
    optimized = armpy.optimize(armpy.parse(mobilenet), ["npu", "cpu"])
    assert "not on npu: it only convolves and adds" in optimized.explain()
    assert "from host to npu" in optimized.explain()
    parrot = Image.open(shared / "pictures/parrot.jpg").resize((224, 224))
    with armpy.Runtime().load_network(optimized) as loaded:
        assert loaded.backends == ("cpu", "npu", "cpu", "npu", "cpu")
        (scores,) = loaded.run(np.asarray(parrot)[np.newaxis]).values()
    assert (
        (shared / "pictures/imagenet_labels.txt").read_text().splitlines()[scores.argmax()].endswith("macaw")
    )


def test_the_npu_takes_options(mobilenet):
    with pytest.raises(armpy.BackendError, match=r"does not fit npu.*1000000 bytes"):
        armpy.load(mobilenet, ["npu", "ref"], options={"npu": {"memory_bytes": 1_000_000}})
