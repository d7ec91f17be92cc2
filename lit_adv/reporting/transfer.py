"""The figures of the transfer table: a row per attack and surrogate, and a column per model or mean."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

from lit_adv.core.errors import InputError, some, suggest
from lit_adv.reporting.cells import Cell, Victim, cell, rates, victims
from lit_adv.reporting.layout import Layout
from lit_adv.reporting.metrics import DISTORTIONS, STYLES, Metric
from lit_adv.reporting.names import Names
from lit_adv.reporting.rows import Row, rows_of
from lit_adv.reporting.runs import Run

MEAN = "Mean"


@dataclass(frozen=True)
class Column:
    #: Its name in a CSV file, which no layout changes.
    key: str
    title: str
    group: str
    victims: tuple[Victim, ...]
    is_mean: bool = False


class TransferTable:
    def __init__(self, runs: Sequence[Run], metric: Metric = "success_rate", layout: Layout | None = None) -> None:
        self.runs, self.metric, self.layout = runs, metric, layout or Layout()
        self.style, self.names = STYLES[metric], Names(runs, self.layout.names)
        every = rows_of(runs)
        self._check_names(every)
        self.rows = self._chosen_rows(every)
        self._scored = [victims(row.first, metric) for row in self.rows]
        self.columns = list(self._columns())
        #: For each row, by the column's key.
        self.cells = [dict(self._cells(row, scored)) for row, scored in zip(self.rows, self._scored, strict=True)]

    def require_figures(self) -> None:
        lacking = self.metric in ("targeted_success_rate", "lpips", "fid")
        if not self.columns or (lacking and all(each.value is None for row in self.cells for each in row.values())):
            hint = " Run their commands again with --eval.perceptual true." * (self.metric in DISTORTIONS)
            hint += " FID also needs at least two images." * (self.metric == "fid")
            raise InputError(f"None of these runs has a {self.metric}.{hint}")

    def mean(self, index: int) -> Cell:
        return self.cells[index].get(MEAN, Cell(None))

    def _check_names(self, rows: list[Row]) -> None:
        known = {*self.names.short, *self.names.short.values()} | {name for r in rows for name in (r.label, r.attack)}
        for model in (model for run in self.runs for model in run.models.values()):
            known |= {*model["defences"], *model["destruction_rate"]}
        for name in self.layout.names.keys() - known:
            _refuse("model, attack or filter", name, known)

    def _chosen_rows(self, rows: list[Row]) -> list[Row]:
        if self.layout.rows:
            rows = list(dict.fromkeys(row for name in self.layout.rows for row in self.named(name, rows)))
        order = [each for name in self.layout.surrogates for each in self._surrogates(name)]
        order = order or [run.surrogate for run in self.runs]
        if not (rows := [row for row in rows if row.first.surrogate in order]):
            raise InputError("None of the layout's rows was run on any of its surrogates.")
        return sorted(rows, key=lambda row: order.index(row.first.surrogate))

    def named(self, name: str, rows: Sequence[Row]) -> list[Row]:
        """The rows with this label, or else all those of the attack."""
        found = [row for row in rows if name in (row.label, self.names.attack(row))]
        found = found or [row for row in rows if row.answers_to(name) or self.layout.names.get(row.attack) == name]
        return found or _refuse("row", name, [row.label for row in rows])

    def _surrogates(self, name: str) -> list[str]:
        def spellings(run: Run) -> tuple[str, ...]:
            short = " + ".join(self.names.short[each] for each in run.results["attack"]["surrogates"])
            return run.surrogate, short, self.names.surrogate(run)

        found = [run.surrogate for run in self.runs if name in spellings(run)]
        return found or _refuse("surrogate", name, [spellings(run)[1] for run in self.runs])

    def _columns(self) -> Iterator[Column]:
        if self.metric in DISTORTIONS:
            yield Column("", self.style.name, "", (Victim(),))
            return
        surrogates = {name for row in self.rows for name in row.first.results["attack"]["surrogates"]}
        every = list(dict.fromkeys(victim for scored in self._scored for victim in scored))
        every.sort(key=lambda victim: victim.model not in surrogates)
        groups = {
            group: list(dict.fromkeys(victim for name in names for victim in self._victims(name, every)))
            for group, names in self.layout.columns.items()
        } or {"": every}
        shown = dict.fromkeys(victim for members in groups.values() for victim in members)
        overall = self._averaged(victim for victim in shown if not (victim.defence or victim.corruption))
        for group, members in groups.items():
            yield from (Column(self._key(each), self.names.victim(each), group, (each,)) for each in members)
            averaged = self._averaged(members)
            if group and len(averaged) > 1 and averaged != overall:
                yield Column(f"{MEAN} of {group}", MEAN, group, averaged, True)
        if overall:
            yield Column(MEAN, MEAN, "All" * any(groups), overall, True)

    def _victims(self, name: str, every: list[Victim]) -> list[Victim]:
        def spellings(victim: Victim) -> set[str]:
            models = self.names.spellings(victim.model)
            if victim.defence:
                return {f"{model} {joint} {victim.defence}" for model in models for joint in ("+", "behind")}
            return models | {f"{model}, {victim.corruption}" for model in models if victim.corruption}

        found = [victim for victim in every if name in spellings(victim)]
        # A column that only another metric or another row has is no mistake.
        scored = {victim for run in self.runs for victim in victims(run, "accuracy") + victims(run, "destruction_rate")}
        known = {each for victim in scored for each in spellings(victim)}
        return found if name in known else _refuse("column", name, sorted(known))

    def _key(self, victim: Victim) -> str:
        if not victim.defence:
            key = f"{victim.model}, {victim.corruption}" if victim.corruption else victim.model
            return f"{key} (a model)" if key == MEAN else key
        # A model that was attacked through the same defence has this name already.
        key = f"{victim.model} behind {victim.defence}"
        return key + " (unknown to the attack)" * (key in self.names.short)

    def _averaged(self, members: Iterable[Victim]) -> tuple[Victim, ...]:
        """Means compare only over the same models: those that have a rate in every row."""
        common = [victim for victim in members if all(victim in scored for scored in self._scored)]
        runs = [run for row in self.rows for run in row.runs]
        return tuple(
            victim
            for victim in common
            if all(self._has_rate(run, victim) for run in runs) and not all(map(victim.is_white_box, runs))
        )

    def _has_rate(self, run: Run, victim: Victim) -> bool:
        start = "baseline_accuracy" if self.metric in ("delta_accuracy", "sdm") else "clean_accuracy"
        return self.metric in ("accuracy", "error_rate", "added_error") or bool(rates(run, victim).get(start))

    def _cells(self, row: Row, scored: list[Victim]) -> Iterator[tuple[str, Cell]]:
        for column in self.columns:
            if column.is_mean:
                yield column.key, cell(row, self.metric, [v for v in column.victims if not v.is_white_box(row.first)])
            elif column.victims[0] in scored:
                yield column.key, cell(row, self.metric, column.victims)


def _refuse(kind: str, name: str, known: Iterable[str]) -> NoReturn:
    known = list(dict.fromkeys(known))
    hint = suggest(name, known) or f" There are {some(known, 8)}."
    raise InputError(f"These runs have no {kind} named '{name}'.{hint}")
