import itertools
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import armpy
from armpy import DataType, TensorInfo, aot, tools
from armpy.tools.arithmetic import macs
from armpy.tools.differences import difference
from tests.conftest import skip_outside_ci
from tests.tools.every_layer import every_layer
from tests.tools.networks import accumulator, classifier, npu, outputs_of, quantized_chain

MACS = {"first": 8 * 8 * 6 * 27, "second": 8 * 8 * 5 * 6, "scores": 20}


def test_explain_gives_backends_refusals_fusions_and_arithmetic():
    with armpy.register(npu(armpy.Convolution2dDescriptor)):
        explanation = tools.explain(classifier(), ["npu", "cpu"])
    first, _, pool, _ = explanation.layers
    assert [x.backend for x in explanation.layers] == ["npu", "npu", "cpu", "cpu"]
    assert first.absorbed == ("relu",) and pool.refusals == {"npu": "it has no mean function"}
    assert (explanation.macs, explanation.weight_bytes) == (sum(MACS.values()), 4 * 212)
    assert explanation.arena_bytes > 0
    assert "not on npu: it has no mean function" in str(explanation)


@pytest.mark.parametrize("backend", ["cl"], indirect=True)
def test_explain_shows_copies(backend):
    with armpy.register(npu(armpy.MeanDescriptor)):
        explanation = tools.explain(classifier(), ["npu", backend])
    copies = [(x.name, x.bytes, x.source, x.destination) for x in explanation.copies]
    assert copies == [("second", 4 * 320, "cl", "host"), ("pool", 20, "host", "cl")]
    assert explanation.dot().count("copy") == 2 and "-- copy 1.28 kB from cl to host" in str(explanation)


def test_counts_the_arithmetic_of_every_product():
    counts = {x.descriptor.type_name(): macs(x) for x in every_layer().graph.layers if macs(x)}
    assert counts == {
        "convolution2d": 2 * 2 * 2 * 18,
        "convolution3d": 4 * 4,
        "depthwise_convolution2d": 2 * 2 * 4 * 4,
        "transpose_convolution2d": 16 * 16,
        "batch_mat_mul": 2 * 2 * 4,
        "fully_connected": 2 * 8,
        "lstm": 2 * (32 + 16),
        "svdf": 2 * (4 + 2),
    }


def test_names_stay_text_in_tables_and_drawings():
    if not shutil.which("dot"):
        skip_outside_ci("Graphviz is not installed")
    names = ('a"] x -> y [\\', "<b>&amp</b> \\N", "[red]\x1b[2J\n", "é→")
    explanation = tools.explain(classifier(names), ["ref"])
    shown = [name.replace("\x1b", "\\x1b").replace("\n", "\\n") for name in names]
    drawn = [x.text for x in ElementTree.fromstring(explanation._repr_svg_()).iterfind(".//{*}text")]
    assert all(name in drawn and name in str(explanation) for name in shown)


def test_profile_names_every_layer_and_writes_a_trace(backend, tmp_path):
    profile = tools.profile(classifier(), [backend], seconds=0)
    assert {name for x in profile.kernels for name in x.layers} == {*MACS, "relu", "pool"}
    assert sum(x.macs for x in profile.kernels) == sum(MACS.values())
    profile.write_trace(tmp_path / "trace.json")
    slices = [x for x in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if x["ph"] == "X"]
    assert [x["name"] for x in slices] == [x.name for x in profile.kernels]
    assert slices[-1]["ts"] + slices[-1]["dur"] == pytest.approx(profile.kernel_seconds * 1e6, abs=0.1)


def test_profile_counts_a_wait_that_strikes_another_kernel_in_each_run(monkeypatch):
    slow = itertools.cycle(range(3))

    def times(self, *arrays):
        at = next(slow)
        return [("ref", armpy.KernelTime(str(i), (), 10.0 if i == at else 1.0)) for i in range(3)]

    monkeypatch.setattr(armpy.LoadedNetwork, "profile", times)
    assert tools.profile(classifier(), ["ref"], seconds=0).kernel_seconds == 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: armpy.save(classifier(), None), "a path to write to"),
        (lambda: armpy.save(classifier(), "a\0"), "null"),
        (lambda: aot.compile(classifier(), None), "a folder to write to"),
        (lambda: aot.compile(classifier(), ".", target=76), "processor name"),
        (lambda: tools.summarize({}, {}, ["cat", "dog"]), "the path of a file"),
        (lambda: tools.summarize({}, {}, top=-1), "not be negative"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(armpy.ArmpyError, match=message):
        call()


def test_benchmark_counts_what_falls_back():
    with armpy.register(npu(armpy.MeanDescriptor)):
        result = tools.benchmark(classifier(), "npu", seconds=0)
    assert (result.layers_on_ref, result.runs) == (3, 5)
    assert 0 < result.median <= result.p90 <= result.p99


def test_ref_does_not_stand_in_for_an_unavailable_backend():
    unplugged = npu(armpy.MeanDescriptor)
    unplugged.why_unavailable = lambda: "it is unplugged"
    with armpy.register(unplugged):
        for tool, backends in ((tools.benchmark, "npu"), (tools.compare, ["npu"])):
            with pytest.raises(armpy.BackendError, match="unplugged"):
                tool(classifier(), backends)
        assert "npu (plugin) is unavailable: it is unplugged" in str(tools.list_backends())


def test_observe_shows_each_layer_in_order(backend):
    seen = {}
    outputs = tools.observe(
        classifier(), lambda layer, arrays: seen.update({layer.name: arrays[0]}), backends=[backend]
    )
    assert list(seen) == ["first", "relu", "second", "pool", "scores"]
    expected = outputs_of(classifier(), extra_outputs=list(seen))
    for name, array in [*seen.items(), *outputs.items()]:
        np.testing.assert_allclose(array, expected[name], atol=1e-4)


@pytest.mark.parametrize("build", [classifier, quantized_chain, accumulator])
def test_compare_passes_cpu(build):
    comparison = tools.compare(build())
    assert comparison.passed and {x.backend for x in comparison.layers} == {"cpu"}


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        (lambda y: y * 1.001, "off by 1.0e-03"),
        (lambda y: y * np.nan, "off by inf"),
        (lambda y: 1 / 0, "ZeroDivision"),
    ],
)
def test_compare_finds_the_faulty_layer_and_saves_it(fault, report, tmp_path):
    with armpy.register(npu(armpy.Convolution2dDescriptor, fault, "first")):
        comparison = tools.compare(classifier(), ["npu"], cases=tmp_path / "cases")
        (faulty,) = comparison.faulty
        assert faulty.name == "first" and report in str(comparison) and not comparison.passed
        json.dumps(comparison.to_json(), allow_nan=False)
        case = armpy.parse(faulty.case)
        inputs = tools.read_inputs(tools.input_infos(case), [faulty.case.replace(".armpy", ".npz")])
        (again,) = tools.compare(case, ["npu"], inputs).layers
    assert (again.faulty, again.alone, again.exception) == (True, faulty.alone, faulty.exception)


def test_compare_counts_steps_and_keeps_them_from_accumulating():
    with armpy.register(npu(armpy.ActivationDescriptor, lambda y: y + np.int8(8), "a")):
        comparison = tools.compare(quantized_chain(), ["npu"])
        assert tools.compare(quantized_chain(), ["npu"], steps=8).passed
    assert [(x.alone.largest, x.faulty) for x in comparison.layers] == [(8, True), (0, False), (0, False)]
    assert comparison.layers[1].accumulated.largest in (4, 5) and comparison.outputs["y"].largest in (2, 3)


def test_compare_refuses_to_pass_a_backend_that_ran_nothing():
    with armpy.register(npu(armpy.PadDescriptor)), pytest.raises(armpy.BackendError, match="npu: it has no"):
        tools.compare(classifier(), ["npu"])


def test_differences_at_the_edges():
    special = np.float32([np.nan, np.inf, -np.inf, 0])
    assert difference(TensorInfo((4,)), special, special).largest == 0
    assert difference(TensorInfo((4,)), -special, special).largest == np.inf
    assert difference(TensorInfo((0,)), special[:0], special[:0]).largest == 0
    assert difference(TensorInfo((), DataType.INT64), np.int64(2**62), np.int64(2**62 + 1)).largest == 1


def test_compare_finds_the_one_faulty_layer_of_mobilenet(shared):
    network = armpy.parse(shared / "models" / "int8" / "tf2_mobilenet_v2_1.0_224_ptq.tflite")
    kind = armpy.DepthwiseConvolution2dDescriptor
    name = [layer.name for layer in network.graph.layers if isinstance(layer.descriptor, kind)][7]
    inputs = tools.read_inputs(tools.input_infos(network), [shared / "pictures" / "parrot.jpg"])

    def forget_the_last_column(result):
        return np.concatenate([result[:, :, :-1], result[:, :, -2:-1]], axis=2)

    with armpy.register(npu(kind, forget_the_last_column, name)):
        comparison = tools.compare(network, ["npu", "cpu"], inputs)
    assert [(x.name, x.backend) for x in comparison.faulty] == [(name, "npu")]
