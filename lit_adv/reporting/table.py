"""A table of text, and its forms for the terminal, Markdown and LaTeX. Whatever a cell holds stays text."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from rich.console import Console
from rich.text import Text

from lit_adv.reporting.terminal import Entry as Entry
from lit_adv.reporting.terminal import Grid, printable

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "`": "{`}",
    "Δ": r"$\Delta$",
    "∞": r"$\infty$",
    "ε": r"$\varepsilon$",
    "σ": r"$\sigma$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "–": "--",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}
#: The letters of Latin-1 that LaTeX's default font encoding lacks.
_NO_GLYPH = "«»ÐðÞþ"
#: A table with more columns spans both columns of a paper.
_NARROW = 5
_WIDTH = 120


@dataclass
class Table:
    title: str
    header: list[str]
    rows: Sequence[Sequence[str | Entry]]
    notes: list[str] = field(default_factory=list)
    #: How many columns at the left hold names; the others hold figures. The first of two names a block of rows.
    name_columns: int = 1
    #: Each column's group, if there are any.
    groups: list[str] = field(default_factory=list)
    #: Notes for the author, which a paper's caption leaves out.
    remarks: list[str] = field(default_factory=list)
    #: Whether `show` folds the table to the terminal's width.
    fitted: bool = False

    def show(self) -> None:
        # Otherwise never narrower than the table, because a cut figure is a wrong one.
        width = 10_000 if not self.fitted else shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH
        width = max(width, 40)
        console = Console(soft_wrap=True)
        console.print(Text(f"\n{_wrapped(self.title, width)}\n", style="bold"))
        for line in Grid(self.header, self.groups, self._entries(), self.name_columns).lines(width):
            console.print(line)
        console.print(Text("".join(f"\n{_wrapped(note, width)}" for note in self.notes + self.remarks), style="dim"))

    def _entries(self) -> list[list[Entry]]:
        return [[Entry([cell]) if isinstance(cell, str) else cell for cell in row] for row in self.rows]

    def markdown(self) -> str:
        rule = ["---" if index < self.name_columns else "--:" for index in range(len(self.header))]
        titles = zip(self.groups or [""] * len(self.header), self.header, strict=True)
        header = [_markdown(f"{group}: {title}" if group else title) for group, title in titles]
        rows = [list(map(_markdown_entry, row)) for row in self._entries()]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        return f"**{_markdown(self.title)}**\n\n{grid}\n\n{' '.join(map(_markdown, self.notes + self.remarks))}\n"

    def latex(self, label: str = "table") -> str:
        columns = "".join(
            "l" if at < self.name_columns or self._is_ragged(at) else "r" for at in range(len(self.header))
        )
        environment = "table" if len(self.header) <= _NARROW else "table*"
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}",
            *(f"% {_latex(remark)}" for remark in self.remarks),
            rf"\begin{{{environment}}}[t]",
            r"\centering",
            rf"\caption{{{_latex(' '.join([self.title.rstrip('.') + '.', *self.notes]))}}}",
            rf"\label{{tab:{label}}}",
            r"\smallskip",
            r"\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", *self._latex_header(), *self._latex_rows(), r"\bottomrule"),
            r"\end{tabular}}",
            rf"\end{{{environment}}}",
        ]
        return "\n".join(lines) + "\n"

    def _is_ragged(self, column: int) -> bool:
        """Whether something follows its figures on their line, so that they line up only from the left."""
        entries = [row[column] for row in self._entries()]
        return any(not entry.stacked and (entry.mark or entry.parts[1:]) for entry in entries)

    def _latex_header(self) -> Iterator[str]:
        spans, rules, end = [], "", 0
        for group, members in groupby(self.groups):
            start, end = end + 1, end + len(list(members))
            spans.append(rf"\multicolumn{{{end - start + 1}}}{{c}}{{{_latex(group)}}}")
            rules += rf"\cmidrule(lr){{{start}-{end}}}" * bool(group)
        if spans:
            yield rf"{' & '.join(spans)} \\ {rules}"
        yield " & ".join(map(_latex, self.header)) + r" \\"

    def _latex_rows(self) -> Iterator[str]:
        rows = self._entries()
        ragged = filter(self._is_ragged, range(self.name_columns, len(self.header)))
        digits = {at: max(_whole_digits(row[at]) for row in rows) for at in ragged}
        for _, block in groupby(rows, lambda row: row[: self.name_columns - 1]):
            yield r"\midrule"
            for index, row in enumerate(block):
                cells = ["" if index and at < self.name_columns - 1 else _latex_entry(e) for at, e in enumerate(row)]
                for at, most in digits.items():
                    cells[at] = r"\phantom{0}" * (most - _whole_digits(row[at])) * bool(cells[at]) + cells[at]
                yield " & ".join(cells) + r" \\" + r" \addlinespace[2pt]" * any(entry.stacked for entry in row)


def _whole_digits(entry: Entry) -> int:
    return len(entry.parts[0].partition(".")[0])


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, break_on_hyphens=False, break_long_words=False)


def _markdown(text: str) -> str:
    # An underscore inside a word is no markup.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _markdown_entry(entry: Entry) -> str:
    first, *rest = map(_markdown, entry.parts)
    return " ".join(filter(None, [f"**{first}**" if entry.bold else first, *rest, _markdown(entry.mark)]))


def _latex(text: str) -> str:
    """pdfLaTeX has no glyphs past Latin-1, so other characters are spelled as code points."""

    def spelled(character: str) -> str:
        known = ord(character) < 0x100 and character not in _NO_GLYPH
        return _LATEX.get(character) or (character if known else f"U+{ord(character):04X}")

    return "{}".join("".join(map(spelled, piece)) for piece in re.split(r"(?<=-)(?=-)", printable(text)))


def _latex_entry(entry: Entry) -> str:
    first, *rest = (re.sub(r"(?:^|(?<=\()|(?<=, ))-(?=\d+\.\d)", "$-$", _latex(part)) for part in entry.parts)
    first = rf"\textbf{{{first}}}" if entry.bold else first
    first += rf"\textsuperscript{{{_latex(entry.mark)}}}" if entry.mark else ""
    small = [rf"{{\scriptsize {part.replace('$ ', '$')}}}" for part in rest]
    if entry.stacked:
        return r"\begin{tabular}[t]{@{}r@{}}" + r"\\[-2pt]".join([first, *small]) + r"\end{tabular}"
    return r"\,".join([first, *small])


def percent(rate: float | None, interval: Sequence[float] | None = None) -> str:
    if rate is None:
        return "–"
    return f"{100 * rate:.1f}" + (f" ({100 * interval[0]:.0f}–{100 * interval[1]:.0f})" if interval else "")


def fixed(value: float | None, digits: int) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def passes_text(passes: float, work: float) -> str:
    """The gradient passes, and the work too where forward passes add much to them."""
    return f"{round(passes, 4):g}" + f" (work {work:.0f})" * (work > 1.1 * passes)
