"""One figure of a table: a metric of one row, on one model or as the mean over several."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple, cast

import numpy as np

from lit_adv.core.statistics import Estimate, mean_of_ratios, mean_with_interval
from lit_adv.reporting.metrics import DISTORTIONS, PROPORTIONS, Metric
from lit_adv.reporting.rows import Row
from lit_adv.reporting.runs import Run
from lit_adv.runs.results import Interval, Rates
from lit_adv.runs.schema import defended_clean


class Victim(NamedTuple):
    """A model: bare, behind a defence or after a corruption. A distortion is measured on none."""

    model: str = ""
    defence: str = ""
    corruption: str = ""

    def is_white_box(self, run: Run) -> bool:
        return bool(self.model) and not self.defence and run.models[self.model]["white_box"]


@dataclass
class Cell:
    value: float | None
    interval: Sequence[float] | None = None
    #: The standard deviation over seeds, where there are several.
    deviation: float | None = None
    white_box: bool = False
    #: SDM against the clean image, which stands beside SDM wherever that is shown.
    against_clean: float | None = None
    #: What it is the mean of.
    victims: tuple[Victim, ...] = ()


def victims(run: Run, metric: Metric) -> list[Victim]:
    if metric in DISTORTIONS:
        return [Victim()]
    if metric != "destruction_rate":
        return [Victim(name, defence) for name, model in run.models.items() for defence in ("", *model["defences"])]
    # A column per corruption is wide enough without the surrogate's.
    models = {name: model for name, model in run.models.items() if not model["white_box"]} or run.models
    return [Victim(name, corruption=each) for name, model in models.items() for each in model["destruction_rate"]]


def rates(run: Run, victim: Victim) -> Rates:
    model = run.models[victim.model]
    return model["defences"][victim.defence] if victim.defence else model


def cell(row: Row, metric: Metric, over: Sequence[Victim] = (Victim(),)) -> Cell:
    def by_seed(key: str) -> list[float | None]:
        return [_mean([_value(run, key, victim) for victim in over]) for run in row.runs]

    values, white_box = by_seed(metric), any(victim.is_white_box(row.first) for victim in over)
    if (value := _mean(values)) is None:
        return Cell(None, white_box=white_box)
    deviation = stdev(cast(list[float], values)) if len(values) > 1 else None
    against_clean = _mean(by_seed("sdm_against_clean")) if metric == "sdm" else None
    return Cell(value, _interval(row, metric, over), deviation, white_box, against_clean, tuple(over))


def estimate(row: Row, metric: Metric, over: Sequence[Victim]) -> Estimate:
    return mean_of_ratios(*_observations(row, metric, over))


def _mean(values: list[float | None]) -> float | None:
    return fmean(cast(list[float], values)) if values and None not in values else None


def _value(run: Run, metric: str, victim: Victim) -> float | None:
    if metric in DISTORTIONS:
        return cast(float | None, run.results["quality"].get(metric))
    if victim.corruption:
        return run.models[victim.model]["destruction_rate"][victim.corruption]
    scores = rates(run, victim)
    if metric in ("error_rate", "added_error"):
        return (1 if metric == "error_rate" else scores["clean_accuracy"]) - scores["accuracy"]
    return cast(float | None, scores.get(metric))


def _interval(row: Row, metric: Metric, over: Sequence[Victim]) -> Interval:
    if metric not in PROPORTIONS:
        return None
    if len(row.runs) == 1 and (recorded := _recorded_interval(row.first, metric, over)):
        return recorded
    return mean_with_interval(*_observations(row, metric, over))[1] if all(run.records for run in row.runs) else None


def _recorded_interval(run: Run, metric: Metric, over: Sequence[Victim]) -> Interval:
    """Saves reading a record for each image."""
    if len(over) > 1:
        transfer = run.results["transfer"]
        whole = len(over) == transfer["models"] and not any(victim.defence or victim.corruption for victim in over)
        return cast(Interval, transfer["intervals"].get(metric)) if whole else None
    intervals = rates(run, over[0])["intervals"]
    if metric == "destruction_rate":
        return intervals[metric][over[0].corruption]
    if metric == "error_rate":
        return [1 - end for end in reversed(intervals["accuracy"] or ())]
    return cast(Interval, intervals.get(metric))


def _observations(row: Row, metric: Metric, over: Sequence[Victim]) -> tuple[np.ndarray, np.ndarray]:
    amounts, among = zip(*(_by_image(run, metric, victim) for run in row.runs for victim in over), strict=True)
    return np.stack(amounts), np.stack(among)


def _by_image(run: Run, metric: Metric, victim: Victim) -> tuple[np.ndarray, np.ndarray]:
    """What each image adds to the metric's numerator, and whether it counts in the denominator."""
    records = run.records
    if metric in DISTORTIONS:
        values = np.array([getattr(record.quality, metric) for record in records], float)
        return np.nan_to_num(values), ~np.isnan(values)

    def predicted(column: str) -> np.ndarray:
        return np.array([record.predictions[victim.model][column] for record in records])

    labels, attacked = np.array([record.label for record in records]), predicted(victim.defence or "adversarial")
    start = "baseline" if metric == "delta_accuracy" else "clean"
    before = predicted(defended_clean(victim.defence) if victim.defence else start) == labels
    after, every = attacked == labels, np.ones(len(records), bool)
    match metric:
        case "success_rate":
            return before & ~after, before
        case "targeted_success_rate":
            return before & (attacked == [record.target for record in records]), before
        case "accuracy" | "error_rate":
            return after == (metric == "accuracy"), every
        case "destruction_rate":
            return before & ~after & (predicted(victim.corruption) == labels), before & ~after
    return before.astype(int) - after, every if metric == "added_error" else before
