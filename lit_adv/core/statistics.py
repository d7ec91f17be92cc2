"""Rates over images, and their intervals. Rows are models or seeds, and columns are the images that they share."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z_95 = 1.959964
_PRIOR = 0.5


class Estimate(NamedTuple):
    #: Each image's part of the value.
    parts: np.ndarray
    #: Each image's part of the value's error, to first order.
    errors: np.ndarray
    #: Which images count in any row.
    counted: np.ndarray
    value: float


def wilson_interval(hits: float, trials: float) -> tuple[float, float] | None:
    """The 95% Wilson score interval of a proportion."""
    if trials == 0:
        return None
    centre = hits + Z_95**2 / 2
    reach = Z_95 * math.sqrt(hits * (trials - hits) / trials + Z_95**2 / 4)
    low, high = ((centre + side * reach) / (trials + Z_95**2) for side in (-1, 1))
    return 0.0 if hits == 0 else low, 1.0 if hits == trials else high


def mean_of_ratios(amounts: ArrayLike, among: ArrayLike) -> Estimate:
    """The mean over rows of the sum of `amounts`, divided by the number of images that the row is `among`."""
    amounts, among = np.asarray(amounts).astype(float), np.asarray(among).astype(float)
    trials = among.sum(1, keepdims=True)
    ratios = amounts.sum(1, keepdims=True) / trials
    errors = ((amounts - ratios * among) / trials).mean(0)
    counted = np.asarray(among.any(0) | amounts.any(0))
    return Estimate((amounts / trials).mean(0), errors, counted, float(ratios.mean()))


def mean_with_interval(hits: ArrayLike, among: ArrayLike) -> tuple[float, list[float]]:
    """Wilson's interval, at the sample size that gives the mean's variance over images."""
    among = np.asarray(among)
    _, errors, _, mean = mean_of_ratios(np.logical_and(np.asarray(hits), among), among)
    trials = 1 / float((1 / among.sum(1)).mean())
    # Few mixed outcomes cannot show how far the rows agree, so this leans towards their agreeing fully.
    size = (trials * mean * (1 - mean) + _PRIOR) / (trials * float(errors @ errors) + _PRIOR / trials)
    return mean, list(wilson_interval(mean * size, size) or ())
