"""Estimators: where gradients are taken within a step, and how they combine.

Copies run one after another, so memory does not grow with their number.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.gaussian import gaussian
from lit_adv.core.per_image import unit_mean

#: The objective's gradient at some images, through the view that is drawn for a numbered copy.
Gradient = Callable[[Tensor, int], Tensor]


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
        return self.mean(lambda copy: gradient(images, copy))

    def mean(self, term: Callable[[int], Tensor]) -> Tensor:
        result = term(0)
        for copy in range(1, self.copies):
            result = result + term(copy)
        return result / self.copies


class Neighbourhood(Mean):
    """The mean gradient over points within ±`radius` of each pixel."""

    def __init__(self, copies: int, radius: float) -> None:
        super().__init__(copies)
        self.radius = radius

    def neighbour(self, images: Tensor, draws: Draws, copy: int) -> Tensor:
        return images + draws.of_copy(copy).within(self.radius, *images.shape[1:])

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        return self.mean(lambda copy: gradient(self.neighbour(images, draws, copy), copy))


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

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        def mixed(point: Tensor, copy: int) -> Tensor:
            here = gradient(point, copy)
            return here.lerp(gradient(point - self.step_size * unit_mean(here), copy), self.balance)

        return super().__call__(mixed, images, draws)


class ExpectedFlatness(Neighbourhood):
    """MEF: each neighbour is pushed along a memory of its own earlier gradients, which costs one image per copy."""

    def __init__(self, copies: int, radius: float, push: float, decay: float = 0.9) -> None:
        super().__init__(copies, radius)
        self.push = push
        self.decay = decay

    def start(self, images: Tensor) -> None:
        self.memory = images.new_zeros(self.copies, *images.shape)

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        def pushed(point: Tensor, copy: int) -> Tensor:
            found = gradient(point.add(self.memory[copy], alpha=self.push), copy)
            self.memory[copy].mul_(-self.decay).add_(unit_mean(found))
            return found

        return super().__call__(pushed, images, draws)


class Smoothed(Estimator):
    """TI-FGSM: another estimator's gradient under a Gaussian whose window spans ±3σ."""

    def __init__(self, inner: Estimator, kernel_size: int = 15) -> None:
        if kernel_size < 3 or kernel_size % 2 == 0:
            raise InputError(f"kernel_size must be odd and at least 3, not {kernel_size}.")
        self.inner = inner
        self.kernel_size = kernel_size

    def start(self, images: Tensor) -> None:
        self.inner.start(images)

    def __call__(self, gradient: Gradient, images: Tensor, draws: Draws) -> Tensor:
        reach = self.kernel_size // 2
        return gaussian(self.inner(gradient, images, draws), self.kernel_size, reach / 3, padding=reach)
