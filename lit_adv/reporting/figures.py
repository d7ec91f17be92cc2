"""Every figure that a set of runs has the data for."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from statistics import fmean
from typing import Literal, cast

from lit_adv.reporting.cells import Cell, cell
from lit_adv.reporting.layout import Layout
from lit_adv.reporting.metrics import DISTORTIONS, STYLES, Metric
from lit_adv.reporting.plots import Panel, Plot, Series
from lit_adv.reporting.rows import Row
from lit_adv.reporting.runs import Run, run_label, value_text
from lit_adv.reporting.transfer import MEAN, Column, TransferTable

#: The range of ΔAcc in which Latent Magic finds SDM stable.
STABLE_BAND = (0.6, 0.995)
#: The settings whose runs one line joins, against cost and against distortion.
_EFFORT, _BUDGET = ("steps", "passes", "layer"), ("eps", "min_ssim", "min_psnr", "layer")
_CurveKey = Literal["delta_ssim", "delta_accuracy", "sdm", "sdm_against_clean"]
_Plots = Iterator[tuple[str, Plot]]


def plots(runs: Sequence[Run], metrics: Sequence[Metric], layout: Layout) -> _Plots:
    """They show every row, because an ablation's runs are seldom in the main table."""
    layout = layout.model_copy(update={"rows": []})
    tables = {each: TransferTable(runs, each, layout) for each in dict.fromkeys([*metrics, "success_rate"])}  # type: ignore[arg-type]
    for table in tables.values():
        for setting in dict.fromkeys(name for run in runs for name in run.settings if name != "seed"):
            yield from _against_setting(table, setting)
        yield from _trade_offs(table)
    yield from _destruction(tables.get("destruction_rate") or TransferTable(runs, "destruction_rate", layout))
    yield from _feature_shifts(tables["success_rate"])
    yield from _curves(tables["success_rate"])


def _stem(table: TransferTable) -> str:
    return "success" if table.metric == "success_rate" else table.metric


def _label(table: TransferTable, row: Row, *without: str) -> tuple[str, str]:
    """The attack, and its surrogate where there are several."""
    several = len({each.first.surrogate for each in table.rows}) > 1
    label = run_label(row.first, table.runs, ["seed", *without]) if without else row.label
    return table.names.attack(row, label), table.names.surrogate(row.first) * several


def _series(label: tuple[str, str], points: Sequence[tuple[float | str, Cell]]) -> list[Series]:
    """One line, and for SDM a second one where the attack does not start from the clean images."""
    (name, surrogate), x, cells = label, [x for x, _ in points], [each for _, each in points]
    lines = [Series(name, x, [each.value for each in cells], [each.interval for each in cells], surrogate)]
    if any(each.against_clean not in (None, each.value) for each in cells):
        lines.append(Series(f"{name}, from the clean image", x, [each.against_clean for each in cells], (), surrogate))
    return lines


def _targets(table: TransferTable) -> list[Column]:
    """The black-box models, or the white-box ones if there are no others."""
    models = [column for column in table.columns if not column.is_mean]
    black_box = {key for row in table.cells for key, each in row.items() if not each.white_box}
    return [column for column in models if column.key in black_box] or models


def _lines(table: TransferTable, setting: str) -> list[list[int]]:
    """The rows that differ in nothing but one setting."""
    groups = defaultdict(list)
    for index, row in enumerate(table.rows):
        if setting in (settings := row.first.settings):
            others = settings | {setting: None, "seed": None}
            groups[json.dumps([row.first.surrogate, row.attack, others], sort_keys=True)].append(index)
    return [g for g in groups.values() if len({str(table.rows[index].first.settings[setting]) for index in g}) > 1]


def _against_setting(table: TransferTable, setting: str) -> _Plots:
    lines = _lines(table, setting)
    runs = {index: table.rows[index].first for line in lines for index in line}
    numeric = setting != "layer" and all(type(run.settings[setting]) in (int, float) for run in runs.values())
    in_levels = numeric and setting == "eps" and all(run.settings.get("norm") != "l2" for run in runs.values())

    def x(index: int) -> float | str:
        value = runs[index].settings[setting]
        return cast(float, value) * (255 if in_levels else 1) if numeric else value_text(setting, value)

    def place(index: int) -> tuple[float, float | str]:
        return runs[index].results["attack"]["depth"] if setting == "layer" else 0, x(index)

    def panel(column: Column, title: str) -> Panel:
        series = []
        for line in lines:
            scored = [index for index in sorted(line, key=place) if column.key in table.cells[index]]
            if points := [(x(index), table.cells[index][column.key]) for index in scored]:
                series += _series(_label(table, table.rows[line[0]], setting), points)
        return Panel(title, series)

    each = [panel(column, column.title * bool(column.key)) for column in _targets(table)]
    means = [panel(column, column.group) for column in table.columns if column.is_mean and len(column.victims) > 1]
    x_label = "eps × 255" if in_levels else setting.replace("_", " ").capitalize()
    for prefix, y_label, panels in (("", table.style.name, each), ("mean-", _mean_name(table), means)):
        if panels := [panel for panel in panels if panel.series]:
            yield f"{prefix}{_stem(table)}-by-{setting}", Plot(x_label, y_label, panels, table.style.scale == 100)


def _mean_name(table: TransferTable) -> str:
    name = table.style.name
    return name if table.metric in DISTORTIONS else f"Mean {name[0].lower() + name[1:] if name[1].islower() else name}"


def _trade_offs(table: TransferTable) -> _Plots:
    cells = {row: each.get(MEAN) for row, each in zip(table.rows, table.cells, strict=True)}
    means = {row: each for row, each in cells.items() if each and each.value is not None}
    if len({_label(table, row, *_EFFORT, *_BUDGET) for row in means}) < 2:
        return
    axes: list[tuple[str, str, Callable[[Row], float | None], tuple[str, ...]]] = [
        ("cost", "Work per image (gradient passes)", lambda row: row.work, _EFFORT),
        ("ssim", "SSIM against the clean image", lambda row: cell(row, "ssim").value, _BUDGET),
        ("lpips", "LPIPS against the clean image", lambda row: cell(row, "lpips").value, _BUDGET),
    ]
    for name, title, read, along in axes:
        groups = defaultdict(list)
        for row, mean in means.items():
            # A logarithmic axis has no place for a control that makes no pass.
            if (x := read(row) or 0) > 0:
                groups[_label(table, row, *along)].append((x, mean))
        # A panel per surrogate, because a single point has no dashes to tell it by.
        panels: dict[str, list[Series]] = defaultdict(list)
        for (label, surrogate), points in groups.items():
            panels[surrogate] += _series((label, ""), sorted(points, key=lambda point: point[0]))
        if shown := [Panel(*panel) for panel in panels.items()]:
            plot = Plot(title, _mean_name(table), shown, table.style.scale == 100, log_x=name == "cost")
            yield f"{_stem(table)}-by-{name}", plot


def _destruction(table: TransferTable) -> _Plots:
    for kind, title in (("noise", "σ of the noise"), ("blur", "σ of the blur (px)"), ("jpeg", "JPEG quality")):
        strengths = defaultdict(list)
        for column in table.columns:
            victim = column.victims[0]
            if not column.is_mean and re.match(f"(?i){kind}:", victim.corruption):
                strength = float(Fraction(victim.corruption[len(kind) + 1 :].replace(" ", "")))
                strengths[victim.model].append((strength, column.key))
        panels = []
        for model, keys in strengths.items():
            lines = {
                row: [(strength, cells[key]) for strength, key in sorted(keys) if key in cells]
                for row, cells in zip(table.rows, table.cells, strict=True)
            }
            series = [s for row, points in lines.items() if points[1:] for s in _series(_label(table, row), points)]
            panels += [Panel(table.names.model(model), series)] if series else []
        if panels:
            yield f"destruction-by-{kind}", Plot(title, STYLES["destruction_rate"].name, panels)


def _over_seeds(series: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    values = {key: [each.get(key) for each in series] for key in series[0]}
    return {key: None if None in each else fmean(cast(list[float], each)) for key, each in values.items()}


def _feature_shifts(table: TransferTable) -> _Plots:
    panels = defaultdict(list)
    for row in table.rows:
        if recorded := [shifts for run in row.runs if (shifts := run.results.get("feature_shifts"))]:
            mean = _over_seeds(recorded)
            series = Series(table.names.attack(row), list(mean), list(mean.values()))
            panels[table.names.surrogate(row.first)].append(series)
    if panels:
        plot = Plot("Layer", "Relative feature difference", [Panel(*panel) for panel in panels.items()], False)
        yield "feature-shift-by-layer", plot


def _curves(table: TransferTable) -> _Plots:
    def along(row: Row, key: _CurveKey) -> list[float | None]:
        curves = [curve for run in row.runs if (curve := run.results.get("curve"))]
        by_step = [{str(point["step"]): point[key] for point in curve} for curve in curves]
        return list(_over_seeds(by_step).values()) if curves else []

    def panels(x: _CurveKey, ys: dict[_CurveKey, str]) -> list[Panel]:
        found = defaultdict(list)
        for row in table.rows:
            for y, variant in ys.items() if along(row, x) else ():
                series = Series(table.names.attack(row), along(row, x), along(row, y), variant=variant)
                found[table.names.surrogate(row.first)].append(series)
        return [Panel(*panel) for panel in found.items()]

    if over_steps := panels("delta_ssim", {"delta_accuracy": ""}):
        yield "delta-accuracy-by-delta-ssim", Plot("ΔS", "ΔAcc (%)", over_steps)
        sdm = panels("delta_accuracy", {"sdm": "from the start", "sdm_against_clean": "from the clean image"})
        yield "sdm-by-delta-accuracy", Plot("ΔAcc", "SDM", sdm, percent=False, bands=[(*STABLE_BAND, "stable band")])
