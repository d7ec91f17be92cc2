"""A module or another callable that the user made. It stays theirs."""

from torch import nn

from lit_adv.core.errors import InputError
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.timm_models import of_timm_module
from lit_adv.models.loading.transformers_models import of_transformers_module
from lit_adv.models.preprocessing import GUESSED


def from_object(model: object) -> Classifier:
    if isinstance(model, Classifier):
        return model
    if isinstance(model, type):
        raise InputError(f"{model.__name__} is a class. Give an instance of it, such as {model.__name__}().")
    if not callable(model):
        raise InputError(f"A model is a name, an nn.Module or a function, not {type(model).__name__}.")
    # A wrapper that only spreads or compiles the work would hide the preprocessing that its module knows.
    inner = model.module if isinstance(model, nn.DataParallel) else getattr(model, "_orig_mod", model)
    if isinstance(inner, nn.Module) and isinstance(getattr(inner, "pretrained_cfg", None), dict):
        return of_timm_module(inner)
    if any(base.__name__ == "PreTrainedModel" for base in type(inner).__mro__):
        return of_transformers_module(inner)
    classifier = Classifier(model)
    classifier.assumed = GUESSED
    return classifier
