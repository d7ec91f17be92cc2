"""Every figure that a set of runs has the data for."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Literal, cast

import numpy as np
from PIL import Image

from lit_adv.core.errors import InputError
from lit_adv.reporting.plots import Panel, Plot, Series
from lit_adv.reporting.runs import Run, run_label, value_text
from lit_adv.reporting.sheets import INK, Tile, perturbation_tile, sheet
from lit_adv.reporting.transfer import TransferTable

#: The range of ΔAcc in which Latent Magic finds SDM stable.
STABLE_BAND = (0.6, 0.995)
_SUCCESS = "Success rate (%)"
#: The settings whose runs one line joins, against cost and against SSIM.
_EFFORT, _BUDGET = ("steps", "passes", "layer"), ("eps", "min_ssim", "min_psnr", "layer")
_PICTURED_RUNS, _PICTURED_IMAGES = 3, 4
_CurveKey = Literal["delta_ssim", "delta_accuracy", "sdm", "sdm_against_clean"]


def plots(runs: Sequence[Run]) -> Iterator[tuple[str, Plot]]:
    for setting in ("steps", "passes", "eps", "layer"):
        yield from _against_setting(runs, setting)
    yield from _trade_offs(runs)
    yield from _destruction(runs)
    yield from _feature_shifts(runs)
    yield from _curves(runs)


def _name(run: Run, runs: Sequence[Run], *without: str) -> str:
    several = len({other.surrogate for other in runs}) > 1
    return run_label(run, runs, without) + f" from {run.surrogate}" * several


def _targets(runs: Sequence[Run]) -> list[str]:
    """The black-box models, or the white-box ones if there are no others."""
    names = [name for run in runs for name, model in run.models.items() if not model["white_box"]]
    return list(dict.fromkeys(names or [name for run in runs for name in run.models]))


def _lines(runs: Sequence[Run], setting: str) -> dict[str, list[Run]]:
    """The runs that differ in nothing but one setting."""
    groups = defaultdict(list)
    for run in runs:
        if setting in run.settings:
            groups[json.dumps([_name(run, runs, setting), run.settings | {setting: None}])].append(run)
    varied = [group for group in groups.values() if len({str(run.settings[setting]) for run in group}) > 1]
    return {_name(group[0], runs, setting): sorted(group, key=lambda run: _place(run, setting)) for group in varied}


def _place(run: Run, setting: str) -> float:
    return float(run.results["attack"]["depth"] if setting == "layer" else cast(float, run.settings[setting]))


def _against_setting(runs: Sequence[Run], setting: str) -> Iterator[tuple[str, Plot]]:
    def x(run: Run) -> float | str:
        if setting == "layer":
            return value_text(setting, run.settings[setting])
        return _place(run, setting) * (255 if setting == "eps" else 1)

    lines, panels = _lines(runs, setting), []
    for target in _targets(runs):
        series = []
        for label, group in lines.items():
            if scored := [run for run in group if target in run.models]:
                scores = [run.models[target] for run in scored]
                rates, intervals = [s["success_rate"] for s in scores], [s["intervals"]["success_rate"] for s in scores]
                series.append(Series(label, [x(run) for run in scored], rates, intervals))
        panels += [Panel(target, series)] if series else []
    if panels:
        yield f"success-by-{setting}", Plot("eps × 255" if setting == "eps" else setting.capitalize(), _SUCCESS, panels)


def _trade_offs(runs: Sequence[Run]) -> Iterator[tuple[str, Plot]]:
    table = TransferTable(runs)
    scored = [(run, mean) for index, run in enumerate(table.runs) if (mean := table.mean(index)).value is not None]
    if len({_name(run, runs, *_EFFORT, *_BUDGET) for run, _ in scored}) < 2:
        return
    for name, title, read, along in (
        ("cost", "Work per image, in full gradient passes", lambda results: results["work_per_image"], _EFFORT),
        ("ssim", "SSIM against the clean image", lambda results: results["quality"]["ssim"], _BUDGET),
    ):
        groups = defaultdict(list)
        for run, mean in scored:
            groups[_name(run, runs, *along)].append((run.results, mean))
        series = []
        for label, points in groups.items():
            # A logarithmic axis has no place for a control that makes no pass.
            if shown := sorted((point for point in points if read(point[0]) > 0), key=lambda point: read(point[0])):
                means = [mean for _, mean in shown]
                series.append(
                    Series(label, [read(r) for r, _ in shown], [m.value for m in means], [m.interval for m in means])
                )
        if series:
            yield (
                f"success-by-{name}",
                Plot(title, "Mean black-box success (%)", [Panel("", series)], log_x=name == "cost"),
            )


def _destruction(runs: Sequence[Run]) -> Iterator[tuple[str, Plot]]:
    for kind, title in (("noise", "σ of the noise"), ("blur", "σ of the blur (px)"), ("jpeg", "JPEG quality")):
        panels = []
        for target in _targets(runs):
            series = []
            for run in runs:
                rates = run.models[target]["destruction_rate"] if target in run.models else {}
                names = sorted(
                    (float(Fraction(name[len(kind) + 1 :].replace(" ", ""))), name)
                    for name in rates
                    if re.match(f"(?i){kind}:", name)
                )
                if len(names) > 1:
                    intervals = [run.models[target]["intervals"]["destruction_rate"][name] for _, name in names]
                    series.append(
                        Series(_name(run, runs), [x for x, _ in names], [rates[n] for _, n in names], intervals)
                    )
            panels += [Panel(target, series)] if series else []
        if panels:
            yield f"destruction-by-{kind}", Plot(title, "Destruction rate (%)", panels)


def _feature_shifts(runs: Sequence[Run]) -> Iterator[tuple[str, Plot]]:
    panels = defaultdict(list)
    for run in runs:
        if shifts := run.results.get("feature_shifts"):
            panels[run.surrogate].append(Series(run_label(run, runs), list(shifts), list(shifts.values())))
    if panels:
        yield (
            "feature-shift-by-layer",
            Plot("Layer", "Relative feature difference", [Panel(*p) for p in panels.items()], False),
        )


def _curves(runs: Sequence[Run]) -> Iterator[tuple[str, Plot]]:
    def panels(x: _CurveKey, ys: dict[_CurveKey, str]) -> list[Panel]:
        found = defaultdict(list)
        for run in runs:
            if curve := run.results.get("curve"):
                for y, suffix in ys.items():
                    label = f"{run_label(run, runs)}{suffix}"
                    found[run.surrogate].append(
                        Series(label, [point[x] for point in curve], [point[y] for point in curve])
                    )
        return [Panel(*panel) for panel in found.items()]

    if over_steps := panels("delta_ssim", {"delta_accuracy": ""}):
        yield "delta-accuracy-by-delta-ssim", Plot("ΔS", "ΔAcc (%)", over_steps)
        sdm = panels("delta_accuracy", {"sdm": "", "sdm_against_clean": ", against the clean image"})
        yield "sdm-by-delta-accuracy", Plot("ΔAcc", "SDM", sdm, percent=False, bands=[(*STABLE_BAND, "stable band")])


def examples(runs: Sequence[Run]) -> Image.Image | None:
    """The first few images under up to three different attacks, each beside its perturbation."""
    by_attack = {run.results["attack"]["name"]: run for run in runs if run.surrogate == runs[0].surrogate}
    pictured = list(by_attack.values())[-_PICTURED_RUNS:]
    rows = []
    previews = runs[0].path / "clean"
    for path in sorted(path for path in previews.rglob("*.png") if path.is_file())[:_PICTURED_IMAGES]:
        name = path.relative_to(previews).as_posix()
        if not all((run.path / "images" / name).is_file() for run in pictured):
            continue
        clean = _picture(path)
        row = [Tile(clean, [("clean", INK), (name, INK)])]
        for run in pictured:
            images = _picture(run.path / "images" / name)
            row += [Tile(images, [(run_label(run, runs), INK)]), perturbation_tile(images, clean)]
        rows.append(row)
    return sheet(rows) if rows else None


def _picture(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1) / 255
    except OSError as error:
        raise InputError(f"Cannot read {path}. The command that made its run mends it.") from error
