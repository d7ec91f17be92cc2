"""timm's models: by name, from the Hub, with a user's checkpoint, or as a module."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NotRequired, TypedDict, cast

import timm
import torch
from torch import Tensor, nn

from lit_adv.core.errors import InputError, suggest
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.checkpoints import Checkpoint, Entries
from lit_adv.models.loading.names import Name
from lit_adv.models.loading.restoring import restore
from lit_adv.models.preprocessing import GUESSED, as_size

# The last layer of these image towers projects to an embedding, though timm counts it as classes.
_CONTRASTIVE = re.compile(r"clip|(^|_)pe_(core|lang|spatial)")
_FINE_TUNED = re.compile(r"in\d+k")


class _Config(TypedDict):
    """What we read of timm's `pretrained_cfg`."""

    architecture: str
    tag: NotRequired[str]
    input_size: tuple[int, int, int]
    fixed_input_size: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    num_classes: int
    classifier: NotRequired[str | Sequence[str]]
    first_conv: NotRequired[str | Sequence[str]]


def from_timm(name: Name) -> Classifier:
    if name.form == "timm":
        _check_known(name)
    if name.checkpoint:
        return _with_checkpoint(name, Checkpoint(name.checkpoint, name.options))
    network = timm.create_model(name.place if name.form == "timm" else f"hf-hub:{name.place}", pretrained=True)
    model = of_timm_module(network, private=True)
    tagged = f"timm/{model.architecture}.{_config(network).get('tag')}"
    model.weights, model.assumed = tagged if name.form == "timm" else name.weights, frozenset()
    return model


def _check_known(name: Name) -> None:
    architecture, _, tag = name.place.partition(".")
    tagged = timm.list_pretrained()
    if not timm.is_model(architecture) or (tag and name.place not in tagged):
        known = tagged if tag else timm.list_models()
        raise InputError(f"timm has no model named '{name.place}'.{suggest(name.place, known)}")


def _with_checkpoint(name: Name, checkpoint: Checkpoint) -> Classifier:
    with torch.device("meta"):
        outline = timm.create_model(name.place)
    config = _config(outline)
    prefix = checkpoint.locate(outline.state_dict().keys(), name.place)
    state = checkpoint.below(prefix)
    head, stem = _weight(state, _layer(outline, "classifier")), _weight(state, _layer(outline, "first_conv"))
    headless = name.options.output == "features"
    if head is None and not headless:
        hint = " If it is a backbone without a head, add ':output=features'."
        raise checkpoint.misfit(name.place, f"it has no weights for the head, '{config['classifier']}'", hint)
    built = {"num_classes": 0 if head is None else len(head)}
    built |= {"in_chans": 1} if stem is not None and stem.ndim == 4 and stem.shape[1] == 1 else {}
    sized = {"img_size": name.options.size} if name.options.size and config["fixed_input_size"] else {}
    model = of_timm_module(timm.create_model(name.place, **built, **sized), private=True)  # type: ignore[arg-type]
    model.weights = name.weights.replace(name.place, name.place.partition(".")[0], 1)
    model.output = "features" if headless else None
    return restore(model, checkpoint, prefix, name.place)


def _config(network: nn.Module) -> _Config:
    return cast(_Config, network.pretrained_cfg)


def _layer(network: nn.Module, role: Literal["classifier", "first_conv"]) -> str | None:
    names = _config(network).get(role)
    return names if isinstance(names, str) else next(iter(names or ()), None)


def _weight(state: Entries, layer: str | None) -> Tensor | None:
    weight = state.get(f"{layer}.weight", state.get(f"{layer}.weight_orig"))
    return weight if isinstance(weight, Tensor) else None


def of_timm_module(network: nn.Module, private: bool = False) -> Classifier:
    """With the preprocessing of its architecture's pretrained weights, which later training may have left."""
    config, layers = _config(network), dict(network.named_modules())
    stem, head = layers.get(_layer(network, "first_conv")), layers.get(_layer(network, "classifier"))
    architecture = config["architecture"]
    # The config keeps the pretrained size and channels even when the model was built for others.
    built_for = getattr(getattr(network, "patch_embed", None), "img_size", None)
    channels = stem.in_channels if isinstance(stem, nn.Conv2d) and stem.in_channels in (1, 3) else None
    mean, std = ((fmean(each),) * 3 if channels == 1 else each for each in (config["mean"], config["std"]))
    model = Classifier(
        network,
        architecture,
        as_size(*(built_for or config["input_size"])[-2:]),
        mean,
        std,
        architecture=architecture,
        output="features" if _is_headless(network, head) else None,
        channels=channels,
        private=private,
    )
    model.assumed = GUESSED - {"size"} if built_for else GUESSED
    return model


def _is_headless(network: nn.Module, head: nn.Module | None) -> bool:
    """By the layer itself, because users replace a head without telling timm."""
    if isinstance(head, nn.Identity) or (head is None and getattr(network, "num_classes", None) == 0):
        return True
    config = _config(network)
    tag = config.get("tag") or ""
    as_published = getattr(head, "out_features", None) == config["num_classes"] != 1000
    return as_published and bool(_CONTRASTIVE.search(f"{config['architecture']}.{tag}")) and not _FINE_TUNED.search(tag)
