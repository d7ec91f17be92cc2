"""A table's rows: the runs that differ in nothing but the seed."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lit_adv.reporting.run_table import attack_name
from lit_adv.reporting.runs import Run, run_label, version


@dataclass(eq=False)
class Row:
    runs: list[Run]
    label: str = ""

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def attack(self) -> str:
        return attack_name(self.first.results)

    @property
    def seeds(self) -> list[str]:
        return [str(run.settings.get("seed")) for run in self.runs]

    @property
    def passes(self) -> float:
        return fmean(run.results["passes_per_image"] for run in self.runs)

    @property
    def work(self) -> float:
        return fmean(run.results["work_per_image"] for run in self.runs)

    def answers_to(self, name: str) -> bool:
        return name in (self.label, self.attack, self.first.results["attack"]["name"])


def rows_of(runs: Sequence[Run]) -> list[Row]:
    """Those of one surrogate stand together."""
    surrogates = list(dict.fromkeys(run.surrogate for run in runs))
    groups: dict[tuple[str, int], list[Run]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for run in sorted(runs, key=lambda run: surrogates.index(run.surrogate)):
        # A copy of a run is no further seed.
        seen[repeat := (_without_seed(run), str(run.settings.get("seed")))] += 1
        groups[repeat[0], seen[repeat]].append(run)
    rows = [Row(group, run_label(group[0], runs, ["seed"])) for group in groups.values()]
    namesakes = Counter((row.first.surrogate, row.label) for row in rows)
    for row in rows:
        if namesakes[row.first.surrogate, row.label] > 1:
            row.label += f", seed {'+'.join(row.seeds)}"
    return rows


def _without_seed(run: Run) -> str:
    # A setting that a later release added is absent from an earlier run, and None by default.
    settings = {name: value for name, value in run.settings.items() if name != "seed" and value is not None}
    scored = {name: [sorted(each["defences"]), sorted(each["destruction_rate"])] for name, each in run.models.items()}
    attack = [run.results["attack"]["class_path"], attack_name(run.results), version(run)]
    return json.dumps([run.surrogate, attack, settings, scored], sort_keys=True)
