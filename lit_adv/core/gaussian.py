"""The Gaussian filter behind SSIM and the smoothed gradients."""

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn import functional as F


def gaussian(images: Tensor, size: int, sigma: float, padding: int = 0) -> Tensor:
    """Filter with a window of `size` × `size`, after padding each side with zeros."""
    offsets = torch.arange(size, dtype=images.dtype, device=images.device) - size // 2
    return _Separable.apply(images, (-offsets.square() / (2 * sigma**2)).softmax(0), padding)


class _Window(FunctionCtx):
    taps: Tensor
    padding: int


class _Separable(torch.autograd.Function):
    """On a CPU, torch's own backward pass of a depthwise convolution takes eight times the forward pass."""

    @staticmethod
    def forward(ctx: _Window, images: Tensor, taps: Tensor, padding: int) -> Tensor:
        ctx.taps, ctx.padding = taps, padding
        # With the batch folded into the channels, there are enough of them to fill a CPU's vectors.
        planes = images.reshape(1, -1, *images.shape[2:]).contiguous(memory_format=torch.channels_last)
        row = taps.expand(planes.shape[1], 1, 1, -1)
        planes = F.conv2d(planes, row, padding=(0, padding), groups=len(row))
        planes = F.conv2d(planes, row.mT, padding=(padding, 0), groups=len(row))
        return planes.contiguous().view(*images.shape[:2], *planes.shape[2:])

    @staticmethod
    def backward(ctx: _Window, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Separable.apply(gradient, ctx.taps, len(ctx.taps) - 1 - ctx.padding), None, None
