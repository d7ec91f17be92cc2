"""Coordinates and per-image matrices that the geometric transforms share."""

import math
from collections.abc import Sequence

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
    return sample_grid(images, grid)


def sample_grid(images: Tensor, grid: Tensor) -> Tensor:
    """As `sample`, at N×H×W×2 coordinates (x, y) in which the image spans -1 to 1."""
    if not _must_repeat(images):
        return F.grid_sample(images, grid, align_corners=False)
    height, width = images.shape[-2:]
    x, y = (
        ((each + 1) * side - 1) / 2 for each, side in zip(grid.flatten(1, 2).unbind(2), (width, height), strict=True)
    )
    rows, columns = (torch.stack([each.floor(), each.floor() + 1], 1) for each in (y, x))
    down, across = (
        (1 - (each[:, None] - near).abs()) * ((near >= 0) & (near < side))
        for each, near, side in ((y, rows, height), (x, columns, width))
    )
    index = rows.long().clamp(0, height - 1)[:, :, None] * width + columns.long().clamp(0, width - 1)[:, None]
    corners = images.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, images.shape[1], -1))
    weighted = corners * (down[:, :, None] * across[:, None]).flatten(1)[:, None]
    return weighted.unflatten(2, (4, *grid.shape[1:3])).sum(2)


def resized(images: Tensor, size: Sequence[int], antialias: bool = False) -> Tensor:
    """Bilinearly, to a height and a width."""
    if not _must_repeat(images):
        return F.interpolate(images, tuple(size), mode="bilinear", antialias=antialias)
    identities = (torch.eye(side, device=images.device, dtype=images.dtype)[None, None] for side in images.shape[-2:])
    down, across = (
        resized(each, (side, each.shape[3]), antialias)[0] for each, side in zip(identities, size, strict=True)
    )
    return separable(images, down, across)


def _must_repeat(images: Tensor) -> bool:
    """A GPU's own backward passes of these add in any order, so torch refuses them where results must repeat."""
    return images.requires_grad and not images.is_cpu and torch.are_deterministic_algorithms_enabled()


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
    return resized(sample(images, rows[:, :, None], columns[:, None]), images.shape[-2:])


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
