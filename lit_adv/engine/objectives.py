"""Objectives: the loss that an attack raises, with one entry per image. These read the logits."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.core.draws import Draws
from lit_adv.core.pixels import straight_through
from lit_adv.engine.job import Job
from lit_adv.engine.transforms import Transform
from lit_adv.models.shaping import Shaping

Loss = Literal["ce", "logit"]
#: The step's transform. It treats every batch that it is given within one pass alike.
View = Callable[[Tensor], Tensor]
# A probability of 10⁻⁶, near which the usual form in fp32 is mostly rounding.
_LOWEST_ODDS = -13.8


class Objective:
    #: Whether it calls `surrogate.features` or `surrogate.both`, which need a layer.
    reads_features = False
    #: Whether it keeps nothing but its job, so that several copies can go through it as one batch.
    stateless = False

    def start(self, job: Job) -> None:
        """Take up a batch."""
        self.job = job

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        raise NotImplementedError

    def advance(self, images: Tensor) -> None:
        """Move any guide on, at the end of the step that was taken from `images`."""


def class_loss(logits: Tensor, job: Job, loss: Loss) -> Tensor:
    """High when the label is unlikely or, in a targeted attack, when the target is likely."""
    if loss == "logit":
        return -job.loss_sign * logits.gather(1, job.classes[:, None])[:, 0]
    return job.loss_sign * cross_entropy(logits, job.classes)


def soft_best_other(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -torch.inf).logsumexp(1)


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy whose gradient keeps its direction however sure the model is.

    It is softplus(m) of the log-odds m against the class, so its gradient is sigmoid(m) times m's. Below the floor,
    that factor would round to nothing. Above it, averaged copies keep their relative weights.
    """
    odds = soft_best_other(logits, classes) - logits.gather(1, classes[:, None])[:, 0]
    floored = odds.detach().clamp(min=_LOWEST_ODDS)
    return straight_through(F.softplus(floored), floored.sigmoid() * odds)


class Classification(Objective):
    """Cross-entropy or the raw logit. `branch_gain` scales each residual branch's gradient, as in SGM."""

    stateless = True

    def __init__(self, loss: Loss = "ce", branch_gain: float = 1.0) -> None:
        self.loss = loss
        self.branch_gain = branch_gain

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        return class_loss(self.job.surrogate.logits(view(images), Shaping(self.branch_gain)), self.job, self.loss)


class MeanLogits(Objective):
    """DEM: the loss of the mean logits over several transforms."""

    stateless = True

    def __init__(self, transforms: Sequence[Transform], loss: Loss = "ce") -> None:
        self.transforms = transforms
        self.loss = loss

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        shown = view(images)
        copies = torch.cat([transform(shown, draws.at(index)) for index, transform in enumerate(self.transforms)])
        return class_loss(
            self.job.surrogate.logits(copies).unflatten(0, (-1, len(images))).mean(0), self.job, self.loss
        )
