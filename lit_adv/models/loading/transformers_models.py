"""`transformers`' classifiers and bare backbones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lit_adv.core.errors import InputError
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.names import Name
from lit_adv.models.loading.processors import preprocessing_of

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Backbone(nn.Module):
    """One vector of features per image: the pooler's if it was trained, and else the mean over positions."""

    def __init__(self, model: PreTrainedModel, pooler: bool = True) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        self.use_pooler = pooler

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        if self.use_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean(1) if hidden.ndim == 3 else hidden.mean((2, 3))


@contextmanager
def quiet() -> Iterator[None]:
    """Without `transformers`' progress bars and load reports. Whatever matters in those is an error here."""
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
    from transformers.utils import logging

    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            # Its switch also sets the Hub client's.
            if are_progress_bars_disabled():
                undo.callback(disable_progress_bars)
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        yield


@quiet()
def from_transformers(name: Name) -> Classifier:
    from transformers import AutoConfig, AutoModel, AutoModelForImageClassification  # slow to import

    saved_as = AutoConfig.from_pretrained(name.place, trust_remote_code=False).architectures
    if not saved_as or any("ForImageClassification" in kind for kind in saved_as):
        network, missing = pretrained(AutoModelForImageClassification, name.place)
        if missing:
            raise InputError(f"{name.title} is not a trained classifier: it has no weights for {min(missing)}.")
        return _classifier(network, network, name.place, name.weights, private=True)
    network, missing = pretrained(AutoModel, name.place)
    if lacking := [key for key in missing if "pooler" not in key]:
        raise InputError(f"{name.title} is not a trained backbone: it has no weights for {min(lacking)}.")
    return _classifier(Backbone(network, pooler=not missing), network, name.place, name.weights, private=True)


def of_transformers_module(model: PreTrainedModel) -> Classifier:
    repository, kind = str(model.name_or_path), type(model)
    headless = kind.__module__.startswith("transformers.") and kind.__name__.endswith("Model")
    return _classifier(Backbone(model) if headless else model, model, repository, f"hf:{repository}", private=False)


def _classifier(network: nn.Module, model: PreTrainedModel, repository: str, origin: str, private: bool) -> Classifier:
    output = "features" if isinstance(network, Backbone) else None
    classifier = Classifier(network, origin, weights=origin, output=output, private=private)  # type: ignore[arg-type]
    return classifier.with_preprocessing(preprocessing_of(repository, getattr(model.config, "num_channels", 3)))


def pretrained(auto_class: type[PreTrainedModel], repository: str) -> tuple[PreTrainedModel, list[str]]:
    """The model, and the weights that the repository lacks, which `transformers` fills with random numbers."""
    model, report = auto_class.from_pretrained(
        repository, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    return model, list(report["missing_keys"])
