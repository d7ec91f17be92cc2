"""Distortion, with one value per image."""

import torch
from torch import Tensor

from lit_adv.core.gaussian import gaussian

SSIM_WINDOW = 11
_C1, _C2 = 0.01**2, 0.03**2


def ssim(images: Tensor, originals: Tensor) -> Tensor:
    """SSIM with a Gaussian window of 11×11 and σ 1.5, without padding."""
    # Written in the change, which takes four filters where the usual form takes five.
    change = images - originals
    mean, moved, power, moved_power = (
        gaussian(values, SSIM_WINDOW, 1.5) for values in (originals, change, images * originals, change * change)
    )
    product, drift = mean * (mean + moved), moved * moved
    bright, structure = 2 * product + _C1, 2 * (power - product) + _C2
    values = (bright * structure / ((bright + drift) * (structure + moved_power - drift))).mean(3).mean((1, 2))
    # Rounding must not give an unchanged image a loss of similarity, which SDM would divide by.
    return torch.where((images == originals).flatten(1).all(1), 1, values)


def psnr(images: Tensor, originals: Tensor) -> Tensor:
    """In decibels; infinite for an unchanged image."""
    return -10 * (images - originals).square().mean(3).mean((1, 2)).log10()


def l2(images: Tensor, originals: Tensor) -> Tensor:
    return (images - originals).square().sum(3).sum((1, 2)).sqrt()


def linf(images: Tensor, originals: Tensor) -> Tensor:
    return (images - originals).abs().amax((1, 2, 3))
