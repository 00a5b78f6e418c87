"""Numbers in text files, as people, NumPy and spreadsheets write them."""

import csv
import re
from pathlib import Path

import numpy as np

from armpy.errors import ArmpyError
from armpy.graph import Array
from armpy.loading import FilePath

_TIDY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "[": None, "]": None})
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #N/A or #DIV/0!
_COMMA_MAY_GROUP = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_lines(path: FilePath) -> list[str]:
    try:
        return Path(path).read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise ArmpyError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ArmpyError(f"{path} is not UTF-8 text: save it as that") from None


def read_numbers(path: FilePath) -> Array:
    """A table, or one row if the lines differ in length. Comments and leading lines of words are skipped.

    Cells are parted by semicolons, tabs, bars, commas or spaces, and nested lists' brackets count as nothing.
    """
    rows: dict[int, list[str]] = {}
    for number, line in enumerate(read_lines(path), 1):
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
    if not rows:
        raise ArmpyError(f"{path} has no line of numbers")
    _check_decimal_mark(path, rows)
    values = np.array([_value(cell) for cells in rows.values() for cell in cells])
    values = values.astype(np.float64) if values.dtype == object else values  # integers beyond 64 bits
    return values.reshape(len(rows), -1) if len(set(map(len, rows.values()))) == 1 else values


def _cells(line: str) -> list[str]:
    line = _COMMENT.sub("", line).translate(_TIDY).strip(" ")
    unquoted = re.sub(r'"[^"]*"', "", line)
    delimiter = next((mark for mark in ";\t|," if mark in unquoted), " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    filled = [index for index, cell in enumerate(cells) if cell]
    return cells[filled[0] : filled[-1] + 1] if filled else []


def _value(cell: str) -> float | None:
    for kind in (int, float):
        try:
            return kind(cell.replace(",", "."))
        except ValueError:
            pass
    return None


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
