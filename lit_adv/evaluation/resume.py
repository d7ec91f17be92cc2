"""Keeps finished images from being attacked again, and scores them on whatever is new."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.outcome import Outcome
from lit_adv.core.batch import Batch
from lit_adv.core.errors import memory_advice
from lit_adv.core.pixels import from_levels
from lit_adv.data.images import decode
from lit_adv.evaluation.scoring import Scorer
from lit_adv.runs.folder import Record, RunFolder
from lit_adv.runs.writer import Writer


class Resumer:
    def __init__(self, folder: RunFolder, scorer: Scorer, writer: Writer) -> None:
        self.folder = folder
        self.scorer = scorer
        self.writer = writer
        self._finished = folder.records()

    def take_finished(self, attack: Attack, batch: Batch) -> None:
        """Take the finished images out of the batch. They still count in the attack's white-box metrics."""
        saved = {row: files for row, name in enumerate(batch.ids) if (files := self._saved_files(name))}
        if saved:
            self._resume(attack, batch.rows(list(saved)), list(saved.values()))
            batch.keep([row for row in range(len(batch)) if row not in saved])

    def _saved_files(self, name: str) -> dict[str, Any] | None:
        record = self._finished.get(name, {})
        files = {kind: self.folder.read_png(kind, record) for kind in record.get("files", ()) if kind != "clean"}
        return files if all(files.values()) else None

    def _resume(self, attack: Attack, batch: Batch, files: list[dict[str, bytes]]) -> None:
        records = [self._finished.pop(name) for name in batch.ids]

        def column(read: Callable[[Record], Any]) -> Tensor:
            return torch.tensor([read(record) for record in records], device=batch.images.device)

        labels = column(lambda record: record["label"])
        target_classes = column(lambda record: record["target"]) if attack.targeted else None
        if any(map(self.scorer.lacks, records)):
            images = {
                kind: from_levels(torch.stack([decode(each[kind], kind) for each in files])).to(batch.images)
                for kind in files[0]
            }
            outcome = Outcome(batch.ids, batch.images, images.get("baseline"), images["images"], labels, target_classes)
            with memory_advice():
                self.scorer.fill(records, outcome)
            self.writer.save(records, {})
        similarity = {
            "baseline": column(lambda record: record["quality"]["baseline_ssim"]),
            "adversarial": column(lambda record: record["quality"]["ssim"]),
        }
        for member in attack.members:
            rows = [record["predictions"][member.name] for record in records]
            predicted = {
                key: labels.new_tensor([row[key] for row in rows]) for key in ("clean", "baseline", "adversarial")
            }
            attack.count(predicted, similarity, labels, target_classes)
