"""Keeps each image's best iterate, over steps, restarts and phases."""

import torch
from torch import Tensor

from lit_adv.core.per_image import broadcast


class Tracker:
    """The highest loss wins. So that it is judged as it will be saved, the phase's space must render 8-bit images."""

    def __init__(self, clean: Tensor) -> None:
        self.best = clean.clone()
        self.loss = clean.new_full((len(clean),), -torch.inf)

    def consider(self, images: Tensor, loss: Tensor) -> None:
        better = loss > self.loss
        torch.where(broadcast(better, images), images, self.best, out=self.best)
        torch.where(better, loss, self.loss, out=self.loss)
