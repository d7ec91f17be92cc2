"""From a model's name, or a Python object, to a `Classifier`."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from lit_adv.core.errors import InputError
from lit_adv.core.host import seeded
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.exported import from_exported, from_torchscript
from lit_adv.models.loading.factories import from_factory
from lit_adv.models.loading.hub import load_errors
from lit_adv.models.loading.names import Form, Name, parse_name
from lit_adv.models.loading.objects import from_object
from lit_adv.models.loading.onnx_models import from_onnx
from lit_adv.models.loading.timm_models import from_timm
from lit_adv.models.loading.torchvision_models import from_torchvision
from lit_adv.models.loading.transformers_models import from_transformers
from lit_adv.models.loading.zero_shot import from_zero_shot
from lit_adv.models.modules import Network
from lit_adv.models.precision import neutral_modes
from lit_adv.models.sharing import shared

Model = str | nn.Module | Classifier | Network

_LOADERS: dict[Form, Callable[[Name], Classifier]] = {
    "timm": from_timm,
    "hf-hub": from_timm,
    "torchvision": from_torchvision,
    "hf": from_transformers,
    "zero-shot": from_zero_shot,
    "factory": from_factory,
    "onnx": from_onnx,
    "pt2": from_exported,
    "ts": from_torchscript,
}


def load_classifier(model: Model | os.PathLike[str]) -> Classifier:
    """Load any name of docs/models.md, or take a module or another callable as it is."""
    if isinstance(model, str | os.PathLike):
        return shared(_from_name, os.fspath(model))
    return from_object(model)


def _from_name(typed: str) -> Classifier:
    name = parse_name(typed)
    # Seeded, so that whatever a constructor draws and no checkpoint overwrites is the same at every load.
    with load_errors(name.title), neutral_modes(), seeded(0, torch.device("cpu")):
        return _as_declared(_LOADERS[name.form](name), name)


def _as_declared(model: Classifier, name: Name) -> Classifier:
    options, found = name.options, model.preprocessing
    preprocessing = replace(
        found,
        size=options.size or found.size,
        mean=options.mean or found.mean,
        std=options.std or found.std,
        channels=options.channels or found.channels,
        bgr=found.bgr if options.bgr is None else options.bgr,
    )
    if preprocessing.channels == 1 and len(set(preprocessing.mean)) + len(set(preprocessing.std)) > 2:
        raise InputError(f"{name.title} takes one channel, so it needs one mean and one std, as in :mean=0.5:std=0.5.")
    model = model.with_preprocessing(preprocessing)
    model.name, model.source = name.title, name.source
    model.output = options.output or model.output
    model.offset = model.offset if options.offset is None else options.offset
    model.assumed -= options.declared
    return model


def numbered_names(models: list[Classifier]) -> list[Classifier]:
    """The same models under distinct names: a second module of one class becomes `Net#2`."""
    seen: Counter[str] = Counter()
    distinct = []
    for model in models:
        seen[model.name] += 1
        distinct.append(model.renamed(f"{model.name}#{seen[model.name]}") if seen[model.name] > 1 else model)
    return distinct
