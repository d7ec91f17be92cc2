"""The loop that every attack runs."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from lit_adv.engine.draws import Draws
from lit_adv.engine.estimators import Estimator, Mean
from lit_adv.engine.job import Job, Step
from lit_adv.engine.objectives import Objective
from lit_adv.engine.per_image import total
from lit_adv.engine.spaces import Space
from lit_adv.engine.transforms import Chain, Transform
from lit_adv.engine.updates import Update
from lit_adv.errors import RunError


@dataclass
class Phase:
    steps: int
    space: Space
    objective: Objective
    update: Update
    transform: Transform = field(default_factory=Chain)
    estimator: Estimator = field(default_factory=Mean)


def run(phase: Phase, job: Job) -> Tensor:
    """Raise the phase's objective, starting from the job's clean images, and return the last iterate."""
    space, objective, update = phase.space, phase.objective, phase.update
    variable = space.start(job, job.draws.at("start").at(job.steps_done))
    objective.start(job)
    update.start(variable)
    phase.estimator.start(job.images)
    # sign(NaN) is 0, so a NaN would pass for a weak attack. One sum finds it without stalling each step.
    checksum = job.images.new_zeros(())

    for _ in range(phase.steps):
        draws, losses = job.draws.at(job.steps_done), list[Tensor]()
        point = update.look_ahead(variable)
        images, pull_back = space.render(point)
        gradient = pull_back(phase.estimator(partial(_gradient, phase, draws, losses), images, draws.at("estimator")))
        loss = torch.stack(losses).mean(0)
        checksum += (total(gradient) + loss).mul(0).sum()
        for watch in job.watchers:
            preview = images if point is variable else space.render(variable)[0]
            watch(Step(job, job.steps_done, loss, preview, partial(_result, space, variable, job.images)))
        objective.advance(images)
        variable = space.project(update(variable, gradient, space))
        job.steps_done += 1

    images = space.images(variable)
    if not (checksum + images.sum()).isfinite():
        raise RunError(
            "The attack met a NaN or an infinity in a loss, a gradient or a decoded image. "
            "Check the model's weights, or try --model.precision fp32."
        )
    return images


def _gradient(phase: Phase, draws: Draws, losses: list[Tensor], images: Tensor, copy: int) -> Tensor:
    draws = draws.of_copy(copy)
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        loss = phase.objective(images, lambda shown: phase.transform(shown, draws.at("view")), draws.at("objective"))
        losses.append(loss.detach())
        return torch.autograd.grad(loss.sum(), images)[0].contiguous()


def _result(space: Space, variable: Tensor, clean: Tensor) -> Tensor:
    return space.settle(space.images(variable), clean)
