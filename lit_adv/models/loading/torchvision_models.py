"""torchvision's classifiers, with its weights or a user's checkpoint."""

import torchvision
from torch import Tensor, nn

from lit_adv.core.errors import InputError, suggest
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.checkpoints import Checkpoint
from lit_adv.models.loading.names import Name
from lit_adv.models.loading.restoring import restore
from lit_adv.models.preprocessing import GUESSED


def from_torchvision(name: Name) -> Classifier:
    architecture, _, tag = name.place.partition(".")
    known = torchvision.models.list_models(torchvision.models)
    if architecture not in known:
        raise InputError(f"torchvision has no classifier named '{architecture}'.{suggest(architecture, known)}")
    choices = torchvision.models.get_model_weights(architecture).__members__
    if tag and tag.upper() not in choices:
        raise InputError(f"torchvision's {architecture} has the weights {', '.join(choices)}, not '{tag}'.")
    weights = choices[tag.upper() or "DEFAULT"]
    preset = weights.transforms()

    def classifier(network: nn.Module, origin: str) -> Classifier:
        size, mean, std = preset.crop_size[0], preset.mean, preset.std
        return Classifier(network, None, size, mean, std, None, origin, architecture, channels=3, private=True)

    if not name.checkpoint:
        network = torchvision.models.get_model(architecture, weights=weights, progress=False)
        return classifier(network, f"torchvision:{architecture}.{weights.name}")

    checkpoint = Checkpoint(name.checkpoint, name.options)
    keys = list(torchvision.models.get_model(architecture).state_dict())
    prefix = checkpoint.locate(keys, name.place)
    bias = checkpoint.entries.get(prefix + keys[-1])
    if not isinstance(bias, Tensor):
        raise checkpoint.misfit(name.place, f"it has no {keys[-1]}")
    model = classifier(torchvision.models.get_model(architecture, num_classes=len(bias)), name.weights)
    model.assumed = GUESSED
    return restore(model, checkpoint, prefix, name.place)
