"""TFLite models of common families with seeded weights, in sizes and styles that the public files lack."""

import numpy as np

from tests.tflite import writer

STEP = 6 / 255  # of quantized activations


class Model:
    """Adds operators in one data type, and keeps track of shapes."""

    def __init__(self, dtype):
        self.dtype, self.rng = dtype, np.random.default_rng(0)

    def quantization(self, signed=True):
        zero_point = (128 if signed else 0) - (128 if self.dtype == "int8" else 0)
        return None if self.dtype == "float32" else (STEP * (2 if signed else 1), zero_point)

    def input(self, *shape):
        return writer.tensor(shape, self.dtype, self.quantization())

    def op(self, code, *inputs, shape=None, **options):
        options.setdefault("quantization", inputs[0].quantization)
        return writer.op(
            code, *inputs, shape=inputs[0].shape if shape is None else shape, dtype=self.dtype, **options
        )

    def constant(self, *shape, spread=0.25):
        return self.weights(shape, spread, None)

    def weights(self, shape, spread, axis):
        real = self.rng.standard_normal(shape, np.float32) * np.float32(spread)
        if self.dtype == "float32":
            return writer.constant(real)
        if self.dtype == "uint8":
            scale = np.ptp([*real.ravel(), 0]) / 255
            zero_point = round(-min(real.min(), 0) / scale)
            return writer.constant(
                np.clip(np.rint(real / scale) + zero_point, 0, 255), "uint8", (scale, zero_point)
            )
        others = tuple(at for at in range(real.ndim) if at != axis)
        scales = np.abs(real).max(others, keepdims=True) / 127
        return writer.constant(np.rint(real / scales), "int8", (scales.ravel(), 0, axis or 0))

    def weighted(self, code, x, weights, shape, activation, **options):
        filters, bias = shape[-1], writer.constant(np.zeros(shape[-1], np.float32))
        if x.quantization:
            bias = writer.constant(
                np.zeros(filters), "int32", (x.quantization[0] * weights.quantization[0], 0)
            )
        quantization = self.quantization(signed=activation == "NONE")
        options["fused_activation_function"] = activation
        return self.op(code, x, weights, bias, shape=shape, quantization=quantization, **options)

    def convolution(
        self, x, filters, size=1, stride=1, activation="NONE", depthwise=False, explicit_pad=False
    ):
        batch, height, width, channels = x.shape
        shape = (batch, -(-height // stride), -(-width // stride), filters)
        if padded := explicit_pad and size > 1:
            widths = [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]]
            x = self.op("PAD", x, widths, shape=(batch, height + size - 1, width + size - 1, channels))
        options = {"padding": "VALID" if padded else "SAME", "stride_h": stride, "stride_w": stride}
        if depthwise:
            weights = self.weights((1, size, size, filters), 1.2 / size, 3)
            return self.weighted(
                "DEPTHWISE_CONV_2D", x, weights, shape, activation, depth_multiplier=1, **options
            )
        weights = self.weights((filters, size, size, channels), 1.2 / size / channels**0.5, 0)
        return self.weighted("CONV_2D", x, weights, shape, activation, **options)

    def dense(self, x, units, activation="NONE"):
        weights = self.weights((units, x.shape[-1]), x.shape[-1] ** -0.5, None)
        return self.weighted("FULLY_CONNECTED", x, weights, (x.shape[0], units), activation)

    def classify(self, x, classes=1000):
        pooled = self.op("MEAN", x, [1, 2], shape=(x.shape[0], x.shape[3]), keep_dims=False)
        return writer.write(self.dense(pooled, classes))


def mobilenet_v2(dtype, width=1.0, size=224, batch=1, pytorch=False):
    """With `pytorch`, as its exporters write it: an NCHW input, a transpose and explicit padding."""
    model = Model(dtype)
    x = model.input(batch, 3, size, size) if pytorch else model.input(batch, size, size, 3)
    if pytorch:
        x = model.op("TRANSPOSE", x, [0, 2, 3, 1], shape=(batch, size, size, 3))

    def scaled(channels):
        return max(8, round(channels * width / 8) * 8)

    x = model.convolution(x, scaled(32), 3, 2, "RELU6", explicit_pad=pytorch)
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, channels, repeats, stride in stages:
        for repeat in range(repeats):
            y = x if expansion == 1 else model.convolution(x, x.shape[3] * expansion, activation="RELU6")
            y = model.convolution(y, y.shape[3], 3, 1 if repeat else stride, "RELU6", True, pytorch)
            y = model.convolution(y, scaled(channels))
            x = model.op("ADD", x, y, fused_activation_function="NONE") if repeat else y
    return model.classify(model.convolution(x, 1280, activation="RELU6"))


def landmarks(dtype, size=192):
    """A face-mesh style network: depthwise blocks with PReLU, and pooled and padded shortcuts."""
    model = Model(dtype)

    def prelu(x):
        return model.op("PRELU", x, model.constant(1, 1, x.shape[3]))

    x = prelu(model.convolution(model.input(1, size, size, 3), 16, 3, 2))
    for channels, stride in [(c, s) for c in (16, 32, 64, 128, 128, 128) for s in (2, 1, 1)][1:]:
        y = model.convolution(model.convolution(x, x.shape[3], 3, stride, depthwise=True), channels)
        if stride == 2:
            window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2, "padding": "SAME"}
            x = model.op("MAX_POOL_2D", x, shape=(*y.shape[:3], x.shape[3]), **window)
        if x.shape != y.shape:
            x = model.op("PAD", x, [[0, 0]] * 3 + [[0, channels - x.shape[3]]], shape=y.shape)
        x = prelu(model.op("ADD", x, y, fused_activation_function="NONE"))
    return model.classify(x, 1404)


def resnet50(dtype, size=224):
    model = Model(dtype)
    x = model.convolution(model.input(1, size, size, 3), 64, 7, 2, "RELU")
    window = {"filter_height": 3, "filter_width": 3, "stride_h": 2, "stride_w": 2, "padding": "SAME"}
    x = model.op("MAX_POOL_2D", x, shape=(1, size // 4, size // 4, 64), **window)
    for channels, repeats in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for repeat in range(repeats):
            stride = 2 if channels > 64 and not repeat else 1
            y = model.convolution(
                model.convolution(x, channels, activation="RELU"), channels, 3, stride, "RELU"
            )
            shortcut = x if repeat else model.convolution(x, 4 * channels, 1, stride)
            x = model.op(
                "ADD", model.convolution(y, 4 * channels), shortcut, fused_activation_function="RELU"
            )
    return model.classify(x)


def lstm(units, steps=32, features=64):
    model = Model("float32")
    x = model.input(1, steps, features)
    weights = [model.constant(units, depth, spread=depth**-0.5) for depth in [features] * 4 + [units] * 4]
    biases = [model.constant(units) for _ in range(4)]
    states = [writer.tensor((1, units), is_variable=True) for _ in range(2)]
    inputs = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    options = {"fused_activation_function": "TANH", "cell_clip": 10.0, "time_major": False}
    return writer.write(model.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, shape=(1, steps, units), **options))


def perceptron():
    model = Model("float32")
    return writer.write(model.dense(model.dense(model.dense(model.input(1, 8), 16, "RELU"), 16, "RELU"), 4))


GROUPS = {
    "generated int8": {
        "mobilenet_v2 0.35 96": lambda: mobilenet_v2("int8", 0.35, 96),
        "mobilenet_v2 0.75 160, from PyTorch": lambda: mobilenet_v2("int8", 0.75, 160, pytorch=True),
        "mobilenet_v2 1.4 300": lambda: mobilenet_v2("int8", 1.4, 300),
        "mobilenet_v2 1.0 128, batch 8": lambda: mobilenet_v2("int8", size=128, batch=8),
        "resnet50": lambda: resnet50("int8"),
    },
    "generated uint8": {
        "mobilenet_v2 0.5 128": lambda: mobilenet_v2("uint8", 0.5, 128),
        "mobilenet_v2 1.3 192": lambda: mobilenet_v2("uint8", 1.3, 192),
    },
    "generated float": {
        "mobilenet_v2 1.0 224": lambda: mobilenet_v2("float32"),
        "mobilenet_v2 0.5 160, from PyTorch": lambda: mobilenet_v2("float32", 0.5, 160, pytorch=True),
        "landmarks with PReLU": lambda: landmarks("float32"),
        "resnet50": lambda: resnet50("float32"),
    },
    "generated recurrent": {"lstm 64": lambda: lstm(64), "lstm 256": lambda: lstm(256)},
    "generated small": {"three dense layers": perceptron},
}
