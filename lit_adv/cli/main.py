"""Chooses the subcommand, and turns its errors into one message and an exit status."""

import gc
import logging
import os
import signal
import sys
import warnings
from argparse import ArgumentError
from collections.abc import Sequence

import torch.distributed as dist

from lit_adv.attacks.module import exit_on_signal
from lit_adv.cli.report import report
from lit_adv.cli.sweep import sweep
from lit_adv.cli.test import test
from lit_adv.errors import InputError, RunError, suggest
from lit_adv.models.heap import kept_heap

COMMANDS = {"test": test, "sweep": sweep, "report": report}
USAGE = """usage: lit-adv COMMAND ...

  test    attack a surrogate, score the targets and write a run folder
  sweep   run a grid of attacks, surrogates and settings, or a preset
  report  make tables and figures from finished runs

Add --help to a command for its options."""


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    if arguments is None:
        gc.freeze()  # the process is ours, so no collection need visit the libraries, not even at exit
    _quieten()
    signal.signal(signal.SIGTERM, exit_on_signal)
    # As `python -m lit_adv` does, so that a class path can name a file in the working folder.
    sys.path.append(os.getcwd())
    try:
        if command not in COMMANDS:
            raise InputError(f"Unknown command '{command}'; choose test, sweep or report.{suggest(command, COMMANDS)}")
        with kept_heap():
            COMMANDS[command](rest)
    except (InputError, ArgumentError, RunError) as error:
        if not getattr(error, "from_another_rank", False) or os.environ.get("LOCAL_RANK", "0") == "0":
            print(f"lit-adv: error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) else 2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    if dist.is_available() and dist.is_initialized():
        # Lightning leaves Gloo's threads running, and they can abort the interpreter as it shuts down.
        dist.destroy_process_group()


def _quieten() -> None:
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for library in ("lightning", "lightning.pytorch", "lightning.fabric", "timm"):
        logging.getLogger(library).setLevel(logging.ERROR)
    for variable in ("TRANSFORMERS_VERBOSITY", "DIFFUSERS_VERBOSITY"):
        os.environ.setdefault(variable, "critical")
    for library in ("huggingface_hub", "transformers", "diffusers"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
