"""The Trainer as the commands set it up."""

from typing import Any

import torch
from lightning.pytorch import Trainer

from lit_adv.attacks.module import check_precision
from lit_adv.core.errors import InputError
from lit_adv.evaluation.callback import Evaluation
from lit_adv.reporting.board import Board
from lit_adv.reporting.progress import ImageProgress

TRAINER_DEFAULTS: dict[str, Any] = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
if torch.backends.mps.is_available():
    # Lightning would choose Apple's GPU, which lacks operations that the attacks use.
    TRAINER_DEFAULTS["accelerator"] = "cpu"


def attach(trainer: Trainer, evaluation: Evaluation, title: str) -> None:
    """Give a Trainer the run's callbacks, with our progress bar in the place of Lightning's."""
    check_precision(trainer)
    if getattr(trainer.strategy, "_start_method", "popen") != "popen":
        raise InputError("Spawned or forked ranks cannot return their results. Use --trainer.strategy ddp.")
    callbacks: list[Any] = trainer.callbacks  # type: ignore[attr-defined]
    if bar := trainer.progress_bar_callback:
        callbacks[callbacks.index(bar)] = ImageProgress(title)
    callbacks += [evaluation, Board(evaluation)]
