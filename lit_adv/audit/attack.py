"""The audit as an attack: it returns each image's break at the smallest eps that has one."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from torch import Tensor

from lit_adv.attacks.aims import aims
from lit_adv.attacks.base import Attack
from lit_adv.attacks.outcome import Outcome
from lit_adv.attacks.query.square import Square
from lit_adv.attacks.transfer.ours import FastTransfer
from lit_adv.attacks.white_box.margin import rows_in_pass
from lit_adv.attacks.white_box.worst_case import WorstCase
from lit_adv.audit.checks import Examination, sample_size
from lit_adv.audit.means import Attacker
from lit_adv.audit.schema import Finding, Plan
from lit_adv.audit.surrogates import default_surrogates, load_surrogates
from lit_adv.audit.trial import Trial
from lit_adv.core.batch import Batch
from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError, memory_advice
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Ball, L2Ball, LinfBall
from lit_adv.models.backends.heap import kept_heap
from lit_adv.models.classifier import Classifier
from lit_adv.models.precision import Precision, full_precision
from lit_adv.models.surrogate import Surrogate
from lit_adv.models.traits import Offer

DEFAULT_EPS = (2 / 255, 4 / 255, 8 / 255)


class Audit(Attack):
    """Finds out how robust one model is, by whatever means work on it."""

    eps: tuple[float, ...] = setting(DEFAULT_EPS, "One budget or several, for images in [0, 1].", low=0)
    norm: Literal["linf", "l2"] = setting("linf", "The norm of the budgets.")
    effort: int = setting(1, "WorstCase's effort: 1, 2 or 3.", 1, 3)
    queries: int = setting(5000, "The most queries for one image at one eps, where gradients fail.", low=0)
    transfer_from: list[str] | None = setting(None, "The surrogates to use where gradients fail.")
    precision: Precision = WorstCase.precision

    needs: ClassVar[Offer] = Offer.PREDICTIONS
    # Goes up with its own first term, and with the recipe of any attack that it runs.
    recipe: ClassVar[int] = 1 + sum(each.recipe - 1 for each in (WorstCase, Square, FastTransfer))

    def __post_init__(self) -> None:
        super().__post_init__()
        #: Set for the length of a run. Without it, each batch is its own sample.
        self.attacker: Attacker | None = None
        self._findings: list[Finding] = []

    def check(self) -> None:
        if self.targeted or isinstance(self.surrogate, list | tuple):
            raise InputError("An audit takes one model, and counts any wrong answer as a break.")
        if self.norm == "l2" and self.eps == DEFAULT_EPS:
            raise InputError("With norm l2, set eps to the L2 radius, such as 0.5. The default budgets are for L∞.")
        self.eps = tuple(sorted(set(self.eps)))
        if not self.balls:
            raise InputError("eps is an empty list.")

    @property
    def balls(self) -> list[Ball]:
        return [(L2Ball if self.norm == "l2" else LinfBall)(eps) for eps in self.eps]

    def budget(self) -> Ball:
        return self.balls[-1]

    @property
    def default_batch_size(self) -> int:
        # Most images break early, and those that hold should still fill a pass. Queries take too long for that.
        passes = 1 if self.attacker and "answers" in self.attacker.plan.means else 4
        return min(passes * rows_in_pass(self.task.probe, self.members), 256) if self.task else 16

    def images_at_once(self, images: Tensor) -> int:
        return len(images)

    def examine(self, sample: Batch, device: torch.device) -> Attacker:
        """Run the checks on a sample, and settle how every image will be attacked."""
        with full_precision(device), memory_advice(), kept_heap(), self.members[0].in_use():
            images = sample.images.to(device, copy=True)
            draws = Draws.for_images(images, self.seed)
            labels, _ = aims(self.members, images, Batch.of(images, sample.labels), draws)
            surrogate = Surrogate(self.members, [[]], self.precision, images, self.needs, self.seed)
            return self._examined(Job(images, labels, None, sample.ids, draws, surrogate))

    def following(self, plan: Plan, surrogates: Sequence[Classifier] = ()) -> Attacker:
        return Attacker(self.members[0], plan, self.seed, self.precision, surrogates)

    def _examined(self, sample: Job) -> Attacker:
        plan = Plan(sample=list(sample.ids), effort=self.effort)
        attacker = self.following(plan)
        if Examination(attacker, sample, self.balls, self.queries).run():
            names = default_surrogates(sample.images) if self.transfer_from is None else self.transfer_from
            attacker.surrogates, plan.surrogates, plan.missing = load_surrogates(names, self.task, sample.images)
            plan.means += ["transfer"] if plan.surrogates else []
            plan.means += ["scores"] if self.queries and plan.has_scores else []
            plan.means += ["answers"] if self.queries else []
            if not plan.means:
                raise InputError(f"{attacker.model.name} gives no gradient, so its audit needs --queries above 0.")
        return attacker

    def attack(self, batch: Batch, seed: int | None = None) -> Outcome:
        self._findings = []
        outcome = super().attack(batch, seed)
        outcome.findings = [finding.model_dump() for finding in self._findings]
        return outcome

    def craft(self, job: Job) -> Tensor:
        attacker = self.attacker or self._examined(job.part(slice(sample_size(len(job.images)))))
        trial = Trial(attacker, job, self.balls)
        for level in range(len(self.eps)):
            trial.run(level, attacker.plan.means, self.queries)
        self._findings += trial.findings
        job.surrogate.cost.work += trial.work
        return trial.images
