"""Reading a label file into rows of name, label and target."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from lit_adv.core.errors import InputError
from lit_adv.data.images import SUFFIXES

MAX_BYTES = 128 * 2**20
WNID = re.compile(r"(?<![A-Za-z0-9])n\d{8}(?![A-Za-z0-9])")
# Spreadsheets and NumPy write whole numbers as 65.0, 65,0 and 6.5e+01 too.
_NUMBER = re.compile(r"[+-]?\d{1,9}([.,]\d*)?([eE][+-]?0?\d)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,\s']\d{3}")
SEPARATORS = ",;\t| "
_LINES_BEFORE_TABLE = 50
_SUFFIX = f"(?:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"
_FILE = re.compile(rf".+{_SUFFIX}|(.*/)?n\d{{8}}/[\w-]+", re.IGNORECASE)
# More words are a caption.
_CLASS_NAME = re.compile(r"[^\W\d][\w-]*( [\w-]+){0,2}")
_FILE_THEN_REST = re.compile(rf'(.+{_SUFFIX}"?)\s+(\S.*)', re.IGNORECASE)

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
    #: None in a list of names alone.
    label: Label | None
    target: Label | None = None


@dataclass
class LabelFile:
    rows: list[Row]
    #: The first class number in this file's layout.
    base: int = 0
    #: Whether it only lists names, and so selects images.
    is_list: bool = False
    #: Whether it has columns after the label that no header explains.
    has_unnamed_columns: bool = False


def read_label_file(path: Path) -> LabelFile:
    lines = read_lines(path)
    if lines and all(_NUMBER.fullmatch(text.strip(SEPARATORS)) for _, text in lines):
        raise InputError(
            f"{path} holds class numbers without names, like the ImageNet devkit's ground truth, which numbers the "
            "classes in another order than any model. Use Kaggle's LOC_val_solution.csv, Caffe's val.txt, or wnid "
            "folders."
        )
    try:
        table = _with_header(path, lines) or _names_alone(lines) or _without_header(path, lines)
    except csv.Error as error:
        raise InputError(f"Cannot read the label file {path}: {error}.") from error
    if not table.rows:
        raise NotALabelFile(
            f"Found no labels in {path}. It needs names and labels, as under a 'filename,label' header."
        )
    return table


def read_lines(path: Path, kind: str = "label file") -> list[tuple[int, str]]:
    """The lines that say something, with their numbers."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The {kind} {path} is over the limit of {MAX_BYTES // 2**20} MiB.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"The {kind} {path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    numbered = enumerate(text.split("\n"), 1)
    return [(number, line) for number, line in numbered if re.search(r"\w", line)]


def split_cells(lines: list[tuple[int, str]], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((text + "\n" for _, text in lines), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield lines[reader.line_num - 1][0], [cell.strip() for cell in cells]


def _with_header(path: Path, lines: list[tuple[int, str]]) -> LabelFile | None:
    for start, line in enumerate(islice(lines, _LINES_BEFORE_TABLE)):
        for separator in SEPARATORS:
            header = next(split_cells([line], separator))[1]
            titles = [re.sub(r"[^a-z]", "", cell.lower()) for cell in header]
            name = _column(titles, _NAMES)
            label = _column(titles, _LABELS + _LABELS_IF_ALONE)
            # A title such as "Image labels" splits at its spaces too, but no numbers stand under it.
            if name is None or label is None or (separator == " " and not _spaced_table(lines[start:], len(titles))):
                continue
            if titles.count(titles[name]) > 1 or titles.count(titles[label]) > 1:
                raise InputError(f"{path}, line {line[0]}: the header names a column twice.")
            target = _column(titles, tuple(title for title in _TARGETS if title != titles[label]))
            body = (row for row in split_cells(lines[start + 1 :], separator) if row[1] != header)
            rows = [_row(path, number, cells, name, label, target) for number, cells in body]
            one_based = titles[label] == "truelabel" or path.name.lower() == "val_rs.csv"
            return LabelFile(rows, base=int(one_based))
    return None


def _spaced_table(lines: list[tuple[int, str]], columns: int) -> bool:
    cells = lines[1][1].split() if len(lines) > 1 else []
    return len(cells) == columns and all(len(text.split()) >= columns for _, text in lines) and _is_class(cells[-1])


def _column(titles: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((titles.index(title) for title in wanted if title in titles), None)


def _names_alone(lines: list[tuple[int, str]]) -> LabelFile | None:
    """A list of files, such as RobustBench's of wnid/name. It may stand under one title."""
    names = [(number, text.strip(SEPARATORS).strip('"')) for number, text in lines]
    names = names[1:] if len(names) > 1 and "." not in names[0][1] and not _FILE.fullmatch(names[0][1]) else names
    if not names or not all(_FILE.fullmatch(name) for _, name in names):
        return None
    wnids = (WNID.search(name) for _, name in names)
    return LabelFile([Row(*row, wnid and wnid.group()) for row, wnid in zip(names, wnids, strict=True)], is_list=True)


def _without_header(path: Path, lines: list[tuple[int, str]]) -> LabelFile:
    """Rows of name and label, from the first line that looks like one. Nothing says what further columns are."""
    for start, line in enumerate(islice(lines, _LINES_BEFORE_TABLE)):
        for separator in SEPARATORS:
            # A title may end in a number too, so the line after it has to agree.
            opening = [_bare_cells(text, separator) for _, text in lines[start : start + 2]]
            if all(map(_is_row, opening)) and not _is_title(opening):
                rows = [_row(path, number, _bare_cells(text, separator), 0, 1, None) for number, text in lines[start:]]
                return LabelFile(rows, has_unnamed_columns=any(opening[0][2:]))
        if re.search(r"\.(png|jpe?g)\b", line[1], re.IGNORECASE):
            raise InputError(f"{path}, line {line[0]} or the next: expected an image's name and then its class.")
    return LabelFile([])


def _is_row(cells: list[str]) -> bool:
    named_class = len(cells) == 2 and _FILE.fullmatch(cells[0]) and _CLASS_NAME.fullmatch(cells[1])
    return len(cells) > 1 and (_is_class(cells[1]) or bool(named_class))


def _is_title(opening: list[list[str]]) -> bool:
    return not Path(opening[0][0]).suffix and bool(Path(opening[-1][0]).suffix)


def _bare_cells(text: str, separator: str) -> list[str]:
    if separator == " ":
        # A name may hold spaces, so it runs to its suffix, or else to the last space.
        parts = _FILE_THEN_REST.fullmatch(text.strip())
        cells = [parts[1], *parts[2].split()] if parts else text.strip().rsplit(maxsplit=1)
        return [cell.strip('"') for cell in cells]
    return next(split_cells([(0, text)], separator))[1]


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
    return Row(line, cells[name], parse_label(cells[label]), parse_label(aim) if aim else None)


def parse_label(cell: str) -> Label:
    if _NUMBER.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return int(value)
    # Kaggle's boxes follow the wnid.
    return wnid.group() if (wnid := WNID.match(cell)) else cell
