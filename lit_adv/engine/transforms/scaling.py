"""S4ST's two transforms: a change of colour or a flip, and blocks that are scaled in place."""

import torch
from torch import Tensor

from lit_adv.core.ahead import constant
from lit_adv.core.draws import Draws
from lit_adv.core.geometry import choose, pixel_grid, sample
from lit_adv.core.per_image import safe_divisor
from lit_adv.engine.transforms.base import Transform
from lit_adv.models.preprocessing import Preprocessing


class ColourOrFlip(Transform):
    """One of five: a mirror flip; contrast, brightness or saturation times U(0, 2); or a turn of hue."""

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        edit, amount = draws.integers(5, 1, 1, 1), draws.uniform(1, 1, 1).to(images)
        grey = Preprocessing(channels=1)(images)
        centre = grey.mean((2, 3), keepdim=True) * (edit == 1) + grey * (edit == 3)
        edited = choose(edit == 0, images.flip(-1), (centre + 2 * amount * (images - centre)).clamp(0, 1))
        return choose(edit == 4, _turned(images, amount - 0.5), edited)


def _turned(images: Tensor, turn: Tensor) -> Tensor:
    """The images with HSV's hue moved by a share of its circle."""
    if images.shape[1] == 1:
        return images
    (value, brightest), lowest = images.max(1, keepdim=True), images.amin(1, keepdim=True)
    leaning = (images.roll(-1, 1) - images.roll(1, 1)).gather(1, brightest)
    sixths = 2 * brightest + leaning / safe_divisor(value - lowest) + 6 * turn
    place = (sixths + constant((5, 3, 1), images.device, images.dtype).view(3, 1, 1)) % 6
    return value - (value - lowest) * torch.minimum(place, 4 - place).clamp(0, 1)


class BlockScaling(Transform):
    """Cut a random 2×3 or 3×2 grid, and scale each block with some `probability` by U(1 / `rate`, `rate`).

    A block that shrinks is padded with black at a random offset, and one that grows is cropped at random.
    """

    def __init__(self, rate: float = 1.9, probability: float = 0.9) -> None:
        self.rate = rate
        self.probability = probability

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        rows, columns = pixel_grid(images)
        tall = draws.chance(0.5, 1)
        (down, top, height), (across, left, width) = _cut(rows, tall, draws), _cut(columns, ~tall, draws)
        block = 3 * down + across

        def per_pixel(values: Tensor) -> Tensor:
            return values.to(images).gather(1, block.flatten(1)).view(block.shape)

        scale = draws.uniform(9, low=1 / self.rate, high=self.rate).where(draws.chance(self.probability, 9), 1)
        scale = per_pixel(scale)

        def sources(positions: Tensor, start: Tensor, size: Tensor) -> Tensor:
            inside = (positions - start + 0.5 - per_pixel(draws.uniform(9)) * size * (1 - scale)) / scale
            return torch.where((inside >= 0) & (inside <= size), start + (inside - 0.5).relu().minimum(size - 1), -2)

        return sample(images, sources(rows, top, height), sources(columns, left, width))


def _cut(positions: Tensor, in_three: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """For an axis in two or three random pieces: each position's piece, that piece's start, and its size."""
    side, shape = positions.numel(), (-1, *positions.shape[1:])
    first, second = (1 + draws.integers(max(side - 1, 1), 1) for _ in range(2))
    second = second.where(in_three, side)
    edges = torch.cat([0 * first, first.minimum(second), first.maximum(second), 0 * first + side], 1)
    piece = (positions.view(1, -1, 1) >= edges[:, None, 1:3]).sum(2)
    start, size = edges.gather(1, piece), edges.diff().gather(1, piece)
    return piece.view(shape), start.view(shape).to(positions), size.view(shape).to(positions)
