"""The figures that Arm NN, the Arm Compute Library and TFLite Micro test against, through the parser."""

import numpy as np
import pytest

import armpy
from armpy.errors import ParseError, RunError
from tests.tflite.litert import assert_close, random_array
from tests.tflite.writer import constant, op, tensor, write

UNIT_STRIDE = {"stride_h": 1, "stride_w": 1}


def numbers(text, dtype):
    return np.array(text.split(), float).astype(dtype)


def run(y, backend, *values):
    with armpy.load(write(y), [backend], threads=1) as model:
        arrays = (np.reshape(x, info.shape) for x, info in zip(values, model.inputs.values(), strict=True))
        (result,) = model.run(*arrays).values()
    return result


@pytest.mark.parametrize(
    ("x", "weights", "weights_zero", "bias", "padding", "activation", "zero", "shape", "expected"),
    [
        ("1 2 3 4 5 6 7 8 9", "2 1 0 6 2 1 4 1 2", 0, None, "VALID", "NONE", 0, (1, 1, 1, 1), "49"),
        ("1 2 3 4", "2 1 0 6", 0, 10, "SAME", "NONE", 0, (1, 2, 2, 1), "19 7 10 9"),
        ("1 2 3 4", "2 1 0 6", 0, 10, "SAME", "NONE", 0, (), "19 7 10 9"),
        ("1 2 4 8", "2 1 0 6", 4, 16, "SAME", "RELU", 20, (1, 2, 2, 1), "24 20 20 20"),
        ("1 2 4 1", "2 1 0 6", 0, 0, "SAME", "RELU6", 0, (1, 2, 2, 1), "3 2 3 1"),
    ],
)
def test_convolution(backend, x, weights, weights_zero, bias, padding, activation, zero, shape, expected):
    x, weights = numbers(x, "uint8"), numbers(weights, "uint8")
    side = round(x.size**0.5)
    operands = [
        tensor((1, side, side, 1), "uint8", (1, 0)),
        constant(weights.reshape(1, side, side, 1), quantization=(1, weights_zero)),
        *([] if bias is None else [constant([bias], quantization=(1, 0))]),
    ]
    options = {"padding": padding, "fused_activation_function": activation, **UNIT_STRIDE}
    y = op("CONV_2D", *operands, shape=shape, quantization=(2, zero), **options)
    assert_close(run(y, backend, x).ravel(), numbers(expected, "uint8"), steps=backend != "ref")


def test_strided_convolution_halves_the_picture(backend):
    x, weights = tensor((1, 224, 224, 3), "uint8", (1, 0)), constant(np.ones((32, 3, 3, 3)), "uint8", (1, 0))
    y = op("CONV_2D", x, weights, quantization=(2, 0), padding="SAME", stride_h=2, stride_w=2)
    result = run(y, backend, np.full(x.shape, 2, "uint8"))
    assert result.shape == (1, 112, 112, 32)
    assert (result[0, 0, 0, 0], result[0, 0, -1, 0], result[0, -1, -1, -1]) == (27, 18, 12)


def test_per_channel_convolution_with_rounded_bias_scales(backend):
    x = """-11 40 -26 11 -28 8 0 -8 -10 34 47 0 -33 -14 28 35
        6 -28 -26 8 13 33 -31 -41 31 -20 -31 -16 8 -18 -44 0"""
    weights = """157 201 86 129 17 33 209 13 76 249 127 138 35 18 250 233
        15 205 98 127 68 196 246 177 65 197 230 246 127 66 212 30"""
    expected = """-21 -17 -23 -14 -1 -14 1 9 1 -12 -22 -23 2 -1 -3 12 7 6 8 -13 -21 -6 -31 0
        9 -6 24 0 -22 -4 -7 -22 -7 -9 9 11 -11 -16 9 -27 -1 0 -26 0 9 -12 -8 -18
        -11 -3 -15 7 16 -2 -8 -7 -14 -15 -14 3 9 -12 -6 -11"""
    weights = numbers(weights, "uint8").view("int8").reshape(4, 2, 2, 2)
    y = op(
        "CONV_2D",
        tensor((1, 4, 4, 2), "int8", (0.388235, 1)),
        constant(weights, quantization=([0.003922, 0.003084, 0.003907, 0.003513], 0, 0)),
        constant([0] * 4, quantization=([0.001523, 0.001197, 0.001517, 0.001364], 0, 0)),
        shape=(1, 4, 4, 4),
        quantization=(0.536143, -4),
        padding="SAME",
        **UNIT_STRIDE,
    )
    assert_close(run(y, backend, numbers(x, "int8")).ravel(), numbers(expected, "int8"), backend != "ref")


def max_pooling(side, dtype):
    x = tensor((1, side, side, 1), dtype, (0.5, 3))
    return op("MAX_POOL_2D", x, filter_height=2, filter_width=2, stride_h=2, stride_w=2, padding="VALID")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("side", "x", "expected"), [(2, "2 3 5 2", "5"), (4, "1 2 2 3 5 6 7 8 3 2 1 0 1 2 3 4", "6 8 3 4")]
)
def test_max_pooling(backend, dtype, side, x, expected):
    assert_close(run(max_pooling(side, dtype), backend, numbers(x, dtype)).ravel(), numbers(expected, dtype))


def test_a_float_model_refuses_bytes(backend):
    with pytest.raises(RunError, match=r"float32.*uint8"):
        run(max_pooling(2, "float32"), backend, numbers("2 3 5 2", "uint8"))


INTERLEAVED = [1, 2, 5, 6, 3, 4, 7, 8, 9, 10, 13, 14, 11, 12, 15, 16]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int16"])
@pytest.mark.parametrize(
    ("shape", "output_shape", "expected"),
    [
        ((1, 1, 1, 8), (1, 2, 2, 2), range(1, 9)),
        ((2, 1, 1, 4), (2, 2, 2, 1), range(1, 9)),
        ((1, 2, 2, 4), (1, 4, 4, 1), INTERLEAVED),
        ((2, 2, 2, 4), (2, 4, 4, 1), INTERLEAVED + [value + 16 for value in INTERLEAVED]),
    ],
)
def test_depth_to_space(backend, dtype, shape, output_shape, expected):
    y = op("DEPTH_TO_SPACE", tensor(shape, dtype, (1, 0)), shape=output_shape, block_size=2)
    x = np.arange(1, len(expected) + 1).astype(dtype)
    assert_close(run(y, backend, x), np.array(expected, dtype).reshape(output_shape))


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 33, 40, 17)])
@pytest.mark.parametrize(
    ("source", "given", "target", "wanted"),
    [
        ("float32", None, "uint8", (0.5, 10)),
        ("float32", None, "int8", (0.5, 10)),
        ("float32", None, "uint16", (0.5, 10)),
        ("float16", None, "uint8", (0.5, 10)),
        ("uint8", (2, 15), "uint8", (0.5, 10)),
        ("uint8", (1, 15), "int8", (1, 10)),
        ("uint8", (4, 23), "uint16", (1, 10)),
        ("int8", (2, 5), "int8", (1, 10)),
        ("int8", (1, 30), "uint8", (2, 10)),
    ],
)
def test_quantize(backend, shape, source, given, target, wanted):
    x = random_array(np.random.default_rng(0), shape, source) * (1 if given else 50)
    real = (x.astype(float) - given[1]) * given[0] if given else x.astype(float)
    expected = np.clip(np.rint(real / wanted[0]) + wanted[1], np.iinfo(target).min, np.iinfo(target).max)
    y = op("QUANTIZE", tensor(shape, source, given), shape=shape, dtype=target, quantization=wanted)
    assert_close(run(y, backend, x), expected.astype(target), steps=1)


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ({"dtype": "float32"}, "must have a quantized type, got float32"),
        ({"dtype": "uint16"}, "uint16 output .* has no quantization"),
        ({"dtype": "int16"}, "int16 output .* has no quantization"),
        ({"dtype": "uint8", "quantization": (0.5, 10), "shape": (2, 2)}, r"\[2, 3\].*declares.*\[2, 2\]"),
    ],
)
def test_quantize_refuses(output, reason):
    with pytest.raises(ParseError, match=reason):
        armpy.parse(write(op("QUANTIZE", tensor((2, 3)), **output)))


@pytest.mark.parametrize("rank", range(1, 6))
@pytest.mark.parametrize(
    ("reach", "dividend", "divisor", "activation", "expected"),
    [
        (None, "-0.2 0.2 -1.2 0.8", "0.5 0.2 -1.5 0.5", "NONE", "-0.4 1 0.8 1.6"),
        (None, "-0.2 0.2 -1.2 0.8", "0.1 0.2 -1.5 0.5", "RELU_N1_TO_1", "-1 1 0.8 1"),
        (None, "-0.2 0.2 0.07 0.08 0.11 -0.123 -0.32 0.54", "0.1", "NONE", "-2 2 .7 .8 1.1 -1.23 -3.2 5.4"),
        (1, "-0.8 -0.2 0.3 0.7", "-0.8 0.4 0.8 1", "NONE", "1 -0.5 0.375 0.7"),
        (1, "-0.8 0.2 0.9 0.7", "0.6 0.4 0.9 -0.8", "RELU_N1_TO_1", "-1 0.5 1 -0.875"),
        (
            3,
            "-2 0.2 0.7 0.8 -0.5 1.1 -1.3 1.2",
            "0.7",
            "NONE",
            "-2.857 0.286 1 1.143 -0.714 1.571 -1.857 1.714",
        ),
    ],
)
def test_division(backend, rank, reach, dividend, divisor, activation, expected):
    a, b, expected = (numbers(text, "float32") for text in (dividend, divisor, expected))
    shape = (a.size,) if rank == 1 else (*[1] * (rank - 2), 2, a.size // 2)
    scale = 2 * reach / 255 if reach else 1
    if reach:
        a, b = (np.clip(np.rint(x / scale), -128, 127).astype("int8") for x in (a, b))
    operands = (tensor(shape if x.size > 1 else (1,), x.dtype, (scale, 0)) for x in (a, b))
    result = run(op("DIV", *operands, shape=shape, fused_activation_function=activation), backend, a, b)
    tolerance = 2 * scale + scale**2 if reach else 1e-5
    np.testing.assert_allclose(result.ravel() * scale, expected, rtol=0, atol=tolerance)
