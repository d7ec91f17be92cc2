"""What the attacks that look for a misclassified image share: their settings, and each image's best try."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_adv.attacks.pixel import PixelAttack
from lit_adv.attacks.white_box.regions import Box, Region, Sphere
from lit_adv.core.errors import RunError
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job
from lit_adv.engine.judged import margin
from lit_adv.engine.spaces import Ball, L2Ball, LinfBall
from lit_adv.models.backends.cuda import images_in_gpu_pass
from lit_adv.models.classifier import Classifier
from lit_adv.models.surrogate import Surrogate
from lit_adv.models.traits import Offer

# A break by less than this share of the logits' spread could be undone by another batch's order of additions.
_CLEAR = 1e-5
# A random model counts as broken once its mean margin is so many standard deviations past zero.
_DEVIATIONS = 2.5
_PIXELS_IN_CPU_PASS = 8 * 224**2
_IMAGES_IN_CPU_PASS = 128
# A job holds more images than a pass, so that the few that last can still fill one.
_PASSES_AT_ONCE = 8


def rows_in_pass(images: Tensor, models: Sequence[Classifier] = ()) -> int:
    """Small images go by the hundred, or Python would take longer than the network."""
    pixels = max(map(math.prod, [images.shape[2:], *(model.traits(images).input_shape[1:] for model in models)]))
    if images.is_cpu:
        return min(max(1, _PIXELS_IN_CPU_PASS // pixels), _IMAGES_IN_CPU_PASS)
    # Softened ReLUs keep their inputs as well as their outputs.
    return images_in_gpu_pass(images.device, pixels, images.dtype, 2 * max(1, len(models)))


def passes(rows: Tensor, job: Job) -> Sequence[Tensor]:
    """`rows` in pieces that each fit one pass. On a GPU they shrink with the job, once memory has run out."""
    size = rows_in_pass(job.images, job.surrogate.members)
    if not job.images.is_cpu:
        size = min(size, max(1, job.rows_in_pass // _PASSES_AT_ONCE))
    return rows.split(size) if len(rows) else ()


class MarginAttack(PixelAttack):
    """The base of attacks that return each image's best try, and leave a misclassified image as it is."""

    rounding: bool = setting(True, "Search among 8-bit images. False keeps floats, as published figures do.")
    draws: int = setting(8, "How many passes are averaged where the model or its defence is random.", low=1)

    @property
    def default_batch_size(self) -> int:
        return self.images_at_once(self.task.probe) if self.task else super().default_batch_size

    def images_at_once(self, images: Tensor) -> int:
        return _PASSES_AT_ONCE * rows_in_pass(images, self.members)

    def budget(self, random_start: bool = False) -> Ball:
        return (L2Ball if self.norm == "l2" else LinfBall)(self.eps, random_start, self.rounding)

    def region(self, origin: Tensor | None = None) -> Region:
        """The budget as a space to search, from `origin` or else from a random point."""
        return (Sphere if self.norm == "l2" else Box)(self.eps, self.rounding, origin)

    def draws_for(self, job: Job) -> int:
        return self.draws if job.surrogate.is_random else 1

    def _stalled(self, parts: Sequence[Job]) -> Tensor:
        """A flat image was still tried from random starts, so only a batch without any gradient is refused."""
        stalled = torch.cat([torch.zeros_like(p.labels).bool() if p.stalled is None else p.stalled for p in parts])
        return super()._stalled(parts) if stalled.all() else stalled


class Standings:
    """Each image's best try so far, as the model that the user gave scores it at full precision."""

    def __init__(self, job: Job, draws: int) -> None:
        self.job, self.draws, searched = job, draws, job.surrogate
        layers: list[list[str]] = [[] for _ in searched.members]
        self._judge = Surrogate(searched.members, layers, "fp32", job.images, Offer.SCORES, searched.seed + 1)
        self._judge.cost = searched.cost
        self._trusted = not searched.is_random and all(each.dtype.itemsize > 2 for each in searched.backends)
        self.images = job.images.clone()
        self.clean_logits, self.clean_margin, self.goal = self._score(job.images, job)
        #: An image is finished once its `margin` is past its `goal`.
        self.margin = self.clean_margin.clone()
        if not searched.is_random:
            self.goal = torch.where(self.margin > 0, 0, self.goal)

    @property
    def open(self) -> Tensor:
        """Which images are not broken yet."""
        return self.margin <= self.goal

    @property
    def open_rows(self) -> Tensor:
        return self.open.nonzero()[:, 0]

    def share_left(self, margins: Tensor) -> Tensor:
        """How much of the way from each clean image to a break is still to go at these margins."""
        return (self.goal - margins) / (self.goal - self.clean_margin).clamp(min=1e-30)

    def enter(self, rows: Tensor, images: Tensor, margins: Tensor) -> None:
        """Take tries for distinct `rows`. A break is scored again, and so is all that 16 bits or chance have scored."""
        goals, margins = self.goal[rows], margins.clone()
        doubtful = margins > (goals if self._trusted else self.margin[rows] if self.draws == 1 else -torch.inf)
        if doubtful.any():
            _, margins[doubtful], goals[doubtful] = self._score(images[doubtful], self.job.part(rows[doubtful]))
        # A tie goes to the try, so that a search can cross level ground.
        better = margins >= self.margin[rows]
        rows = rows[better]
        self.images[rows], self.margin[rows], self.goal[rows] = images[better], margins[better], goals[better]

    def _score(self, images: Tensor, job: Job) -> tuple[Tensor, Tensor, Tensor]:
        """The mean logits, the mean margin, and the margin from which a break is beyond doubt."""
        chunks = []
        for chunk in passes(images, job):
            self._judge.restart()
            chunks.append(torch.stack([self._judge.logits(chunk) for _ in range(self.draws)]))
        logits = torch.cat(chunks, 1)
        if not logits.isfinite().all():
            raise RunError("The model returned a NaN or an infinity. Check its weights.")
        margins, mean = torch.stack([margin(each, job) for each in logits]), logits.mean(0)
        return mean, margins.mean(0), _CLEAR * mean.std(1) + _DEVIATIONS * margins.std(0, correction=0)
