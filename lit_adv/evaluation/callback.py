"""The callback that scores every batch on the targets and keeps the run folder."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import nn

from lit_adv.attacks.base import Attack
from lit_adv.attacks.outcome import Outcome
from lit_adv.attacks.task import bind
from lit_adv.core.batch import Batch
from lit_adv.core.errors import InputError, memory_advice
from lit_adv.core.pixels import to_levels
from lit_adv.core.settings import plain
from lit_adv.data.images import RUN_MARKER
from lit_adv.data.module import ImageNetSubset
from lit_adv.engine.job import Step
from lit_adv.evaluation import ranks, run
from lit_adv.evaluation.resume import Resumer
from lit_adv.evaluation.scoring import Scorer, new_records
from lit_adv.evaluation.summary import Results
from lit_adv.metrics.quality import ssim
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import load_filter
from lit_adv.models.identity import digest
from lit_adv.models.loading import Model, load_classifier, numbered_names
from lit_adv.runs.folder import RESULTS, RunFolder
from lit_adv.runs.manifest import Manifest
from lit_adv.runs.writer import Writer

#: How many of the first clean images a run keeps, for pictures.
PREVIEWS = 8


class Evaluation(Callback):
    """Scores the attack on target models, and writes a run folder from which the same command resumes.

    Args:
        out: The run folder.
        targets: The models to score besides the surrogate.
        corruptions: Applied to the adversarial images for the destruction rate: noise:σ, blur:σ or jpeg:quality.
        defences: Applied to clean and adversarial images: bits:depth, resize_pad:rate, a corruption, or a module.
        snapshots: Steps at which the surrogate is scored too, for curves.
        feature_shifts: Record how far the attack moves each stage of the surrogate's features.
        label: The run's name in tables. By default it is the attack's, with the settings that tell it apart.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        targets: Sequence[Model] | Model = (),
        corruptions: Sequence[str | nn.Module] | str = (),
        defences: Sequence[str | nn.Module] | str = (),
        snapshots: Sequence[int] = (),
        feature_shifts: bool = False,
        label: str | None = None,
    ) -> None:
        self.folder = RunFolder(out)
        self.corruptions = [load_filter(each) for each in _distinct(corruptions)]
        self.defences = [load_filter(each) for each in _distinct(defences)]
        self._given_targets = _distinct(targets)
        self.snapshots = sorted(set(snapshots))
        self.feature_shifts = feature_shifts
        self.label = label
        #: More sections for config.yaml.
        self.config: dict[str, Any] = {}
        #: Whether a rank that fails waits for the others, so that all can go on to another run.
        self.fail_together = False
        #: Called with each newly attacked batch, and then with the results before they are written.
        self.batch_listeners: list[Callable[[Outcome], None]] = []
        self.result_listeners: list[Callable[[Results], None]] = []
        #: The content of results.json, on every rank, once the run is complete.
        self.results: Results = {}
        self._manifest: Manifest | None = None
        self._writer: Writer | None = None

    @cached_property
    def targets(self) -> list[Classifier]:
        return [load_classifier(target) for target in self._given_targets]

    def _scorer(self, attack: Attack) -> Scorer:
        members = {(member.name, digest(member)) for member in attack.members}
        others = [target for target in self.targets if (target.name, digest(target)) not in members]
        return Scorer(numbered_names(attack.members + others), self.corruptions, self.defences, self.feature_shifts)

    def check(self, attack: Attack, data: ImageNetSubset, device: torch.device) -> Manifest:
        """Make every check that needs no run folder, and return the run's description."""
        if not isinstance(data, ImageNetSubset):
            raise InputError("Evaluation needs an ImageNetSubset: pass one to Trainer.test as datamodule.")
        if data.root and data.root.resolve() == self.folder.path.resolve():
            raise InputError("--out is the same folder as --data.root, where outputs would be taken for inputs.")
        if any(not 0 <= step <= attack.planned_steps for step in self.snapshots):
            raise InputError(f"--eval.snapshots must lie within the attack's {attack.planned_steps} steps.")
        with memory_advice():
            task = bind(attack, data, self.targets, device)
            scorer, dataset, probe = self._scorer(attack), task.dataset, task.probe
            attack.check_inputs([sample.id for sample in dataset.samples], probe)
        manifest = run.describe(attack, probe, data, dataset, scorer)
        return manifest | {"label": self.label, "snapshots": self.snapshots, "feature_shifts": self.feature_shifts}

    def is_finished(self, attack: Attack, data: ImageNetSubset, device: torch.device) -> bool:
        """Check everything, and say whether the folder already holds this run, complete."""
        return run.is_finished(self.folder, self.check(attack, data, device), self._scorer(attack))

    def open(self, attack: Attack, data: ImageNetSubset, device: torch.device) -> None:
        """Check everything and claim the folder, unless that has been done."""
        if self._manifest is None:
            manifest = self.check(attack, data, device)
            sections = {"data": data.settings(data.fitted_to(attack.members[0], device)), "eval": {}}
            config = {"model": attack.config(), **sections, "out": str(self.folder.path), **self.config}
            self._manifest = run.begin(self.folder, manifest, plain(config))

    def setup(self, trainer: Trainer, attack: Any, stage: str) -> None:
        data: Any = getattr(trainer, "datamodule", None)
        device = trainer.strategy.root_device
        ranks.together(lambda: self.open(attack, data, device) if trainer.is_global_zero else None)
        ranks.together(lambda: self._join(attack, data))

    def _join(self, attack: Attack, data: Any) -> None:
        if not (self.folder.path / RUN_MARKER).exists():
            raise InputError(f"Not every node sees {self.folder.path}. --out must be on a file system that they share.")
        self.scorer = self._scorer(attack)
        self._previews = {sample.id for sample in data.samples[:PREVIEWS]}
        self._snapshots: dict[str, dict[str, Any]] = defaultdict(dict)
        self._writer = Writer(self.folder)
        self._resumer = Resumer(self.folder, self.scorer, self._writer)

    def on_test_batch_start(
        self, trainer: Trainer, attack: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Take the unreadable and the finished images out of the batch."""
        assert self._writer
        if batch.unreadable:
            self._writer.save([{"id": name, "unreadable": why} for name, why in batch.unreadable.items()], {})
            batch.keep([row for row, name in enumerate(batch.ids) if name not in batch.unreadable])
        self._resumer.take_finished(attack, batch)
        attack.watchers.append(self._snapshot)

    def _snapshot(self, step: Step) -> None:
        if step.index in self.snapshots:
            images = step.result()
            scores = ssim(images, step.job.images).tolist(), self.scorer.models[0].predict(images).tolist()
            for name, *score in zip(step.job.ids, *scores, strict=True):
                self._snapshots[name][str(step.index)] = score

    def on_test_batch_end(
        self, trainer: Trainer, attack: Any, outputs: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        attack.watchers.remove(self._snapshot)
        if not outputs:
            return
        assert self._writer
        outcome: Outcome = outputs["outcome"]
        records = new_records(outcome)
        with memory_advice():
            self.scorer.fill(records, outcome)
        if self.snapshots:
            for record in records:
                record["snapshots"] = self._snapshots.pop(record["id"], {})
        for listener in self.batch_listeners:
            listener(outcome)
        # The previews are the first samples, so they lead whichever batches they are in.
        previews = outcome.clean[: len(self._previews.intersection(outcome.ids))]
        images = {"images": outcome.images, "baseline": outcome.reconstruction, "clean": previews}
        (self.folder.path / RESULTS).unlink(missing_ok=True)
        self._writer.save(records, {kind: to_levels(each).cpu() for kind, each in images.items() if each is not None})

    def on_test_epoch_end(self, trainer: Trainer, attack: Any) -> None:
        writer, self._writer = self._writer, None
        assert writer
        writer.close()
        del self._resumer
        ranks.together(writer.wait)

    def on_test_end(self, trainer: Trainer, attack: Any) -> None:
        ranks.together(lambda: self._manifest and run.complete(self.folder, self._manifest, self.result_listeners))
        self.results = trainer.strategy.broadcast(self.folder.read_json(RESULTS) or {})

    def on_exception(self, trainer: Trainer, attack: Any, exception: BaseException) -> None:
        attack.watchers.clear()
        if self._writer:
            self._writer.close()
            self._writer = None
            if self.fail_together and isinstance(exception, Exception):
                ranks.share(exception)
        self.close()

    def teardown(self, trainer: Trainer, attack: Any, stage: str) -> None:
        self.close()

    def close(self) -> None:
        self._manifest = None
        self.folder.unlock()


def _distinct(given: Any) -> list[Any]:
    return list(dict.fromkeys(given if isinstance(given, list | tuple) else [given]))
