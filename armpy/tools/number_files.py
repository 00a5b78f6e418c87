"""Numbers in text files, as people, NumPy and spreadsheets write them."""

import csv
import itertools
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np

from armpy.errors import ArmpyError
from armpy.graph import Array, Shape
from armpy.graph.tensor import MAX_RANK
from armpy.loading import FilePath

_TIDY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "[": " ", "]": " "})
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #N/A or #DIV/0!
_COMMA_MAY_GROUP = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_lines(path: FilePath, alternatives: str = "") -> list[str]:
    try:
        return Path(path).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise ArmpyError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ArmpyError(f"{path} is not UTF-8 text: save it as that{alternatives}") from None


def read_numbers(path: FilePath) -> Array:
    """A table, or one row if the lines differ in length. Comments and leading lines of words are skipped.

    Cells are parted by semicolons, tabs, bars, commas or spaces, and nested lists' brackets give the shape.
    """
    rows: dict[int, list[str]] = {}
    brackets: list[str] = []
    for number, text in enumerate(read_lines(path, ", as .npy, or as a picture such as .png"), 1):
        line = _COMMENT.sub("", text)
        try:
            cells = _cells(line)
        except csv.Error as error:
            raise ArmpyError(f"{path}, line {number}: {error}") from None
        strays = [cell for cell in cells if _value(cell) is None]
        is_heading = not rows and 2 * len(strays) >= len(cells)
        if strays and not is_heading:
            raise ArmpyError(f"{path}, line {number}: expected a number, got {strays[0]!r}")
        if cells and not strays:
            rows[number] = cells
        if not strays:
            brackets += re.findall(r"[][]", line)
    if not rows:
        raise ArmpyError(f"{path} has no line of numbers")
    _check_decimal_mark(path, rows)
    values = np.array([_value(cell) for cells in rows.values() for cell in cells])
    values = values.astype(np.float64) if values.dtype == object else values  # integers beyond 64 bits
    if shape := _nested_shape(brackets, values.size):
        return values.reshape(shape)
    return values.reshape(len(rows), -1) if len(set(map(len, rows.values()))) == 1 else values


def _nested_shape(brackets: list[str], size: int) -> Shape | None:
    """The shape that the number of lists at each depth implies, if there is one."""
    depths = itertools.accumulate(1 if bracket == "[" else -1 for bracket in brackets)
    lists = Counter(depth for bracket, depth in zip(brackets, depths, strict=True) if bracket == "[")
    levels = list(itertools.pairwise([1, *lists.values(), size]))
    regular = 0 < len(lists) <= MAX_RANK and not any(inner % outer for outer, inner in levels)
    return tuple(inner // outer for outer, inner in levels if inner > outer) if regular else None


def _cells(line: str) -> list[str]:
    line = line.translate(_TIDY).strip(" ")
    unquoted = re.sub(r'"[^"]*"', "", line)
    delimiter = next((mark for mark in ";\t|," if mark in unquoted), " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    filled = [index for index, cell in enumerate(cells) if cell]
    return cells[filled[0] : filled[-1] + 1] if filled else []


def _value(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    if math.isinf(value) and "inf" not in cell.lower():  # too large for any type
        return None
    return int(cell) if re.fullmatch(r"[-+]?\d{1,19}", cell) else value


def _check_decimal_mark(path: FilePath, rows: dict[int, list[str]]) -> None:
    """A comma inside a cell is the decimal mark, but only if the file leaves no doubt of that."""
    cells = [(number, cell) for number, row in rows.items() for cell in row]
    commas = [(number, cell) for number, cell in cells if "," in cell]
    doubtful = all(_COMMA_MAY_GROUP.fullmatch(cell) for _, cell in commas) or any("." in x for _, x in cells)
    if commas and doubtful:
        raise ArmpyError(
            f"{path}, line {commas[0][0]}: the comma in {commas[0][1]!r} may mark decimals or thousands; "
            "write a decimal point and no separators"
        )
