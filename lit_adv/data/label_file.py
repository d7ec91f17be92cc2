"""Reading a label file into rows of name, label and target."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lit_adv.core.errors import InputError

MAX_BYTES = 128 * 2**20
WNID = re.compile(r"(?<![A-Za-z0-9])n\d{8}(?![A-Za-z0-9])")
# Spreadsheets and NumPy write whole numbers as 65.0, 65,0 and 6.5e+01 too.
_NUMBER = re.compile(r"[+-]?\d{1,9}([.,]\d*)?([eE][+-]?0?\d)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,\s']\d{3}")
_SEPARATORS = ",;\t| "
_LINES_BEFORE_TABLE = 50

# Column titles in lower case without punctuation, best first.
_NAMES = ("imageid", "filename", "imagename", "imagepath", "filepath", "file", "path", "image", "img", "id", "name")
_LABELS = ("truelabel", "predictionstring", "wnid", "synset", "classindex", "label", "labels", "classid", "class")
_LABELS_IF_ALONE = ("category", "target")
_TARGETS = ("targetclass", "targetedlabel", "targetlabel", "target")

Label = int | str


class NotALabelFile(InputError):
    """The text holds no table of names and labels."""


@dataclass
class Row:
    line: int
    name: str
    label: Label
    target: Label | None = None


@dataclass
class LabelFile:
    rows: list[Row]
    #: The first class number in this file's layout.
    base: int


def read_label_file(path: Path) -> LabelFile:
    lines = _lines(path)
    if lines and all(_NUMBER.fullmatch(text.strip(_SEPARATORS)) for _, text in lines):
        raise InputError(
            f"{path} holds class numbers without names, like the ImageNet devkit's ground truth, which numbers the "
            "classes in another order than any model. Use Kaggle's LOC_val_solution.csv, Caffe's val.txt, or wnid "
            "folders."
        )
    try:
        table = _with_header(path, lines) or LabelFile(list(_without_header(path, lines)), base=0)
    except csv.Error as error:
        raise InputError(f"Cannot read the label file {path}: {error}.") from error
    if not table.rows:
        raise NotALabelFile(
            f"Found no labels in {path}. It needs names and labels, as under a 'filename,label' header."
        )
    return table


def _lines(path: Path) -> list[tuple[int, str]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The label file {path} is over the limit of {MAX_BYTES // 2**20} MiB.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"The label file {path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"Cannot read the label file {path}: {error.strerror}.") from error
    numbered = enumerate(text.split("\n"), 1)
    return [(number, line) for number, line in numbered if re.search(r"\w", line)]


def _split(lines: list[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((text + "\n" for _, text in lines), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield lines[reader.line_num - 1][0], [cell.strip() for cell in cells]


def _with_header(path: Path, lines: list[tuple[int, str]]) -> LabelFile | None:
    for start, line in enumerate(islice(lines, _LINES_BEFORE_TABLE)):
        for separator in _SEPARATORS:
            header = next(_split([line], separator))[1]
            titles = [re.sub(r"[^a-z]", "", cell.lower()) for cell in header]
            name = _column(titles, _NAMES)
            label = _column(titles, _LABELS + _LABELS_IF_ALONE)
            # A title such as "Image labels" splits at its spaces too, but no numbers stand under it.
            if name is None or label is None or (separator == " " and not _spaced_table(lines[start:], len(titles))):
                continue
            if titles.count(titles[name]) > 1 or titles.count(titles[label]) > 1:
                raise InputError(f"{path}, line {line[0]}: the header names a column twice.")
            target = _column(titles, tuple(title for title in _TARGETS if title != titles[label]))
            body = (row for row in _split(lines[start + 1 :], separator) if row[1] != header)
            rows = [_row(path, number, cells, name, label, target) for number, cells in body]
            one_based = titles[label] == "truelabel" or path.name.lower() == "val_rs.csv"
            return LabelFile(rows, base=int(one_based))
    return None


def _spaced_table(lines: list[tuple[int, str]], columns: int) -> bool:
    cells = lines[1][1].split() if len(lines) > 1 else []
    return len(cells) == columns and all(len(text.split()) >= columns for _, text in lines) and _is_class(cells[-1])


def _column(titles: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((titles.index(title) for title in wanted if title in titles), None)


def _without_header(path: Path, lines: list[tuple[int, str]]) -> Iterator[Row]:
    """Rows of name, label and perhaps target, from the first line that looks like one."""
    for start, line in enumerate(islice(lines, _LINES_BEFORE_TABLE)):
        for separator in _SEPARATORS:
            # A title may end in a number too, so the line after it has to agree.
            opening = [_bare_cells(text, separator) for _, text in lines[start : start + 2]]
            if all(len(cells) > 1 and _is_class(cells[1]) for cells in opening) and not _is_title(opening):
                yield from (_row(path, number, _bare_cells(text, separator), 0, 1, 2) for number, text in lines[start:])
                return
        if re.search(r"\.(png|jpe?g)\b", line[1], re.IGNORECASE):
            raise InputError(f"{path}, line {line[0]} or the next: expected an image's name and then its class number.")


def _is_title(opening: list[list[str]]) -> bool:
    return not Path(opening[0][0]).suffix and bool(Path(opening[-1][0]).suffix)


def _bare_cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in text.strip().rsplit(maxsplit=1)]
    return next(_split([(0, text)], separator))[1]


def _is_class(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or WNID.fullmatch(cell))


def _row(path: Path, line: int, cells: list[str], name: int, label: int, target: int | None) -> Row:
    cell = dict(enumerate(cells))
    if not cell.get(name) or not cell.get(label):
        raise InputError(f"{path}, line {line}: the {'label' if cell.get(name) else 'name'} is missing.")
    aim = cell.get(-1 if target is None else target)
    for text in (cells[label], aim or ""):
        if _GROUPED.fullmatch(text):
            raise InputError(f"{path}, line {line}: '{text}' is ambiguous. Write classes as plain digits, as in 1000.")
    return Row(line, cells[name], _label(cells[label]), _label(aim) if aim else None)


def _label(cell: str) -> Label:
    if _NUMBER.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return int(value)
    # Kaggle's boxes follow the wnid.
    return wnid.group() if (wnid := WNID.match(cell)) else cell
