"""The pytest plugin: options and fixtures. It touches no backend until a layer test is collected."""

import ast
import os
import re
from typing import Any

import pytest

from armpy.backends import registry
from armpy.graph import DataLayout, DataType, Layer
from armpy.testing.cases import Case
from armpy.testing.checking import Check


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("armpy", "armpy layer tests")

    def add_repeatable(name: str, help: str, **details: Any) -> None:
        group.addoption(name, action="append", default=[], help=f"{help}; may be repeated", **details)

    add_repeatable("--armpy-backend", "a backend to test (default: the built-in ones)", metavar="NAME")
    add_repeatable("--armpy-option", "an option for the backends that have it", metavar="KEY=VALUE")
    add_repeatable("--armpy-dtype", "only this data type", choices=[dtype.value for dtype in DataType])
    add_repeatable("--armpy-layout", "only this layout", choices=[layout.value for layout in DataLayout])
    group.addoption(
        "--armpy-shapes", choices=["small", "large", "all"], default="small", help="default: small"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "armpy_backend" in metafunc.fixturenames:
        metafunc.parametrize("armpy_backend", _backends(metafunc.config))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    unwanted = {item for item in items if (case := _case(item)) and not _is_chosen(case, config.option)}
    if unwanted:
        config.hook.pytest_deselected(items=list(unwanted))
        items[:] = [item for item in items if item not in unwanted]


@pytest.fixture
def armpy_check(request: pytest.FixtureRequest, armpy_backend: str, armpy_case: Case) -> Check:
    backend = registry.find_backend(armpy_backend)
    if reason := backend.why_unavailable():
        if request.config.option.armpy_backend or os.environ.get("CI"):
            pytest.fail(f"{armpy_backend} is unavailable: {reason}", pytrace=False)
        pytest.skip(f"{armpy_backend} is unavailable: {reason}")
    options = {key: x for key, x in _options(request.config).items() if key in backend.default_options}
    name = re.sub(rf"\[{re.escape(armpy_backend)}-", "[", request.node.name, count=1)

    def on_layer(layer: Layer) -> None:
        pass

    return Check(armpy_backend, options, armpy_case, name, on_layer)


def _backends(config: pytest.Config) -> list[str]:
    return list(dict.fromkeys(config.option.armpy_backend or registry.BUILT_IN))


def _options(config: pytest.Config) -> dict[str, Any]:
    pairs = (text.partition("=") for text in config.option.armpy_option)
    return {key: _value(text) for key, _, text in pairs}


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _case(item: pytest.Item) -> Case | None:
    case: Case | None = item.callspec.params.get("armpy_case") if hasattr(item, "callspec") else None
    return case


def _is_chosen(case: Case, option: Any) -> bool:
    return (
        case.dtype.value in (option.armpy_dtype or [case.dtype.value])
        and (case.layout is None or case.layout in (option.armpy_layout or [case.layout]))
        and option.armpy_shapes in ("all", "large" if case.large else "small")
    )
