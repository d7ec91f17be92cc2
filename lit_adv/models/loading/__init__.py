"""From a model's name to a `Classifier`."""

import pickle
import re
from collections import Counter
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from lit_adv.core.errors import InputError, first_line, suggest
from lit_adv.models.classifier import Classifier
from lit_adv.models.precision import neutral_modes
from lit_adv.models.sharing import shared

Model = str | nn.Module | Classifier
_OPTION = re.compile(r":(\w+)=([^:]*)")


def load_classifier(model: Model) -> Classifier:
    """Load `NAME`, `ARCHITECTURE@CHECKPOINT`, `hf:REPO` or `torchvision:NAME`, or copy a module."""
    if isinstance(model, Classifier):
        return model
    if isinstance(model, str):
        return shared(_from_name, model)
    if not callable(model):
        raise InputError(f"A model is a name, an nn.Module or a function, not {type(model).__name__}.")
    if hasattr(model, "pretrained_cfg"):
        facts = _timm_facts(model)
        del facts["weights"]
        return Classifier(model, name=facts["architecture"], **facts)
    if any(base.__name__ == "PreTrainedModel" for base in type(model).__mro__):
        repository = str(model.name_or_path)
        return Classifier(model, name=f"hf:{repository}", **_transformers_facts(repository))
    return Classifier(model)


def _from_name(name: str) -> Classifier:
    source, options = _OPTION.sub("", name), _options(name)
    kind, _, rest = source.partition(":")
    try:
        with neutral_modes():
            if kind == "hf":
                network, facts = _from_transformers(rest)
            elif kind == "torchvision":
                network, facts = _from_torchvision(rest)
            else:
                network, facts = _from_timm(source, options.get("size"))
    except InputError:
        raise
    # Each hub client has error types of its own.
    except Exception as error:
        raise InputError(f"Could not fetch or read the weights of {name}: {first_line(error)}") from error
    return Classifier(network, name, private=True, **facts | options)


def _options(name: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, text in _OPTION.findall(name):
        if key in ("size", "offset") and text.isdecimal():
            options[key] = int(text)
        elif key in ("mean", "std") and re.fullmatch(r"\d*\.?\d+((/\d*\.?\d+){2})?", text):
            options[key] = ([float(value) for value in text.split("/")] * 3)[:3]
        else:
            raise InputError(f"In {name}, '{key}={text}' is none of size=N, offset=N, mean=R/G/B and std=R/G/B.")
    return options


def _from_timm(source: str, size: int | None) -> tuple[nn.Module, dict[str, Any]]:
    name, _, checkpoint = source.partition("@")
    architecture, _, tag = name.partition(".")
    tagged = timm.list_pretrained()
    if not timm.is_model(architecture) or (tag and name not in tagged):
        raise InputError(f"timm has no model named '{name}'.{suggest(name, tagged if tag else timm.list_models())}")
    if not checkpoint:
        network = timm.create_model(name, pretrained=True)
        return network, _timm_facts(network)

    config: Any = timm.get_pretrained_cfg(name)
    head = config.classifier if isinstance(config.classifier, str) else config.classifier[0]
    state = _weights_below(_read_checkpoint(Path(checkpoint).expanduser()), f"{head}.weight")
    if not state:
        raise InputError(f"{checkpoint} does not fit {name}: it has no '{head}.weight'.")
    sized: dict[str, Any] = {"img_size": size} if size and config.fixed_input_size else {}
    network = timm.create_model(name, num_classes=len(state[f"{head}.weight"]), **sized)
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{checkpoint} does not fit {name}: {' '.join(str(error).split())[:300]}") from error
    return network, _timm_facts(network) | {"weights": f"{architecture}@{Path(checkpoint).name}"}


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        state: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, SafetensorError) as error:
        raise InputError(
            f"{path} is damaged or holds more than weights, and code in a checkpoint is never run. "
            "Save model.state_dict() instead."
        ) from error
    return next((state[key] for key in ("state_dict", "model_state_dict", "model", "net") if key in state), state)


def _weights_below(state: dict[str, Tensor], head: str) -> dict[str, Tensor]:
    """The weights without the prefix that DataParallel, torch.compile or a LightningModule put before them."""
    prefixes = [key.removesuffix(head) for key in state if f".{key}".endswith(f".{head}")]
    prefix = min(prefixes, key=len, default="")
    return {key.removeprefix(prefix): value for key, value in state.items() if prefixes and key.startswith(prefix)}


def _timm_facts(network: Any) -> dict[str, Any]:
    config = network.pretrained_cfg
    # The config keeps the pretrained size even when the model was built for another.
    built_for = getattr(getattr(network, "patch_embed", None), "img_size", None)
    return {
        "size": (built_for or config["input_size"])[-1],
        "mean": config["mean"],
        "std": config["std"],
        "weights": f"timm/{config['architecture']}.{config.get('tag')}",
        "architecture": config["architecture"],
    }


def _from_torchvision(name: str) -> tuple[nn.Module, dict[str, Any]]:
    architecture, _, tag = name.partition(".")
    known = torchvision.models.list_models(torchvision.models)
    if architecture not in known:
        raise InputError(f"torchvision has no classifier named '{architecture}'.{suggest(architecture, known)}")
    choices = torchvision.models.get_model_weights(architecture).__members__
    if tag and tag.upper() not in choices:
        raise InputError(f"torchvision's {architecture} has the weights {', '.join(choices)}, not '{tag}'.")
    weights = choices[tag.upper() or "DEFAULT"]
    preset = weights.transforms()
    return torchvision.models.get_model(architecture, weights=weights, progress=False), {
        "size": preset.crop_size[0],
        "mean": preset.mean,
        "std": preset.std,
        "weights": f"torchvision:{architecture}.{weights.name}",
        "architecture": architecture,
    }


def _from_transformers(repository: str) -> tuple[nn.Module, dict[str, Any]]:
    from transformers import AutoModelForImageClassification  # slow to import, and seldom needed
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        network, report = AutoModelForImageClassification.from_pretrained(
            repository, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    finally:
        if bars:
            logging.enable_progress_bar()
    if missing := report["missing_keys"]:
        raise InputError(f"hf:{repository} is not a trained classifier: it has no weights for {min(missing)}.")
    return network, _transformers_facts(repository)


def _transformers_facts(repository: str) -> dict[str, Any]:
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(repository, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Found no image processor for hf:{repository}: {first_line(error)}") from error
    size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    statistics = {"mean": processor.image_mean, "std": processor.image_std} if processor.do_normalize else {}
    return {"size": size.get("height") or size.get("shortest_edge"), "weights": f"hf:{repository}", **statistics}


def numbered_names(models: list[Classifier]) -> list[Classifier]:
    """The same models under distinct names: a second module of one class becomes `Net#2`."""
    seen: Counter[str] = Counter()
    distinct = []
    for model in models:
        seen[model.name] += 1
        distinct.append(model.renamed(f"{model.name}#{seen[model.name]}") if seen[model.name] > 1 else model)
    return distinct
