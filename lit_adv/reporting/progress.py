"""A progress bar that counts images and moves with every step."""

import sys
from collections.abc import Sized
from typing import cast

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch.utils.data import DataLoader
from tqdm import tqdm

from lit_adv.attacks.base import Attack
from lit_adv.engine.job import Step


class ImageProgress(ProgressBar):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self._bar = tqdm(disable=True)
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        attack, loader = cast(Attack, module), cast(DataLoader[object], trainer.test_dataloaders)
        self._per_batch = (loader.batch_size or 1) * trainer.world_size
        self._per_image_step = trainer.world_size / attack.planned_steps
        self._bar = tqdm(
            total=len(cast(Sized, loader.dataset)),
            desc=self.title,
            bar_format="{l_bar}{bar:30}| {n:.0f}/{total} images [{elapsed}<{remaining}]",
            disable=not self._enabled,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            miniters=0,
        )
        attack.watchers.append(self._step)

    def _step(self, step: Step) -> None:
        self._move_to(self._bar.n + len(step.job.ids) * self._per_image_step)

    def _move_to(self, images: float) -> None:
        self._bar.update(min(images, self._bar.total) - self._bar.n)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: object,
        batch: object,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._move_to((batch_idx + 1) * self._per_batch)

    def on_test_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        cast(Attack, module).watchers.remove(self._step)
        self._bar.close()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self._bar.close()
