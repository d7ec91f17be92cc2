"""Estimators: where gradients are taken within a step, and how they combine.

Copies run in groups that fill a pass, so memory does not grow with their number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.gaussian import gaussian
from lit_adv.core.per_image import stacked, unit_mean


@dataclass
class Gradient:
    """The objective's gradient at some images, through the view that is drawn for a numbered copy."""

    function: Callable[[Tensor, Sequence[int]], Tensor]
    #: How many copies one call may take. Their images are stacked along the batch.
    copies_at_once: int = 1

    def __call__(self, images: Tensor, copies: int | Sequence[int]) -> Tensor:
        return self.function(images, [copies] if isinstance(copies, int) else copies)


class Estimator:
    def start(self, images: Tensor) -> None:
        """Forget the previous batch."""

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        raise NotImplementedError


class Mean(Estimator):
    """The mean gradient over several views of the images."""

    def __init__(self, copies: int = 1) -> None:
        if copies < 1:
            raise InputError(f"copies must be at least 1, not {copies}.")
        self.copies = copies

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        groups = -(-self.copies // gradient.copies_at_once)
        size, result = -(-self.copies // groups), None
        for first in range(0, self.copies, size):
            copies = range(first, min(first + size, self.copies))
            terms = self.terms(gradient, stacked(images, len(copies)), draws.of_copies(copies))
            term = terms if len(copies) == 1 else terms.unflatten(0, (len(copies), -1)).sum(0)
            result = term if result is None else result + term
        assert result is not None
        return result if self.copies == 1 else result / self.copies

    def terms(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        """What each of `draws.copies` adds to the mean, stacked as their images are."""
        return gradient(images, draws.copies)


class Neighbourhood(Mean):
    """The mean gradient over points within ±`radius` of each pixel."""

    def __init__(self, copies: int, radius: float) -> None:
        super().__init__(copies)
        self.radius = radius

    def neighbours(self, images: Tensor, draws: Draws) -> Tensor:
        return images + draws.within(self.radius, *images.shape[1:])

    def terms(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        return gradient(self.neighbours(images, draws), draws.copies)


class VarianceTuning(Neighbourhood):
    """VMI-FGSM: the gradient, plus the previous step's gap between its neighbourhood's gradient and its own."""

    def start(self, images: Tensor) -> None:
        self.gap = torch.zeros_like(images)

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        own = gradient(images, self.copies)
        tuned = own + self.gap
        self.gap.copy_(super().__call__(gradient, images, draws) - own)
        return tuned


class NormPenalty(Neighbourhood):
    """PGN: at each neighbour, mix the gradient with the one a step downhill."""

    def __init__(self, copies: int, radius: float, step_size: float, balance: float = 0.5) -> None:
        super().__init__(copies, radius)
        self.step_size = step_size
        self.balance = balance

    def terms(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        points = self.neighbours(images, draws)
        here = gradient(points, draws.copies)
        return here.lerp(gradient(points - self.step_size * unit_mean(here), draws.copies), self.balance)


class ExpectedFlatness(Neighbourhood):
    """MEF: each neighbour is pushed along a memory of its own earlier gradients, which costs one image per copy."""

    def __init__(self, copies: int, radius: float, push: float, decay: float = 0.9) -> None:
        super().__init__(copies, radius)
        self.push = push
        self.decay = decay

    def start(self, images: Tensor) -> None:
        self.memory = images.new_zeros(self.copies, *images.shape)

    def terms(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        memory = self.memory[draws.copies[0] : draws.copies[-1] + 1].flatten(0, 1)
        found = gradient(self.neighbours(images, draws).add(memory, alpha=self.push), draws.copies)
        memory.mul_(-self.decay).add_(unit_mean(found))
        return found


class Smoothed(Estimator):
    """TI-FGSM: another estimator's gradient under a Gaussian. By default its window spans ±3σ."""

    def __init__(self, inner: Estimator, kernel_size: int = 15, sigma: float | None = None) -> None:
        if kernel_size < 3 or kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd and at least 3, not {kernel_size}.")
        self.inner = inner
        self.kernel_size = kernel_size
        self.sigma = sigma

    def start(self, images: Tensor) -> None:
        self.inner.start(images)

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        reach = self.kernel_size // 2
        return gaussian(self.inner(gradient, images, draws), self.kernel_size, self.sigma or reach / 3, padding=reach)
