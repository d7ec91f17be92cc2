"""`--help` for the commands whose parser would list every setting of every attack and of the Trainer."""

import inspect
import sys
import textwrap
from argparse import Action
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import NoReturn

from jsonargparse import ArgumentParser

from lit_adv.attacks.pixel import PixelAttack
from lit_adv.cli.arguments import ATTACKS, presets

_WIDTH, _COLUMN = 120, 25
_FIRST = ("surrogate", "eps", "out", "root", "labels", "limit", "targets")
_SWEEPS = ("trap/", "latent/", "ours/", "leaderboard")
_TRAINER = {
    "--trainer.accelerator": "cpu or gpu. By default a GPU is used where there is one.",
    "--trainer.devices": "How many devices share the images. By default all GPUs do.",
    "--trainer.num_nodes": "How many machines do. Any other argument of Lightning's Trainer works too.",
}


def show_help(parser: ArgumentParser, usage: str) -> NoReturn:
    """`usage` may name {attacks} and {presets}."""
    sweeps = [name for name in presets() if name.startswith(_SWEEPS)]
    print(usage.format(attacks=_listed(ATTACKS), presets=_listed(sweeps)))
    sections = {
        "The attack": dict(_attack_options()),
        "The images": _options(parser._actions, "data."),
        "The scoring": _options(parser._actions, "eval.") | _options(parser._actions, "out"),
        "The devices": _TRAINER,
    }
    for title, options in sections.items():
        print(f"\n{title}:")
        for option in sorted(options, key=lambda option: option.lstrip("-").rpartition(".")[2] not in _FIRST):
            print(_entry(option, options[option]))
    sys.exit(0)


def _attack_options() -> Iterator[tuple[str, str]]:
    for field in fields(PixelAttack):  # type: ignore[arg-type]
        short = " --defence is short for it." * (field.name == "defence")
        yield f"--model.{field.name}", PixelAttack._fields[field.name][1].help + short
    yield "--model.steps", "The number of steps, for the attacks that take steps."


def _options(actions: Iterable[Action], prefix: str) -> dict[str, str]:
    chosen = [each for each in actions if each.dest.startswith(prefix) and not each.dest.endswith(".help")]
    return {
        f"--{each.dest}": inspect.cleandoc(each.help or "").replace("%%", "%") + _default(each.default)
        for each in chosen
    }


def _default(value: object) -> str:
    return f" (default: {str(value).lower()})" if isinstance(value, str | int | float) else ""


def _entry(option: str, text: str) -> str:
    start = f"  {option} ".ljust(_COLUMN)
    return textwrap.fill(text, _WIDTH, initial_indent=start, subsequent_indent=" " * _COLUMN, break_on_hyphens=False)


def _listed(names: Iterable[str]) -> str:
    return _entry("", ", ".join(names))
