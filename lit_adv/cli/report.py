"""`lit-adv report`: tables and figures from finished runs."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import get_args

from lit_adv.reporting.metrics import Metric
from lit_adv.reporting.report import write_report


def report(arguments: Sequence[str]) -> None:
    parser = ArgumentParser(
        "lit-adv report", description="Make tables and figures from finished runs.", exit_on_error=False
    )
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run folder, or a folder of them")
    parser.add_argument("--out", metavar="DIR", help="where to save Markdown, CSV, LaTeX and figures")
    parser.add_argument(
        "--metric",
        action="append",
        choices=get_args(Metric),
        metavar="NAME",
        help=f"what the cells hold; repeat it for more tables: {', '.join(get_args(Metric))}",
    )
    parser.add_argument("--against", metavar="LABEL", help="test every other row against this one, image by image")
    parser.add_argument("--layout", metavar="FILE.yaml", help="the table's names, order and column groups")
    options = parser.parse_intermixed_args(arguments)
    tables = write_report(options.folders, options.out, options.metric or (), options.against, options.layout)
    if options.out:
        tables[-1].remarks.append(f"Saved in {options.out}")
    for table in tables:
        table.show()
