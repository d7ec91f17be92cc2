"""`lit-adv sweep`: a grid of runs, then its report."""

import gc
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer

from lit_adv.attacks.base import Attack
from lit_adv.attacks.task import bind
from lit_adv.cli import grid
from lit_adv.cli.arguments import (
    PARSER_OPTIONS,
    add_evaluation,
    file_or_preset,
    plain_errors,
    spelled_out,
    with_fractions,
)
from lit_adv.cli.trainer import TRAINER_DEFAULTS, attach
from lit_adv.cli.usage import show_help
from lit_adv.core.errors import InputError, RunError, first_line, memory_advice
from lit_adv.data.module import ImageNetSubset
from lit_adv.evaluation.callback import Evaluation
from lit_adv.models.sharing import shared_models
from lit_adv.reporting.metrics import Metric
from lit_adv.reporting.report import write_report
from lit_adv.runs.results import Results

_USAGE = """usage: lit-adv sweep FILE_OR_PRESET [--out DIR] [options]

Run a grid of attacks, surrogates and settings. Options override the file, and --model.SETTING goes to every attack
that has the setting. The presets are:
{presets}"""


class _Job(NamedTuple):
    cell: grid.Cell
    attack: Attack
    evaluation: Evaluation
    #: What the cells that differ only in the seed have in common.
    family: tuple[str, str | None]


class _Failure(NamedTuple):
    """Without the exception, whose frames and causes would keep the cell's tensors."""

    message: str
    is_input_error: bool


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="lit-adv sweep", **PARSER_OPTIONS)
    parser.add_argument(
        "--out", type=str | None, help="Gets one run folder per cell, and report/. By default in runs/."
    )
    parser.add_argument("--model", type=dict, default={}, help="As --model.steps 20, for every attack that has it.")
    parser.add_class_arguments(ImageNetSubset, "data", instantiate=False)
    add_evaluation(parser)
    parser.add_class_arguments(Trainer, "trainer", fail_untyped=False)
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    return parser


def sweep(arguments: Sequence[str]) -> None:
    parser = _parser()
    if {"-h", "--help"} & set(arguments):
        show_help(parser, _USAGE)
    if not arguments or arguments[0].startswith("-"):
        raise InputError("Name a sweep file or a preset first: lit-adv sweep FILE --out DIR. --help lists the presets.")
    path = file_or_preset(arguments[0])
    file = grid.read_sweep(path)
    with plain_errors():
        from_file = parser.parse_object({"data": file["data"], "eval": file["eval"], "trainer": file["trainer"]})
        config = parser.parse_args(spelled_out(arguments[1:]), from_file)
    out = Path(config.out or Path("runs", "-".join(Path(arguments[0]).with_suffix("").parts[-2:]).strip("/.-")))
    cells = grid.cells(file, cast(grid.Settings, with_fractions(config.model)))
    with shared_models():
        runner = _Runner(parser, config, out)
        if runner.leads and file["description"]:
            print(file["description"], file=sys.stderr)
        for cell in cells:
            runner.prepare(cell)
        failures = runner.run()
    if runner.leads:
        _close(out, runner.folders, failures, file["metrics"])
    elif failures:
        sys.exit(1 if runner.trainer().local_rank == 0 else 0)


class _Runner:
    def __init__(self, parser: ArgumentParser, config: Namespace, out: Path) -> None:
        self.parser, self.config, self.out = parser, config, out
        self.attacks = ArgumentParser(**PARSER_OPTIONS)
        self.attacks.add_subclass_arguments(Attack, "model")
        self.data = ImageNetSubset(**config.data)
        made = self._instances()
        self.leads, self.device = made.trainer.is_global_zero, made.trainer.strategy.root_device
        self.scoring = made["eval"]
        #: By cell, its run folder.
        self.folders: dict[str, Path] = {}
        self._pending: list[_Job] = []
        self._printed: set[str] = set()
        #: The families whose images no seed changes.
        self._unseeded: set[tuple[str, str | None]] = set()

    def _instances(self) -> Namespace:
        with plain_errors():
            return self.parser.instantiate_classes(self.config)

    def trainer(self) -> Trainer:
        trainer: Trainer = self._instances().trainer
        return trainer

    def prepare(self, cell: grid.Cell) -> None:
        """Make every check of a cell, and queue it unless it is finished."""
        with _naming(cell), plain_errors():
            config = self.attacks.parse_object({"model": {"class_path": cell.class_path, "init_args": cell.settings}})
            attack = self.attacks.instantiate_classes(config).model
            evaluation = Evaluation(self.out / cell.name, **self.scoring)
            evaluation.label, evaluation.printed = cell.label, self._printed
            evaluation.fail_together, evaluation.makes_way = True, not self.config.out
            if not self.data.size:
                # One size for all surrogates, or their rows would not share a table.
                self.data.size = cast(int, bind(attack, self.data, evaluation.targets, self.device).framing["size"])
            planned = evaluation.planned(attack, self.data, self.device)
            # The code's digest covers what a user's attack has made of its seed by now.
            job = _Job(cell, attack, evaluation, (cell.without_seed, planned.manifest.attack.code))
            if planned.is_finished():
                self._learn(job, evaluation.folder.results())
            else:
                self._pending.append(job)
            self.folders[cell.name] = evaluation.folder.path

    def run(self) -> dict[str, _Failure]:
        total, failures = len(self._pending), {}
        if self.leads and total < len(self.folders):
            print(f"{len(self.folders) - total} of {len(self.folders)} cells are already finished.", file=sys.stderr)
        seeds = Counter(job.family for job in self._pending)
        for number in range(1, total + 1):
            name, family, progress = self._pending[0].cell.name, self._pending[0].family, f"[{number}/{total}]"
            self._pending[0].evaluation.tries_another_seed = seeds[family] > 1
            if family in self._unseeded:
                self._skip(self._pending.pop(0).cell, progress)
            elif failure := self._run(self._pending.pop(0), progress):
                failures[name] = failure
                gc.collect()  # an attack and its Trainer refer to each other
        return failures

    def _learn(self, job: _Job, results: Results | None) -> None:
        if results and results["drew"] is False:
            self._unseeded.add(job.family)

    def _skip(self, cell: grid.Cell, progress: str) -> None:
        del self.folders[cell.name]
        if self.leads:
            print(f"{progress} {cell.title}: skipped, because it draws nothing at random.", file=sys.stderr)

    def _run(self, job: _Job, progress: str) -> _Failure | None:
        trainer = self.trainer()
        attach(trainer, job.evaluation, f"{progress} {job.cell.title}")
        try:
            with memory_advice():
                trainer.test(job.attack, datamodule=self.data, verbose=False)
        # Whatever one cell's attack raises, the others still run.
        except Exception as error:
            return _Failure(first_line(error), isinstance(error, InputError))
        finally:
            self.data.trainer = None
        self._learn(job, job.evaluation.results)
        return None


@contextmanager
def _naming(cell: grid.Cell) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{cell.title}: {error}") from error


def _close(out: Path, cells: dict[str, Path], failures: dict[str, _Failure], metrics: list[Metric]) -> None:
    if finished := [folder for name, folder in cells.items() if name not in failures]:
        tables = write_report(finished, out / "report", metrics)
        tables[-1].remarks.append(f"Saved in {out}")
        for table in tables:
            table.show()
    if failures:
        causes = "".join(f"\n  {name}: {failure.message}" for name, failure in failures.items())
        kind = InputError if all(failure.is_input_error for failure in failures.values()) else RunError
        raise kind(f"{len(failures)} of {len(cells)} cells failed. The same command retries them.{causes}")
