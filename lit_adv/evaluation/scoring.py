"""Fills in each image's record: its distortion and every model's predictions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from lit_adv.attacks.outcome import Outcome
from lit_adv.core.per_image import l2_norm, safe_divisor
from lit_adv.metrics import quality
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter
from lit_adv.models.layers import resolve_layers
from lit_adv.models.precision import full_precision
from lit_adv.runs.folder import Record


def new_records(outcome: Outcome) -> list[Record]:
    count, pair = len(outcome.ids), (outcome.images, outcome.clean)
    columns = {
        "ssim": outcome.ssim["adversarial"],
        "baseline_ssim": outcome.ssim["baseline"],
        "psnr": quality.psnr(*pair),
        "l2": quality.l2(*pair),
        # In whole levels, or float32's rounding would put it just past the budget.
        "linf": (quality.linf(*pair) * 255).round().double() / 255,
    }
    rows = torch.stack(list(columns.values()), 1).tolist()
    targets = [None] * count if outcome.target_classes is None else outcome.target_classes.tolist()
    cost = {name: total / count for name, total in vars(outcome.cost).items()}
    return [
        {
            "id": name,
            "label": label,
            "target": target,
            "quality": {key: value if math.isfinite(value) else None for key, value in zip(columns, row, strict=True)},
            "cost": cost,
            "precision": str(outcome.gradient_dtype).removeprefix("torch."),
            "predictions": {},
        }
        for name, label, target, row in zip(outcome.ids, outcome.labels.tolist(), targets, rows, strict=True)
    ]


def defended_clean(defence: str) -> str:
    return f"clean+{defence}"


@dataclass
class Scorer:
    models: Sequence[Classifier]
    corruptions: Sequence[Filter]
    defences: Sequence[Filter]
    #: Whether to record how far each stage of the first model's features has moved.
    feature_shifts: bool

    def lacks(self, record: Record) -> bool:
        columns = ["adversarial", *(each.name for each in (*self.corruptions, *self.defences))]
        columns += [defended_clean(defence.name) for defence in self.defences]
        missing = any(key not in record["predictions"].get(model.name, ()) for model in self.models for key in columns)
        return missing or (self.feature_shifts and "feature_shifts" not in record)

    def fill(self, records: list[Record], outcome: Outcome) -> None:
        """Add whatever the records do not hold yet."""
        with full_precision(outcome.clean.device):
            filtered = {name: cache(make) for name, make in self._filtered(outcome)}
            for model in self.models:
                held = [record["predictions"].setdefault(model.name, {}) for record in records]
                columns = {} if all("adversarial" in row for row in held) else dict(outcome.predict(model))
                for name, images in filtered.items():
                    if not all(name in row for row in held):
                        columns[name] = model.predict(images())
                for name, predictions in columns.items():
                    for row, prediction in zip(held, predictions.tolist(), strict=True):
                        row.setdefault(name, prediction)
            if self.feature_shifts:
                shifts = _relative_shifts(self.models[0], outcome)
                for index, record in enumerate(records):
                    record["feature_shifts"] = {layer: values[index] for layer, values in shifts.items()}

    def _filtered(self, outcome: Outcome) -> Iterator[tuple[str, Callable[[], Tensor]]]:
        def through(each: Filter, images: Tensor) -> Tensor:
            # From the clean image, so that every attack meets the same noise.
            return each(images, Filter.draws_for(outcome.clean))

        for each in (*self.corruptions, *self.defences):
            yield each.name, partial(through, each, outcome.images)
        for each in self.defences:
            yield defended_clean(each.name), partial(through, each, outcome.clean)


def _relative_shifts(model: Classifier, outcome: Outcome) -> dict[str, list[float]]:
    layers = resolve_layers(model, "all", outcome.clean)
    pairs = zip(layers, model.features(outcome.clean, layers), model.features(outcome.images, layers), strict=True)
    return {layer: (l2_norm(after - before) / safe_divisor(l2_norm(before))).tolist() for layer, before, after in pairs}
