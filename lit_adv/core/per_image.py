"""Reductions that give one value per image, and never divide by zero."""

import torch
from torch import Tensor


def total(values: Tensor) -> Tensor:
    if values.ndim == 4 and values.stride(1) == 1:
        values = values.movedim(1, -1)  # channels-last features add up fastest along their channels
    # In two stages, because one large sum changes its order of additions with the batch size.
    return values.sum(-1).reshape(len(values), -1).sum(1)


def l2_norm(values: Tensor) -> Tensor:
    """The L2 norm, with a zero gradient at zero."""
    squared = total(values.square())
    return safe_divisor(squared).sqrt() * (squared != 0)


def safe_divisor(divisors: Tensor) -> Tensor:
    return torch.where(divisors == 0, 1, divisors)


def broadcast(scalars: Tensor, over: Tensor) -> Tensor:
    """One scalar per image, shaped to broadcast over a batch."""
    return scalars.view(-1, *[1] * (over.ndim - 1))


def stacked(values: Tensor, copies: int) -> Tensor:
    """The batch so many times in a row."""
    return values.expand(copies, *values.shape).flatten(0, 1)


def unit_l2(values: Tensor) -> Tensor:
    return values / broadcast(safe_divisor(l2_norm(values)), values)


def unit_mean(values: Tensor) -> Tensor:
    """The values over their mean magnitude: the normalisation of MI-FGSM."""
    return values / broadcast(safe_divisor(total(values.abs()) / values[0].numel()), values)
