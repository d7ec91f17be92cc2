"""`lit-adv sweep`: a grid of runs, then its report."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer

from lit_adv.attacks.base import Attack
from lit_adv.cli import grid
from lit_adv.cli.arguments import (
    PARSER_OPTIONS,
    add_evaluation,
    file_or_preset,
    plain_errors,
    presets,
    spelled_out,
    with_fractions,
)
from lit_adv.cli.trainer import TRAINER_DEFAULTS, attach
from lit_adv.core.errors import InputError, RunError, first_line
from lit_adv.data.module import ImageNetSubset
from lit_adv.evaluation.callback import Evaluation
from lit_adv.models.sharing import shared_models
from lit_adv.reporting.report import write_report


def _parser() -> ArgumentParser:
    shipped = ", ".join(name for name in presets() if name.startswith(("trap/", "latent/", "ours/", "leaderboard")))
    parser = ArgumentParser(
        prog="lit-adv sweep",
        usage="lit-adv sweep FILE_OR_PRESET [--out DIR] [options]",
        description=f"Run a grid of attacks, surrogates and settings. Options override the file. Presets: {shipped}.",
        **PARSER_OPTIONS,
    )
    parser.add_argument(
        "--out", type=str | None, help="Gets one run folder per cell, and report/. By default in runs/."
    )
    parser.add_argument(
        "--model", type=dict[str, Any], default={}, help="As --model.steps 20, for every attack that has it."
    )
    parser.add_class_arguments(ImageNetSubset, "data", instantiate=False)
    add_evaluation(parser)
    parser.add_class_arguments(Trainer, "trainer", fail_untyped=False)
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
    return parser


def sweep(arguments: Sequence[str]) -> None:
    parser = _parser()
    if not arguments or arguments[0].startswith("-"):
        if {"-h", "--help"} & set(arguments):
            parser.parse_args(["--help"])
        raise InputError("Name a sweep file or a preset first: lit-adv sweep FILE --out DIR. --help lists the presets.")
    path = file_or_preset(arguments[0])
    file = grid.read_sweep(path)
    with plain_errors():
        from_file = parser.parse_object({section: file[section] for section in ("data", "eval", "trainer")})
        config = parser.parse_args(spelled_out(arguments[1:]), from_file)
    out = Path(config.out or Path("runs", "-".join(Path(arguments[0]).with_suffix("").parts[-2:]).strip("/.-")))
    cells = grid.cells(file, with_fractions(config.model))
    with shared_models():
        runner = _Runner(parser, config, out)
        if runner.leads and file["description"]:
            print(file["description"], file=sys.stderr)
        jobs = [runner.prepare(cell) for cell in cells]
        failures = runner.run(jobs)
    if runner.leads:
        _close(out, cells, failures, file["metrics"])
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
        self.scoring: dict[str, Any] = dict(made["eval"])

    def _instances(self) -> Any:
        with plain_errors():
            return self.parser.instantiate_classes(self.config)

    def trainer(self) -> Trainer:
        trainer: Trainer = self._instances().trainer
        return trainer

    def prepare(self, cell: grid.Cell) -> tuple[grid.Cell, Attack, Evaluation] | None:
        """Make every check of a cell. A finished one gives None."""
        with _naming(cell), plain_errors():
            config = self.attacks.parse_object({"model": {"class_path": cell.class_path, "init_args": cell.settings}})
            attack = self.attacks.instantiate_classes(config).model
            # One size for all surrogates, or their rows would not share a table.
            self.data.size = self.data.size or attack.members[0].size
            evaluation = Evaluation(self.out / cell.name, **self.scoring)
            evaluation.label = cell.label
            evaluation.fail_together = True
            return None if evaluation.is_finished(attack, self.data, self.device) else (cell, attack, evaluation)

    def run(self, jobs: list[tuple[grid.Cell, Attack, Evaluation] | None]) -> dict[str, Exception]:
        pending, failures = [job for job in jobs if job], {}
        if self.leads and len(pending) < len(jobs):
            print(f"{len(jobs) - len(pending)} of {len(jobs)} cells are already finished.", file=sys.stderr)
        for number, (cell, attack, evaluation) in enumerate(pending, 1):
            trainer = self.trainer()
            attach(trainer, evaluation, f"[{number}/{len(pending)}] {cell.title}")
            try:
                trainer.test(attack, datamodule=self.data, verbose=False)
            # Whatever one cell's attack raises, the others still run.
            except Exception as error:
                failures[cell.name] = error.with_traceback(None)
        return failures


@contextmanager
def _naming(cell: grid.Cell) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{cell.title}: {error}") from error


def _close(out: Path, cells: list[grid.Cell], failures: dict[str, Exception], metrics: list[Any]) -> None:
    if finished := [out / cell.name for cell in cells if cell.name not in failures]:
        tables = write_report(finished, out / "report", metrics)
        tables[-1].notes.append(f"Saved in {out}")
        for table in tables:
            table.show()
    if failures:
        causes = "".join(f"\n  {name}: {first_line(error)}" for name, error in failures.items())
        kind = InputError if all(isinstance(error, InputError) for error in failures.values()) else RunError
        raise kind(f"{len(failures)} of {len(cells)} cells failed. The same command retries them.{causes}")
