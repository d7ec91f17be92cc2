"""Images as floats in [0, 1], and their 8-bit levels."""

import torch
from torch import Tensor


def to_levels(images: Tensor) -> Tensor:
    return (images * 255).round().clamp(0, 255).to(torch.uint8)


def from_levels(levels: Tensor) -> Tensor:
    return levels.float() / 255


def quantise(images: Tensor) -> Tensor:
    """The images as they would be read back from a PNG."""
    return (images * 255).round().clamp(0, 255) / 255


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
