"""The loop that every attack runs."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from lit_adv.core.ahead import ahead
from lit_adv.core.draws import Draws, Schedule
from lit_adv.core.errors import InputError, RunError
from lit_adv.engine.estimators import Estimator, Gradient, Mean
from lit_adv.engine.job import Job, Step
from lit_adv.engine.objectives import Objective
from lit_adv.engine.parts import is_replayable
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
    #: The variable's first value, in place of the space's.
    start: Tensor | None = None


class Search:
    """One phase on one batch. A step reads and writes tensors of fixed shapes, and never waits for their values."""

    def __init__(self, phase: Phase, job: Job) -> None:
        self.phase, self.job = phase, job
        start = phase.space.start(job, job.draws.at("start").at(job.steps_done))
        self.variable = (start if phase.start is None else phase.start).clone()
        phase.objective.start(job)
        phase.update.start(self.variable)
        phase.estimator.start(job.images)
        #: A random model draws by the number of the pass, which only Python counts.
        self.replayable = is_replayable(phase) and not job.surrogate.is_random
        self._schedule = Schedule(job.draws, range(job.steps_done, job.steps_done + phase.steps))
        stacks = self.replayable and phase.objective.stateless
        self._copies_at_once = max(1, job.rows_in_pass // len(job.images)) if stacks else 1
        self._objectives = {1: phase.objective}
        #: The sum of each image's largest gradients. A NaN stays in it, where its sign would pass for a weak attack.
        self.pull = job.images.new_zeros(len(job.images))

    def step(self) -> tuple[Tensor, Tensor]:
        """Move the variable once. Returns the loss, and the images that it was taken at."""
        phase, variable = self.phase, self.variable
        draws, losses = self._schedule.now(tabled=self.replayable), list[Tensor]()
        images, pull_back = phase.space.render(phase.update.look_ahead(variable).clone())
        at_images = Gradient(partial(self._gradient, draws, losses), self._copies_at_once)
        gradient = pull_back(phase.estimator(at_images, images, draws.at("estimator")))
        loss = losses[0] if len(losses) == 1 else torch.cat(losses)
        loss = loss if len(loss) == len(images) else loss.view(-1, len(images)).mean(0)
        self.pull += gradient.abs().flatten(1).amax(1) + 0 * loss
        if phase.tracker:
            phase.tracker.consider(images, loss)
        phase.objective.advance(images)
        phase.update.observe(loss)
        variable.copy_(phase.space.project(phase.update(variable, gradient, phase.space)))
        self._schedule.step += 1
        return loss, images

    def _gradient(self, draws: Draws, losses: list[Tensor], images: Tensor, copies: Sequence[int]) -> Tensor:
        draws, transform, objective = draws.of_copies(copies), self.phase.transform, self._objective(len(copies))
        with torch.enable_grad():
            images = images.detach().requires_grad_()
            loss = objective(images, lambda shown: transform(shown, draws.at("view")), draws.at("objective"))
            losses.append(loss.detach())
            if not loss.requires_grad:
                raise InputError("The attack's loss has no gradient with respect to the images.")
            return torch.autograd.grad(loss.sum(), images)[0].contiguous()

    def _objective(self, copies: int) -> Objective:
        if copies not in self._objectives:
            with ahead():
                self._objectives[copies] = copy(self.phase.objective)
                self._objectives[copies].start(self.job.stacked(copies))
        return self._objectives[copies]


def run(phase: Phase, job: Job) -> Tensor:
    """Raise the phase's objective, and return the last iterate or the tracker's best."""
    search = Search(phase, job)
    faster = job.replays.steps(search.step, search, phase.steps, job.surrogate.cost, job.images.device)
    for _ in range(phase.steps):
        before = search.variable.clone() if job.watchers else search.variable
        loss, images = (search.replayable and next(faster, None)) or search.step()
        for watch in job.watchers:
            watch(Step(job, job.steps_done, loss, images, partial(_result, phase.space, before, job.images)))
        job.steps_done += 1

    images = phase.space.images(search.variable)
    if not (search.pull.isfinite().all() & images.isfinite().all()):
        raise RunError(
            "The attack met a NaN or an infinity in a loss, a gradient or a decoded image. "
            "Check the model's weights, or try --model.precision fp32."
        )
    job.stalled = (search.pull == 0) & (True if job.stalled is None else job.stalled)
    return phase.tracker.best if phase.tracker else images


def _result(space: Space, variable: Tensor, clean: Tensor) -> Tensor:
    return space.round_inside(space.images(variable), clean)
