"""Our white-box attack: short climbs, of which an image gets more the closer it comes to breaking."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.attacks.white_box.margin import MarginAttack, Standings, margin, rows_in_pass
from lit_adv.attacks.white_box.soft import SoftRelus
from lit_adv.core.draws import Draws
from lit_adv.core.pixels import straight_through
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Mean
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Objective, View
from lit_adv.engine.spaces import Space
from lit_adv.engine.tracker import Tracker
from lit_adv.engine.updates import Update
from lit_adv.models.precision import Precision


@dataclass(frozen=True)
class Round:
    steps: int
    rank: int
    bound: float


ROUNDS = [Round(12, 0, math.inf), Round(8, 1, 0.7), Round(8, 2, 0.6), Round(12, 0, 0.5), Round(12, 3, 0.4)]
ROUNDS += [Round(20, rank, 0.25) for rank in (0, 1, 2)] + [Round(50, rank, 0.1) for rank in (0, 1)]
ROUNDS += [Round(100, 0, 0.03)]


class Gap(Objective):
    def __init__(self, rivals: Tensor, gaps: Tensor, softness: Tensor) -> None:
        self.rivals, self.gaps, self.softness = rivals, gaps, softness
        self.step = rivals.new_zeros(1)

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        with SoftRelus(self.softness[self.step]):
            logits = self.job.surrogate.logits(images)
        gaps = logits - logits.gather(1, self.job.classes[:, None])
        torch.maximum(self.gaps, gaps.detach(), out=self.gaps)
        found = margin(logits, self.job)
        if self.job.target_classes is not None:
            return found
        return straight_through(found, (gaps * F.one_hot(self.rivals, gaps.shape[1])).sum(1))

    def advance(self, images: Tensor) -> None:
        self.step += 1


class Scheduled(Update):
    def __init__(self, sizes: Tensor) -> None:
        self.sizes, self.step = sizes, sizes.new_zeros(1, dtype=torch.long)

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        moved = variable + self.sizes[self.step] * space.steepest(gradient)
        self.step += 1
        return moved


class WorstCase(MarginAttack):
    """The strongest white-box attack here, with nothing to tune. It stops on each image once that is broken."""

    precision: Precision = "fp32"
    effort: int = setting(1, "1, 2 or 3. Each level spends several times more on the images that hold.", 1, 3)

    @property
    def planned_steps(self) -> int:
        return self.effort * sum(each.steps for each in ROUNDS)

    def craft(self, job: Job) -> Tensor:
        standings = Standings(job, self.draws_for(job))
        gaps = standings.clean_logits - standings.clean_logits.gather(1, job.classes[:, None])
        flat = torch.ones_like(standings.open)
        for number, plan in enumerate(ROUNDS * self.effort if self.eps else []):
            wanted = standings.open & ((standings.share_left < plan.bound * self.effort) | flat)
            for rows in wanted.nonzero()[:, 0].split(rows_in_pass(job.images)) if wanted.any() else ():
                part, seen = job.part(rows), gaps[rows]
                order = seen.scatter(1, part.classes[:, None], -torch.inf).argsort(dim=1, descending=True, stable=True)
                time = torch.arange(plan.steps).to(gaps) / plan.steps
                objective = Gap(order[:, plan.rank % (gaps.shape[1] - 1)], seen, 0.3 * (1 - time / 0.8).clamp(min=0))
                update, tracker = Scheduled(self.eps * (1 + (math.pi * time).cos()) / 2), Tracker(part.images)
                region = self.region(None if number else part.images)
                job.surrogate.restart()
                run(
                    Phase(plan.steps, region, objective, update, estimator=Mean(standings.draws), tracker=tracker), part
                )
                standings.enter(rows, tracker.best, tracker.loss)
                assert part.stalled is not None
                gaps[rows], flat[rows] = seen, flat[rows] & part.stalled
            job.steps_done += plan.steps
        job.stalled = flat & standings.open & bool(self.eps)
        return standings.images
