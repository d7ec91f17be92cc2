"""The loop that every attack runs."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError, RunError
from lit_adv.engine.estimators import Estimator, Mean
from lit_adv.engine.job import Job, Step
from lit_adv.engine.objectives import Objective
from lit_adv.engine.spaces import Space
from lit_adv.engine.tracker import Tracker
from lit_adv.engine.transforms import Chain, Transform
from lit_adv.engine.updates import Update


@dataclass
class Phase:
    steps: int
    space: Space
    objective: Objective
    update: Update
    transform: Transform = field(default_factory=Chain)
    estimator: Estimator = field(default_factory=Mean)
    #: With one, the phase returns its best iterate in place of its last.
    tracker: Tracker | None = None


class Search:
    """One phase on one batch. A step reads and writes tensors of fixed shapes, and never waits for their values."""

    def __init__(self, phase: Phase, job: Job) -> None:
        self.phase, self.job = phase, job
        self.variable = phase.space.start(job, job.draws.at("start").at(job.steps_done)).clone()
        phase.objective.start(job)
        phase.update.start(self.variable)
        phase.estimator.start(job.images)
        steps = range(job.steps_done, job.steps_done + phase.steps)
        self._codes = job.draws.keys.new_tensor([Draws.code(step) for step in steps])
        self._step = self._codes.new_zeros(1)
        #: Each image's largest gradient so far. A NaN stays in it, where its sign would pass for a weak attack.
        self.peak = job.images.new_zeros(len(job.images))

    def step(self) -> tuple[Tensor, Tensor]:
        """Move the variable once. Returns the loss, and the images that it was taken at."""
        phase, variable = self.phase, self.variable
        draws, losses = self.job.draws.at(self._codes[self._step]), list[Tensor]()
        images, pull_back = phase.space.render(phase.update.look_ahead(variable).clone())
        gradient = pull_back(phase.estimator(partial(self._gradient, draws, losses), images, draws.at("estimator")))
        loss = losses[0] if len(losses) == 1 else torch.stack(losses).mean(0)
        torch.maximum(self.peak, gradient.abs().flatten(1).amax(1) + 0 * loss, out=self.peak)
        if phase.tracker:
            phase.tracker.consider(images, loss)
        phase.objective.advance(images)
        phase.update.observe(loss)
        variable.copy_(phase.space.project(phase.update(variable, gradient, phase.space)))
        self._step += 1
        return loss, images

    def _gradient(self, draws: Draws, losses: list[Tensor], images: Tensor, copy: int) -> Tensor:
        draws, transform = draws.of_copy(copy), self.phase.transform
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            loss = self.phase.objective(images, lambda shown: transform(shown, draws.at("view")), draws.at("objective"))
            losses.append(loss.detach())
            if not loss.requires_grad:
                raise InputError("The attack's loss has no gradient with respect to the images.")
            return torch.autograd.grad(loss.sum(), images)[0].contiguous()


def run(phase: Phase, job: Job) -> Tensor:
    """Raise the phase's objective from the job's clean images, and return the last iterate or the tracker's best."""
    search = Search(phase, job)
    for _ in range(phase.steps):
        before = search.variable.clone() if job.watchers else search.variable
        loss, images = search.step()
        for watch in job.watchers:
            watch(Step(job, job.steps_done, loss, images, partial(_result, phase.space, before, job.images)))
        job.steps_done += 1

    images = phase.space.images(search.variable)
    if not (search.peak.isfinite().all() & images.isfinite().all()):
        raise RunError(
            "The attack met a NaN or an infinity in a loss, a gradient or a decoded image. "
            "Check the model's weights, or try --model.precision fp32."
        )
    job.stalled = (search.peak == 0) & (True if job.stalled is None else job.stalled)
    return phase.tracker.best if phase.tracker else images


def _result(space: Space, variable: Tensor, clean: Tensor) -> Tensor:
    return space.round_inside(space.images(variable), clean)
