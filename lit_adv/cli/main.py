"""Chooses the subcommand, and turns its errors into one message and an exit status."""

import gc
import logging
import os
import signal
import sys
import warnings
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from lit_adv.core.errors import InputError, RunError, is_out_of_memory, suggest
from lit_adv.core.signals import exit_on_signal
from lit_adv.core.startup import collector_paused

#: Each is a function in the module of its name, which is imported only when it is called.
COMMANDS = ("test", "audit", "sweep", "report")
#: The status of an audit that is complete and has missed --min_accuracy.
_BELOW_GATE = 3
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
    # As `python -m lit_adv` does, so that a class path can name a file in the working folder.
    sys.path.append(os.getcwd())
    signal.signal(signal.SIGTERM, exit_on_signal)
    with _one_message():
        if command not in COMMANDS:
            raise InputError(f"Unknown command '{command}'; choose {', '.join(COMMANDS)}.{suggest(command, COMMANDS)}")
        _quieten()
        with collector_paused():
            run = getattr(import_module(f"lit_adv.cli.{command}"), command)
            if arguments is None:
                gc.freeze()  # the process is ours, so no collection need visit the libraries, not even at exit
        _quieten()  # again, because Lightning sets its loggers' levels as it is imported
        try:
            run(rest)
        except SystemExit as stop:
            if stop.code == _BELOW_GATE:
                _leave_ranks()
            raise
    _leave_ranks()


def _leave_ranks() -> None:
    """Lightning leaves Gloo's threads running, and they can abort the interpreter as it shuts down."""
    if (dist := sys.modules.get("torch.distributed")) and dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _one_message() -> Iterator[None]:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (InputError, ArgumentError, RunError) as error:
        _stop(1 if isinstance(error, RunError) else 2, f"error: {error}", getattr(error, "from_another_rank", False))
    except (KeyboardInterrupt, SystemExit) as error:
        # Lightning answers Ctrl-C with status 1, and ignores any later one.
        if not isinstance(error, KeyboardInterrupt) and not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        _stop(128 + signal.SIGINT, "interrupted. The same command resumes the run.", on_every_rank=True)
    except (RuntimeError, MemoryError) as error:
        # The system kills a decoding process that takes too much.
        if not (is_out_of_memory(error) or "DataLoader worker" in str(error)):
            raise
        cause = "Ran out of memory" if is_out_of_memory(error) else "A decoding process ended, probably out of memory"
        _stop(1, f"error: {cause}. Lower --data.batch_size or --data.num_workers; finished images are kept.", False)


def _stop(status: int, message: str, on_every_rank: bool) -> NoReturn:
    if not on_every_rank or os.environ.get("LOCAL_RANK", "0") == "0":
        print(f"lit-adv: {message}", file=sys.stderr)
    sys.exit(status)


def _quieten() -> None:
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for library in ("lightning", "lightning.pytorch", "lightning.fabric", "timm"):
        logging.getLogger(library).setLevel(logging.ERROR)
    for variable in ("TRANSFORMERS_VERBOSITY", "DIFFUSERS_VERBOSITY"):
        os.environ.setdefault(variable, "critical")
    for library in ("huggingface_hub", "transformers", "diffusers"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
