"""Short white-box searches, whose tries are judged as they will be saved."""

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast
from lit_adv.core.pixels import straight_through
from lit_adv.engine.job import Job
from lit_adv.engine.objectives import Objective, View, class_loss
from lit_adv.engine.spaces import Space
from lit_adv.engine.updates import Update

#: A margin this near to zero could have the other sign at full precision.
DOUBT = 0.1


def margin(logits: Tensor, job: Job) -> Tensor:
    """How far the best other class is ahead of the label, or the target ahead of all others. Above 0 is a break."""
    own = job.classes[:, None]
    return job.loss_sign * (logits.scatter(1, own, -torch.inf).amax(1) - logits.gather(1, own)[:, 0])


class SavedMargin(Objective):
    """The margin of the images once they are rounded inside `budget`, with cross-entropy's gradient."""

    def __init__(self, budget: Space) -> None:
        self.budget = budget

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        saved = straight_through(self.budget.round_inside(images.detach(), self.job.images), images)
        logits = self.job.surrogate.logits(view(saved))
        return straight_through(margin(logits, self.job), class_loss(logits, self.job, "ce"))


class WhereUnbroken(Update):
    """A steepest step for the images whose margin is not clearly above 0. The others stay."""

    def __init__(self, step_size: float) -> None:
        self.step_size = step_size

    def observe(self, loss: Tensor) -> None:
        self.unbroken = loss < DOUBT

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        return variable + self.step_size * broadcast(self.unbroken, variable) * space.steepest(gradient)
