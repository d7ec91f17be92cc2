"""The ways in which an audit looks for a break."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.query.decisions import search_answers
from lit_adv.attacks.query.square import Square
from lit_adv.attacks.transfer.ours import FastTransfer
from lit_adv.attacks.white_box.margin import rows_in_pass
from lit_adv.attacks.white_box.worst_case import WorstCase
from lit_adv.audit.judge import Ruling, judge
from lit_adv.audit.opened import Opened
from lit_adv.audit.schema import Means, Plan
from lit_adv.core.batch import Batch
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Ball, L2Ball
from lit_adv.models.classifier import Classifier
from lit_adv.models.precision import Precision
from lit_adv.models.surrogate import Surrogate
from lit_adv.models.traits import Offer

IN_WORDS: dict[Means, str] = {
    "gradient": "the model's own gradient",
    "through": "a straight-through gradient",
    "bypass": "a smooth stand-in for its preprocessing",
    "jpeg": "a differentiable JPEG codec",
    "transfer": "transfer from other models",
    "scores": "queries of the scores",
    "answers": "queries of the answers",
}
GRADIENTS: tuple[Means, ...] = ("gradient", "through", "bypass", "jpeg")
QUERIES: tuple[Means, ...] = ("scores", "answers")
# How many passes of a random model go into each try of a query attack.
_DRAWS = 8


def listed(means: Sequence[Means]) -> str:
    return ", then by ".join(IN_WORDS[each] for each in means)


class _Climb(WorstCase):
    refuses_stalls = False


class _Transfer(FastTransfer):
    refuses_stalls = False


@dataclass
class Attempt:
    images: Tensor
    work: float
    queries: float = 0
    #: Which images had no gradient, if the means uses one.
    stalled: Tensor | None = None


@dataclass(eq=False)
class Attacker:
    """Attacks one model by any of the means that its plan makes possible."""

    model: Classifier
    plan: Plan
    seed: int
    precision: Precision
    #: Each gives the model's classes.
    surrogates: Sequence[Classifier] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Kept, so that a model is probed only once, and a GPU can replay the steps that it has recorded.
        self.seen_by, self._attack = cache(self._seen_by), cache(self._new_attack)

    def _seen_by(self, means: Means) -> Classifier:
        if means == "gradient":
            return self.model
        assert self.plan.opening
        return Opened(self.model, self.plan.opening, means).classifier()

    def judge(self, job: Job, images: Tensor) -> Ruling:
        return judge(self.model, self.plan.is_random, job, images)

    def _new_attack(self, means: Means, eps: float, norm: Literal["linf", "l2"], tries: int) -> Attack:
        if means == "transfer":
            return _Transfer(list(self.surrogates), eps=eps, norm=norm, seed=self.seed)
        if means == "scores":
            return Square(self.model, eps=eps, norm=norm, seed=self.seed, queries=tries, draws=_DRAWS)
        model, effort = self.seen_by(means), self.plan.effort
        return _Climb(model, eps=eps, norm=norm, seed=self.seed, precision=self.precision, effort=effort)

    def attempt(self, means: Means, job: Job, ball: Ball, queries: int, hint: Tensor) -> Attempt:
        """`hint` holds the best attempt at each image so far."""
        if means == "answers":
            return self._ask(job, ball, queries, hint)
        if means in GRADIENTS and self.seen_by(means).offer(job.images) < Offer.GRADIENTS:
            return Attempt(job.images, 0, stalled=torch.ones_like(job.labels).bool())
        # Square scores some tries twice: those that seem to break, and a random model's best of each phase.
        tries = int(0.7 * queries / _DRAWS if self.plan.is_random else 0.99 * queries) - 3
        if means == "scores" and tries < 1:
            return Attempt(job.images, 0)
        attack = self._attack(means, ball.eps, "l2" if isinstance(ball, L2Ball) else "linf", tries)
        outcome = attack.attack(Batch.of(job.images, job.labels))
        asked = outcome.cost.forward_passes if means == "scores" else 0
        return Attempt(outcome.images, outcome.cost.work, asked, outcome.stalled if means in GRADIENTS else None)

    def _ask(self, job: Job, ball: Ball, queries: int, hint: Tensor) -> Attempt:
        surrogate = Surrogate([self.model], [[]], "fp32", job.images, Offer.PREDICTIONS, self.seed)
        job, draws = replace(job, surrogate=surrogate), _DRAWS if self.plan.is_random else 1
        parts = torch.arange(len(hint), device=hint.device).split(rows_in_pass(hint, [self.model]))
        images = [search_answers(job.part(rows), ball, queries // draws, hint[rows], draws) for rows in parts]
        return Attempt(torch.cat(images), surrogate.cost.work, surrogate.cost.forward_passes)
