"""Reductions that give one value per image, and never divide by zero."""

import torch
from torch import Tensor


def total(values: Tensor) -> Tensor:
    if values.ndim == 4 and values.stride(1) == 1:
        values = values.movedim(1, -1)  # channels-last features add up fastest along their channels
    # In two stages, because one large sum changes its order of additions with the batch size.
    return values.sum(-1).reshape(len(values), -1).sum(1)


def length(values: Tensor) -> Tensor:
    """The L2 norm, with a zero gradient at zero."""
    squared = total(values.square())
    return nonzero(squared).sqrt() * (squared != 0)


def nonzero(divisors: Tensor) -> Tensor:
    return torch.where(divisors == 0, 1, divisors)


def spread(scalars: Tensor, over: Tensor) -> Tensor:
    """One scalar per image, shaped to broadcast over a batch."""
    return scalars.view(-1, *[1] * (over.ndim - 1))


def unit_length(values: Tensor) -> Tensor:
    return values / spread(nonzero(length(values)), values)


def unit_mean(values: Tensor) -> Tensor:
    """The values over their mean magnitude: the normalisation of MI-FGSM."""
    return values / spread(nonzero(total(values.abs()) / values[0].numel()), values)
