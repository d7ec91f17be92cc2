"""Chooses the subcommand, and turns its errors into one message and an exit status."""

import gc
import logging
import os
import signal
import sys
import warnings
from argparse import ArgumentError
from collections.abc import Sequence
from importlib import import_module

from lit_adv.core.errors import InputError, RunError, suggest
from lit_adv.core.signals import exit_on_signal
from lit_adv.core.startup import collector_paused

#: Each is a function in the module of its name, which is imported only when it is called.
COMMANDS = ("test", "audit", "sweep", "report")
USAGE = """usage: lit-adv COMMAND ...

  test    attack a surrogate, score the targets and write a run folder
  audit   find out how robust one model is, and write a page about it
  sweep   run a grid of attacks, surrogates and settings, or a preset
  report  make tables and figures from finished runs

Add --help to a command for its options."""


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    _quieten()
    signal.signal(signal.SIGTERM, exit_on_signal)
    # As `python -m lit_adv` does, so that a class path can name a file in the working folder.
    sys.path.append(os.getcwd())
    try:
        if command not in COMMANDS:
            raise InputError(f"Unknown command '{command}'; choose {', '.join(COMMANDS)}.{suggest(command, COMMANDS)}")
        with collector_paused():
            run = getattr(import_module(f"lit_adv.cli.{command}"), command)
            if arguments is None:
                gc.freeze()  # the process is ours, so no collection need visit the libraries, not even at exit
        run(rest)
    except (InputError, ArgumentError, RunError) as error:
        if not getattr(error, "from_another_rank", False) or os.environ.get("LOCAL_RANK", "0") == "0":
            print(f"lit-adv: error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) else 2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    if (dist := sys.modules.get("torch.distributed")) and dist.is_available() and dist.is_initialized():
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
