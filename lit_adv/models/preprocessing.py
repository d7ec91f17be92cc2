"""From images in [0, 1] to the inputs that a network was trained on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_adv.core.ahead import constant
from lit_adv.core.geometry import resized

#: A side, or a height and a width.
Size = int | tuple[int, int]
#: All that can be assumed about a model, where nothing was declared.
GUESSED = frozenset({"size", "statistics"})
_LUMA = (0.299, 0.587, 0.114)


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def as_size(height: int, width: int) -> Size:
    return height if height == width else (height, width)


@dataclass(frozen=True)
class Preprocessing:
    """Resize, convert the colours, and then normalise. `mean` and `std` are in the network's channel order."""

    size: Size | None = None
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    #: How many the network takes, where that is known. Grey images are repeated, and colour ones turned grey.
    channels: int | None = None
    bgr: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        if self.size and images.shape[-2:] != sides(self.size):
            images = resized(images, sides(self.size), antialias=True)
        if (self.channels, images.shape[1]) == (1, 3):
            images = (images * _per_channel(_LUMA, images.device, images.dtype)).sum(1, keepdim=True)
        elif self.channels:
            images = images.expand(-1, self.channels, -1, -1)
        mean, std = (_per_channel(values, images.device, images.dtype) for values in (self.mean, self.std))
        return ((images.flip(1) if self.bgr else images) - mean) / std


def _per_channel(values: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Equal values become one, which fits any number of channels."""
    return constant(values[:1] if len(set(values)) == 1 else values, device, dtype).view(-1, 1, 1)
