"""The views of OPS: noise, then a short chain of simple operators."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lit_adv.core.ahead import constant
from lit_adv.core.draws import Draws
from lit_adv.core.geometry import choose, pixel_grid, sample
from lit_adv.core.per_image import broadcast
from lit_adv.engine.transforms.base import Transform

_IDENTITY = {"flip_y": 1, "flip_x": 1, "roll_y": 0, "roll_x": 0, "angle": 0, "divisor": 1, "rate": 1}
_OPERATORS: list[dict[str, float]] = [
    {},
    {"flip_y": -1},
    {"flip_x": -1},
    {"roll_y": 1},
    {"roll_x": 1},
    *({"angle": math.radians(angle)} for angle in (5, -5, 15, -15, 45, -45, 90, -90, 180)),
    *({"divisor": float(divisor)} for divisor in range(2, 9)),
    *({"rate": tenths / 10} for tenths in range(11, 30, 2)),
]
_TABLE = tuple(tuple((_IDENTITY | operator).values()) for operator in _OPERATORS)
_LONGEST_CHAIN = 4


class OperatorChains(Transform):
    """Copy 0 is the plain image. Each run of `chains` copies after it shares one noise, of one of the `radii`.

    A chain has two to four operators. They act on coordinates, so the image is resampled only once.
    """

    def __init__(self, radii: Sequence[float], chains: int = 20) -> None:
        self.radii = radii
        self.chains = chains

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        if draws.copies == (0,):
            return images
        shared = draws.at("noise").of_copies([(copy - 1) // self.chains for copy in draws.copies])
        radius = constant(tuple(self.radii), images.device, images.dtype)[shared.integers(len(self.radii), 1, 1, 1)]
        operators = draws.integers(len(_OPERATORS), _LONGEST_CHAIN)
        used = torch.arange(_LONGEST_CHAIN, device=images.device) < 2 + draws.integers(_LONGEST_CHAIN - 1, 1)
        noisy = images + radius * shared.within(1, *images.shape[1:])
        shown = apply_operators(noisy, operators * used, draws.uniform(_LONGEST_CHAIN, 3).to(images))
        return choose(broadcast(draws.copy_numbers == 0, images), images, shown) if 0 in draws.copies else shown


def apply_operators(images: Tensor, operators: Tensor, amounts: Tensor) -> Tensor:
    """Apply each image's row of operators, last to first. Each has three `amounts` in [0, 1]: size, y and x."""
    height, width = images.shape[-2:]
    rows, columns = pixel_grid(images)
    y, x = rows - (height - 1) / 2, columns - (width - 1) / 2
    gain = images.new_ones(len(images), 1, 1)
    table = constant(_TABLE, images.device, images.dtype)
    for settings, amount in zip(table[operators].unbind(1), amounts.unbind(1), strict=True):
        flip_y, flip_x, roll_y, roll_x, angle, divisor, rate = settings[..., None, None].unbind(1)
        size, place_y, place_x = amount[..., None, None].unbind(1)
        zoom = rate / (1 + size * (rate - 1))
        y = _along(y, height, flip_y, roll_y, zoom, place_y)
        x = _along(x, width, flip_x, roll_x, zoom, place_x)
        y, x = y * angle.cos() + x * angle.sin(), x * angle.cos() - y * angle.sin()
        gain = gain / divisor * ((y.abs() < height / 2) & (x.abs() < width / 2))
    return sample(images, y + (height - 1) / 2, x + (width - 1) / 2) * gain[:, None]


def _along(position: Tensor, side: int, flip: Tensor, roll: Tensor, zoom: Tensor, place: Tensor) -> Tensor:
    position = position * (flip * zoom) + (roll * (place * side).floor() + (place - 0.5) * (zoom - 1) * side)
    return position - (roll * side) * (position >= side / 2)
