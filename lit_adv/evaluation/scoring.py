"""Fills in each image's record: its distortion and every model's predictions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from lit_adv.attacks.module import Outcome
from lit_adv.engine.draws import Draws
from lit_adv.engine.per_image import length, nonzero
from lit_adv.evaluation.filters import Filter
from lit_adv.evaluation.folder import Record
from lit_adv.metrics import quality
from lit_adv.models.classifier import Classifier
from lit_adv.models.layers import resolve_layers
from lit_adv.models.precision import exact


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
    targets = [None] * count if outcome.targets is None else outcome.targets.tolist()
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
        with exact(outcome.clean.device):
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
            return each(images, Draws.for_images(outcome.clean, 0).at("filter"))

        for each in (*self.corruptions, *self.defences):
            yield each.name, partial(through, each, outcome.images)
        for each in self.defences:
            yield defended_clean(each.name), partial(through, each, outcome.clean)


def _relative_shifts(model: Classifier, outcome: Outcome) -> dict[str, list[float]]:
    layers = resolve_layers(model, "all", outcome.clean)
    pairs = zip(layers, model.features(outcome.clean, layers), model.features(outcome.images, layers), strict=True)
    return {layer: (length(after - before) / nonzero(length(before))).tolist() for layer, before, after in pairs}
