"""CSV that a spreadsheet opens safely, and `samples.csv`."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields

from lit_adv.runs.schema import Manifest, Quality, Record


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(_inert(cell) for cell in row)
        yield line.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell


def sample_rows(manifest: Manifest, records: Sequence[Record]) -> Iterator[list[object]]:
    columns = [(model, key) for model in manifest.models for key in records[0].predictions.get(model, ())]
    quality = [field.name for field in fields(Quality) if field.name != "lpips"]
    quality += ["lpips"] * any(record.quality.lpips is not None for record in records)
    yield ["id", "file", "label", "target", *quality, *(f"{model}/{key}" for model, key in columns)]
    for record in records:
        yield [
            record.id,
            manifest.inputs[record.id][0],
            record.label,
            record.target,
            *(getattr(record.quality, key) for key in quality),
            *(record.predictions.get(model, {}).get(key) for model, key in columns),
        ]
