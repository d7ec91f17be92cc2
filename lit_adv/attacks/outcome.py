"""A batch after the attack, and what the models make of it."""

from dataclasses import dataclass, field

import torch
from pydantic import JsonValue
from torch import Tensor

from lit_adv.metrics.quality import ssim
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter
from lit_adv.models.precision import full_precision
from lit_adv.models.surrogate import Cost


@dataclass
class Outcome:
    ids: list[str]
    clean: Tensor
    #: What the search started from, if not the clean images. Results call it the baseline.
    reconstruction: Tensor | None
    images: Tensor
    labels: Tensor
    target_classes: Tensor | None
    cost: Cost = field(default_factory=Cost)
    gradient_dtype: torch.dtype = torch.float32
    #: Which images had no gradient in any step.
    stalled: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.bool))
    #: What the attack found out about each image, for its record.
    findings: list[dict[str, JsonValue]] = field(default_factory=list)
    #: By model, then by 'clean', 'baseline' or 'adversarial'.
    predictions: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    #: SSIM against the clean image, by 'baseline' or 'adversarial'.
    ssim: dict[str, Tensor] = field(default_factory=dict)

    def predict(self, model: Classifier) -> dict[str, Tensor]:
        """A random model draws alike for an image and its original, so that no flip by chance counts as a success."""
        if model.name not in self.predictions:
            with model.in_use():
                clean = model.predict_clean(self.clean)
                self.predictions[model.name] = {
                    "clean": clean,
                    "baseline": clean
                    if self.reconstruction is None
                    else self._changed(model, self.reconstruction, clean),
                    "adversarial": self._changed(model, self.images, clean),
                }
        return self.predictions[model.name]

    def _changed(self, model: Classifier, images: Tensor, clean: Tensor) -> Tensor:
        if not model.is_random(images):
            return model.predict(images)
        predicted = model.predict(images, Filter.draws_for(self.clean))
        return torch.where((images == self.clean).flatten(1).all(1), clean, predicted)

    def measure_ssim(self) -> None:
        with full_precision(self.clean.device):
            after = ssim(self.images, self.clean)
            before = torch.ones_like(after) if self.reconstruction is None else ssim(self.reconstruction, self.clean)
        self.ssim = {"baseline": before, "adversarial": after}
