"""The look that all figures share."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from matplotlib.typing import ColorType

STYLE = {
    # Names are users' text, so a dollar sign in one is no formula.
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titlesize": 9,
    "font.size": 8,
    # Publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}
_PANELS_PER_ROW, _LONGEST_NAME = 4, 44
#: In inches: one column of a two-column paper, and both.
_COLUMN, _PAGE = 3.4, 7.0
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))


class _Look(NamedTuple):
    color: ColorType
    marker: str


@dataclass
class Series:
    #: Decides the colour and the marker.
    label: str
    x: Sequence[float | str | None]
    y: Sequence[float | None]
    intervals: Sequence[Sequence[float] | None] = ()
    #: Decides the dashes, so that the legend lists labels and variants, and not every pair of them.
    variant: str = ""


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
        """A PDF for a paper, which has its own caption, and a PNG that carries one."""
        pdf, png = io.BytesIO(), io.BytesIO()
        with rc_context(STYLE):  # type: ignore[arg-type]
            figure = self.draw()
            figure.savefig(pdf, format="pdf")
            figure.suptitle(caption, x=0.01, ha="left", fontsize=6, color="0.35", wrap=True)
            figure.savefig(png, format="png", dpi=200)
        return [("png", png.getvalue()), ("pdf", pdf.getvalue())]

    def draw(self) -> Figure:
        every = [series for panel in self.panels for series in panel.series]
        looks = dict(zip(dict.fromkeys(series.label for series in every), _looks(), strict=False))
        dashes = dict(zip(dict.fromkeys(series.variant for series in every), cycle(_DASHES)))
        legend: list[tuple[str, Artist]] = [
            (name, Line2D([], [], markersize=4, **look._asdict())) for name, look in looks.items()
        ]  # type: ignore[arg-type]
        legend += [(name, Line2D([], [], color="0.3", linestyle=each)) for name, each in dashes.items() if name]  # type: ignore[arg-type]
        rows = -(-len(self.panels) // _PANELS_PER_ROW)
        columns = -(-len(self.panels) // rows)
        width = _COLUMN if columns == 1 and len(legend) <= 8 else _PAGE
        longest = max(len(_shortened(name)) for name in (*looks, *dashes, *(band[2] for band in self.bands)))
        across = max(1, int(width / (0.55 + 0.058 * longest)))
        labelled = 0.06 * max((len(_shortened(x)) for each in every for x in each.x if isinstance(x, str)), default=0)
        tall = (3.2 if width / columns > _COLUMN + 1 else 2.1) + labelled
        figure = Figure((width, tall * rows + 0.3 + 0.15 * -(-len(legend) // across)), layout="constrained")
        for index, axes in enumerate(figure.subplots(rows, columns, sharey=True, squeeze=False).flat):
            if index >= len(self.panels):
                axes.remove()
                continue
            for series in self.panels[index].series:
                self._line(axes, series, looks[series.label], dashes[series.variant])
            for start, end, name in self.bands:
                band = axes.axvspan(start, end, color="tab:green", alpha=0.12, linewidth=0)
                legend += [(name, band)] * (index == 0)
            self._dress(axes, self.panels[index], first=index % columns == 0)
        names, handles = [_shortened(name) for name, _ in legend], [handle for _, handle in legend]
        figure.legend(handles, names, loc="outside lower center", frameon=False, ncols=across, fontsize=7)
        return figure

    def _line(self, axes: Axes, series: Series, look: _Look, dashes: object) -> None:
        scale = 100 if self.percent else 1
        x = [float("nan") if value is None else value for value in series.x]
        y = [float("nan") if value is None else scale * value for value in series.y]
        axes.plot(x, y, markersize=4, linewidth=1.2, linestyle=dashes, **look._asdict())  # type: ignore[arg-type]
        for place, interval in zip(x, series.intervals, strict=False):
            if interval:
                axes.vlines(place, scale * interval[0], scale * interval[1], look.color, alpha=0.3)

    def _dress(self, axes: Axes, panel: Panel, first: bool) -> None:
        axes.set(title=_shortened(panel.title, 28), xlabel=self.x_label, ylabel=self.y_label if first else "")
        axes.grid(alpha=0.25)
        axes.tick_params(axis="y", labelleft=True)
        places = list(dict.fromkeys(x for series in panel.series for x in series.x if x is not None))
        numbers = [x for x in places if not isinstance(x, str)]
        if len(numbers) < len(places):
            names = [_shortened(str(x)) for x in places]
            axes.set_xticks(range(len(places)), names, rotation=90 * (sum(map(len, names)) > 16))
        # Within less than a decade, a logarithmic axis may have no tick at all.
        elif self.log_x and max(numbers) >= 10 * min(numbers):
            axes.set_xscale("log")
            ticks = LogLocator(subs=(1, 2, 5) if max(numbers) < 1000 * min(numbers) else (1,))
            axes.xaxis.set(major_locator=ticks, major_formatter=StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        elif 1 < len(numbers) <= 6 and min(np.diff(sorted(numbers))) >= np.ptp(numbers) / 11 and _are_short(numbers):
            axes.set_xticks(numbers, [f"{x:g}" for x in numbers])
        else:
            whole = all(abs(x - round(x)) < 1e-9 for x in numbers)
            axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 4, 5, 10], integer=whole, min_n_ticks=2))


def _are_short(numbers: Sequence[float]) -> bool:
    return all(len(f"{x:g}") <= 3 for x in numbers)


def _shortened(name: str, longest: int = _LONGEST_NAME) -> str:
    return name if len(name) <= longest else f"{name[: longest // 2 - 1]}…{name[-longest // 2 :]}"


def _looks() -> Iterator[_Look]:
    for index, marker in enumerate(cycle("osD^vP<X>")):
        yield _Look(colormaps["tab10"](index % 10), marker)
