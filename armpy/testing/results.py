"""The outcome of each layer test, and the table that ends a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from armpy.graph import DataType

_MARKS = {"passed": "", "failed": "F", "known failures": "K", "declined": "D"}
LEGEND = "a number counts passes; F: failed, K: known failure, D: declined"


class Result(NamedTuple):
    backend: str
    layer: str
    dtype: str
    layout: str  # empty for a layer that has none
    outcome: str  # a key of `_MARKS`


def in_order(dtypes: Iterable[str]) -> list[str]:
    present = set(dtypes)
    return [dtype.value for dtype in DataType if dtype.value in present]


def totals(results: Iterable[Result]) -> str:
    counts = Counter(result.outcome for result in results)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in _MARKS if counts[outcome])


def closing_table(results: Iterable[Result]) -> Iterator[str]:
    """A row for each layer and layout, and a column for each data type."""
    cells: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for result in results:
        cells[result.layer, result.layout, result.dtype][result.outcome] += 1
    dtypes = in_order(dtype for _, _, dtype in cells)
    rows = [["layer", "layout", *dtypes]]
    for layer, layout in sorted({key[:2] for key in cells}):
        rows.append([layer, layout or "-", *(_cell(cells[layer, layout, dtype]) for dtype in dtypes)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _cell(counts: Counter[str]) -> str:
    return " ".join(f"{counts[outcome]}{mark}" for outcome, mark in _MARKS.items() if counts[outcome]) or "."
