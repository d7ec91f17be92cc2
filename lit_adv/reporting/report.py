"""Writes the tables and figures of finished runs into a folder."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lit_adv.core.errors import InputError, some
from lit_adv.reporting.differences import Differences
from lit_adv.reporting.examples import examples
from lit_adv.reporting.figures import plots
from lit_adv.reporting.layout import Layout, read_layout
from lit_adv.reporting.metrics import UNPAIRED, Metric
from lit_adv.reporting.report_folder import replace_report
from lit_adv.reporting.run_table import images
from lit_adv.reporting.runs import load_runs
from lit_adv.reporting.table import Table
from lit_adv.reporting.transfer import TransferTable
from lit_adv.reporting.transfer_csv import difference_lines, table_lines
from lit_adv.reporting.transfer_text import differences_table, main_table
from lit_adv.runs.spreadsheet import csv_lines


class _Saved(NamedTuple):
    stem: str
    table: Table
    lines: Iterator[Sequence[object]]


def write_report(
    folders: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str] | None = None,
    metrics: Sequence[Metric] = (),
    against: str | None = None,
    layout: Layout | str | os.PathLike[str] | None = None,
) -> list[Table]:
    """A table per metric, and with `against` one of its differences. `out` gets them, and the figures."""
    layout = layout if isinstance(layout, Layout) else read_layout(layout) if layout else Layout()
    runs, unfinished = load_runs(folders)
    all_targeted = all(run.settings["targeted"] for run in runs)
    metrics = list(dict.fromkeys(metrics)) or ["targeted_success_rate" if all_targeted else "success_rate"]
    # The layout's title is the first table's.
    layouts = [layout, *[layout.model_copy(update={"title": None})] * len(metrics)]
    transfers = [TransferTable(runs, *each) for each in zip(metrics, layouts, strict=False)]
    saved = list(_tables(transfers, against))
    for each in saved if unfinished else ():
        each.table.notes.append(f"Left out as unfinished: {some([path.name for path in unfinished])}.")
    if out is not None:
        try:
            replace_report(Path(out).expanduser(), dict(_files(transfers, saved)))
        except OSError as error:
            raise InputError(f"Cannot write the report to {out}: {error.strerror}.") from error
    return [each.table for each in saved]


def _tables(transfers: list[TransferTable], against: str | None) -> Iterator[_Saved]:
    # If no table can be paired, trying the first one gives the reason.
    paired = [transfer for transfer in transfers if transfer.metric not in UNPAIRED] or transfers
    for index, transfer in enumerate(transfers):
        transfer.require_figures()
        suffix = f"-{transfer.metric}" if index else ""
        differences = Differences(transfer, against) if against is not None and transfer in paired else None
        yield _Saved(f"table{suffix}", main_table(transfer, differences), table_lines(transfer))
        if differences:
            yield _Saved(f"differences{suffix}", differences_table(differences), difference_lines(differences))


def _files(transfers: list[TransferTable], saved: list[_Saved]) -> Iterator[tuple[str, bytes]]:
    for stem, table, lines in saved:
        for suffix, text in (("md", table.markdown()), ("tex", table.latex(stem)), ("csv", "".join(csv_lines(lines)))):
            yield f"{stem}.{suffix}", text.encode()
    first = transfers[0]
    surrogates = {first.names.surrogate(run) for run in first.runs}
    caption = images(first.runs[0].results["images"]) + f", surrogate {min(surrogates)}" * (len(surrogates) == 1)
    for name, plot in plots(first.runs, [transfer.metric for transfer in transfers], first.layout):
        bars = any(any(series.intervals) for panel in plot.panels for series in panel.series)
        for suffix, content in plot.files(caption + ". Bars are 95% intervals." * bars):
            yield f"{name}.{suffix}", content
    if picture := examples(first):
        picture.save(file := io.BytesIO(), "PNG")
        yield "examples.png", file.getvalue()
