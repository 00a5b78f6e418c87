"""The names of a classifier's classes."""

import json
import re
from pathlib import Path

from armpy.errors import ArmpyError
from armpy.loading import FilePath
from armpy.tools.number_files import read_lines

_NUMBERED = re.compile(r'"?(\d{1,9})"?\s*[\s:,;|]\s*(\S.*)')


def read_labels(path: FilePath, classes: int) -> list[str]:
    """One label for each class, from lines of `label` or `index label`, or from a JSON list or object.

    A list of another length is refused, since it would shift every answer. The exception is a first label
    "background", which is dropped for a model that has one class fewer.
    """
    lines = [" ".join(line.split()) for line in read_lines(path)]
    may_be_numbered = True
    if Path(path).suffix.lower() == ".json":
        lines, may_be_numbered = _json_lines(path, "\n".join(lines))
    filled = [line for line in lines if line.strip(',;"') and not line.startswith("# ")]
    if may_be_numbered and (numbered := _numbered(filled, classes)):
        return [numbered.get(index, "") for index in range(classes)]
    while lines and not lines[-1]:
        lines.pop()
    background_first = bool(filled) and filled[0].strip('"_').lower() == "background"
    # Blank lines are noise, unless they hold the places of classes that have no name.
    for labels in (filled, filled[background_first:], lines):
        if len(labels) == classes:
            return [_unquoted(label) for label in labels]
    hint = "each line must be a label, or an index and then a label"
    if len(filled) == classes - 1:
        hint = "if the model's class 0 is the background, add that as the first line"
    raise ArmpyError(f"{path} has {len(filled)} labels, but the model has {classes} classes; {hint}")


def _numbered(lines: list[str], classes: int) -> dict[int, str] | None:
    """The labels by index, if every line after any heading starts with an index of its own."""
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    labels = {int(match[1]): _unquoted(match[2]) for match in matches if match}
    body = matches[next((index for index, match in enumerate(matches) if match), 0) :]
    # Without a class 0, a full list may be plain labels such as "1 euro", and so may the end of any list.
    certain = 0 in labels or (len(lines) != classes and 2 * len(body) > len(lines))
    return labels if labels and len(labels) == len(body) and max(labels) < classes and certain else None


def _unquoted(label: str) -> str:
    label = label.rstrip(",;")
    return label[1:-1].replace('""', '"') if len(label) > 1 and label[0] == label[-1] == '"' else label


def _json_lines(path: FilePath, text: str) -> tuple[list[str], bool]:
    """The labels as lines, and whether each starts with its index."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArmpyError(f"{path} is not JSON: {error}") from None
    if isinstance(content, list) and all(isinstance(label, str) for label in content):
        return content, False
    if isinstance(content, dict) and all(key.isdecimal() for key in content):
        # Keras gives each index a pair of an identifier and a name.
        names = (" ".join(map(str, x)) if isinstance(x, list) else x for x in content.values())
        return [f"{key} {name}" for key, name in zip(content, names, strict=True)], True
    raise ArmpyError(f"{path} must hold a list of labels, or an object from index to label")
