"""Spaces: what is optimised, and how it becomes an image."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from lit_adv.engine.draws import Draws
from lit_adv.engine.job import Job
from lit_adv.engine.per_image import length, nonzero, spread, unit_length
from lit_adv.errors import InputError
from lit_adv.models.autoencoder import DEFAULT_VAE, load_autoencoder
from lit_adv.pixels import quantise

PullBack = Callable[[Tensor], Tensor]


class Space:
    """The pixels themselves, with no budget. Subclasses bound them or put another variable behind them."""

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

    def settle(self, images: Tensor, clean: Tensor) -> Tensor:
        """Round to 8 bits without leaving the budget."""
        return quantise(images)


def add_levels(clean: Tensor, levels: Tensor) -> Tensor:
    """Move by whole 8-bit levels. A clean image that lies between levels keeps its remainder."""
    rounded = (clean * 255).round()
    return ((rounded + levels) / 255 + (clean - rounded / 255)).clamp(0, 1)


class LinfBall(Space):
    """No pixel moves further than `eps`."""

    def __init__(self, eps: float = 16 / 255, random_start: bool = False) -> None:
        if not 0 <= eps < 1:
            raise InputError(f"eps is {eps:g}, but images lie in [0, 1]. For {eps:g} levels, write {eps:g}/255.")
        self.levels = math.floor(eps * 255 + 1e-4)
        if eps > 0 and self.levels == 0:
            raise InputError(f"eps is {eps:g}, less than one 8-bit level (1/255), so no saved image could change.")
        self.eps = eps
        self.random_start = random_start

    def start(self, job: Job, draws: Draws) -> Tensor:
        clean = super().start(job, draws)
        self.low, self.high = (clean - self.eps).clamp(min=0), (clean + self.eps).clamp(max=1)
        return self.project(clean + draws.within(self.eps, *clean.shape[1:])) if self.random_start else clean

    def project(self, variable: Tensor) -> Tensor:
        return variable.clamp(self.low, self.high)

    def settle(self, images: Tensor, clean: Tensor) -> Tensor:
        return add_levels(clean, ((images - clean) * 255).round().clamp(-self.levels, self.levels))


class L2Ball(Space):
    """Each image's perturbation has an L2 norm of at most `eps`."""

    def __init__(self, eps: float, random_start: bool = False) -> None:
        if not 0 <= eps < math.inf:
            raise InputError(f"eps must be a finite number of at least 0, not {eps}.")
        self.eps = eps
        self.random_start = random_start

    def start(self, job: Job, draws: Draws) -> Tensor:
        clean = super().start(job, draws)
        if not self.random_start:
            return clean
        return self.project(clean + unit_length(draws.normal(*clean.shape[1:])) * draws.uniform(1, 1, 1) * self.eps)

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit_length(gradient)

    def per_element(self, distance: float, variable: Tensor) -> float:
        return distance / math.sqrt(variable[0].numel())

    def project(self, variable: Tensor) -> Tensor:
        shift = variable - self.clean
        return (self.clean + shift * spread((self.eps / nonzero(length(shift))).clamp(max=1), shift)).clamp(0, 1)

    def settle(self, images: Tensor, clean: Tensor) -> Tensor:
        return largest_fitting(images, clean, lambda rounded: length(rounded - clean) <= self.eps)


def largest_fitting(images: Tensor, clean: Tensor, fits: Callable[[Tensor], Tensor], halvings: int = 12) -> Tensor:
    """Per image, the largest share of the perturbation that still `fits` once it is rounded to 8 bits."""
    levels = (images - clean) * 255
    best, low, share = clean, clean.new_zeros(len(clean)), clean.new_ones(len(clean))
    for halving in range(halvings + 1):
        rounded = add_levels(clean, (levels * spread(share, levels)).round())
        fitting = fits(rounded)
        best, low = torch.where(spread(fitting, best), rounded, best), torch.where(fitting, share, low)
        share = (low + 0.5 ** (halving + 1)).clamp(max=1)
    return best


class Latent(Space):
    """A VAE's latent times its scaling factor, from the posterior's mode, with no budget."""

    def __init__(self, vae: str | nn.Module = DEFAULT_VAE) -> None:
        self.vae = vae
        self.autoencoder = load_autoencoder(vae)

    def start(self, job: Job, draws: Draws) -> Tensor:
        self.size = super().start(job, draws).shape[-2:]
        self.dtype = job.surrogate.gradient_dtype(job.images)
        latent = self.autoencoder.encode(job.images)
        job.baseline = quantise(self.images(latent))
        return latent

    def render(self, variable: Tensor) -> tuple[Tensor, PullBack]:
        with torch.enable_grad():
            latent = variable.detach().requires_grad_()
            images = self.autoencoder.decode(latent, self.size, self.dtype).clamp(0, 1)
        return images.detach(), lambda gradient: torch.autograd.grad(images, latent, gradient)[0]

    def images(self, variable: Tensor) -> Tensor:
        return self.autoencoder.decode(variable, self.size, variable.dtype).clamp(0, 1)

    def project(self, variable: Tensor) -> Tensor:
        return variable
