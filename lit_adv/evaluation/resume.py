"""Keeps finished images from being attacked again, and scores them on whatever is new."""

import torch
from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.outcome import Outcome
from lit_adv.core.batch import Batch
from lit_adv.core.errors import RunError, memory_advice
from lit_adv.core.pixels import from_levels
from lit_adv.evaluation.scoring import COLUMNS, Scorer
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.schema import Record
from lit_adv.runs.writer import Writer, read_levels


class Resumer:
    def __init__(self, folder: RunFolder, scorer: Scorer, writer: Writer) -> None:
        self.folder = folder
        self.scorer = scorer
        self.writer = writer
        self._finished = folder.records()

    def take_finished(self, attack: Attack, batch: Batch) -> None:
        """Take the finished images out of the batch. They still count in the attack's white-box metrics."""
        if finished := [row for row, name in enumerate(batch.ids) if name in self._finished]:
            self._resume(attack, batch.rows(finished))
            batch.keep([row for row in range(len(batch)) if row not in finished])

    def _resume(self, attack: Attack, batch: Batch) -> None:
        records = [self._finished.pop(name) for name in batch.ids]
        labels = batch.labels.new_tensor([record.label for record in records])
        target_classes = labels.new_tensor([record.target for record in records]) if attack.targeted else None
        if any(map(self.scorer.lacks, records)):
            images = self._saved("images", records).to(batch.images)
            baseline = self._saved("baseline", records).to(batch.images) if "baseline" in records[0].files else None
            with memory_advice():
                outcome = Outcome(batch.ids, batch.images, baseline, images, labels, target_classes)
                files = self.scorer.fill(records, outcome)
            self.writer.save(records, files)
        similarity = {
            "baseline": batch.images.new_tensor([record.quality.baseline_ssim for record in records]),
            "adversarial": batch.images.new_tensor([record.quality.ssim for record in records]),
        }
        for name in list(self.scorer.models)[: len(attack.members)]:
            predicted = {key: labels.new_tensor([each.predictions[name][key] for each in records]) for key in COLUMNS}
            attack.count(predicted, similarity, labels, target_classes)

    def _saved(self, kind: str, records: list[Record]) -> Tensor:
        levels = []
        for record in records:
            if not (content := self.folder.read_png(kind, record)):
                raise RunError(f"{kind}/{record.id}.png changed during the run. The same command attacks it again.")
            levels.append(read_levels(content))
        return from_levels(torch.stack(levels))
