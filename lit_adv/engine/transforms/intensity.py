"""Transforms that change values and leave positions alone."""

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.geometry import dct_matrix, pixel_grid, separable
from lit_adv.core.per_image import broadcast, stacked
from lit_adv.engine.transforms.base import Transform


class Noise(Transform):
    """Add uniform noise within ±`radius`."""

    def __init__(self, radius: float = 16 / 255) -> None:
        self.radius = radius

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return images + draws.within(self.radius, *images.shape[1:])


class Dim(Transform):
    """Multiply by a gain between `lowest` and 1."""

    def __init__(self, lowest: float = 0.4) -> None:
        self.lowest = lowest

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return images * draws.uniform(1, 1, 1, low=self.lowest)


class Halve(Transform):
    """SIM: successive copies are divided by 1, 2, 4 and so on, in a cycle of `scales`."""

    def __init__(self, scales: int = 5) -> None:
        self.scales = scales

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return images / broadcast(2 ** (draws.copy_numbers % self.scales), images)


class Mix(Transform):
    """Admix: add a share of a pool image that is `allowed` for the row. `run` successive copies share a partner."""

    def __init__(self, pool: Tensor, allowed: Tensor, share: float, run: int) -> None:
        self.pool = pool
        self.allowed = allowed
        self.share = share
        self.run = run

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        allowed = stacked(self.allowed, len(draws.copies))
        order = (draws.of_copy(0).uniform(len(self.pool)) + allowed).argsort(1, descending=True)
        turn = draws.copy_numbers[:, None] // self.run % allowed.sum(1, keepdim=True)
        return images + self.share * self.pool[order.gather(1, turn)[:, 0]]


class Spectrum(Transform):
    """SSM: add Gaussian noise and scale each DCT coefficient by 1 ± `spread`. The gradient is taken at the result."""

    def __init__(self, noise: float = 16 / 255, spread: float = 0.5) -> None:
        self.noise = noise
        self.spread = spread

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        shape, fixed = images.shape[1:], images.detach()
        lines = (line.flatten() for line in pixel_grid(fixed))
        down, across = (dct_matrix(line, torch.full_like(line, len(line))) for line in lines)
        spectrum = separable(fixed + self.noise * draws.normal(*shape), down, across)
        return images + (separable(spectrum * (1 + draws.within(self.spread, *shape)), down.T, across.T) - fixed)
