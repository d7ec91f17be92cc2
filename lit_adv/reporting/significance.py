"""Paired tests between two estimates on the same images, and the correction for making many."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lit_adv.core.statistics import Estimate


class Difference(NamedTuple):
    value: float
    #: The ends of its 95% interval, unless every image differs alike and so shows no spread.
    interval: tuple[float, float] | None
    p: float
    images: int


def paired(first: Estimate, second: Estimate) -> Difference:
    """Student's paired test, in which an image with all its models and seeds is one observation."""
    from scipy.special import stdtr, stdtrit  # slow to import, and most reports compare nothing

    gap, errors = first.value - second.value, first.errors - second.errors
    images = int((first.counted | second.counted).sum())
    differing = int((~np.isclose(first.parts, second.parts, rtol=1e-9, atol=0)).sum())
    # By chance alone, k images all differ the same way this often. Student's p can be lower where k is small.
    least = min(1.0, 2.0 ** (1 - differing))
    spread = math.sqrt(float(errors @ errors) * images / max(images - 1, 1))
    if spread < 1e-12:
        return Difference(gap, None, least, images)
    reach, p = float(stdtrit(images - 1, 0.975)) * spread, 2 * float(stdtr(images - 1, -abs(gap) / spread))
    return Difference(gap, (gap - reach, gap + reach), max(p, least), images)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return list(map(float, adjusted))
