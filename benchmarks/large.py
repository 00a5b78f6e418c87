"""Races ResNet-50, MiniLM and an encoder block built in code against ONNX Runtime and OpenVINO."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx

import armpy
from benchmarks import onnx_models, race

SENTENCES = [(1, 16), (1, 47), (1, 128), (4, 32), (8, 128)]


def encoder_block(length=128, width=256, heads=4):
    """A pre-norm transformer block, through `INetwork` and as the same ONNX graph for the peers."""
    rng, net, nodes, constants = np.random.default_rng(0), armpy.INetwork(), [], []

    def both(descriptor, operator, *operands, **attributes):
        names = [x.name if isinstance(x, armpy.Tensor) else named(x) for x in operands]
        (y,) = net.add_layer(descriptor, *operands[: attributes.pop("layer_inputs", None)])
        nodes.append(onnx.helper.make_node(operator, names, [y.name], **attributes))
        return y

    def named(array):
        constants.append(onnx.numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def dense(x, units):
        weights = rng.standard_normal((units, x.shape[-1]), np.float32) / np.float32(x.shape[-1] ** 0.5)
        return both(
            armpy.FullyConnectedDescriptor(), "Gemm", x, weights, np.zeros(units, np.float32), transB=1
        )

    def normalize(x):
        return both(
            armpy.LayerNormalizationDescriptor(),
            "LayerNormalization",
            x,
            *np.float32([[1], [0]]).repeat(width, 1),
        )

    def reshape(x, *shape):
        return both(armpy.ReshapeDescriptor(shape), "Reshape", x, np.int64(shape), layer_inputs=1)

    def transpose(x, *axes):
        return both(armpy.TransposeDescriptor(axes), "Transpose", x, perm=axes)

    def add(a, b):
        return both(armpy.ElementwiseBinaryDescriptor("add"), "Add", a, b)

    x = net.add_input_layer(armpy.TensorInfo((length, width)), "x")
    normalized, orders = normalize(x), [(1, 0, 2), (1, 2, 0), (1, 0, 2)]
    queries, keys, values = (
        transpose(reshape(dense(normalized, width), length, heads, -1), *axes) for axes in orders
    )
    attention = both(
        armpy.SoftmaxDescriptor(), "Softmax", both(armpy.BatchMatMulDescriptor(), "MatMul", queries, keys)
    )
    mixed = transpose(both(armpy.BatchMatMulDescriptor(), "MatMul", attention, values), 1, 0, 2)
    y = add(x, dense(reshape(mixed, length, width), width))
    y = add(y, dense(both(armpy.ActivationDescriptor("gelu"), "Gelu", dense(normalize(y), 4 * width)), width))
    net.add_output_layer(y)
    edges = (
        [onnx.helper.make_tensor_value_info(edge.name, onnx.TensorProto.FLOAT, edge.shape)] for edge in (x, y)
    )
    graph = onnx.helper.make_graph(nodes, "encoder", *edges, constants)
    return net, onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)


def measure(title, path, arrays, threads, network=None):
    names = [item.name for item in onnx.load(path).graph.input]
    shapes = {name: array.shape for name, array in zip(names, arrays, strict=False)}
    model = armpy.load(network or path, ["cpu"], threads=threads, input_shapes=None if network else shapes)
    runners = {
        "armpy": model.run,
        "ORT": race.onnxruntime(path, threads),
        "OpenVINO": race.openvino(path, threads, shapes),
    }
    distance = race.distance(model.run(*arrays).values(), runners["ORT"](*arrays))
    assert distance < (0.1 if "q" in title else 1e-4), distance
    times = race.race(runners, arrays, seconds=3)
    ratios = (f"{times[peer] / times['armpy']:.2f}" for peer in ("ORT", "OpenVINO"))
    race.print_row(title, *map(race.microseconds, times.values()), *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="any of: encoder, " + ", ".join(onnx_models.MODELS))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    race.print_header(
        "Model", "armpy, us", "ONNX Runtime, us", "OpenVINO, us", "Against ONNX Runtime", "Against OpenVINO"
    )
    for name in arguments.only or [*onnx_models.MODELS, "encoder"]:
        if name == "encoder":
            network, twin = encoder_block()
            with tempfile.TemporaryDirectory() as folder:
                onnx.save(twin, path := Path(folder, "encoder.onnx"))
                x = np.random.default_rng(0).standard_normal(network.graph.inputs[0].shape, np.float32)
                measure("encoder block, 128x256", path, [x], arguments.threads, network)
        elif name.startswith("resnet"):
            measure(name, onnx_models.MODELS[name](), [onnx_models.picture()], arguments.threads)
        else:
            for batch, length in SENTENCES:
                arrays = list(onnx_models.sentences(batch, length).values())
                measure(f"{name}, {batch}x{length}", onnx_models.MODELS[name](), arrays, arguments.threads)


if __name__ == "__main__":
    main()
