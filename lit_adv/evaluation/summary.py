"""From the records of a complete run to `results.json`."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from statistics import fmean
from typing import cast

import torch
from torch import Tensor

from lit_adv.evaluation.transfer import transfer
from lit_adv.metrics import SDM, Accuracy, AttackSuccessRate, DeltaAccuracy, DestructionRate, TargetedSuccessRate
from lit_adv.metrics.rates import Proportion, wilson_interval
from lit_adv.runs.folder import digest, manifest_digest
from lit_adv.runs.results import (
    AttackResults,
    CurvePoint,
    DataResults,
    Interval,
    ModelResults,
    QualityResults,
    Rates,
    Results,
)
from lit_adv.runs.schema import FORMAT, Manifest, ModelFacts, Record, defended_clean

_LIBRARIES = ("lit-adv", "torch", "lightning", "timm", "diffusers", "kornia")


@dataclass
class _Truth:
    """The columns that all models share."""

    labels: Tensor
    target_classes: Tensor | None
    ssim: Tensor
    baseline_ssim: Tensor


def summarise(manifest: Manifest, records: Sequence[Record], reused: int) -> Results:
    truth = _Truth(
        torch.tensor([record.label for record in records]),
        None if records[0].target is None else torch.tensor([record.target for record in records]),
        torch.tensor([record.quality.ssim for record in records]),
        torch.tensor([record.quality.baseline_ssim for record in records]),
    )
    columns = {name: _complete_columns(records, name) for name in manifest.models}
    models = {
        name: _model_results(facts, columns[name], truth, manifest)
        for name, facts in manifest.models.items()
        if "adversarial" in columns[name]
    }
    black_box = [columns[name] for name, model in models.items() if not model["white_box"]]
    precisions = sorted({record.precision for record in records})
    partial = [name for name in manifest.models if name not in models]
    results: Results = {
        "format": FORMAT,
        "run_digest": manifest_digest(manifest),
        "label": manifest.label,
        "images": len(records),
        "reused": reused,
        "stalled": sum(bool(record.stalled) for record in records),
        "drew": True if True in (drew := {record.drew for record in records}) else None if None in drew else False,
        "passes_per_image": round(fmean(record.cost.passes for record in records), 4),
        "forward_passes_per_image": round(fmean(record.cost.forward_passes for record in records), 4),
        "work_per_image": round(fmean(record.cost.work for record in records), 4),
        "seconds_per_image": round(fmean(record.cost.seconds for record in records), 4),
        "quality": _quality(records),
        "models": models,
        "transfer": transfer(black_box, truth.labels, truth.target_classes),
        "carried_over": [name for name in manifest.carried_over if name not in partial],
        "notes": manifest.notes + [f"{name} has not scored every image. Name it again to have it." for name in partial],
        "attack": cast(AttackResults, manifest.attack.model_dump() | {"gradient_precision": precisions}),
        "data": _data(manifest, records),
        "weights": manifest.weights,
        "versions": {name: version(name) for name in _LIBRARIES},
    }
    if manifest.snapshots:
        results["curve"] = _curve(records, manifest.attack.steps, columns[manifest.attack.surrogates[0]], truth)
    if len(shifts := [record.feature_shifts for record in records if record.feature_shifts]) == len(records):
        results["feature_shifts"] = {layer: fmean(each[layer] for each in shifts) for layer in shifts[0]}
    return results


def _data(manifest: Manifest, records: Sequence[Record]) -> DataResults:
    inputs = manifest.inputs
    given = {label >= 0 for _, _, label, _ in inputs.values()}
    found = {
        "labels": "given" if given == {True} else "predicted" if given == {False} else "partly predicted",
        "images_digest": digest(json.dumps([manifest.framing, sorted(row[1] for row in inputs.values())]).encode()),
        "labels_digest": digest(json.dumps(sorted((inputs[r.id][1], r.label) for r in records)).encode()),
    }
    return cast(DataResults, {**manifest.framing, **found})


def _complete_columns(records: Sequence[Record], model: str) -> dict[str, Tensor]:
    rows = [record.predictions.get(model, {}) for record in records]
    return {key: torch.tensor([row[key] for row in rows]) for key in rows[0] if all(key in row for row in rows)}


def _quality(records: Sequence[Record]) -> QualityResults:
    each = [record.quality for record in records]
    finite_psnr = [quality.psnr for quality in each if quality.psnr is not None]
    return {
        "ssim": fmean(quality.ssim for quality in each),
        "baseline_ssim": fmean(quality.baseline_ssim for quality in each),
        "l2": fmean(quality.l2 for quality in each),
        "psnr": fmean(finite_psnr) if finite_psnr else None,
        "linf": max(quality.linf for quality in each),
        "min_ssim": min(quality.ssim for quality in each),
        "min_psnr": min(finite_psnr, default=None),
        "max_l2": max(quality.l2 for quality in each),
    }


def _counts(kind: type[Proportion | DeltaAccuracy], *columns: Tensor) -> list[int]:
    metric = kind(sync_on_compute=False)
    metric.update(*columns)
    return [int(metric.hits), int(metric.trials)]


def _ratio(counts: list[int]) -> float | None:
    return counts[0] / counts[1] if counts[1] else None


def _interval(counts: list[int]) -> Interval:
    return list(ends) if (ends := wilson_interval(*counts)) else None


def _sdm(*columns: Tensor) -> float | None:
    metric = SDM(sync_on_compute=False)
    metric.update(*columns)
    value = float(metric.compute())
    return value if math.isfinite(value) else None


def _rates(clean: Tensor, adversarial: Tensor, labels: Tensor, **more: list[int]) -> Rates:
    counts = {
        "clean_accuracy": _counts(Accuracy, clean, labels),
        "accuracy": _counts(Accuracy, adversarial, labels),
        "success_rate": _counts(AttackSuccessRate, clean, adversarial, labels),
        **more,
    }
    intervals = {name: _interval(pair) for name, pair in counts.items()}
    return cast(
        Rates, {name: _ratio(pair) for name, pair in counts.items()} | {"counts": counts, "intervals": intervals}
    )


def _model_results(
    facts: ModelFacts, predicted: Mapping[str, Tensor], truth: _Truth, manifest: Manifest
) -> ModelResults:
    clean, baseline, adversarial = predicted["clean"], predicted["baseline"], predicted["adversarial"]
    labels = truth.labels
    more = {"baseline_accuracy": _counts(Accuracy, baseline, labels)}
    if truth.target_classes is not None:
        more["targeted_success_rate"] = _counts(TargetedSuccessRate, clean, adversarial, labels, truth.target_classes)
    destroyed = {
        name: _counts(DestructionRate, clean, adversarial, predicted[name], labels)
        for name in manifest.corruptions
        if name in predicted
    }
    rates = _rates(clean, adversarial, labels, **more)
    rates["counts"]["destruction_rate"] = destroyed
    rates["intervals"]["destruction_rate"] = {name: _interval(pair) for name, pair in destroyed.items()}
    scores = {
        **facts.model_dump(include={"white_box", "random", "weights", "digest", "size", "mean", "std"}),
        "code": facts.fingerprint if facts.own_code else None,
        **rates,
        "delta_accuracy": _ratio(_counts(DeltaAccuracy, baseline, adversarial, labels)),
        "delta_accuracy_against_clean": _ratio(_counts(DeltaAccuracy, clean, adversarial, labels)),
        "sdm": _sdm(baseline, adversarial, labels, truth.ssim, truth.baseline_ssim),
        "sdm_against_clean": _sdm(clean, adversarial, labels, truth.ssim),
        "destruction_rate": {name: _ratio(pair) for name, pair in destroyed.items()},
        "defences": {
            name: _rates(predicted[defended_clean(name)], predicted[name], labels)
            for name in manifest.defences
            if defended_clean(name) in predicted
        },
    }
    return cast(ModelResults, scores)


def _curve(records: Sequence[Record], steps: int, predicted: Mapping[str, Tensor], truth: _Truth) -> list[CurvePoint]:
    """The first surrogate's scores at each snapshot that any image reached, and at the end."""
    final = list(zip(truth.ssim.tolist(), predicted["adversarial"].tolist(), strict=True))
    # An image whose attack ended before a step stands as it ended.
    points = {
        int(step): [(record.snapshots or {}).get(step, end) for record, end in zip(records, final, strict=True)]
        for step in {step for record in records for step in record.snapshots or ()}
    }
    curve: list[CurvePoint] = []
    for step, rows in sorted((points | {steps: final}).items()):
        after, adversarial = (torch.tensor(values) for values in zip(*rows, strict=True))
        curve.append(
            {
                "step": step,
                "ssim": float(after.mean()),
                "delta_ssim": float(1 - after.mean() / truth.baseline_ssim.mean()),
                "delta_accuracy": _ratio(_counts(DeltaAccuracy, predicted["baseline"], adversarial, truth.labels)),
                "sdm": _sdm(predicted["baseline"], adversarial, truth.labels, after, truth.baseline_ssim),
                "sdm_against_clean": _sdm(predicted["clean"], adversarial, truth.labels, after),
            }
        )
    return curve
