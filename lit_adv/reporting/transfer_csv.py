"""The transfer table and its differences for scripts: one line per cell, with whole names and full precision."""

from collections.abc import Iterator, Sequence

from lit_adv.reporting.cells import cell
from lit_adv.reporting.differences import Differences
from lit_adv.reporting.transfer import TransferTable
from lit_adv.reporting.transfer_text import clean_rows

_HEADER = (
    *("surrogate", "attack", "model", "white_box", "metric", "value", "low", "high"),
    *("images", "passes", "ssim", "sdm_against_clean", "seeds", "sd", "psnr", "l2", "lpips", "fid"),
)


def table_lines(table: TransferTable) -> Iterator[Sequence[object]]:
    yield _HEADER
    clean = clean_rows(table)
    for row, cells in zip(table.rows, table.cells, strict=True):
        count = row.first.results["images"]
        name, values = clean.get(row, ("", {}))
        for key, value in values.items():
            line = ["", name, key, False, name.lower().replace(" ", "_"), value, None, None, count]
            yield line + [None] * (len(_HEADER) - len(line))
        ssim, *distortions = (cell(row, each).value for each in ("ssim", "psnr", "l2", "lpips", "fid"))  # type: ignore[arg-type]
        for key, each in cells.items():
            figures = [each.value, *(each.interval or (None, None)), count, row.passes, ssim, each.against_clean]
            seeds = [len(row.runs), each.deviation]
            yield [row.first.surrogate, row.label, key, each.white_box, table.metric, *figures, *seeds, *distortions]


def difference_lines(differences: Differences) -> Iterator[Sequence[object]]:
    yield "surrogate", "attack", "against", "model", "metric", "difference", "low", "high", "p", "p_holm", "images"
    for (row, key), (baseline, found, corrected) in differences.cells.items():
        figures = [found.value, *(found.interval or (None, None)), found.p, corrected, found.images]
        yield [row.first.surrogate, row.label, baseline.label, key, differences.table.metric, *figures]
