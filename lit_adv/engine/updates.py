"""Updates: how the variable moves up a gradient."""

import torch
from torch import Tensor

from lit_adv.core.per_image import unit_mean
from lit_adv.engine.spaces import Space


class Update:
    """Its state lives in tensors that `start` makes and each step changes in place."""

    def start(self, variable: Tensor) -> None:
        """Forget the previous batch."""

    def look_ahead(self, variable: Tensor) -> Tensor:
        """Where the gradient is taken."""
        return variable

    def observe(self, loss: Tensor) -> None:
        """Take note of each image's loss at this step, before the move."""

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        raise NotImplementedError


class Momentum(Update):
    """Add up normalised gradients, and step along the space's steepest direction (the sign, under L∞)."""

    def __init__(self, step_size: float, momentum: float = 1.0, nesterov: bool = False) -> None:
        self.step_size = step_size
        self.momentum = momentum
        self.nesterov = nesterov

    def start(self, variable: Tensor) -> None:
        self.velocity = torch.zeros_like(variable)
        self.reach = 0.0

    def look_ahead(self, variable: Tensor) -> Tensor:
        return variable + self.reach * self.momentum * self.velocity if self.nesterov else variable

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        torch.add(unit_mean(gradient), self.velocity, alpha=self.momentum, out=self.velocity)
        self.reach = space.per_element(self.step_size, variable)
        return variable.add(space.steepest(self.velocity), alpha=self.step_size)


class Ascent(Update):
    """Plain gradient ascent."""

    def __init__(self, lr: float) -> None:
        self.lr = lr

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        return variable + self.lr * gradient


class Adam(Update):
    """AdamW, with torch's default moments."""

    def __init__(self, lr: float, weight_decay: float = 0.0) -> None:
        self.lr = lr
        self.weight_decay = weight_decay

    def start(self, variable: Tensor) -> None:
        self.held = variable.clone()
        self.optimiser = torch.optim.AdamW([self.held], self.lr, weight_decay=self.weight_decay, maximize=True)

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        self.held.copy_(variable).grad = gradient
        self.optimiser.step()
        return self.held.clone()
