"""Spaces: what is optimised, and how it becomes an image."""

import math
from collections.abc import Callable
from copy import copy
from typing import Self

import torch
from torch import Tensor, nn

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.per_image import broadcast, l2_norm, safe_divisor, unit_l2
from lit_adv.core.pixels import over_255, quantise
from lit_adv.engine.job import Job
from lit_adv.models.autoencoder import DEFAULT_VAE, load_autoencoder

PullBack = Callable[[Tensor], Tensor]


class Space:
    """The pixels themselves, with no budget. Subclasses bound them or put another variable behind them."""

    #: The size of a pass's largest features, over a ResNet-50's. So many times fewer images go at once.
    activation_scale = 1

    def start(self, job: Job, draws: Draws) -> Tensor:
        """Take up a batch, and return the variable's first value."""
        self.clean = job.images
        return job.images

    def render(self, variable: Tensor) -> tuple[Tensor, PullBack]:
        """The images for a gradient pass, and the map from their gradient to the variable's."""
        return variable, lambda gradient: gradient

    def images(self, variable: Tensor) -> Tensor:
        """The images at full precision."""
        return variable

    def steepest(self, gradient: Tensor) -> Tensor:
        """The unit step that gains most."""
        return gradient.sign()

    def per_element(self, distance: float, variable: Tensor) -> float:
        """How far a move of this length, in the space's own norm, takes a typical element."""
        return distance

    def project(self, variable: Tensor) -> Tensor:
        return variable.clamp(0, 1)

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        """Round to 8 bits without leaving the budget."""
        return quantise(images)


def add_levels(clean: Tensor, levels: Tensor) -> Tensor:
    """Move by whole 8-bit levels. A clean image that lies between levels keeps its remainder."""
    rounded = (clean * 255).round()
    return (over_255(rounded + levels) + (clean - over_255(rounded))).clamp(0, 1)


class Ball(Space):
    """Each image stays within `eps` of its original. Without `rounding`, results stay floats."""

    def __init__(self, eps: float, random_start: bool = False, rounding: bool = True) -> None:
        self.eps = eps
        self.random_start = random_start
        self.rounding = rounding
        #: `eps`, or one radius per image as N×1×1×1.
        self.radius: float | Tensor = eps

    def with_radii(self, radii: Tensor) -> Self:
        """The same ball with a radius for each image."""
        ball = copy(self)
        ball.radius = radii.view(-1, 1, 1, 1)
        return ball


class LinfBall(Ball):
    """No pixel moves further than `eps`."""

    def __init__(self, eps: float = 16 / 255, random_start: bool = False, rounding: bool = True) -> None:
        if not 0 <= eps < 1:
            raise InputError(f"eps is {eps:g}, but images lie in [0, 1]. For {eps:g} levels, write {eps:g}/255.")
        if rounding and eps > 0 and whole_levels(eps) == 0:
            raise InputError(f"eps is {eps:g}, less than one 8-bit level (1/255), so no saved image could change.")
        super().__init__(eps, random_start, rounding)

    def start(self, job: Job, draws: Draws) -> Tensor:
        clean = super().start(job, draws)
        self.low, self.high = (clean - self.radius).clamp(min=0), (clean + self.radius).clamp(max=1)
        return self.project(clean + draws.within(1, *clean.shape[1:]) * self.radius) if self.random_start else clean

    def project(self, variable: Tensor) -> Tensor:
        return variable.clamp(self.low, self.high)

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        if not self.rounding:
            return images.clamp(clean - self.radius, clean + self.radius).clamp(0, 1)
        levels = whole_levels(self.radius)
        return add_levels(clean, ((images - clean) * 255).round().clamp(-levels, levels))  # type: ignore[arg-type]


def whole_levels(radius: float | Tensor) -> float | Tensor:
    return (radius * 255 + 1e-4) // 1


class L2Ball(Ball):
    """Each image's perturbation has an L2 norm of at most `eps`."""

    def __init__(self, eps: float, random_start: bool = False, rounding: bool = True) -> None:
        if not 0 <= eps < math.inf:
            raise InputError(f"eps must be a finite number of at least 0, not {eps}.")
        super().__init__(eps, random_start, rounding)

    def start(self, job: Job, draws: Draws) -> Tensor:
        clean = super().start(job, draws)
        if not self.random_start:
            return clean
        return self.project(clean + unit_l2(draws.normal(*clean.shape[1:])) * draws.uniform(1, 1, 1) * self.radius)

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit_l2(gradient)

    def per_element(self, distance: float, variable: Tensor) -> float:
        return distance / math.sqrt(variable[0].numel())

    def project(self, variable: Tensor) -> Tensor:
        shift = variable - self.clean
        share = self.radius / broadcast(safe_divisor(l2_norm(shift)), shift)
        return (self.clean + shift * share.clamp(max=1)).clamp(0, 1)

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        if not self.rounding:
            shift = images - clean
            share = self.radius / broadcast(safe_divisor(l2_norm(shift)), shift)
            return torch.where(share < 1, clean + shift * share, images).clamp(0, 1)

        def fits(rounded: Tensor) -> Tensor:
            return (broadcast(l2_norm(rounded - clean), clean) <= self.radius).flatten()

        return largest_fitting(images, clean, fits)


def largest_fitting(images: Tensor, clean: Tensor, fits: Callable[[Tensor], Tensor], halvings: int = 12) -> Tensor:
    """Per image, the largest share of the perturbation that still `fits` once it is rounded to 8 bits."""
    levels = (images - clean) * 255
    best, low, share = clean, clean.new_zeros(len(clean)), clean.new_ones(len(clean))
    for halving in range(halvings + 1):
        rounded = add_levels(clean, (levels * broadcast(share, levels)).round())
        fitting = fits(rounded)
        best, low = torch.where(broadcast(fitting, best), rounded, best), torch.where(fitting, share, low)
        share = (low + 0.5 ** (halving + 1)).clamp(max=1)
    return best


class Latent(Space):
    """A VAE's latent times its scaling factor, from the posterior's mode, with no budget."""

    activation_scale = 16

    def __init__(self, vae: str | nn.Module = DEFAULT_VAE) -> None:
        self.vae = vae
        self.autoencoder = load_autoencoder(vae)

    def start(self, job: Job, draws: Draws) -> Tensor:
        self.shape = super().start(job, draws).shape[1:]
        self.dtype = job.surrogate.gradient_dtype(job.images)
        latent = self.autoencoder.encode(job.images)
        job.reconstruction = quantise(self.images(latent))
        return latent

    def render(self, variable: Tensor) -> tuple[Tensor, PullBack]:
        with torch.enable_grad():
            latent = variable.detach().requires_grad_()
            images = self.autoencoder.decode(latent, self.shape, self.dtype).clamp(0, 1)
        return images.detach(), lambda gradient: torch.autograd.grad(images, latent, gradient)[0]

    def images(self, variable: Tensor) -> Tensor:
        return self.autoencoder.decode(variable, self.shape, variable.dtype).clamp(0, 1)

    def project(self, variable: Tensor) -> Tensor:
        return variable
