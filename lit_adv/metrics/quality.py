"""Distortion, with one value per image."""

import kornia.metrics
import torch
from torch import Tensor

SSIM_WINDOW = 11


def ssim(images: Tensor, originals: Tensor) -> Tensor:
    """SSIM with a Gaussian window of 11×11 and σ 1.5, without padding."""
    values = kornia.metrics.ssim(images, originals, SSIM_WINDOW, padding="valid").mean(3).mean((1, 2))
    # Rounding must not give an unchanged image a loss of similarity, which SDM would divide by.
    return torch.where((images == originals).flatten(1).all(1), 1, values)


def psnr(images: Tensor, originals: Tensor) -> Tensor:
    """In decibels; infinite for an unchanged image."""
    return -10 * (images - originals).square().mean(3).mean((1, 2)).log10()


def l2(images: Tensor, originals: Tensor) -> Tensor:
    return (images - originals).square().sum(3).sum((1, 2)).sqrt()


def linf(images: Tensor, originals: Tensor) -> Tensor:
    return (images - originals).abs().amax((1, 2, 3))
