"""Turns one test function into a case for each data type, layout and parameter."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pytest

from armpy.graph import DataLayout, DataType
from armpy.testing.comparison import Tolerance

FLOAT32 = (DataType.FLOAT32,)
FLOATS = (DataType.FLOAT32, DataType.FLOAT16, DataType.BFLOAT16)
EIGHT_BIT = (DataType.QASYMMU8, DataType.QASYMMS8)
QUANTIZED = (*EIGHT_BIT, DataType.QSYMMS16)
INTEGERS = (DataType.INT32, DataType.INT64)
FLOAT_AND_8_BIT = (*FLOAT32, *EIGHT_BIT)
FLOAT_AND_QUANTIZED = (DataType.FLOAT32, DataType.FLOAT16, *QUANTIZED)
ONE_OF_EACH_SIZE = (DataType.QASYMMU8, DataType.FLOAT16, DataType.FLOAT32, DataType.INT64)  # for moving data
ALL_TYPES = tuple(DataType)
BOTH = tuple(DataLayout)


class Case(NamedTuple):
    dtype: DataType
    layout: DataLayout | None  # None for a layer that has no layout
    parameters: Mapping[str, Any]
    large: bool
    tolerance: Tolerance | None


def layer_test(
    dtypes: Sequence[DataType] = FLOAT32,
    layouts: Sequence[DataLayout | None] = (None,),
    *,
    large: bool = False,
    tolerance: Tolerance | None = None,
    **parameters: Iterable[Any],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a case of each combination of data type, layout and parameter values, on each backend.

    The function takes `check`, and whichever it needs of `dtype`, `layout` and the parameters. A parameter is
    a list of values, or a mapping from ids to values. `large` cases run only with `--armpy-shapes`.
    """
    choices = [_named_values(name, values) for name, values in parameters.items()]
    cases = [
        pytest.param(
            Case(dtype, layout, {name: value for _, name, value in chosen}, large, tolerance),
            id="-".join(map(str, filter(None, [dtype, layout, *(label for label, _, _ in chosen)]))),
        )
        for dtype, layout, *chosen in itertools.product(dtypes, layouts, *choices)
    ]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        wanted = inspect.signature(function).parameters

        # The fixtures are prefixed, because every project that installs armpy gets the plugin.
        @functools.wraps(function)
        def test(armpy_check: Any, armpy_case: Case, **fixtures: Any) -> None:
            __tracebackhide__ = True
            known = {"dtype": armpy_case.dtype, "layout": armpy_case.layout, **armpy_case.parameters}
            function(armpy_check, **{name: known[name] for name in known if name in wanted}, **fixtures)

        fixtures = [name for name in wanted if name not in ("check", "dtype", "layout", *parameters)]
        vars(test)["__signature__"] = inspect.Signature(
            [
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
                for name in ("armpy_check", "armpy_case", *fixtures)
            ]
        )
        return pytest.mark.parametrize("armpy_case", cases)(test)

    return decorate


def _named_values(name: str, values: Iterable[Any]) -> list[tuple[str, str, Any]]:
    if isinstance(values, Mapping):
        return [(label, name, value) for label, value in values.items()]
    return [
        (value if isinstance(value, str) else f"{name}={value}".replace(" ", ""), name, value)
        for value in values
    ]
