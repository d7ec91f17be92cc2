"""The callback that scores every batch on the targets and keeps the run folder."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import TypeVar, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import nn

from lit_adv.attacks.base import Attack
from lit_adv.attacks.outcome import Outcome
from lit_adv.attacks.task import Task, bind
from lit_adv.attacks.white_box.margin import MarginAttack
from lit_adv.core.batch import Batch
from lit_adv.core.errors import InputError, memory_advice
from lit_adv.core.pixels import to_levels
from lit_adv.core.settings import plain
from lit_adv.data.given import as_data_module, trainer_data
from lit_adv.engine.job import Step
from lit_adv.evaluation import ranks
from lit_adv.evaluation.chance import ChanceWatch
from lit_adv.evaluation.completion import complete
from lit_adv.evaluation.describe import describe, repeating_config
from lit_adv.evaluation.naming import scorer_for
from lit_adv.evaluation.perceptual import Perceptual
from lit_adv.evaluation.plan import Plan, plan
from lit_adv.evaluation.resume import Resumer
from lit_adv.evaluation.scoring import new_records
from lit_adv.metrics.quality import ssim
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter, load_filter
from lit_adv.models.loading import Model, load_classifier
from lit_adv.models.traits import Offer
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.results import Results, model_scalars
from lit_adv.runs.resuming import OtherRun
from lit_adv.runs.schema import Manifest, Unreadable
from lit_adv.runs.writer import Writer

#: How many clean images a run keeps, for pictures.
PREVIEWS = 8
T = TypeVar("T")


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
        perceptual: Record LPIPS and FID, with timm's vgg16.tv_in1k and inception_v3.tv_in1k.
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
        perceptual: bool = False,
    ) -> None:
        self.folder = RunFolder(out)
        self._out = self.folder.path
        self.corruptions = [load_filter(each) for each in _distinct(corruptions)]
        self.defences = [load_filter(each) for each in _distinct(defences)]
        self._given_targets = _distinct(cast(Sequence[Model], targets))
        self.snapshots = sorted(set(snapshots))
        self.feature_shifts = feature_shifts
        self.label = label
        self.perceptual = perceptual
        #: Whether to attack one batch twice, if only that can show whether the seed matters.
        self.tries_another_seed = False
        self._backbones: Perceptual | None = None
        #: More sections for config.yaml.
        self.config: dict[str, object] = {}
        #: Whether to go on to OUT-2, OUT-3 and so on where the folder holds another run.
        self.makes_way = False
        #: Whether a rank that fails waits for the others, so that all can go on to another run.
        self.fail_together = False
        #: The notes that need not be printed again.
        self.printed: set[str] = set()
        #: The content of results.json, on every rank, once the run is complete.
        self.results = cast(Results, {})
        self._manifest: Manifest | None = None
        self._writer: Writer | None = None

    @cached_property
    def targets(self) -> list[Classifier]:
        return [load_classifier(target) for target in self._given_targets]

    def _bind(self, attack: Attack, data: object, device: torch.device) -> None:
        self.task = bind(attack, as_data_module(data), self.targets, device)
        self.scorer = scorer_for(self.task, self.corruptions, self.defences, self.feature_shifts)
        if self.perceptual:
            self.scorer.perceptual = self._backbones = self._backbones or Perceptual.load(self.task.probe)

    def check(self, attack: Attack, data: object, device: torch.device) -> Manifest:
        """Make every check that needs no run folder, and return the run's description."""
        if (root := as_data_module(data).root) and root.resolve() == self.folder.path.resolve():
            raise InputError("--out is the same folder as --data.root, where outputs would be taken for inputs.")
        if isinstance(attack, MarginAttack) and not attack.rounding:
            raise InputError("A run saves 8-bit images, so it needs rounding. Call the attack from Python for floats.")
        with memory_advice():
            self._bind(attack, data, device)
            attack.check_inputs(self.task.ids, self.task.probe)
            if any(not 0 <= step <= attack.planned_steps for step in self.snapshots):
                raise InputError(f"--eval.snapshots must lie within the attack's {attack.planned_steps} steps.")
            if self.feature_shifts and attack.members[0].offer(self.task.probe) < Offer.FEATURES:
                raise InputError(f"--eval.feature_shifts needs inner layers, and {attack.members[0].name} has none.")
            return describe(attack, self.task, self.scorer, self.label, self.snapshots)

    def _plan(self, manifest: Manifest, device: torch.device, claim: bool) -> Plan:
        numbers = count(2)
        while True:
            try:
                if claim:
                    self.folder.lock()
                with memory_advice():
                    return plan(self.folder, manifest, self.scorer, device)
            except BaseException as error:
                self.folder.unlock()
                if not (self.makes_way and isinstance(error, OtherRun)):
                    raise
                self._passed = str(error).removesuffix(" Choose another --out.")
            self.folder = RunFolder(f"{self._out}-{next(numbers)}")

    def planned(self, attack: Attack, data: object, device: torch.device) -> Plan:
        """Check everything, and say what the folder already holds of this run."""
        return self._plan(self.check(attack, data, device), device, claim=False)

    def open(self, attack: Attack, data: object, device: torch.device) -> None:
        """Check everything and claim the folder, unless that has been done."""
        if self._manifest is not None:
            return
        planned = self._plan(self.check(attack, data, device), device, claim=True)
        try:
            planned.begin(plain(repeating_config(attack, self.task, planned.manifest, self.folder.path) | self.config))
        except BaseException:
            self.folder.unlock()
            raise
        self._manifest, self._reused = planned.manifest, len(planned.records)
        moved = self.folder.path != self._out and not planned.records
        self._print([f"{self._passed} Using {self.folder.path}."] if moved else [])
        self._print(note for note in self.task.notes if note not in self.printed)
        self._print(planned.notes)

    def _print(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.printed.add(note)
            print(note, file=sys.stderr)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        attack, data, device = as_attack(pl_module), trainer_data(trainer), trainer.strategy.root_device
        ranks.together(lambda: self.open(attack, data, device) if trainer.is_global_zero else None)
        path = trainer.strategy.broadcast(self.folder.path)
        if not trainer.is_global_zero:
            self.folder = RunFolder(path)
        ranks.together(lambda: self._join(attack, data, device))

    def _join(self, attack: Attack, data: object, device: torch.device) -> None:
        if not (manifest := self.folder.manifest()):
            raise InputError(f"Not every node sees {self.folder.path}. --out must be on a file system that they share.")
        self._bind(attack, data, device)
        self._previews = _of_different_classes(self.task)
        self._chance = ChanceWatch(manifest, self.tries_another_seed)
        self._snapshots: dict[str, dict[str, tuple[float, int]]] = defaultdict(dict)
        self._writer = Writer(self.folder)
        self._resumer = Resumer(self.folder, self.scorer, self._writer)

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Take the unreadable and the finished images out of the batch."""
        assert self._writer
        attack = as_attack(pl_module)
        if batch.unreadable:
            self._writer.save([Unreadable(*each) for each in batch.unreadable.items()], {})
            batch.keep([row for row, name in enumerate(batch.ids) if name not in batch.unreadable])
        self._resumer.take_finished(attack, batch)
        if self.snapshots:
            attack.watchers.append(self._snapshot)
        self._chance.start()

    def _snapshot(self, step: Step) -> None:
        if step.index in self.snapshots:
            images, clean, model = step.result(), step.job.images, next(iter(self.scorer.models.values()))
            predicted = model.predict(images, Filter.draws_for(clean))
            for name, *score in zip(step.job.ids, ssim(images, clean).tolist(), predicted.tolist(), strict=True):
                self._snapshots[name][str(step.index)] = score[0], score[1]

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: STEP_OUTPUT,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self.snapshots:
            as_attack(pl_module).watchers.remove(self._snapshot)
        if not (outcome := outcome_in(outputs)):
            return
        assert self._writer
        records, drew = new_records(outcome), self._chance.drew(as_attack(pl_module), batch, outcome)
        with memory_advice():
            files = dict(self.scorer.fill(records, outcome))
        for record in records:
            record.drew = drew
            record.snapshots = self._snapshots.pop(record.id, {}) if self.snapshots else None
        for kind, images in (("images", outcome.images), ("baseline", outcome.reconstruction)):
            if images is not None:
                files[kind] = dict(zip(outcome.ids, to_levels(images).cpu(), strict=True))
        previews = {name: row for row, name in enumerate(outcome.ids) if name in self._previews}
        files["clean"] = {name: to_levels(outcome.clean[row]).cpu() for name, row in previews.items()}
        self.folder.withdraw_results()
        self._writer.save(records, files)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Complete the run, so that the results are there for every callback's `on_test_end`."""
        writer, self._writer = self._writer, None
        assert writer
        writer.close()
        del self._resumer
        ranks.together(writer.wait)
        ranks.together(lambda: complete(self.folder, self._manifest, self._reused) if self._manifest else None)
        self.results = cast(Results, trainer.strategy.broadcast(self.folder.results() if self._manifest else None))
        # Every rank has the same values, which the maximum leaves exact.
        pl_module.log_dict(model_scalars(self.results), sync_dist=True, reduce_fx="max")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(pl_module, Attack):
            pl_module.watchers.clear()
        if self._writer:
            self._writer.close()
            self._writer = None
            if self.fail_together and isinstance(exception, Exception):
                ranks.share(exception)
        self.close()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.close()

    def close(self) -> None:
        self._manifest = None
        self.folder.unlock()


def _of_different_classes(task: Task) -> set[str]:
    """The first image of each class, then the second, until there are enough for pictures."""
    turns, seen = {}, Counter[int]()
    for each in task.inputs:
        turns[each.id] = seen[each.label]
        seen[each.label] += 1
    return set(sorted(turns, key=turns.__getitem__)[:PREVIEWS])


def as_attack(module: LightningModule) -> Attack:
    if not isinstance(module, Attack):
        raise InputError(f"Trainer.test needs an attack for this callback, not {type(module).__name__}.")
    return module


def outcome_in(outputs: STEP_OUTPUT) -> Outcome | None:
    """What `test_step` returned, which is nothing for a batch of finished images."""
    return outputs["outcome"] if isinstance(outputs, Mapping) else None


def _distinct(given: Sequence[T]) -> list[T]:
    """A single one stands for a list of it. Objects count by identity, because they need not be hashable."""
    each = given if isinstance(given, list | tuple) else [cast(T, given)]
    return list({item if isinstance(item, str) else id(item): item for item in each}.values())
