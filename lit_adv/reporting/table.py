"""A table of text, and its forms for the terminal, Markdown and LaTeX. Whatever a cell holds stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from lit_adv.runs.results import Results

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "Δ": r"$\Delta$",
    "∞": r"$\infty$",
    "–": "--",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    #: How many columns at the left hold names; the others hold figures.
    name_columns: int = 1

    def show(self) -> None:
        table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=False)
        for index, title in enumerate(self.header):
            table.add_column(Text(_printable(title)), justify="left" if index < self.name_columns else "right")
        for row in self.rows:
            table.add_row(*(Text(_printable(cell)) for cell in row))
        # Never narrower than the table, because a cut figure is a wrong one.
        console = Console(width=10_000)
        console.print(Text(f"\n{_printable(self.title)}\n", style="bold"))
        console.print(table)
        console.print(Text("".join(f"\n{_printable(note)}" for note in self.notes), style="dim"))

    def markdown(self) -> str:
        rule = ["---" if index < self.name_columns else "--:" for index in range(len(self.header))]
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return f"**{_markdown(self.title)}**\n\n{grid}\n\n{' '.join(map(_markdown, self.notes))}\n"

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "l" * self.name_columns + "r" * (len(self.header) - self.name_columns)
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}[t]",
            r"\centering",
            rf"\caption{{{_latex(' '.join([self.title + '.', *self.notes]))}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown(text: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))


def _latex(text: str) -> str:
    """pdfLaTeX has no glyphs past Latin-1, so other characters are spelled as code points."""
    return "".join(_LATEX.get(c) or (c if ord(c) < 0x100 else f"U+{ord(c):04X}") for c in _printable(text))


def percent(rate: float | None, interval: Sequence[float] | None = None) -> str:
    if rate is None:
        return "–"
    return f"{100 * rate:.1f}" + (f" ({100 * interval[0]:.0f}–{100 * interval[1]:.0f})" if interval else "")


def fixed(value: float | None, digits: int) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def passes_text(results: Results) -> str:
    """The gradient passes, and the work too where forward passes add much to them."""
    passes, work = results["passes_per_image"], results["work_per_image"]
    return f"{passes:g}" + f" (work {work:.0f})" * (work > 1.1 * passes)
