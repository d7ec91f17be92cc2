"""Objectives that push a layer's feature shift along a guide: ILA, ILA++ and TRAP."""

from typing import Literal

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast, l2_norm, safe_divisor, total, unit_l2
from lit_adv.engine.job import Job
from lit_adv.engine.objectives import Loss, Objective, View, class_loss

Form = Literal["cosine", "projection"]


def shifts(features: list[Tensor], origins: list[Tensor]) -> list[Tensor]:
    return [feature - origin for feature, origin in zip(features, origins, strict=True)]


def agreement(shift: Tensor, guide: Tensor, form: Form, gamma: float, unmoved: Tensor) -> Tensor:
    """TRAP's Eq. 4, or the plain projection. Eq. 4 is 0/0 for an `unmoved` image, which follows the guide."""
    projection = total(shift * guide)
    if form == "projection":
        return projection
    moved, reach = l2_norm(shift), safe_divisor(l2_norm(guide))
    return torch.where(unmoved, projection, projection / safe_divisor(moved) + gamma * moved) / reach


class GuidedShift(Objective):
    """Follow a guide in feature space. With `beta` below 1 it averages in each step's own shift (TRAP's Eq. 3)."""

    def __init__(
        self, clean: list[Tensor], guides: list[Tensor], form: Form = "cosine", gamma: float = 0.8, beta: float = 1.0
    ) -> None:
        self.clean = clean
        self.guides = guides
        self.form = form
        self.gamma = gamma
        self.beta = beta

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        shown = view(images)
        moves = shifts(self.job.surrogate.features(shown), self.clean)
        self.latest = [move.detach() for move in moves]
        unmoved = (shown == self.job.images).flatten(1).all(1)
        terms = [agreement(*pair, self.form, self.gamma, unmoved) for pair in zip(moves, self.guides, strict=True)]
        return torch.stack(terms).mean(0)

    def advance(self, images: Tensor) -> None:
        if self.beta < 1:
            for now, guide in zip(self.latest, self.guides, strict=True):
                torch.lerp(now, guide, self.beta, out=guide)


class AlignedShift(Objective):
    """Our variant of Eq. 4: the clean image and a guide image go through the step's own transform too."""

    def __init__(self, guide: Tensor, gamma: float = 0.8, beta: float = 0.8) -> None:
        self.guide = guide.clone()
        self.gamma = gamma
        self.beta = beta

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        features = self.job.surrogate.features
        clean = features(view(self.job.images))
        pairs = zip(shifts(features(view(images)), clean), shifts(features(view(self.guide)), clean), strict=True)
        unmoved = (images == self.job.images).flatten(1).all(1)
        return torch.stack([agreement(*pair, "cosine", self.gamma, unmoved) for pair in pairs]).mean(0)

    def advance(self, images: Tensor) -> None:
        torch.lerp(images, self.guide, self.beta, out=self.guide)


class Regression(Objective):
    """ILA++'s first-phase loss, which also regresses the iterates' losses on their unit-length feature shifts."""

    # It collects its rows in Python.
    replayable = False

    def __init__(self, clean: list[Tensor], loss: Loss = "ce", ridge: float | None = None) -> None:
        self.clean = clean
        self.loss = loss
        self.ridge = ridge

    def start(self, job: Job) -> None:
        super().start(job)
        self.floor: Tensor | None = None
        self.sums = [torch.zeros_like(feature) for feature in self.clean]
        self.rows: list[list[Tensor]] = []
        self.gains: list[Tensor] = []

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        logits, features = self.job.surrogate.both(view(images))
        loss = class_loss(logits, self.job, self.loss)
        if self.floor is None:
            # The clean image is no row. Other losses than the paper's can be negative, so they count from here.
            self.floor = loss.detach() * (self.loss != "ce" or self.job.target_classes is not None)
        else:
            self._record([feature.detach() for feature in features], loss.detach() - self.floor)
        return loss

    def _record(self, features: list[Tensor], gain: Tensor) -> None:
        self.latest = shifts(features, self.clean)
        row = [unit_l2(shift) for shift in self.latest]
        if self.ridge is None:
            self.sums = [held + unit * broadcast(gain, unit) for held, unit in zip(self.sums, row, strict=True)]
        else:
            self.rows.append(row)
            self.gains.append(gain)

    def guides(self, last: Tensor) -> list[Tensor]:
        """The regression's direction over all iterates up to `last`, at the length of that one's shift."""
        self(last, lambda images: images, self.job.draws)
        directions = self.sums if self.ridge is None else [self._solve(rows) for rows in zip(*self.rows, strict=True)]
        return [
            unit_l2(direction) * broadcast(l2_norm(shift), shift)
            for direction, shift in zip(directions, self.latest, strict=True)
        ]

    def _solve(self, rows: tuple[Tensor, ...]) -> Tensor:
        matrix = torch.stack(rows, 1).flatten(2)
        gram = matrix @ matrix.mT
        gram.diagonal(dim1=1, dim2=2).add_(self.ridge or 0)
        weights = torch.linalg.solve(gram, torch.stack(self.gains, 1))
        return (weights[:, None] @ matrix).view(rows[0].shape)
