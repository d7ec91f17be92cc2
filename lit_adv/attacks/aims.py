"""The classes that an attack moves each image away from, or towards."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_adv.attacks.needs import common_classes
from lit_adv.core.batch import UNKNOWN, Batch
from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.models.classifier import Classifier

# Stands in for the number of classes of a model that gives only its answer.
_UNCOUNTED = 2**31


def aims(
    members: Sequence[Classifier], clean: Tensor, batch: Batch, draws: Draws, targeted: bool = False
) -> tuple[Tensor, Tensor | None]:
    """The labels and any target classes. Unknown labels are predicted, and unknown targets are drawn."""
    classes = common_classes(members, clean) or _UNCOUNTED
    for name, given in (("labels", batch.labels), ("target classes", batch.target_classes)):
        if (
            given.shape != clean.shape[:1]
            or given.is_floating_point()
            or given.min() < UNKNOWN
            or given.max() >= classes
        ):
            raise InputError(f"The {name} must be one whole number per image, from 0 to {classes - 1}.")
    labels = batch.labels.long().clone()
    if (labels == UNKNOWN).any():
        labels = torch.where(labels == UNKNOWN, _predicted_labels(members, clean), labels)
    if not targeted:
        return labels, None
    if classes == _UNCOUNTED and (batch.target_classes == UNKNOWN).any():
        raise InputError("A surrogate that gives only classes needs a target class for every image.")
    seeded = (labels + 1 + draws.at("target").integers(classes - 1)) % classes
    return labels, torch.where(batch.target_classes == UNKNOWN, seeded, batch.target_classes.long())


def _predicted_labels(members: Sequence[Classifier], clean: Tensor) -> Tensor:
    if len(members) == 1:
        return members[0].predict_clean(clean)
    return torch.stack([member.logits(clean) for member in members]).mean(0).argmax(1)
