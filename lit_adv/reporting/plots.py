"""The look that all figures share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

#: Names are users' text, so a dollar sign in one is no formula.
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_PANELS_PER_ROW = 4


@dataclass
class Series:
    label: str
    x: Sequence[Any]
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

    def draw(self, caption: str) -> Figure:
        labels = list(dict.fromkeys(series.label for panel in self.panels for series in panel.series))
        looks = dict(zip(labels, _looks(), strict=False))
        columns = min(len(self.panels), _PANELS_PER_ROW)
        rows = -(-len(self.panels) // columns)
        legend_columns = 1 + len(labels) // 18
        legend_width = legend_columns * (0.8 + 0.07 * max(map(len, labels)))
        figure = Figure((max(3.4 * columns, 5) + legend_width, 3.2 * rows + 0.8), layout="constrained")
        grid = figure.subplots(rows, columns, sharey=True, squeeze=False).flat
        handles: dict[str, Any] = {}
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

    def _line(self, axes: Any, series: Series, look: dict[str, Any]) -> Any:
        scale = 100 if self.percent else 1
        x = [float("nan") if value is None else value for value in series.x]
        (line,) = axes.plot(x, [float("nan") if y is None else scale * y for y in series.y], markersize=5, **look)
        for place, interval in zip(x, series.intervals, strict=False):
            if interval:
                axes.vlines(place, scale * interval[0], scale * interval[1], look["color"], alpha=0.3)
        return line

    def _dress(self, axes: Any, panel: Panel, first: bool) -> None:
        axes.set(title=panel.title, xlabel=self.x_label, ylabel=self.y_label if first else "")
        axes.grid(alpha=0.25)
        if self.log_x:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        if isinstance(panel.series[0].x[0], str):
            axes.tick_params(axis="x", labelrotation=90)


def _looks() -> Iterator[dict[str, Any]]:
    for index, marker in enumerate(cycle("osD^vP<X>")):
        yield {
            "color": colormaps["tab10"](index % 10),
            "marker": marker,
            "linestyle": ("-", "--", ":")[index // 10 % 3],
        }
