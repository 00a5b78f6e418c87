"""Races each family of layers against LiteRT on the same model of one operator, small and large."""

import argparse
import functools
import math

import numpy as np

import armpy
from benchmarks import race
from benchmarks.generated import Model
from tests.tflite import writer

SIZES = {"small": (1, 8, 8, 16), "large": (1, 56, 56, 96)}
POOL = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2, "padding": "SAME"}


def operator(code, *constants, **options):
    """LiteRT infers the output's shape, so the file leaves it out."""
    return lambda model, x: model.op(code, x, *constants, shape=(), **options)


def binary(code, second=None, **options):
    return lambda model, x: model.op(
        code, x, model.input(*(second(x.shape) if second else x.shape)), shape=(), **options
    )


def probabilities(code, scale=1 / 256, zero_point=0, **options):
    def build(model, x):
        return model.op(
            code,
            x,
            quantization=x.quantization and (scale, zero_point - 128 * (x.dtype == "int8")),
            **options,
        )

    return build


def transpose_convolution(model, x):
    batch, height, width, channels = x.shape
    shape, weights = (
        (batch, 2 * height, 2 * width, channels),
        model.weights((channels, 3, 3, channels), 0.05, 0),
    )
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2, "quantization": x.quantization}
    return writer.op("TRANSPOSE_CONV", shape, weights, x, shape=shape, dtype=x.dtype, **options)


def dense(model, x):
    return model.dense(model.input(1, x.shape[1] * 16), x.shape[3] * 8)


def matmul(model, x):
    batch, rows, depth = x.shape[1] // 8, x.shape[1] * 2, x.shape[3]
    return model.op(
        "BATCH_MATMUL",
        model.input(batch, rows, depth),
        model.input(batch, depth, rows),
        shape=(),
        adj_x=False,
    )


def resize(code):
    return lambda model, x: model.op(
        code, x, [2 * x.shape[1], 2 * x.shape[2]], shape=(), half_pixel_centers=True
    )


def quantize(model, x):
    return writer.op("QUANTIZE", x, shape=x.shape, dtype="int8", quantization=(0.03, 5))


def to_type(code, dtype, *constants, **options):
    return lambda model, x: writer.op(code, x, *constants, dtype=dtype, **options)


ALL, FLOAT, SIGNED = ("float32", "int8", "uint8"), ("float32",), ("float32", "int8")
LAYERS = {
    "convolution 1x1": (ALL, lambda model, x: model.convolution(x, x.shape[3])),
    "convolution 3x3": (ALL, lambda model, x: model.convolution(x, x.shape[3], 3)),
    "depthwise 3x3": (ALL, lambda model, x: model.convolution(x, x.shape[3], 3, depthwise=True)),
    "depthwise 5x5, stride 2": (ALL, lambda model, x: model.convolution(x, x.shape[3], 5, 2, depthwise=True)),
    "transpose convolution": (SIGNED, transpose_convolution),
    "fully connected": (ALL, dense),
    "batch matmul": (SIGNED, matmul),
    "max pooling": (ALL, operator("MAX_POOL_2D", **POOL)),
    "average pooling": (ALL, operator("AVERAGE_POOL_2D", **POOL)),
    "mean over space": (ALL, operator("MEAN", [1, 2], keep_dims=True)),
    "maximum over channels": (SIGNED, operator("REDUCE_MAX", [3], keep_dims=True)),
    "arg max": (ALL, to_type("ARG_MAX", "int32", 3, output_type=2)),
    "cumulative sum": (FLOAT, operator("CUMSUM", 3, exclusive=False)),
    "softmax": (ALL, probabilities("SOFTMAX", beta=1.0)),
    "l2 normalization": (FLOAT, operator("L2_NORMALIZATION")),
    "add": (ALL, binary("ADD")),
    "mul by channel": (ALL, binary("MUL", lambda shape: shape[3:])),
    "div": (FLOAT, binary("DIV")),
    "pow": (FLOAT, binary("POW")),
    "less": (SIGNED, lambda model, x: writer.op("LESS", x, model.input(*x.shape), dtype="bool")),
    "relu": (ALL, operator("RELU")),
    "sigmoid": (ALL, probabilities("LOGISTIC")),
    "tanh": (SIGNED, probabilities("TANH", 1 / 128, 128)),
    "hard swish": (ALL, operator("HARD_SWISH")),
    "gelu": (SIGNED, operator("GELU", approximate=False)),
    "exp": (FLOAT, operator("EXP")),
    "log": (FLOAT, operator("LOG")),
    "sin": (FLOAT, operator("SIN")),
    "quantize": (ALL, quantize),
    "dequantize": (("int8", "uint8"), to_type("DEQUANTIZE", "float32")),
    "transpose": (SIGNED, operator("TRANSPOSE", [0, 3, 1, 2])),
    "pad": (SIGNED, operator("PAD", [[0, 0], [1, 1], [1, 1], [0, 0]])),
    "mirror pad": (SIGNED, operator("MIRROR_PAD", [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")),
    "concat": (SIGNED, binary("CONCATENATION", axis=3)),
    "slice": (SIGNED, operator("SLICE", [0, 1, 1, 4], [1, -1, -1, 8])),
    "depth to space": (SIGNED, operator("DEPTH_TO_SPACE", block_size=2)),
    "gather": (
        SIGNED,
        lambda model, x: model.op("GATHER", x, np.int32(model.rng.permutation(x.shape[1])), axis=1),
    ),
    "resize bilinear": (ALL, resize("RESIZE_BILINEAR")),
    "resize nearest": (SIGNED, resize("RESIZE_NEAREST_NEIGHBOR")),
}


def measure(build, dtype, shape, backend, threads):
    model = Model(dtype)
    data = writer.write(build(model, model.input(*shape)))
    loaded = armpy.load(data, [backend], threads=threads)
    runners, arrays = {"armpy": loaded.run, "LiteRT": race.litert(data, threads)}, race.sample_inputs(loaded)
    distance = race.distance(loaded.run(*arrays).values(), runners["LiteRT"](*arrays))
    assert distance < (1e-5 if dtype == "float32" else 0.02), distance
    times = race.race(runners, arrays, seconds=0.15, rounds=5)
    return times["LiteRT"] / times["armpy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of layers' names")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    ratio = functools.partial(measure, backend=arguments.backend, threads=arguments.threads)
    race.print_header("Times as fast as LiteRT: small, large", *ALL)
    ratios = []
    for name, (dtypes, build) in LAYERS.items():
        if not arguments.only or any(part in name for part in arguments.only):
            row = [
                [ratio(build, dtype, shape) for shape in SIZES.values() if dtype in dtypes] for dtype in ALL
            ]
            race.print_row(name, *(", ".join(f"{value:.2f}" for value in cell) for cell in row))
            ratios += (value for cell in row for value in cell)
    print(f"\nleast {min(ratios):.2f}, geometric mean {math.exp(np.log(ratios).mean()):.2f}")


if __name__ == "__main__":
    main()
