"""`--against`: every row's paired differences from one baseline."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lit_adv.core.errors import InputError, some
from lit_adv.reporting.cells import Victim, estimate
from lit_adv.reporting.metrics import UNPAIRED
from lit_adv.reporting.rows import Row
from lit_adv.reporting.significance import Difference, holm, paired
from lit_adv.reporting.transfer import TransferTable

LEVEL = 0.05


class Comparison(NamedTuple):
    baseline: Row
    difference: Difference
    #: Holm's p, over all comparisons of the table.
    corrected: float

    @property
    def mark(self) -> str:
        return "" if self.corrected >= LEVEL else "↑" if self.difference.value > 0 else "↓"


class Differences:
    def __init__(self, table: TransferTable, against: str) -> None:
        self.table, self.against = table, against
        if table.metric in UNPAIRED:
            raise InputError(f"--against pairs the images' own values, and {table.metric} has none.")
        self._candidates = table.named(against, table.rows)
        self.baselines = {row: found for row in table.rows if (found := self._baseline(row))}
        if not self.baselines:
            raise InputError(f"No other row has the surrogate and settings to be compared with '{against}'.")
        for run in (run for pair in self.baselines.items() for row in pair for run in row.runs):
            if not run.records:
                raise InputError(f"--against needs a record of each image, and {run.path} has lost some.")
        # The mean of one model is that model's cell again, and no further comparison.
        places = {(row, key): (row, over) for row, key, over in self._comparable()}
        tests = {place: self._test(*place) for place in dict.fromkeys(places.values())}
        corrected = dict(zip(tests, holm([test.p for test in tests.values()]), strict=True))
        self.count = len(tests)
        self.cells = {
            at: Comparison(self.baselines[at[0]], tests[place], corrected[place]) for at, place in places.items()
        }

    @property
    def unmatched(self) -> list[Row]:
        return [row for row in self.table.rows if row not in self.baselines and row not in self._candidates]

    def _baseline(self, row: Row) -> Row | None:
        """From the same surrogate and, where the baseline was swept, at the row's own values of those settings."""
        if row in self._candidates:
            return None
        found = [each for each in self._candidates if each.first.surrogate == row.first.surrogate]
        own, theirs = row.first.settings, [each.first.settings for each in found]
        swept = [name for name in own if name != "seed" and len({str(each.get(name)) for each in theirs}) > 1]
        found = [each for each in found if all(each.first.settings.get(name) == own[name] for name in swept)]
        if len(found) > 1:
            labels = some([f"'{each.label}'" for each in found])
            raise InputError(f"For {row.label}, --against '{self.against}' could mean {labels}. Name one of them.")
        return found[0] if found else None

    def _comparable(self) -> Iterator[tuple[Row, str, tuple[Victim, ...]]]:
        cells = dict(zip(self.table.rows, self.table.cells, strict=True))
        for row, baseline in self.baselines.items():
            for key, cell in cells[row].items():
                if cell.victims and key in cells[baseline] and cell.victims == cells[baseline][key].victims:
                    yield row, key, cell.victims

    def _test(self, row: Row, over: Sequence[Victim]) -> Difference:
        return paired(*(estimate(each, self.table.metric, over) for each in (row, self.baselines[row])))
