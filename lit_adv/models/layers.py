"""Choosing the layers that a feature attack reads."""

from collections.abc import Mapping

from torch import Tensor

from lit_adv.errors import InputError, suggest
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
    survey = model.survey(images)
    if not survey.spans:
        raise InputError(f"{model.name} has no inner layer whose features can be read.")
    if layer == "all":
        return survey.stages()
    if layer == "auto":
        choice = known.get(model.architecture, "")
        return [choice if choice in survey.spans else survey.middle_layer()]
    if layer not in survey.spans:
        hint = suggest(layer, survey.spans) or f" Its stages are {', '.join(survey.stages())}."
        raise InputError(f"{model.name} has no layer '{layer}' that gives features.{hint}")
    return [layer]
