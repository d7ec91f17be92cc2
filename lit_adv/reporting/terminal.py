"""Lays a table out in a terminal. It folds names and cells, or splits the columns, and never cuts a figure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.text import Text


@dataclass
class Entry:
    """A figure, and then what qualifies it, such as its interval."""

    parts: list[str]
    mark: str = ""
    bold: bool = False
    #: Whether LaTeX puts each part on a line of its own.
    stacked: bool = False


class _Folding(NamedTuple):
    gap: int
    parts_per_line: int
    #: The widths beyond which a column's title and a row's name wrap.
    title: int
    name: int


#: From the widest form to the narrowest.
_FOLDINGS = [
    _Folding(3, 3, 1000, 1000),
    _Folding(2, 3, 12, 60),
    _Folding(2, 2, 12, 40),
    _Folding(2, 1, 12, 40),
    _Folding(2, 1, 9, 24),
    _Folding(2, 1, 8, 16),
]


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _wrap(text: str, width: int) -> list[str]:
    lines = [""]
    for word in re.split(r"(?<=[ _@/-])(?<!\+ )", printable(text)):
        for piece in chop_cells(word, width + word.endswith(" ")):
            if lines[-1] and cell_len((lines[-1] + piece).rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip() for line in lines]


def _width(cells: Sequence[list[str]]) -> int:
    return max(cell_len(line) for cell in cells for line in cell)


@dataclass
class Grid:
    header: list[str]
    groups: list[str]
    rows: list[list[Entry]]
    name_columns: int

    def lines(self, width: int) -> Iterator[Text]:
        name, figures = self.name_columns - 1, range(self.name_columns, len(self.header))
        for folding in _FOLDINGS:
            columns = {index: self._column(index, folding) for index in (name, *figures)}
            widths = {index: _width(cells) for index, cells in columns.items()}
            blocks = [[name]]
            for index in figures:
                if len(blocks[-1]) > 1 and sum(widths[at] + folding.gap for at in blocks[-1]) + widths[index] > width:
                    blocks.append([name])
                blocks[-1].append(index)
            if len(blocks) == 1:
                break
        for number, block in enumerate(blocks):
            yield from [Text()] * bool(number)
            yield from self._block({index: columns[index] for index in block}, folding.gap, width)

    def _column(self, index: int, folding: _Folding) -> list[list[str]]:
        """The lines of its title, and then of each cell."""
        entries, step = [row[index] for row in self.rows], folding.parts_per_line
        if index < self.name_columns:
            return [_wrap(text, folding.name) for text in (self.header[index], *(each.parts[0] for each in entries))]
        cells = []
        for entry in entries:
            parts = [printable(part) for part in (entry.parts[0] + entry.mark, *entry.parts[1:])]
            cells.append([" ".join(parts[start : start + step]) for start in range(0, len(parts), step)])
        return [_wrap(self.header[index], max(folding.title, _width([[""], *cells]))), *cells]

    def _block(self, columns: dict[int, list[list[str]]], gap: int, width: int) -> Iterator[Text]:
        widths = {index: _width(cells) for index, cells in columns.items()}

        def line(texts: Sequence[str], bold: Sequence[bool]) -> Text:
            joined = Text()
            for (index, room), text, strong in zip(widths.items(), texts, bold, strict=False):
                space, is_name = " " * (room - cell_len(text)), index < self.name_columns
                joined.append(text + space if is_name else " " * gap + space + text, "bold" if strong else "")
            joined.rstrip()
            return joined

        yield from self._group_lines(widths, gap) if self.groups else ()
        for texts in reversed(list(zip_longest(*(reversed(cells[0]) for cells in columns.values()), fillvalue=""))):
            yield line(texts, [True] * len(texts))
        yield Text("─" * (sum(widths.values()) + gap * (len(widths) - 1)))
        section = ""
        for number, row in enumerate(self.rows, 1):
            if self.name_columns > 1 and row[0].parts[0] not in ("", section):
                section = row[0].parts[0]
                yield Text("\n".join(_wrap(f"{self.header[0]} {section}", width)), "underline")
            for texts in zip_longest(*(cells[number] for cells in columns.values()), fillvalue=""):
                yield line(texts, [row[index].bold for index in columns])

    def _group_lines(self, widths: dict[int, int], gap: int) -> Iterator[Text]:
        spans = []
        for group, members in groupby(widths, self.groups.__getitem__):
            room = sum(widths[index] + gap for index in members) - gap
            spans.append((room, [text.center(room, "─" if group else " ") for text in _wrap(group, max(room, 1))]))
        for texts in zip_longest(*(lines for _, lines in spans), fillvalue=""):
            padded = (text.ljust(room) for text, (room, _) in zip(texts, spans, strict=True))
            yield Text((" " * gap).join(padded).rstrip(), "bold")
