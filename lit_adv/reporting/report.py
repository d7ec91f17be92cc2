"""Writes the tables and figures of finished runs into a folder."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from lit_adv.core.errors import InputError, some
from lit_adv.reporting.figures import examples, plots
from lit_adv.reporting.report_folder import replace_report
from lit_adv.reporting.run_table import images
from lit_adv.reporting.runs import Run, load_runs
from lit_adv.reporting.table import Table
from lit_adv.reporting.transfer import Metric, TransferTable
from lit_adv.runs.spreadsheet import csv_lines


def write_report(
    folders: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None, metrics: Sequence[Metric] = ()
) -> list[Table]:
    """One table per metric. With `out` they are saved there, with every figure that the runs have data for."""
    runs, unfinished = load_runs(folders)
    all_targeted = all(run.settings["targeted"] for run in runs)
    transfers = [
        TransferTable(runs, m) for m in metrics or ["targeted_success_rate" if all_targeted else "success_rate"]
    ]
    tables = [transfer.table() for transfer in transfers]
    for table in tables if unfinished else ():
        table.notes.append(f"Left out as unfinished: {some([path.name for path in unfinished])}.")
    if out is not None:
        try:
            replace_report(Path(out).expanduser(), dict(_files(runs, transfers, tables)))
        except OSError as error:
            raise InputError(f"Cannot write the report to {out}: {error.strerror}.") from error
    return tables


def _files(runs: list[Run], transfers: list[TransferTable], tables: list[Table]) -> Iterator[tuple[str, bytes]]:
    for index, (transfer, table) in enumerate(zip(transfers, tables, strict=True)):
        stem = f"table-{transfer.metric}" if index else "table"
        for suffix, text in (
            ("md", table.markdown()),
            ("tex", table.latex()),
            ("csv", "".join(csv_lines(transfer.csv_rows()))),
        ):
            yield f"{stem}.{suffix}", text.encode()
    surrogates = {run.surrogate for run in runs}
    caption = images(runs[0].results["images"]) + (f", surrogate {min(surrogates)}" if len(surrogates) == 1 else "")
    for name, plot in plots(runs):
        bars = any(series.intervals for panel in plot.panels for series in panel.series)
        for suffix, content in plot.files(caption + ". Bars are 95% intervals." * bars):
            yield f"{name}.{suffix}", content
    if picture := examples(runs):
        picture.save(file := io.BytesIO(), "PNG")
        yield "examples.png", file.getvalue()
