"""The transfer table and its differences, as text for readers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lit_adv.core.errors import some
from lit_adv.reporting.cells import Cell, cell, rates, victims
from lit_adv.reporting.differences import LEVEL, Comparison, Differences
from lit_adv.reporting.layout import Extra
from lit_adv.reporting.metrics import DISTORTIONS, STYLES, Style
from lit_adv.reporting.rows import Row
from lit_adv.reporting.run_table import caveats, images
from lit_adv.reporting.runs import setting_text, shared_settings
from lit_adv.reporting.table import Entry, Table, passes_text, percent
from lit_adv.reporting.transfer import Column, TransferTable


def clean_rows(table: TransferTable) -> dict[Row, tuple[str, dict[str, float]]]:
    """By the row that each stands above. Predicted labels differ by surrogate, and so does their clean row."""
    if table.metric in ("destruction_rate", *DISTORTIONS):
        return {}
    as_error = table.metric in ("error_rate", "added_error")
    keys = {column.victims[0]: column.key for column in table.columns if not column.is_mean}
    found: dict[str, tuple[Row, dict[str, float]]] = {}
    for row in table.rows:
        _, values = found.setdefault(row.first.results["data"]["labels_digest"], (row, {}))
        for victim in filter(keys.__contains__, victims(row.first, table.metric)):
            values[keys[victim]] = abs(as_error - rates(row.first, victim)["clean_accuracy"])
    return {row: ("Clean error" if as_error else "Clean accuracy", values) for row, values in found.values()}


def main_table(table: TransferTable, differences: Differences | None = None) -> Table:
    extras, clean = _extras(table), clean_rows(table)
    lines: list[list[str | Entry]] = []
    best = _best(table) if table.layout.bold else set()
    for row, cells in zip(table.rows, table.cells, strict=True):
        if row in clean:
            name, values = clean[row]
            figures = [percent(values[column.key]) if column.key in values else "" for column in table.columns]
            lines.append(["", name, *(Entry([each]) for each in (*figures, *[""] * len(extras)))])
        entries = []
        for column in table.columns:
            compared = differences.cells.get((row, column.key)) if differences else None
            entry = _entry(table, column, cells[column.key]) if column.key in cells else Entry([""])
            mark = entry.mark + (compared.mark if compared else "")
            entries.append(replace(entry, mark=mark, bold=(row, column.key) in best))
        lines.append([*_names(table, row), *entries, *(Entry([_extra(row, each)]) for each in extras)])
    notes = [*_reading_notes(table, bool(best)), *_mean_notes(table), *_seed_notes(table)]
    if differences:
        notes.append(
            f"↑ and ↓ mark a value above or below that of {_baseline(differences)} at p < {LEVEL}, "
            f"{_method(differences)}."
        )
    titles = [name.capitalize() if name == "passes" else STYLES[name].name for name in extras]
    notes += _backbone_notes(table, [table.metric, *extras])
    return _framed(table, table.layout.title or table.style.title, table.columns, titles, lines, notes)


def differences_table(differences: Differences) -> Table:
    table, baseline = differences.table, _baseline(differences)
    columns = [each for each in table.columns if any((row, each.key) in differences.cells for row in table.rows)]
    lines: list[list[str | Entry]] = [
        [*_names(table, row), *(_gap(table.style, differences.cells.get((row, each.key))) for each in columns)]
        for row in differences.baselines
    ]
    notes = [
        f"Each cell holds the difference, its uncorrected 95% interval and its p-value, {_method(differences)}.",
        f"↑ and ↓ mark p < {LEVEL}.",
        *_mean_notes(table),
    ]
    if unmatched := [" from ".join(reversed(_names(table, row))) for row in differences.unmatched]:
        notes.append(f"Not compared, because {baseline} has no run to match: {some(unmatched)}.")
    framed = _framed(table, f"{table.style.name}, minus that of {baseline}", columns, [], lines, notes)
    return replace(framed, remarks=[])


def _framed(
    table: TransferTable,
    title: str,
    columns: Sequence[Column],
    extras: list[str],
    lines: Sequence[Sequence[str | Entry]],
    notes: list[str],
) -> Table:
    results, runs = table.rows[0].first.results, [run for row in table.rows for run in row.runs]
    several, size = len({run.surrogate for run in runs}) > 1, results["data"]["size"]
    facts = [f"{images(results['images'])} of {size if isinstance(size, int) else '×'.join(map(str, size))} px"]
    facts += [] if several else [f"surrogate {table.names.surrogate(runs[0])}"]
    facts += [setting_text(*setting) for setting in shared_settings(table.runs).items()]
    header = ["Surrogate", "Attack", *(column.title for column in columns), *extras]
    groups = ["", "", *(column.group for column in columns), *[""] * len(extras)]
    shown = {victim.model for column in columns for victim in column.victims}
    shown |= {name for run in runs for name in run.results["attack"]["surrogates"]}
    renamed = [f"{table.names.model(n)} is {n}" for n in table.names.short if n in shown and table.names.model(n) != n]
    remarks = [f"{'; '.join(renamed)}."] * bool(renamed) + [note for run in runs for note in run.results["notes"]]
    return Table(
        title,
        header[not several :],
        [line[not several :] for line in lines],
        [", ".join(facts) + ".", *notes, *_caveats(table)],
        name_columns=1 + several,
        groups=groups[not several :] if any(groups) else [],
        remarks=list(dict.fromkeys(remarks)),
        fitted=True,
    )


def _names(table: TransferTable, row: Row) -> list[str]:
    return [table.names.surrogate(row.first), table.names.attack(row)]


def _extras(table: TransferTable) -> list[Extra]:
    chosen = table.layout.extras
    if chosen is None:
        usual = DISTORTIONS if table.metric in DISTORTIONS else ("ssim", "lpips", "fid")
        recorded = {name for row in table.rows for name in row.first.results["quality"]}
        chosen = ["passes", *(name for name in usual if name in recorded)]
    return [name for name in chosen if name != table.metric]


def _extra(row: Row, name: Extra) -> str:
    return passes_text(row.passes, row.work) if name == "passes" else STYLES[name].text(cell(row, name).value)


def _shows_interval(table: TransferTable, column: Column) -> bool:
    return column.is_mean if table.layout.intervals == "means" else bool(table.layout.intervals)


def _entry(table: TransferTable, column: Column, found: Cell) -> Entry:
    text = table.style.text
    parts = [f"{text(found.value)} / {text(found.against_clean)}" if table.metric == "sdm" else text(found.value)]
    parts += [] if found.deviation is None else [f"± {text(found.deviation)}"]
    if found.interval and _shows_interval(table, column):
        parts.append(f"({100 * found.interval[0]:.0f}–{100 * found.interval[1]:.0f})")
    return Entry(parts, "*" * found.white_box)


def _gap(style: Style, compared: Comparison | None) -> Entry:
    if not compared:
        return Entry([""])
    ends, p = compared.difference.interval, compared.corrected
    interval = [f"({style.text(ends[0])}, {style.text(ends[1])})"] if ends else []
    p_value = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
    return Entry([style.text(compared.difference.value, "+"), *interval, p_value], compared.mark, stacked=True)


def _best(table: TransferTable) -> set[tuple[Row, str]]:
    """In each column, among the rows of one surrogate. Cells that read alike are all best, unless all do."""
    rivals: dict[tuple[str, str], dict[Row, float]] = {}
    for row, cells in zip(table.rows, table.cells, strict=True):
        for key, each in cells.items():
            if each.value is not None and not each.white_box:
                shown = table.style.better * float(table.style.text(each.value))
                rivals.setdefault((row.first.surrogate, key), {})[row] = shown
    ranges = {place: (min(values.values()), max(values.values())) for place, values in rivals.items()}
    return {
        (row, place[1])
        for place, values in rivals.items()
        for row, value in values.items()
        if ranges[place][0] < value == ranges[place][1]
    }


def _baseline(differences: Differences) -> str:
    names = {differences.table.names.attack(row) for row in differences.baselines.values()}
    return min(names) if len(names) == 1 else f"{differences.against} at the same settings"


def _method(differences: Differences) -> str:
    corrected = f" with Holm's correction for {differences.count} comparisons" * (differences.count > 1)
    return f"by a paired t-test over images{corrected}"


def _reading_notes(table: TransferTable, has_bold: bool) -> Iterator[str]:
    cells = [(column, row[column.key]) for row in table.cells for column in table.columns if column.key in row]
    if any(each.white_box for _, each in cells):
        yield "* White-box, and left out of every mean."
    if any(each.interval and _shows_interval(table, column) for column, each in cells):
        yield "95% intervals are in brackets."
    if has_bold:
        several = len({row.first.surrogate for row in table.rows}) > 1
        yield f"The best attack{' from each surrogate' * several} is in bold."
    if any(victim.defence for column in table.columns for victim in column.victims):
        yield "A defence (+) was unknown to the attack, and may be far weaker against one that knows it."


def _mean_notes(table: TransferTable) -> Iterator[str]:
    for column in table.columns:
        if column.is_mean:
            name = f"The mean of {column.group}" if column.key != column.title else "The mean"
            name += " of all" * (column.key == column.title and bool(column.group))
            starred = any(victim.is_white_box(row.first) for victim in column.victims for row in table.rows)
            over = ", ".join(map(table.names.victim, column.victims))
            yield f"{name} is over {over}{', without those that are white-box in the row' * starred}."


def _seed_notes(table: TransferTable) -> Iterator[str]:
    if (most := max(len(row.runs) for row in table.rows)) == 1:
        return
    yield f"± is the standard deviation over {most} seeds."
    fewer = [row for row in table.rows if len(row.runs) < most]
    fixed = [row for row in fewer if len(row.runs) == 1 and row.first.results["drew"] is False]
    if fixed:
        names = ", ".join(dict.fromkeys(table.names.attack(row, row.attack) for row in fixed))
        yield f"An attack that draws nothing at random was run once: {names}."
    if others := [
        f"{' from '.join(reversed(_names(table, row)))} has {len(row.runs)}" for row in fewer if row not in fixed
    ]:
        yield f"Some rows have fewer seeds: {'; '.join(others)}."


def _backbone_notes(table: TransferTable, shown: Sequence[str]) -> list[str]:
    backbones = {pair for row in table.rows for pair in row.first.results.get("backbones", {}).items()}
    return [f"{name.upper()} is measured with {backbone}." for name, backbone in sorted(backbones) if name in shown]


def _caveats(table: TransferTable) -> list[str]:
    labels = table.rows[0].first.results["data"]["labels"]
    notes = [f"The labels are {labels} by the surrogate."] * (labels != "given")
    said = [(row, caveats(run.results)) for row in table.rows for run in row.runs]
    for row, own in said:
        for caveat in own:
            notes.append(caveat if all(caveat in each for _, each in said) else f"{table.names.attack(row)}: {caveat}")
    return list(dict.fromkeys(notes))
