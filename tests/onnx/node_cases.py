"""Runs onnx's node tests. `python -m tests.onnx.node_cases BACKEND [PATTERN]` lists the outcomes."""

import functools
import re
import sys
import warnings

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import armpy
from armpy import onnx_backend


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def refusal(case, backend):
    """None if the case passes, or why it is refused. Any other outcome raises."""
    for given, expected in case.data_sets:
        try:
            outputs = onnx_backend.run_model(case.model, _arrays(given), backends=[backend], threads=1)
        except armpy.UnsupportedError as error:
            return str(error)
        Runner.assert_similar_outputs(_arrays(expected), outputs, case.rtol, case.atol)
    return None


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


if __name__ == "__main__":
    for case in cases():
        if re.search("".join(sys.argv[2:]), case.name):
            try:
                outcome = f"refused: {why}" if (why := refusal(case, sys.argv[1])) else "passed"
            except Exception as error:
                outcome = f"FAILED: {type(error).__name__}: {error}"
            print(case.name, " ".join(outcome.split())[:400], flush=True)
