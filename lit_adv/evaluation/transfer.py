"""The mean success over several targets, and its interval."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from lit_adv.core.statistics import mean_with_interval
from lit_adv.runs.results import Transfer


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
