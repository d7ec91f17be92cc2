"""Budgets as spaces in which every image that the model sees could be the result."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast, l2_norm, total, unit_l2
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import PullBack, Space, add_levels, whole_levels

# Keeps a perturbation inside the budget however its norm is added up.
_INSIDE = 1 - 1e-5


class Region(Space):
    """The variable is a float image. With `rounding` the model sees it in 8 bits, and the gradient passes straight."""

    def __init__(self, eps: float, rounding: bool, origin: Tensor | None = None) -> None:
        self.eps = eps
        self.rounding = rounding
        self.origin = origin

    def start(self, job: Job, draws: Draws) -> Tensor:
        self.around(job.images)
        return self.project(self.clean + self.random_shift(draws)) if self.origin is None else self.origin

    def around(self, clean: Tensor) -> None:
        self.clean = clean

    def random_shift(self, draws: Draws) -> Tensor:
        raise NotImplementedError

    def stepped(self, variable: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        """After a step of `size` times eps up the gradient, and before the projection."""
        return variable.addcmul(size, self.steepest(gradient), value=self.eps)

    def render(self, variable: Tensor) -> tuple[Tensor, PullBack]:
        return self.round_inside(variable, self.clean), lambda gradient: gradient


class Box(Region):
    """The L∞ ball, within [0, 1]."""

    def __init__(self, eps: float, rounding: bool, origin: Tensor | None = None) -> None:
        super().__init__(float(whole_levels(eps)) / 255 if rounding else eps, rounding, origin)

    def around(self, clean: Tensor) -> None:
        self.clean, self.low, self.high = clean, (clean - self.eps).clamp(min=0), (clean + self.eps).clamp(max=1)

    def random_shift(self, draws: Draws) -> Tensor:
        return draws.within(self.eps, *self.clean.shape[1:])

    def project(self, variable: Tensor) -> Tensor:
        return variable.clamp(self.low, self.high)

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        return add_levels(clean, ((images - clean) * 255).round()) if self.rounding else images


class Sphere(Region):
    """The L2 ball, within [0, 1]."""

    def random_shift(self, draws: Draws) -> Tensor:
        return unit_l2(draws.normal(*self.clean.shape[1:])) * self.eps

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit_l2(gradient)

    def stepped(self, variable: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        # Pixels at 0 or 1 that cannot follow the gradient would use up the step's length.
        moved = super().stepped(variable, _room(variable, gradient).sign_().mul_(gradient), size)
        # Outwards, so that the projection lands on the sphere even where much of the step is clipped.
        return self.clean.lerp(moved, 2.0)

    def project(self, variable: Tensor) -> Tensor:
        """The nearest point. Scaling first and clipping after would waste what the clipping takes off."""
        shift, budget = variable - self.clean, (self.eps * _INSIDE) ** 2
        room = _room(self.clean, shift).square_()
        squares, share = shift.square(), shift.new_zeros(len(shift))
        # Newton's method on the squared share. The norm is concave in it, so every iterate fits.
        for _ in range(4):
            scaled = squares * broadcast(share, squares)
            spare = (budget - total(torch.minimum(scaled, room))).clamp(min=0)
            unclipped = (room - scaled).sign_().relu_().mul_(squares)
            share = (share + spare / total(unclipped).clamp(min=1e-30)).clamp(max=1)
        return (self.clean + shift * broadcast(share.sqrt(), shift)).clamp(0, 1)

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        """Rounding loses the many small moves, so the others may grow to take up their share of the budget."""
        if not self.rounding:
            return images
        levels, low, high = (images - clean) * 255, -255 * clean, 255 * (1 - clean)

        def rounded(scale: Tensor) -> Tensor:
            return (levels * broadcast(scale, levels)).round()

        def fits(scale: Tensor) -> Tensor:
            return l2_norm(rounded(scale).clamp(low, high)) <= 255 * self.eps * _INSIDE

        return add_levels(clean, rounded(_largest(fits, levels.new_zeros(len(levels)), 2.0)))


def _room(images: Tensor, direction: Tensor) -> Tensor:
    """How far each pixel can go that way within [0, 1]. A CPU is faster with signs than with comparisons."""
    return direction.sign().relu_().sub_(images).abs_()


def _largest(fits: Callable[[Tensor], Tensor], low: Tensor, width: float, halvings: int = 10) -> Tensor:
    for halving in range(1, halvings + 1):
        middle = low + width / 2**halving
        low = torch.where(fits(middle), middle, low)
    return low
