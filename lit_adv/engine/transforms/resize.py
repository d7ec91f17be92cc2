"""The resize-and-pad of DI-FGSM."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.engine.draws import Draws
from lit_adv.engine.transforms.base import Transform
from lit_adv.engine.transforms.geometry import sample, source_of
from lit_adv.errors import InputError


class ResizePad(Transform):
    """Enlarge by up to `rate`, pad with black at a random offset to `rate`, and resize back."""

    def __init__(self, rate: float = 1.1) -> None:
        if not 1 <= rate <= 4:
            raise InputError(f"A resize rate must lie in [1, 4], not {rate}.")
        self.rate = rate

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        growth = draws.uniform(1).to(images)
        rows, columns = (self._sources(side, growth, draws.uniform(1).to(images)) for side in images.shape[-2:])
        return F.interpolate(sample(images, rows[:, :, None], columns[:, None]), images.shape[-2:], mode="bilinear")

    def _sources(self, side: int, growth: Tensor, place: Tensor) -> Tensor:
        """Where the padded image reads the original, along one axis. So every image can have sizes of its own."""
        canvas = int(side * self.rate)
        size = side + (growth * (canvas - side)).floor()
        inside = torch.arange(canvas).to(size) - (place * (canvas - size + 1)).floor()
        return torch.where((inside >= 0) & (inside < size), source_of(inside, side, size), -2)
