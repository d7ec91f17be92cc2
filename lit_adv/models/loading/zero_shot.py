"""CLIP and SigLIP as classifiers: an image gets the class whose sentence is nearest to it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from timm.data import ImageNetInfo
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.core.errors import InputError, some
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.names import Name
from lit_adv.models.loading.processors import preprocessing_of
from lit_adv.models.loading.transformers_models import pretrained, quiet
from lit_adv.models.loan import Loan
from lit_adv.models.precision import full_precision

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

#: That of `transformers`' pipeline.
PROMPT = "This is a photo of {}."
_PROMPTS_PER_PASS = 32


class ImageTower(nn.Module):
    """The image half of the model, with one embedded sentence per class."""

    sentences: Tensor

    def __init__(self, model: PreTrainedModel, sentences: Tensor) -> None:
        super().__init__()
        self.vision_model = model.vision_model
        self.visual_projection = getattr(model, "visual_projection", nn.Identity())
        self.scale = float(model.logit_scale.exp())
        self.bias = float(getattr(model, "logit_bias", 0))
        self.register_buffer("sentences", sentences)

    def forward(self, images: Tensor) -> Tensor:
        if not len(self.sentences):
            raise InputError(
                "A zero-shot model needs the names of the classes. Give --data.classes FILE or class folders; "
                "in Python, call load_classifier(name).with_class_names([...])."
            )
        embedded = self.visual_projection(self.vision_model(pixel_values=images).pooler_output)
        return self.scale * F.normalize(embedded, dim=1) @ self.sentences.T + self.bias


class ZeroShot(Classifier):
    """It has no classes until `with_class_names` gives it some."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, prompt: str, weights: str) -> None:
        super().__init__(ImageTower(model, torch.empty(0)), weights=weights, output="logits", private=True)
        self.prompt = prompt
        self._model = model.requires_grad_(False)
        self._tokenizer = tokenizer
        # Shared with every twin, so that the cells of a sweep embed their sentences once.
        self._towers: dict[tuple[str, ...], Loan] = {}

    def with_class_names(self, names: Sequence[str]) -> ZeroShot:
        if not names:
            return self
        prompts = tuple(self.prompt.replace("{}", words) for words in class_words(names))
        if prompts not in self._towers:
            self._towers[prompts] = Loan(ImageTower(self._model, self._embed(prompts)), private=True)
        if self._loan is self._towers[prompts]:
            return self
        twin = copy.copy(self)
        twin._loan, twin._remembered = self._towers[prompts], {}
        twin.network = twin._loan.network
        return twin

    def _embed(self, prompts: Sequence[str]) -> Tensor:
        model, rows = self._model, []
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        padding = "max_length" if "siglip" in model.config.model_type else "longest"
        length = model.config.text_config.max_position_embeddings
        with full_precision(torch.device("cpu")):
            for start in range(0, len(prompts), _PROMPTS_PER_PASS):
                part = list(prompts[start : start + _PROMPTS_PER_PASS])
                tokens = self._tokenizer(part, padding=padding, max_length=length, truncation=True, return_tensors="pt")
                pooled = model.text_model(tokens["input_ids"], tokens.get("attention_mask")).pooler_output
                rows.append(getattr(model, "text_projection", nn.Identity())(pooled))
            return F.normalize(torch.cat(rows), dim=1)


def class_words(names: Sequence[str]) -> list[str]:
    """The names as they read in a sentence. A WordNet id becomes its first word, or its gloss if two share that."""
    info = ImageNetInfo()
    lemmas = info.label_descriptions(as_dict=True)
    assert isinstance(lemmas, dict)
    words = [lemmas[name].partition(",")[0] if name in lemmas else name.replace("_", " ") for name in names]
    uses = Counter(words)
    words = [
        info.label_name_to_description(name, detailed=True) if uses[each] > 1 and name in lemmas else each
        for name, each in zip(names, words, strict=True)
    ]
    if twice := [each for each, count in Counter(words).items() if count > 1]:
        raise InputError(f"A zero-shot model cannot tell apart two classes of one name: {some(twice)}.")
    if len(words) < 2:
        raise InputError("A zero-shot model needs the names of at least two classes. Give --data.classes FILE.")
    return words


@quiet()
def from_zero_shot(name: Name) -> Classifier:
    from transformers import AutoConfig, AutoModel, AutoTokenizer  # slow to import

    kind = AutoConfig.from_pretrained(name.place, trust_remote_code=False).model_type
    if kind not in ("clip", "siglip"):
        raise InputError(f"{name.title} is a {kind} model. A zero-shot model must be CLIP or SigLIP.")
    model, missing = pretrained(AutoModel, name.place)
    if missing:
        raise InputError(f"{name.title} is not a whole {kind} model: it has no weights for {min(missing)}.")
    tokenizer = AutoTokenizer.from_pretrained(name.place, trust_remote_code=False)
    classifier = ZeroShot(model, tokenizer, name.options.prompt or PROMPT, name.weights)
    return classifier.with_preprocessing(preprocessing_of(name.place))
