"""Keeps each image's best iterate, over steps, restarts and phases."""

import torch
from torch import Tensor

from lit_adv.core.per_image import broadcast


class Tracker:
    """The highest loss wins. So that it is judged as it will be saved, the phase's space must render 8-bit images."""

    def __init__(self, images: Tensor, loss: Tensor | None = None) -> None:
        """`images` stand until a try beats their `loss`. Without one, any try does."""
        self.best = images.clone()
        self.loss = images.new_full((len(images),), -torch.inf) if loss is None else loss.clone()

    def consider(self, images: Tensor, loss: Tensor) -> None:
        better = loss > self.loss
        torch.where(broadcast(better, images), images, self.best, out=self.best)
        torch.where(better, loss, self.loss, out=self.loss)
