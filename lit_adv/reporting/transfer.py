"""The transfer table: one row per run, one column per model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, cast

from lit_adv.core.errors import InputError
from lit_adv.reporting.run_table import caveats, images
from lit_adv.reporting.runs import Run, run_label, setting_text, shared_settings
from lit_adv.reporting.table import Table, fixed, passes_text, percent
from lit_adv.runs.results import Interval, ModelResults, Rates

Metric = Literal[
    "success_rate",
    "targeted_success_rate",
    "accuracy",
    "error_rate",
    "added_error",
    "delta_accuracy",
    "delta_accuracy_against_clean",
    "sdm",
    "destruction_rate",
]
TITLES = {
    "success_rate": "Success rate (%): images right when clean and wrong when attacked",
    "targeted_success_rate": "Targeted success rate (%): images right when clean and on target when attacked",
    "accuracy": "Accuracy under attack (%)",
    "error_rate": "Error rate under attack (%)",
    "added_error": "Error rate under attack minus the clean error rate (points)",
    "delta_accuracy": "ΔAcc (%): the relative loss of accuracy from the attack's starting images",
    "delta_accuracy_against_clean": "ΔAcc (%): the relative loss of accuracy from the clean images",
    "sdm": "SDM from the attack's starting images / SDM from the clean images",
    "destruction_rate": "Destruction rate (%): successful images that a corruption makes right again",
}
_CSV_HEADER = (
    *("surrogate", "attack", "model", "white_box", "metric", "value", "low", "high"),
    *("images", "passes", "ssim", "sdm_against_clean"),
)


@dataclass
class Cell:
    value: float | None
    interval: Sequence[float] | None = None
    white_box: bool = False
    #: SDM against the clean image, which stands beside SDM wherever that is shown.
    against_clean: float | None = None


def _cell(scores: Rates, metric: Metric, white_box: bool) -> Cell:
    if metric == "error_rate":
        return Cell(
            1 - scores["accuracy"], [1 - end for end in reversed(scores["intervals"]["accuracy"] or ())], white_box
        )
    if metric == "added_error":
        return Cell(scores["clean_accuracy"] - scores["accuracy"], None, white_box)
    value, against_clean = (cast(float | None, scores.get(key)) for key in (metric, "sdm_against_clean"))
    return Cell(value, cast(Interval, scores["intervals"].get(metric)), white_box, against_clean)


def _cells(run: Run, metric: Metric) -> Iterator[tuple[str, Cell]]:
    has_targets = not all(model["white_box"] for model in run.models.values())
    for name, model in run.models.items():
        if metric == "destruction_rate":
            # A column per corruption is wide enough without the surrogate's.
            for corruption, rate in () if model["white_box"] and has_targets else model[metric].items():
                yield f"{name}, {corruption}", Cell(rate, model["intervals"][metric][corruption], model["white_box"])
        else:
            for title, scores in _columns(name, model):
                yield title, _cell(scores, metric, model["white_box"] and title == name)


def _columns(name: str, model: ModelResults) -> list[tuple[str, Rates]]:
    defended = [
        (f"{name} behind {defence} (unknown to the attack)", each) for defence, each in model["defences"].items()
    ]
    return [(name, model), *defended]


class TransferTable:
    def __init__(self, runs: Sequence[Run], metric: Metric = "success_rate") -> None:
        surrogates = list(dict.fromkeys(run.surrogate for run in runs))
        self.runs = sorted(runs, key=lambda run: surrogates.index(run.surrogate))
        self.metric = metric
        self.cells = [dict(_cells(run, metric)) for run in self.runs]
        self.columns = list(dict.fromkeys(title for row in self.cells for title in row))
        if not self.columns or (
            metric == "targeted_success_rate" and not any(run.settings["targeted"] for run in runs)
        ):
            raise InputError(f"None of these runs has a {metric}.")
        # Means compare only over the same models.
        self.common = [name for name in self.runs[0].models if all(name in row for row in self.cells)]
        # A model with no right image has no rate of success.
        self.unrated = [name for name in self.common if any(_has_no_rate(run, name, metric) for run in self.runs)]

    def mean(self, index: int) -> Cell:
        run = self.runs[index]
        cells = [self.cells[index][name] for name in self.common if name not in self.unrated]
        cells = [cell for cell in cells if not cell.white_box]
        transfer = run.results["transfer"]
        interval = transfer["intervals"].get(self.metric) if transfer["models"] == len(cells) else None
        value, against_clean = _mean([cell.value for cell in cells]), _mean([cell.against_clean for cell in cells])
        return Cell(value, cast(Interval, interval), False, against_clean)

    def _rows(self) -> Iterator[tuple[str, str, dict[str, Cell], Cell | None, Run | None]]:
        """Surrogate, name, cells, mean and run. Predicted labels differ by surrogate, and so does their clean row."""
        seen = set()
        for index, run in enumerate(self.runs):
            labels = run.results["data"]["labels_digest"]
            if labels not in seen and self.metric != "destruction_rate":
                seen.add(labels)
                yield self._clean_row(
                    [other for other in self.runs if other.results["data"]["labels_digest"] == labels]
                )
            yield run.surrogate, run_label(run, self.runs), self.cells[index], self.mean(index), run

    def _clean_row(self, runs: list[Run]) -> tuple[str, str, dict[str, Cell], None, None]:
        as_error = self.metric in ("error_rate", "added_error")
        columns = [column for run in runs for item in run.models.items() for column in _columns(*item)]
        cells = {title: Cell(abs(as_error - scores["clean_accuracy"])) for title, scores in columns}
        return "", "Clean error" if as_error else "Clean accuracy", cells, None, None

    def table(self) -> Table:
        several = len({run.surrogate for run in self.runs}) > 1
        header = ["Surrogate", "Attack", *self.columns, "Mean", "Passes", "SSIM"]
        rows = []
        for surrogate, name, cells, mean, run in self._rows():
            text: Callable[[Cell], str] = self._text if run else lambda cell: percent(cell.value)
            figures = [text(cells[title]) if title in cells else "" for title in self.columns]
            costs = [passes_text(run.results), fixed(run.results["quality"]["ssim"], 3)] if run else ["", ""]
            rows.append([surrogate, name, *figures, self._text(mean) if mean else "", *costs])
        has_mean = any(self.mean(index).value is not None for index in range(len(self.runs)))
        shown = [index for index in range(not several, len(header)) if has_mean or index != len(header) - 3]
        header, *rows = ([row[index] for index in shown] for row in (header, *rows))
        return Table(TITLES[self.metric], header, rows, self._notes(several), name_columns=1 + several)

    def _text(self, cell: Cell) -> str:
        if self.metric == "sdm":
            return f"{fixed(cell.value, 1)} / {fixed(cell.against_clean, 1)}" + " *" * cell.white_box
        return percent(cell.value, cell.interval) + " *" * cell.white_box

    def _notes(self, several: bool) -> list[str]:
        results = self.runs[0].results
        size = results["data"]["size"]
        facts = [f"{images(results['images'])} of {size if isinstance(size, int) else '×'.join(map(str, size))} px"]
        facts += [] if several else [f"surrogate {self.runs[0].surrogate}"]
        facts += [setting_text(*setting) for setting in shared_settings(self.runs).items()]
        notes = [", ".join(facts) + "."]
        if any(cell.white_box for row in self.cells for cell in row.values()):
            notes.append("* White-box, and left out of the mean.")
        if any(cell.interval for row in self.cells for cell in row.values()):
            notes.append("95% intervals are in brackets.")
        averaged = [name for name in self.common if name not in self.unrated]
        if averaged and averaged != self.columns:
            averaged = [name for name in averaged if not all(row[name].white_box for row in self.cells)]
            notes += [f"The mean is over {', '.join(averaged)}."] * bool(averaged)
        if results["data"]["labels"] != "given":
            notes.append(f"The labels are {results['data']['labels']} by the surrogate.")
        said = {run.path: caveats(run.results) for run in self.runs}
        for run in self.runs:
            for caveat in said[run.path]:
                general = all(caveat in each for each in said.values())
                notes.append(caveat if general else f"{run_label(run, self.runs)}: {caveat}")
        return list(dict.fromkeys(notes + [note for run in self.runs for note in run.results["notes"]]))

    def csv_rows(self) -> Iterator[Sequence[object]]:
        """One row per cell, with fractions at full precision."""
        yield _CSV_HEADER
        for surrogate, name, cells, mean, run in self._rows():
            results = (run or self.runs[0]).results
            costs = [results["passes_per_image"], results["quality"]["ssim"]] if run else [None, None]
            metric = self.metric if run else name.lower().replace(" ", "_")
            for title, cell in (cells | ({"Mean": mean} if mean else {})).items():
                figures = [cell.value, *(cell.interval or (None, None)), results["images"], *costs]
                against_clean = cell.against_clean if metric == "sdm" else None
                yield [surrogate, name, title, cell.white_box, metric, *figures, against_clean]


def _has_no_rate(run: Run, model: str, metric: Metric) -> bool:
    over_all_images = metric in ("accuracy", "error_rate", "added_error")
    start = "baseline_accuracy" if metric in ("delta_accuracy", "sdm") else "clean_accuracy"
    return not over_all_images and not run.models[model].get(start)


def _mean(values: list[float | None]) -> float | None:
    return fmean(value for value in values if value is not None) if values and None not in values else None
