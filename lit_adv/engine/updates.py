"""Updates: how the variable moves up a gradient."""

import math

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


class FallingMomentum(Momentum):
    """Steps that fall by a cosine from `step_size` to nothing. With the budget as that size, it starts as FGSM does."""

    def __init__(self, step_size: float, steps: int, momentum: float = 0.0) -> None:
        super().__init__(step_size, momentum)
        self.steps = steps

    def start(self, variable: Tensor) -> None:
        super().start(variable)
        self.angle = variable.new_zeros(())

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        share = (1 + self.angle.cos()) / 2
        self.angle += math.pi / self.steps
        return variable.lerp(super().__call__(variable, gradient, space), share)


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
        # torch's own optimiser counts its steps on the host.
        self.count = variable.new_zeros(())
        self.mean, self.power = torch.zeros_like(variable), torch.zeros_like(variable)

    def __call__(self, variable: Tensor, gradient: Tensor, space: Space) -> Tensor:
        self.count += 1
        mean, power = self._average(self.mean, gradient, 0.9), self._average(self.power, gradient.square(), 0.999)
        return (variable * (1 - self.lr * self.weight_decay)).addcdiv_(mean, power.sqrt() + 1e-8, value=self.lr)

    def _average(self, held: Tensor, new: Tensor, decay: float) -> Tensor:
        """Move a running average on, and return it without its bias towards the zero that it began at."""
        return held.lerp_(new, 1 - decay) / -(self.count * math.log(decay)).expm1()
