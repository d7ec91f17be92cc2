"""Coordinates and per-image matrices that the geometric transforms share."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.core.draws import Draws


def pixel_grid(images: Tensor) -> tuple[Tensor, Tensor]:
    """Row and column numbers, shaped (1, H, 1) and (1, 1, W)."""
    rows, columns = (torch.arange(side, device=images.device, dtype=images.dtype) for side in images.shape[-2:])
    return rows.view(1, -1, 1), columns.view(1, 1, -1)


def sample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Read the images bilinearly at per-pixel coordinates; outside is black."""
    height, width = images.shape[-2:]
    grid = torch.stack(torch.broadcast_tensors((2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1), -1)
    return F.grid_sample(images, grid, align_corners=False)


def separable(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Apply one matrix per image to its columns and another to its rows."""
    return down.unsqueeze(-3) @ images @ across.unsqueeze(-3).mT


def choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`torch.where` for finite values, which unlike it is vectorised on a CPU."""
    return otherwise.lerp(chosen, condition.to(chosen.dtype))


def source_of(index: Tensor, old: Tensor | int, new: Tensor | int) -> Tensor:
    """Where pixel `index` of a line that is resized from `old` to `new` pixels comes from."""
    return ((index + 0.5) * old / new - 0.5).clamp(min=0).clamp(max=old - 1)  # type: ignore[arg-type]


def resize_pad(images: Tensor, rate: float, draws: Draws) -> Tensor:
    """Enlarge by up to `rate`, pad with black at a random offset to `rate`, and resize back."""
    growth = draws.uniform(1).to(images)
    rows, columns = (_padded_sources(side, rate, growth, draws.uniform(1).to(images)) for side in images.shape[-2:])
    return F.interpolate(sample(images, rows[:, :, None], columns[:, None]), images.shape[-2:], mode="bilinear")


def _padded_sources(side: int, rate: float, growth: Tensor, place: Tensor) -> Tensor:
    """Where the padded image reads the original, along one axis. So every image can have sizes of its own."""
    canvas = int(side * rate)
    size = side + (growth * (canvas - side)).floor()
    inside = torch.arange(canvas, device=size.device, dtype=size.dtype) - (place * (canvas - size + 1)).floor()
    return torch.where((inside >= 0) & (inside < size), source_of(inside, side, size), -2)


def dct_matrix(index: Tensor, size: Tensor) -> Tensor:
    """The orthonormal DCT-II, for pixels at `index` within segments of `size` pixels."""
    frequency, size = index[..., None], size[..., None]
    return torch.cos(math.pi * frequency * (index[..., None, :] + 0.5) / size) * ((1 + (frequency > 0)) / size).sqrt()
