"""Choosing the layers that a feature attack reads."""

from collections.abc import Mapping

from torch import Tensor

from lit_adv.core.errors import InputError, suggest
from lit_adv.models.classifier import Classifier

#: TRAP's own choices, and the ResNet-50 layer that transfers best.
KNOWN_LAYERS = {
    "inception_v3": "Mixed_6c",
    "inception_v4": "features.9",
    "inception_resnet_v2": "mixed_6a",
    "resnet50": "layer3",
    "resnet101": "layer3",
    "resnet152": "layer2",
}


def resolve_layers(model: Classifier, layer: str, images: Tensor, known: Mapping[str, str] = KNOWN_LAYERS) -> list[str]:
    """The modules that `layer` stands for: itself, a middle one for 'auto', or every stage for 'all'."""
    anatomy = model.anatomy(images)
    if layer == "all":
        return anatomy.stages()
    if layer == "auto":
        choice = known.get(model.architecture, "")
        return [choice if choice in anatomy.spans else anatomy.middle_layer()]
    if layer not in anatomy.spans:
        hint = suggest(layer, anatomy.spans) or f" Its stages are {', '.join(anatomy.stages())}."
        raise InputError(f"{model.name} has no layer '{layer}' that gives features.{hint}")
    return [layer]
