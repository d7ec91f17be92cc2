"""Auto-PGD (Croce and Hein 2020), the first two stages of AutoAttack."""

from typing import Literal

import torch
from torch import Tensor

from lit_adv.attacks.white_box.margin import MarginAttack, Standings, passes
from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.per_image import broadcast, safe_divisor
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Mean
from lit_adv.engine.job import Job
from lit_adv.engine.judged import margin
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Objective, View, class_loss
from lit_adv.engine.spaces import Space
from lit_adv.engine.tracker import Tracker
from lit_adv.engine.updates import Update
from lit_adv.models.precision import Precision


def checkpoints(steps: int) -> list[int]:
    """After how many moves the step size is reviewed. The gaps shrink from 22% of the steps to 6%."""
    gap, shortest, shrink = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
    found = [gap]
    while found[-1] < steps:
        gap = max(gap - shrink, shortest)
        found.append(found[-1] + gap)
    return [each for each in found if each < steps]


def dlr(logits: Tensor, job: Job) -> Tensor:
    """The difference of logits over their spread, which no scaling of the logits changes."""
    needed = 3 if job.target_classes is None else 4
    if logits.shape[1] < needed:
        raise InputError(f"This dlr loss needs {needed} classes, but the model has {logits.shape[1]}. Use loss ce.")
    top = logits.topk(needed).values
    spread = safe_divisor(top[:, 0] - top[:, 2:].mean(1))
    if job.target_classes is None:
        return margin(logits, job) / spread
    return (logits.gather(1, job.target_classes[:, None]) - logits.gather(1, job.labels[:, None]))[:, 0] / spread


class _Loss(Objective):
    """The highest loss need not be a break, so `tracker` goes by the margin."""

    def __init__(self, loss: str, tracker: Tracker, draws: int) -> None:
        self.loss, self.tracker, self.draws = loss, tracker, draws
        self.margins = torch.zeros_like(tracker.loss)

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        logits = self.job.surrogate.logits(images)
        self.margins += margin(logits.detach(), self.job)
        return dlr(logits, self.job) if self.loss == "dlr" else class_loss(logits, self.job, "ce")

    def advance(self, images: Tensor) -> None:
        self.tracker.consider(images, self.margins / self.draws)
        self.margins.zero_()


class Halving(Update):
    """Steps with inertia. At a checkpoint, an image that no longer gains halves its step and returns to its best."""

    def __init__(self, step_size: float, steps: int) -> None:
        self.step_size, self.steps = step_size, steps

    def start(self, variable: Tensor) -> None:
        reviews, count = checkpoints(self.steps), len(variable)
        gaps = {now: now - before for before, now in zip([0, *reviews], reviews, strict=False)}
        self.gaps = variable.new_tensor([gaps.get(step, 0) for step in range(self.steps + 1)])
        self.step = variable.new_zeros(1, dtype=torch.long)
        self.sizes = variable.new_full((count,), self.step_size)
        self.previous, self.best, self.best_gradient = variable.clone(), Tracker(variable), Tracker(variable)
        self.loss, self.reviewed_loss = variable.new_full((count,), torch.inf), variable.new_zeros(count)
        self.rises, self.halved = variable.new_zeros(count), variable.new_ones(count, dtype=torch.bool)

    def observe(self, loss: Tensor) -> None:
        self.rises += loss > self.loss
        self.loss.copy_(loss)

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        self.best.consider(variable, self.loss)
        self.best_gradient.consider(gradient, self.loss)
        back = broadcast(self._review(), variable)
        variable = torch.where(back, self.best.best, variable)
        gradient = torch.where(back, self.best_gradient.best, gradient)
        ahead = space.project(variable + broadcast(self.sizes, variable) * space.steepest(gradient))
        moved = torch.where(self.step == 0, ahead, variable.lerp(ahead, 0.75) + 0.25 * (variable - self.previous))
        self.previous.copy_(variable)
        self.step += 1
        return moved

    def _review(self) -> Tensor:
        """Which images halve their step now."""
        gap = self.gaps[self.step]
        due, stuck = gap > 0, ~self.halved & (self.best.loss <= self.reviewed_loss)
        halve = due & ((self.rises <= 0.75 * gap) | stuck)
        self.sizes.copy_(torch.where(halve, self.sizes / 2, self.sizes))
        self.halved.copy_(torch.where(due, halve, self.halved))
        self.reviewed_loss.copy_(torch.where(due, self.best.loss, self.reviewed_loss))
        self.rises *= ~due
        return halve


class APGD(MarginAttack):
    """Auto-PGD (Croce and Hein 2020): PGD with inertia, and a step size that each image halves by its own progress."""

    precision: Precision = "fp32"
    steps: int = setting(100, "N_iter, the number of steps.", low=1)
    loss: Literal["ce", "dlr"] = setting("ce", "Cross-entropy, or the difference of logits ratio.")

    @property
    def planned_steps(self) -> int:
        return self.steps + 1

    def craft(self, job: Job) -> Tensor:
        standings = Standings(job, self.draws_for(job))
        job.stalled = torch.zeros_like(standings.open)
        for rows in passes(standings.open_rows, job):
            part = job.part(rows)
            tracker, update = Tracker(part.images), Halving(2 * self.eps, self.steps)
            objective, estimator = _Loss(self.loss, tracker, standings.draws), Mean(standings.draws)
            job.surrogate.restart()
            # One pass more than there are steps, which scores the last of them.
            run(Phase(self.planned_steps, self.region(), objective, update, estimator=estimator), part)
            standings.enter(rows, tracker.best, tracker.loss)
            assert part.stalled is not None
            job.stalled[rows] = part.stalled & standings.open[rows]
        return standings.images
