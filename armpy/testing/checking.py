"""Runs one layer on the backend under test, and judges the result."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from armpy.errors import GraphError, RunError
from armpy.graph import (
    Array,
    DataType,
    Descriptor,
    INetwork,
    Layer,
    Quantization,
    Rescaling,
    TensorInfo,
    constant,
)
from armpy.optimizer import optimize
from armpy.runtime import LoadedNetwork, Runtime
from armpy.single_layer import fit_or_refusal, network_of
from armpy.testing.cases import Case
from armpy.testing.comparison import Tolerance, difference
from armpy.testing.conversion import (
    RUNS,
    Converter,
    Input,
    finite_range,
    fit,
    fit_exactly,
    real_values,
    store,
)
from armpy.testing.guarding import guarded
from armpy.testing.operands import Operand, as_operand

ORACLE = "ref"
DECLINED = "declined by"
Results = list[list[Array]]  # for each run, for each output


class Fitted(enum.Enum):
    FITTED = enum.auto()


FITTED = Fitted.FITTED


@dataclass
class Check:
    """What a layer test receives as `check`."""

    backend: str
    options: Mapping[str, Any]
    case: Case
    on_layer: Callable[[Layer], None] = lambda layer: None

    def __call__(
        self,
        descriptor: Descriptor,
        *operands: Any,
        expect: Any = None,
        quantization: Quantization | Fitted | None = None,
        alike: bool = False,
        tolerance: Tolerance | None = None,
        run_error: str | None = None,
    ) -> list[Array]:
        """Load one layer, with no fallback and no folding, run it twice, and return its last outputs.

        `expect` is a literal, written as an input is, or a tuple with one for each output. Without it the
        backend is held to `ref`. It may instead be a function of the inputs' real values, in the case's
        layout: then `ref` is held to that function, and the other backends to `ref`.

        `quantization` is that of the first output. `FITTED` chooses one for the results, and is the default
        for layers that need one. `alike` gives the inputs one quantization. `run_error` is a pattern for the
        `RunError` that the run must raise.
        """
        __tracebackhide__ = True
        random = np.random.default_rng(self.case.seed)
        converter = Converter(descriptor, self.case.dtype, self.case.layout, random)
        inputs = converter.inputs([as_operand(x) for x in operands if x is not None], alike)
        formula = expect if callable(expect) else None
        literals = [] if formula or expect is None else [as_operand(x) for x in _each(expect)]
        network, reals = _fitted_network(descriptor, inputs, quantization, literals)
        layer = network.graph.layers[0]
        with self._load(network) as loaded:
            if run_error is not None:
                with pytest.raises(RunError, match=run_error):
                    _run(loaded, inputs, RUNS - 1)
                return []
            results = [_run(loaded, inputs, run) for run in range(RUNS)]

        if self.backend != ORACLE:
            wanted = _oracle(network, inputs)
        elif reals := _evaluated(formula, inputs) if formula else reals:
            wanted = [[store(y.info, x) for x, y in zip(run, layer.outputs, strict=True)] for run in reals]
        else:
            wanted = _oracle(network, inputs)
        if literals:
            pairs = zip(literals, layer.outputs, strict=True)
            wanted[-1] = [converter.values(converter.laid_out(x), y.info) for x, y in pairs]
        for run in reversed(range(RUNS)):
            self._compare(layer, run, results[run], wanted[run], tolerance or self.case.tolerance)
        return results[-1]

    def _load(self, network: INetwork) -> LoadedNetwork:
        __tracebackhide__ = True
        optimized = fit_or_refusal(network, self.backend)
        # A layer that decomposes into nothing, such as a squeeze of no axes, says nothing of the backend.
        if isinstance(optimized, str) or optimized.partitions:
            self.on_layer(network.graph.layers[0])
        if isinstance(optimized, str):
            pytest.skip(f"{DECLINED} {self.backend}: {optimized}")
        return Runtime(options={self.backend: self.options}).load_network(guarded(optimized))

    def _compare(
        self, layer: Layer, run: int, got: list[Array], wanted: list[Array], tolerance: Tolerance | None
    ) -> None:
        __tracebackhide__ = True
        for index, (tensor, *pair) in enumerate(zip(layer.outputs, got, wanted, strict=True)):
            if problem := difference(layer, tensor.info, pair[0], pair[1], tolerance or Tolerance()):
                lines = [
                    f"{self.backend} is wrong in run {run + 1} of {RUNS} of {layer.descriptor}",
                    *(f"  input:  {x.info}{', constant' * x.is_constant}" for x in layer.inputs),
                    *(f"  output: {x.info}" for x in layer.outputs),
                    f"output {index}: {problem}",
                ]
                pytest.fail("\n".join(lines), pytrace=False)


def _fitted_network(
    descriptor: Descriptor,
    inputs: Sequence[Input],
    quantization: Quantization | Fitted | None,
    literals: Sequence[Operand],
) -> tuple[INetwork, Results | None]:
    """The layer as a network, and for a quantized layer that rescales, its results in float32."""
    inferred = descriptor.infer(*(x.info for x in inputs))
    dtype = (inferred if isinstance(inferred, TensorInfo) else inferred[0]).dtype
    if descriptor.rescaling is Rescaling.NEVER or not dtype.is_quantized:
        return _network(descriptor, inputs, None), None
    quantization = quantization or (literals[0].quantization if literals else None)
    if quantization is None and descriptor.rescaling is Rescaling.REQUIRED:
        quantization = FITTED
    reals = _in_float32(descriptor, inputs)
    if isinstance(quantization, Fitted):
        if literals:
            quantization = fit_exactly(literals[0].literal, dtype)
        elif reals:
            low, high = finite_range([run[0] for run in reals])
            # A clamp must show inside the range. Otherwise a few results saturate.
            clamps = np.isfinite(getattr(descriptor, "bounds", None) or np.inf).any()
            margin = (high - low) * (0.1 if clamps else -0.03)
            quantization = fit(low - margin, high + margin, dtype)
        else:
            raise GraphError(f"{descriptor} has no float32 form to fit to: give check() a quantization")
    return _network(descriptor, inputs, quantization), reals


def _network(descriptor: Descriptor, inputs: Sequence[Input], quantization: Quantization | None) -> INetwork:
    operands = [
        constant(runs[0], info.quantization, info.dtype) if fixed else info for info, runs, fixed in inputs
    ]
    return network_of(descriptor, operands, quantization)


def _in_float32(descriptor: Descriptor, inputs: Sequence[Input]) -> Results | None:
    floats = [
        Input(
            TensorInfo(x.info.shape, DataType.FLOAT32), tuple(map(x.info.dequantize, x.runs)), x.is_constant
        )
        if x.info.quantization
        else x
        for x in inputs
    ]
    try:
        return _oracle(_network(descriptor, floats, None), floats)
    except (GraphError, RunError):
        return None


def _evaluated(formula: Callable[..., Any], inputs: Sequence[Input]) -> Results:
    with np.errstate(all="ignore"):
        return [
            list(_each(formula(*(real_values(x.info, x.runs[run]) for x in inputs)))) for run in range(RUNS)
        ]


def _oracle(network: INetwork, inputs: Sequence[Input]) -> Results:
    optimized = optimize(network, [ORACLE], simplify=False)
    with Runtime().load_network(optimized) as loaded:
        return [_run(loaded, inputs, run) for run in range(RUNS)]


def _run(loaded: LoadedNetwork, inputs: Sequence[Input], run: int) -> list[Array]:
    return list(loaded.run(*(x.runs[run].copy() for x in inputs if not x.is_constant)).values())


def _each(outputs: Any) -> tuple[Any, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)
