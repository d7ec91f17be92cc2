"""What an attack needs of its models and its images, refused before it starts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_adv.core.errors import InputError
from lit_adv.models.classifier import Classifier
from lit_adv.models.traits import Offer

# Resizing and casting leave images slightly outside [0, 1].
_RANGE_SLACK = 1e-3
_AUDIT = "That does not make it robust: lit-adv audit attacks it by other means, and it can be one of --eval.targets."
_LACKS = {
    Offer.PREDICTIONS: f"gives only classes, and no scores or gradient. {_AUDIT}",
    Offer.SCORES: f"gives no gradient: it may round, detach or leave torch on the way. {_AUDIT}",
    Offer.GRADIENTS: "has no inner layer whose features can be read. Give it as an nn.Module, or use another attack.",
}


def require(needs: Offer, models: Sequence[Classifier], images: Tensor, attack: str) -> None:
    for model in models if needs > Offer.PREDICTIONS else ():
        if (offer := model.offer(images)) < needs:
            raise InputError(f"{attack} needs {needs.name.lower()}, but {model.name} {_LACKS[offer]}")


def common_classes(models: Sequence[Classifier], images: Tensor) -> int | None:
    """The number of classes, which all the models must share. None if they all give only their answer."""
    counted = [(model, count) for model in models if (count := model.count_classes(images))]
    for model, count in counted:
        if count != counted[0][1]:
            raise InputError(f"{model.name} has {count} outputs, but {counted[0][0].name} has {counted[0][1]}.")
    return counted[0][1] if counted else None


def check_images(images: Tensor) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] not in (1, 3):
        found = getattr(images, "shape", type(images).__name__)
        raise InputError(f"Images must be a tensor of N×3×H×W or N×1×H×W, not {found}.")
    if images.dtype not in (torch.float32, torch.float64):
        raise InputError(f"Images must be float32 or float64 in [0, 1], not {images.dtype}.")
    low, high = (float(value) for value in images.detach().aminmax()) if len(images) else (0.0, 1.0)
    if not -_RANGE_SLACK <= low <= high <= 1 + _RANGE_SLACK:
        raise InputError(
            f"Images must lie in [0, 1], but these span [{low:.3g}, {high:.3g}]. "
            "Leave out any normalisation: each model applies its own."
        )
    return images
