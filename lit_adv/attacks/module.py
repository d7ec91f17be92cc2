"""The Lightning side of an attack: `test_step`, the white-box metrics, and guards against silent failures."""

import os
import signal
import threading
from typing import cast

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import Dataset, DistributedSampler
from torchmetrics import Metric

from lit_adv.attacks.outcome import Outcome
from lit_adv.attacks.task import Task, bind
from lit_adv.core.batch import Batch
from lit_adv.core.errors import InputError, RunError, memory_advice
from lit_adv.core.signals import exit_on_signal
from lit_adv.data.given import given_to, trainer_data
from lit_adv.data.items import parts_of
from lit_adv.data.module import ImageNetSubset
from lit_adv.engine.job import Watcher
from lit_adv.metrics import SDM, Accuracy, AttackSuccessRate, DeltaAccuracy, TargetedSuccessRate
from lit_adv.models.classifier import Classifier


class AttackModule(LightningModule):
    members: list[Classifier]
    targeted: bool
    #: The data and models that the attack was last bound to.
    task: Task | None = None

    def __init__(self) -> None:
        super().__init__()
        #: Called at every step, by callbacks that draw curves or progress.
        self.watchers: list[Watcher] = []
        self.white_box = nn.ModuleDict(
            {
                "clean_accuracy": Accuracy(),
                "accuracy": Accuracy(),
                "success_rate": AttackSuccessRate(),
                "delta_accuracy": DeltaAccuracy(),
                "sdm": SDM(),
                "targeted_success_rate": TargetedSuccessRate(),
            }
        )

    @property
    def default_batch_size(self) -> int:
        return 16

    def attack(self, batch: Batch, seed: int | None = None) -> Outcome:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        check_precision(self.trainer)
        # A plain DataLoader's batches are attacked as they come, in floats and unchecked.
        if stage == "test" and isinstance(given_to(self.trainer), ImageNetSubset | Dataset):
            data = trainer_data(self.trainer)
            targets = self.task.given.targets if self.task and self.task.data is data else []
            bind(self, data, targets, self.trainer.strategy.root_device)

    def on_test_start(self) -> None:
        self._seen = 0
        self._launcher_pid = os.getppid() if self.trainer.local_rank else None
        for metric in self.white_box.values():
            metric.reset()  # type: ignore[operator]
        if threading.current_thread() is threading.main_thread():
            # Lightning's own handler ends a test with status 0. It restores the earlier one afterwards.
            signal.signal(signal.SIGTERM, exit_on_signal)

    def on_before_batch_transfer(self, batch: object, dataloader_idx: int) -> Batch:
        """Accept tuples and dicts too, and drop the rows that a distributed sampler pads with."""
        if not isinstance(batch, Batch):
            images, labels, target_classes = (cast(Tensor, part) for part in parts_of(batch))
            batch = Batch.of(images, labels, target_classes if self.targeted else None, first=self._seen)
        sampler, first = getattr(self.trainer.test_dataloaders, "sampler", None), self._seen
        self._seen += len(batch)
        if isinstance(sampler, DistributedSampler):
            own = len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]
            batch.keep(range(min(len(batch), own - first)))
        return batch

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Outcome] | None:
        if self._launcher_pid not in (None, os.getppid()):
            raise RunError("The process that launched this rank has ended.")
        if batch.unreadable:
            raise InputError(next(iter(batch.unreadable.values())))
        if not len(batch):
            return None
        outcome = self.attack(batch)
        with memory_advice():
            outcome.measure_ssim()
            for member in self.members:
                self.count(outcome.predict(member), outcome.ssim, outcome.labels, outcome.target_classes)
        return {"outcome": outcome}

    def count(
        self, predicted: dict[str, Tensor], ssim: dict[str, Tensor], labels: Tensor, target_classes: Tensor | None
    ) -> None:
        """Add one member's predictions to the white-box metrics, which pool an ensemble's members."""
        metrics = cast(dict[str, Metric], self.white_box)
        clean, baseline, adversarial = predicted["clean"], predicted["baseline"], predicted["adversarial"]
        metrics["clean_accuracy"].update(clean, labels)
        metrics["accuracy"].update(adversarial, labels)
        metrics["success_rate"].update(clean, adversarial, labels)
        metrics["delta_accuracy"].update(baseline, adversarial, labels)
        metrics["sdm"].update(baseline, adversarial, labels, ssim["adversarial"], ssim["baseline"])
        if target_classes is not None:
            metrics["targeted_success_rate"].update(clean, adversarial, labels, target_classes)

    def on_test_epoch_end(self) -> None:
        # A rank without images still takes part in every sum.
        nothing = torch.empty(0, device=self.device)
        kinds = dict.fromkeys(("clean", "baseline", "adversarial"), nothing)
        self.count(kinds, kinds, nothing, nothing)
        for name, metric in self.white_box.items():
            if self.targeted or name != "targeted_success_rate":
                self.log(name, metric)  # type: ignore[arg-type]

    def teardown(self, stage: str) -> None:
        # No other hook runs for an empty dataset, which Lightning reports as a success.
        if stage == "test" and not any(self.trainer.num_test_batches):
            raise InputError("There are no images to attack.")


def check_precision(trainer: Trainer) -> None:
    if trainer.precision != "32-true":
        raise InputError(
            f"--trainer.precision {trainer.precision} would change the images and the scores. "
            "Leave it at 32, and use --model.precision for the gradient passes."
        )
