"""The mean success over several targets, and its interval."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lit_adv.metrics.rates import wilson_interval
from lit_adv.runs.results import Interval, Transfer

_PRIOR = 0.5


def mean_rate(hits: Tensor, among: Tensor) -> tuple[float, Tensor]:
    """The mean over models (rows) of their rates, and each image's (column's) contribution to its error."""
    trials = among.sum(1, keepdim=True).double()
    rates = (hits & among).sum(1, keepdim=True) / trials
    return float(rates.mean()), (among * (hits.double() - rates) / trials).mean(0)


def mean_with_interval(hits: Tensor, among: Tensor) -> tuple[float, Interval]:
    """Wilson's interval, at the sample size that gives the mean's variance over images, which the models share."""
    mean, errors = mean_rate(hits, among)
    trials = 1 / float((1 / among.sum(1).double()).mean())
    # Few mixed outcomes cannot show how far the models agree, so this leans towards their agreeing fully.
    size = (trials * mean * (1 - mean) + _PRIOR) / (trials * float(errors.square().sum()) + _PRIOR / trials)
    return mean, list(wilson_interval(mean * size, size) or ())


def transfer(models: Sequence[Mapping[str, Tensor]], labels: Tensor, target_classes: Tensor | None) -> Transfer:
    """A model with no right image has no success rate, and is left out."""
    rated = [model for model in models if (model["clean"] == labels).any()]
    means: Transfer = {"models": len(rated), "success_rate": None, "intervals": {}}
    if rated:
        clean, adversarial = (torch.stack([model[key] for model in rated]) for key in ("clean", "adversarial"))
        right, intervals = clean == labels, means["intervals"]
        means["success_rate"], intervals["success_rate"] = mean_with_interval(adversarial != labels, right)
        if target_classes is not None:
            on_target = mean_with_interval(adversarial == target_classes, right)
            means["targeted_success_rate"], intervals["targeted_success_rate"] = on_target
    return means
