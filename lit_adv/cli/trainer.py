"""The Trainer as the commands set it up."""

import torch
from lightning.pytorch import Callback, Trainer

from lit_adv.attacks.module import check_precision
from lit_adv.cli.launch import adopt_launch
from lit_adv.core.errors import InputError
from lit_adv.evaluation.callback import Evaluation
from lit_adv.models.backends.cuda import check_card
from lit_adv.reporting.board import Board
from lit_adv.reporting.progress import ImageProgress

#: The devices and nodes of the ranks that a launcher has started, if one has.
LAUNCH = adopt_launch()
TRAINER_DEFAULTS: dict[str, object] = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
TRAINER_DEFAULTS |= LAUNCH
if torch.backends.mps.is_available():
    # Lightning would choose Apple's GPU, which lacks operations that the attacks use.
    TRAINER_DEFAULTS["accelerator"] = "cpu"


def attach(trainer: Trainer, evaluation: Evaluation, title: str) -> None:
    """Give a Trainer the run's callbacks, with our progress bar in the place of Lightning's."""
    check_precision(trainer)
    check_card(trainer.strategy.root_device)
    if LAUNCH and (trainer.num_devices, trainer.num_nodes) != (LAUNCH["devices"], LAUNCH["num_nodes"]):
        raise InputError(
            f"The launcher started {LAUNCH['devices']} ranks on each of {LAUNCH['num_nodes']} nodes. "
            "Leave out --trainer.devices and --trainer.num_nodes, or make them match."
        )
    if getattr(trainer.strategy, "_start_method", "popen") != "popen":
        raise InputError("Spawned or forked ranks cannot return their results. Use --trainer.strategy ddp.")
    callbacks: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if bar := trainer.progress_bar_callback:
        callbacks[callbacks.index(bar)] = ImageProgress(title)
    callbacks += [evaluation, Board(evaluation)]
