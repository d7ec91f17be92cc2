"""One climb of WorstCase: a few steps up a smoothed margin, in which everything that smooths it fades."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.attacks.white_box.regions import Region
from lit_adv.attacks.white_box.soft import Softening, SoftRelus
from lit_adv.core.draws import Draws
from lit_adv.core.per_image import unit_mean
from lit_adv.core.pixels import straight_through
from lit_adv.engine.job import Job
from lit_adv.engine.judged import margin
from lit_adv.engine.objectives import Objective, View
from lit_adv.engine.spaces import Space
from lit_adv.engine.updates import Update

#: In place of a rival class: climb towards all of them, each by how near it is.
ANY = -1
_STEPS_PER_SHAKE = 5


@dataclass(frozen=True)
class Style:
    #: The first step, in units of eps.
    step_size: float
    #: The first width of the ReLUs' gates, in units of how far their inputs have moved.
    softness: float
    #: The power by which that width falls.
    fall: float = 1.0
    momentum: float = 0.0
    #: Whether the ReLUs' gates are shifted at random, which lets the climb leave a local maximum.
    shaken: bool = False


class Course:
    """What changes along a climb, with a row for each step."""

    def __init__(self, style: Style, steps: int, job: Job) -> None:
        self.style, count = style, torch.arange(steps, device=job.images.device)
        time = count.to(job.images.dtype) / steps
        self.step_sizes = style.step_size * (1 + (math.pi * time).cos()) / 2
        fading = style.softness * (1 - time / 0.7).clamp(min=0) ** style.fall
        # Lowering a unit is a concave problem, which needs less smoothing at first, and a little to the end.
        lowering, raising = 1 / (0.3 * fading + 0.03), 1 / (fading + 0.005)
        self.slopes, self.tilts = (raising + lowering) / 2, (raising - lowering) / (raising + lowering)
        #: Of the softmax that weighs the rivals, in units of the logits' standard deviation.
        self.temperatures = 0.3 - 0.25 * time
        self.shakes = Draws(count // _STEPS_PER_SHAKE).at(job.surrogate.seed).at(job.steps_done).keys


class SoftMargin(Objective):
    """Its value is the margin. Its gradient leads to each image's `rivals`, through softened ReLUs.

    `gaps` keeps how near each class has come to the label. With no `anchors`, the images are clean and give them.
    """

    def __init__(self, course: Course, first: int, rivals: Tensor, gaps: Tensor, anchors: list[Tensor] | None) -> None:
        self.course, self.rivals, self.gaps = course, rivals, gaps
        self.anchors, self.is_clean = anchors or [], anchors is None
        self.step = rivals.new_full((1,), first)

    def start(self, job: Job) -> None:
        super().start(job)
        classes = torch.arange(self.gaps.shape[1], device=self.gaps.device)
        self.own = classes == job.classes[:, None]
        self.ignored = self.own | ((self.rivals[:, None] != ANY) & (self.rivals[:, None] != classes))

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        course, step = self.course, self.step
        shake = Draws(course.shakes[step]) if course.style.shaken else None
        if self.is_clean:
            self.anchors.clear()
        softening = None if self.is_clean else Softening(course.slopes[step], course.tilts[step], shake)
        with SoftRelus(len(images), self.anchors, softening):
            logits = self.job.surrogate.logits(images)
        seen = logits.detach()
        gaps = seen - seen.gather(1, self.job.classes[:, None])
        torch.maximum(self.gaps, gaps, out=self.gaps)
        temperature = (course.temperatures[step] * seen.std(1, keepdim=True)).clamp(min=1e-30)
        weights = (gaps / temperature).masked_fill(self.ignored, -torch.inf).softmax(1)
        # Tiny weights would reach the network as denormal numbers.
        weights = F.threshold(weights, 1e-6, 0).masked_fill(self.own, -1) * self.job.loss_sign
        return straight_through(margin(seen, self.job), (logits * weights).sum(1))

    def advance(self, images: Tensor) -> None:
        self.step += 1


class Falling(Update):
    """Steepest steps of the course's sizes. Afterwards `variable` is where the climb can go on from."""

    def __init__(self, course: Course, first: int, region: Region) -> None:
        self.sizes, self.momentum, self.region = course.step_sizes, course.style.momentum, region
        self.step = self.sizes.new_full((1,), first, dtype=torch.long)

    def start(self, variable: Tensor) -> None:
        self.variable, self.velocity = variable, torch.zeros_like(variable)

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        if self.momentum:
            gradient = self.velocity.mul_(self.momentum).add_(unit_mean(gradient))
        moved = self.region.stepped(variable, gradient, self.sizes[self.step])
        self.step += 1
        return moved
