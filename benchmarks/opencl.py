"""Float MobileNetV2 on the default OpenCL device: its load time, and its speed against tinygrad."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import armpy
from benchmarks import generated, race

LOAD = """
import sys, time, numpy, armpy
start = time.perf_counter()
model = armpy.load(sys.argv[1], ["cl"])
model.run(numpy.zeros((1, 224, 224, 3), numpy.float32))
print(f"{time.perf_counter() - start:.2f}")
"""


def on_tinygrad(network):
    """The same graph and weights on tinygrad's OpenCL backend, under its JIT."""
    os.environ["DEV"] = "CL"
    from tinygrad import Tensor, TinyJit

    graph, constants = network.graph, {}
    for layer in graph.layers:
        order = {"convolution2d": (0, 3, 1, 2), "depthwise_convolution2d": (3, 0, 1, 2)}.get(
            layer.descriptor.type_name()
        )
        for x in (x for x in layer.inputs if x.is_constant):
            constants[x] = Tensor(
                np.array(x.value.transpose(order) if x.value.ndim == 4 else x.value, order="C")
            ).realize()

    @TinyJit
    def forward(image):
        values = {graph.inputs[0]: image.permute(0, 3, 1, 2), **constants}
        for layer in graph.layers:
            descriptor, (x, *rest) = layer.descriptor, (values[x] for x in layer.inputs)
            if hasattr(descriptor, "window"):
                down, across = descriptor.window(*(tensor.info for tensor in layer.inputs[:2]))
                padding = across.before, across.after, down.before, down.after
                y = x.conv2d(
                    *rest, groups=x.shape[1] // rest[0].shape[1], stride=down.stride, padding=padding
                )
            elif isinstance(descriptor, armpy.FullyConnectedDescriptor):
                y = x.linear(rest[0].T, rest[1])
            else:
                y = x.mean((2, 3)) if isinstance(descriptor, armpy.MeanDescriptor) else x + rest[0]
            values[layer.output] = y.relu6() if getattr(descriptor, "activation", None) else y
        return values[graph.outputs[0]].realize()

    return lambda image: [forward(Tensor(image).realize()).numpy()]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    data = generated.mobilenet_v2("float32")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(data)
        caches = dict.fromkeys(
            ("ARMPY_CACHE_DIR", "POCL_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"), folder
        )
        for state in ("cold", "cached"):
            command = [sys.executable, "-c", LOAD, Path(folder, "model.tflite")]
            print(
                f"load and first run, {state}:",
                subprocess.check_output(command, env=os.environ | caches, text=True).strip(),
                "s",
            )
    model = armpy.load(data, ["cl"])
    runners, arrays = {"cl": model.run, "tinygrad": on_tinygrad(armpy.parse(data))}, race.sample_inputs(model)
    for _ in range(3):  # tinygrad's JIT captures on its second call
        assert race.distance(model.run(*arrays).values(), runners["tinygrad"](*arrays)) < 1e-4
    times = race.race(runners, arrays, seconds=4)
    race.print_header("Model", "cl, us", "tinygrad, us", "Ratio")
    race.print_row(
        "float MobileNetV2", *map(race.microseconds, times.values()), f"{times['tinygrad'] / times['cl']:.2f}"
    )


if __name__ == "__main__":
    main()
