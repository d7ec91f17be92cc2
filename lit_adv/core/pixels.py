"""Images as floats in [0, 1], and their 8-bit levels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def to_levels(images: Tensor) -> Tensor:
    return (images * 255).round().clamp(0, 255).to(torch.uint8)


def from_levels(levels: Tensor) -> Tensor:
    return over_255(levels.float())


def over_255(values: Tensor) -> Tensor:
    """By a tensor, because CUDA divides by a number through its reciprocal, which is off for half of the levels."""
    return values / values.new_full((), 255)


def quantise(images: Tensor) -> Tensor:
    """The images as they would be read back from a PNG."""
    return over_255((images * 255).round().clamp(0, 255))


def straight_through(value: Tensor, path: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `path`."""
    return value.detach() + (path - path.detach())


def probe_images(shape: Sequence[int], device: torch.device, count: int = 2) -> Tensor:
    """Fixed images of C×H×W for trying a model out: patches of colour, with noise so that no two pixels tie."""
    generator, images = torch.Generator().manual_seed(0), []
    for _ in range(count):
        patches = F.interpolate(torch.rand(1, shape[0], 6, 6, generator=generator), tuple(shape[1:]), mode="bilinear")
        images.append(patches.lerp(torch.rand(1, *shape, generator=generator), 0.2))
    return torch.cat(images).to(device)


def content_keys(images: Tensor) -> Tensor:
    """One 64-bit hash per image, which depends on its 8-bit pixels alone."""
    levels = to_levels(images.detach()).flatten(1)
    weights = scramble(torch.arange(1, levels.shape[1] + 1, device=images.device))
    return scramble(((levels.long() + 1) * weights).sum(1))


def scramble(values: Tensor) -> Tensor:
    """SplitMix64's mixing function, on int64 values that wrap around."""
    values = _xor_shift(values * -0x61C8864680B583EB, 30).mul_(-0x40A7B892E31B1A47)
    return _xor_shift(_xor_shift(values, 27).mul_(-0x6B2FB644ECCEEE15), 31)


def _xor_shift(values: Tensor, bits: int) -> Tensor:
    return (values >> bits).bitwise_and_((1 << (64 - bits)) - 1).bitwise_xor_(values)
