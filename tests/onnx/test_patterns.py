"""The optimizer's patterns, written in ONNX's text syntax for brevity. Near misses must stay as they are."""

import numpy as np
import pytest

import armpy
from tests.onnx.writer import check, model, normal, types

NUMBERS = {
    "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "root2": 2**0.5, "eps": 1e-3,
    "cubic": 0.044715, "slope": 0.7978845608,
}  # fmt: skip
CONSTANTS = {name: np.float32(value) for name, value in NUMBERS.items()}
CONSTANTS |= {"gamma": normal(4), "beta": normal(4), "w": normal(4, 4), "last": [-1], "other": [1]}
CONSTANTS |= {"zeros": np.zeros((4, 4), "f"), "always": np.ones(4, bool)}

ERF = "u = Div(x, root2) e = Erf(u) g = Add(e, one)"
TANH = "k = Mul(p, cubic) s = Add(x, k) u = Mul(s, slope) t = Tanh(u) g = Add(one, t)"
TANH += " h = Mul(x, half) y = Mul(h, g)"
CENTRED = "m = ReduceMean(x, last) d = Sub(x, m) q = Pow(d, two)"
ROOT = "v = ReduceMean(q, last) e = Add(v, eps) r = Sqrt(e)"
POWERS = "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last)"

RECOGNIZED = {
    "gelu": (f"{ERF} p = Mul(x, g) y = Mul(p, half)", "activation"),
    "gelu, halved first": (f"{ERF} p = Mul(half, g) y = Mul(x, p)", "activation"),
    "gelu tanh": (f"p = Pow(x, three) {TANH}", "activation"),
    "gelu tanh by products": (f"q = Mul(x, x) p = Mul(q, x) {TANH}", "activation"),
    "silu": ("g = Sigmoid(x) y = Mul(g, x)", "activation"),
    "hard swish": ("g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)", "activation"),
    "hard swish by relu6": (
        "s = Add(x, three) g = Clip(s, zero, six) p = Mul(x, g) y = Div(p, six)",
        "activation",
    ),
    "layer norm": (
        f"{CENTRED} {ROOT} n = Div(d, r) p = Mul(gamma, n) y = Add(p, beta)",
        "layer_normalization",
    ),
    "layer norm, no gamma": (f"{CENTRED} {ROOT} n = Div(d, r) y = Add(n, beta)", "layer_normalization"),
    "keras layer norm": (
        f"{CENTRED} {ROOT} i = Reciprocal(r) f = Mul(i, gamma) "
        "a = Mul(x, f) b = Mul(m, f) c = Sub(beta, b) y = Add(a, c)",
        "layer_normalization",
    ),
    "rms norm": (
        f"q = Mul(x, x) {ROOT} i = Div(one, r) n = Mul(x, i) y = Mul(gamma, n)",
        "rms_normalization",
    ),
    "softmax": (f"{POWERS} y = Div(e, s)", "softmax"),
    "log softmax": (f"{POWERS} l = Log(s) y = Sub(d, l)", "log_softmax"),
    "scaled softmax": (
        "s = Div(x, three) a = Add(s, zeros) b = Where(always, a, zero) y = Softmax(b)",
        "softmax",
    ),
    "transposed product": ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", "batch_mat_mul"),
    "scaled queries": (
        "p = MatMul(x, w) q = Add(p, beta) s = MatMul(q, x) y = Div(s, three)",
        "fully_connected batch_mat_mul",
    ),
}
NEAR_MISSES = {
    "another slope": "u = Div(x, two) e = Erf(u) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)",
    "not halved": f"{ERF} y = Mul(x, g)",
    "a square for the cube": f"p = Pow(x, two) {TANH}",
    "another gate": "n = Neg(x) g = Sigmoid(n) y = Mul(g, x)",
    "onnx's hard sigmoid": "g = HardSigmoid(x) y = Mul(x, g)",
    "clamped on the way": "r = Mul(x, two) c = Relu(r) u = Mul(c, half) g = Sigmoid(u) y = Mul(g, x)",
    "clamped at the end": "g = Sigmoid(x) p = Mul(g, x) y = Relu(p)",
    "other axes": f"m = ReduceMean(x, other) d = Sub(x, m) q = Pow(d, two) {ROOT} y = Div(d, r)",
    "uncentred numerator": f"{CENTRED} {ROOT} y = Div(x, r)",
    "beta before gamma": f"{CENTRED} {ROOT} n = Div(d, r) p = Add(n, beta) y = Mul(p, gamma)",
    "a number over the scores": "s = Div(three, x) y = Softmax(s)",
    "shared queries": "q = MatMul(x, w) s = MatMul(q, q) y = Div(s, three)",
    "a sum over another axis": f"{POWERS} t = ReduceSum(e, other) y = Div(e, t)",
}


def graph(body):
    return model(f"(float[2,4,4] x) => (float[] y) {{ {body} }}", **CONSTANTS)


@pytest.mark.parametrize(("body", "expected"), RECOGNIZED.values(), ids=RECOGNIZED)
def test_recognized(body, expected):
    assert types(graph(body)) == expected.split()
    check(graph(body))


@pytest.mark.parametrize("body", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_near_misses_keep_their_values(body):
    check(graph(body))


def test_a_built_network_in_the_form_that_tflite_gives_keras_layer_normalization():
    net = armpy.INetwork()
    x = net.add_input_layer(armpy.TensorInfo((2, 3, 4)))

    def binary(operation, a, b):
        return net.add_elementwise_binary_layer(armpy.ElementwiseBinaryDescriptor(operation), a, b)

    def mean(y):
        return net.add_mean_layer(armpy.MeanDescriptor(-1, keep_dims=True), y)

    centre = mean(x)
    spread = binary("add", mean(binary("squared_difference", x, centre)), 1e-3)
    inverse = net.add_elementwise_unary_layer(armpy.ElementwiseUnaryDescriptor("rsqrt"), spread)
    factor = binary("mul", inverse, normal(4))
    net.add_output_layer(
        binary("add", binary("mul", x, factor), binary("sub", normal(4), binary("mul", centre, factor))), "y"
    )

    fused, plain = (armpy.optimize(net, ["ref"], simplify=simplify) for simplify in (True, False))
    assert [layer.descriptor for layer in fused.graph.layers] == [
        armpy.LayerNormalizationDescriptor((2,), pytest.approx(1e-3))
    ]
    values = normal(2, 3, 4)
    np.testing.assert_allclose(
        *(armpy.Runtime().load_network(each).run(values)["y"] for each in (fused, plain)), atol=1e-5
    )
