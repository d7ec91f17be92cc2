"""Fills in each image's record: its distortion and every model's predictions."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from lit_adv.attacks.outcome import Outcome
from lit_adv.core.per_image import l2_norm, safe_divisor
from lit_adv.evaluation.perceptual import Perceptual
from lit_adv.metrics import quality
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter
from lit_adv.models.layers import resolve_layers
from lit_adv.models.precision import full_precision
from lit_adv.runs.schema import FEATURES, Cost, Quality, Record, defended_clean
from lit_adv.runs.writer import Files

COLUMNS = ("clean", "baseline", "adversarial")


def new_records(outcome: Outcome) -> list[Record]:
    count, pair = len(outcome.ids), (outcome.images, outcome.clean)
    # In whole levels, or float32's rounding would put it just past the budget.
    linf = (quality.linf(*pair) * 255).round().double() / 255
    columns = [outcome.ssim["adversarial"], outcome.ssim["baseline"], quality.psnr(*pair), quality.l2(*pair), linf]
    qualities = [
        Quality(ssim, baseline_ssim, psnr if math.isfinite(psnr) else None, l2, largest)
        for ssim, baseline_ssim, psnr, l2, largest in torch.stack(columns, 1).tolist()
    ]
    targets = [None] * count if outcome.target_classes is None else outcome.target_classes.tolist()
    total, precision = outcome.cost, str(outcome.gradient_dtype).removeprefix("torch.")
    cost = Cost(*(each / count for each in (total.passes, total.forward_passes, total.work, total.seconds)))
    stalled = outcome.stalled.tolist() or [False] * count
    rows = zip(outcome.ids, outcome.labels.tolist(), targets, qualities, stalled, strict=True)
    records = [Record(name, label, target, each, cost, precision, {}, flat) for name, label, target, each, flat in rows]
    for record, findings in zip(records, outcome.findings, strict=False):
        record.findings = findings
    return records


@dataclass
class Scorer:
    """Models and filters, by the names that the records give them. The surrogates come first."""

    models: Mapping[str, Classifier]
    corruptions: Mapping[str, Filter]
    defences: Mapping[str, Filter]
    #: Whether to record how far each stage of the first model's features has moved.
    feature_shifts: bool
    perceptual: Perceptual | None = None

    def lacks(self, record: Record) -> bool:
        columns = ["adversarial", *self.corruptions, *self.defences, *map(defended_clean, self.defences)]
        missing = any(key not in record.predictions.get(model, ()) for model in self.models for key in columns)
        missing |= self.perceptual is not None and record.quality.lpips is None
        return missing or (self.feature_shifts and record.feature_shifts is None)

    def fill(self, records: list[Record], outcome: Outcome) -> Files:
        """Add whatever the records do not hold yet, and return what must be saved with them."""
        with full_precision(outcome.clean.device):
            filtered = {name: cache(make) for name, make in self._filtered(outcome)}
            for name, model in self.models.items():
                held = [record.predictions.setdefault(name, {}) for record in records]
                with model.in_use():
                    columns = {} if all("adversarial" in row for row in held) else dict(outcome.predict(model))
                    for column, images in filtered.items():
                        if not all(column in row for row in held):
                            columns[column] = _predict_like_clean(model, images(), outcome.clean)
                for column, predictions in columns.items():
                    for row, prediction in zip(held, predictions.tolist(), strict=True):
                        row.setdefault(column, prediction)
                if filtered and model.is_random(outcome.clean):
                    self._undo_chance(held, outcome)
            if self.feature_shifts and any(record.feature_shifts is None for record in records):
                shifts = _relative_shifts(next(iter(self.models.values())), outcome)
                for index, record in enumerate(records):
                    record.feature_shifts = {layer: values[index] for layer, values in shifts.items()}
            if self.perceptual is None or all(record.quality.lpips is not None for record in records):
                return {}
            distances, features = self.perceptual.measure(outcome.images, outcome.clean)
        for record, distance in zip(records, distances, strict=True):
            record.quality.lpips = distance
        return {FEATURES: dict(zip(outcome.ids, features, strict=True))}

    def _filtered(self, outcome: Outcome) -> Iterator[tuple[str, Callable[[], Tensor]]]:
        def through(each: Filter, images: Tensor) -> Tensor:
            # From the clean image, so that every attack meets the same noise.
            return each(images, Filter.draws_for(outcome.clean))

        for name, each in (*self.corruptions.items(), *self.defences.items()):
            yield name, partial(through, each, outcome.images)
        for name, each in self.defences.items():
            yield defended_clean(name), partial(through, each, outcome.clean)

    def _undo_chance(self, rows: list[dict[str, int]], outcome: Outcome) -> None:
        """An image that the attack left alone has its original's answer, also where no seed controls the model."""
        for row, unchanged in zip(rows, (outcome.images == outcome.clean).flatten(1).all(1).tolist(), strict=True):
            row |= {name: row[defended_clean(name)] for name in self.defences if unchanged}


def _predict_like_clean(model: Classifier, images: Tensor, clean: Tensor) -> Tensor:
    return model.predict(images, Filter.draws_for(clean)) if model.is_random(clean) else model.predict(images)


def _relative_shifts(model: Classifier, outcome: Outcome) -> dict[str, list[float]]:
    layers = resolve_layers(model, "all", outcome.clean)
    pairs = zip(layers, model.features(outcome.clean, layers), model.features(outcome.images, layers), strict=True)
    return {layer: (l2_norm(after - before) / safe_divisor(l2_norm(before))).tolist() for layer, before, after in pairs}
