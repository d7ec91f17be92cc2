"""Reading the names of a model's classes, in the order of its outputs."""

import csv
import json
import re
from pathlib import Path

from lit_adv.core.errors import InputError
from lit_adv.data.label_file import read_lines, split_cells

_TITLE = re.compile(r"((class|label|category|synset)[ _]?)?(names?|id|index)|class(es)?|labels?|category|wnid", re.I)
_NUMBERED = re.compile(r"(\d+)(?:\.0+)?+\s*[\s.,:)=]\s*(\S.*)")


def read_class_file(path: Path) -> list[str]:
    """One name a line, perhaps after its number. Or JSON: a list, or a mapping between numbers and names."""
    lines = read_lines(path, "class file")
    try:
        names = _from_json(path) if path.suffix.lower() == ".json" else _from_lines(path, lines)
    except (json.JSONDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read the class file {path}: {error}.") from error
    if len(names) < 2:
        raise InputError(f"The class file {path} must list two or more classes, one name a line.")
    return names


def _from_json(path: Path) -> list[str]:
    content = json.loads(path.read_text(encoding="utf-8-sig"))
    content = content.get("id2label", content) if isinstance(content, dict) else content
    if isinstance(content, dict) and all(isinstance(number, int) for number in content.values()):
        return _in_order(path, [(number, name) for name, number in content.items()])
    if isinstance(content, dict) and all(number.isdecimal() for number in content):
        # Keras keeps ImageNet's classes as [wnid, name].
        names = (" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in content.values())
        return _in_order(path, list(zip(map(int, content), names, strict=True)))
    if not isinstance(content, list) or any(isinstance(name, list | dict) for name in content):
        raise InputError(f"The class file {path} must hold a list of names, or map their numbers to them.")
    return [str(name) for name in content]


def _from_lines(path: Path, lines: list[tuple[int, str]]) -> list[str]:
    lines = [line for line in lines if not line[1].startswith(("#", "sep="))]
    separator = max(",;\t|", key=lambda mark: (sum(mark in text for _, text in lines), mark == ","))
    rows = [[cell for cell in cells if cell] for _, cells in split_cells(lines, separator)]
    # Whatever stands above a header is a title.
    headers = [index for index, cells in enumerate(rows[:4]) if _is_header(cells)]
    rows = rows[headers[-1] + 1 if headers else 0 :]
    if len(rows) == 1:
        return rows[0]
    numbered = [list(match.groups()) for row in rows if row and (match := _NUMBERED.fullmatch(row[0]))]
    # Names such as '20 mph' and '30 mph' begin with a number too.
    if len(numbered) == len(rows) and any(number in ("0", "1") for number, _ in numbered):
        rows = numbered
    for number, name in ((0, 1), (1, 0)):
        if all(len(row) > 1 and row[number].removesuffix(".0").isdecimal() for row in rows):
            return _in_order(path, [(int(float(row[number])), row[name]) for row in rows])
    # Further cells are synonyms, as in 'tench, Tinca tinca'.
    return [", ".join(row) for row in rows]


def _is_header(cells: list[str]) -> bool:
    return sum(bool(_TITLE.fullmatch(cell)) for cell in cells) >= min(2, len(cells))


def _in_order(path: Path, pairs: list[tuple[int, str]]) -> list[str]:
    numbers = sorted(number for number, _ in pairs)
    if numbers not in (list(range(len(pairs))), list(range(1, len(pairs) + 1))):
        raise InputError(f"The class file {path} must number its {len(pairs)} classes from 0 or 1, each once.")
    return [name for _, name in sorted(pairs)]
