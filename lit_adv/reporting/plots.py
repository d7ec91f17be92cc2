"""The look that all figures share."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter
from matplotlib.typing import ColorType

#: Names are users' text, so a dollar sign in one is no formula.
STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_PANELS_PER_ROW = 4


class _Look(NamedTuple):
    color: ColorType
    marker: str
    linestyle: str


@dataclass
class Series:
    label: str
    x: Sequence[float | str | None]
    y: Sequence[float | None]
    intervals: Sequence[Sequence[float] | None] = ()


@dataclass
class Panel:
    title: str
    series: list[Series]


@dataclass
class Plot:
    x_label: str
    y_label: str
    panels: list[Panel]
    #: Shows y, which holds fractions, as percentages.
    percent: bool = True
    log_x: bool = False
    #: Stretches of x to shade: start, end and name.
    bands: list[tuple[float, float, str]] = field(default_factory=list)

    def files(self, caption: str) -> list[tuple[str, bytes]]:
        """The figure as a PNG and as a PDF, each with its suffix."""
        files = {suffix: io.BytesIO() for suffix in ("png", "pdf")}
        with rc_context(STYLE):  # type: ignore[arg-type]
            figure = self.draw(caption)
            for suffix, file in files.items():
                figure.savefig(file, format=suffix, dpi=150)
        return [(suffix, file.getvalue()) for suffix, file in files.items()]

    def draw(self, caption: str) -> Figure:
        labels = list(dict.fromkeys(series.label for panel in self.panels for series in panel.series))
        looks = dict(zip(labels, _looks(), strict=False))
        columns = min(len(self.panels), _PANELS_PER_ROW)
        rows = -(-len(self.panels) // columns)
        legend_columns = 1 + len(labels) // 18
        legend_width = legend_columns * (0.8 + 0.07 * max(map(len, labels)))
        figure = Figure((max(3.4 * columns, 5) + legend_width, 3.2 * rows + 0.8), layout="constrained")
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).flat
        handles: dict[str, Artist] = {}
        for index, axes in enumerate(grid):
            if index >= len(self.panels):
                axes.remove()
                continue
            for series in self.panels[index].series:
                handles[series.label] = self._line(axes, series, looks[series.label])
            for start, end, name in self.bands:
                handles[name] = axes.axvspan(start, end, color="tab:green", alpha=0.12, linewidth=0)
            self._dress(axes, self.panels[index], first=index % columns == 0)
        figure.legend(handles.values(), handles, loc="outside right center", frameon=False, ncols=legend_columns)
        figure.supxlabel(caption, x=0.01, ha="left", fontsize=8, color="0.35")
        return figure

    def _line(self, axes: Axes, series: Series, look: _Look) -> Artist:
        scale = 100 if self.percent else 1
        x = [float("nan") if value is None else value for value in series.x]
        y = [float("nan") if value is None else scale * value for value in series.y]
        (line,) = axes.plot(x, y, markersize=5, **look._asdict())  # type: ignore[arg-type]
        for place, interval in zip(x, series.intervals, strict=False):
            if interval:
                axes.vlines(place, scale * interval[0], scale * interval[1], look.color, alpha=0.3)
        return line

    def _dress(self, axes: Axes, panel: Panel, first: bool) -> None:
        axes.set(title=panel.title, xlabel=self.x_label, ylabel=self.y_label if first else "")
        axes.grid(alpha=0.25)
        if self.log_x:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        if isinstance(panel.series[0].x[0], str):
            axes.tick_params(axis="x", labelrotation=90)


def _looks() -> Iterator[_Look]:
    for index, marker in enumerate(cycle("osD^vP<X>")):
        yield _Look(colormaps["tab10"](index % 10), marker, ("-", "--", ":")[index // 10 % 3])
