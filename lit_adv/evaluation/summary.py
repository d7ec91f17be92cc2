"""From the records of a complete run to `results.json`."""

import json
import math
from collections.abc import Callable, Sequence
from importlib.metadata import version
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from lit_adv.evaluation.scoring import defended_clean
from lit_adv.metrics import SDM, Accuracy, AttackSuccessRate, DeltaAccuracy, DestructionRate, TargetedSuccessRate
from lit_adv.metrics.rates import wilson_interval
from lit_adv.runs.folder import FORMAT, Record, digest
from lit_adv.runs.manifest import Manifest

Results = dict[str, Any]


def summarise(manifest: Manifest, records: Sequence[Record]) -> Results:
    def column(read: Callable[[Record], Any]) -> Tensor:
        return torch.tensor([read(record) for record in records])

    labels = column(lambda record: record["label"])
    target_classes = column(lambda record: record["target"]) if records[0]["target"] is not None else None
    ssim = {key: column(lambda record: record["quality"][key]) for key in ("ssim", "baseline_ssim")}  # noqa: B023
    predictions = {name: _complete_columns(records, name) for name in manifest["models"]}
    models = {
        name: facts | _model_scores(predictions[name], labels, target_classes, ssim, manifest)
        for name, facts in manifest["models"].items()
        if "adversarial" in predictions[name]
    }
    transfer = [predictions[name] for name, model in models.items() if not model["white_box"]]
    inputs = manifest["inputs"]
    results = {
        "format": FORMAT,
        "label": manifest["label"],
        "images": len(records),
        **{f"{key}_per_image": round(fmean(r["cost"][key] for r in records), 4) for key in records[0]["cost"]},
        "quality": _quality(records),
        "models": models,
        "transfer": _transfer(transfer, labels, target_classes),
        "attack": manifest["attack"] | {"gradient_precision": sorted({record["precision"] for record in records})},
        "data": manifest["framing"]
        | {
            "labels": _label_origin(inputs),
            "images_digest": digest(
                json.dumps([manifest["framing"], sorted(row[1] for row in inputs.values())]).encode()
            ),
            "labels_digest": digest(json.dumps(sorted((inputs[r["id"]][1], r["label"]) for r in records)).encode()),
        },
        "weights": manifest["weights"],
        "versions": {name: version(name) for name in ("lit-adv", "torch", "lightning", "timm", "diffusers", "kornia")},
    }
    if manifest["snapshots"]:
        results["curve"] = _curve(records, manifest, predictions, labels, ssim["baseline_ssim"])
    if all("feature_shifts" in record for record in records):
        layers = records[0]["feature_shifts"]
        results["feature_shifts"] = {layer: fmean(r["feature_shifts"][layer] for r in records) for layer in layers}
    return results


def _label_origin(inputs: dict[str, Any]) -> str:
    given = {row[2] >= 0 for row in inputs.values()}
    return "given" if given == {True} else "predicted" if given == {False} else "partly predicted"


def _complete_columns(records: Sequence[Record], model: str) -> dict[str, Tensor]:
    rows = [record["predictions"].get(model, {}) for record in records]
    return {key: torch.tensor([row[key] for row in rows]) for key in rows[0] if all(key in row for row in rows)}


def _quality(records: Sequence[Record]) -> dict[str, float | None]:
    values = {key: [record["quality"][key] for record in records] for key in records[0]["quality"]}
    finite_psnr = [value for value in values["psnr"] if value is not None]
    return {
        **{key: fmean(values[key]) for key in ("ssim", "baseline_ssim", "l2")},
        "psnr": fmean(finite_psnr) if finite_psnr else None,
        "linf": max(values["linf"]),
        "min_ssim": min(values["ssim"]),
        "min_psnr": min(finite_psnr, default=None),
        "max_l2": max(values["l2"]),
    }


def _counts(kind: Any, *columns: Tensor) -> tuple[int, int]:
    metric = kind(sync_on_compute=False)
    metric.update(*columns)
    return int(metric.hits), int(metric.trials)


def _ratio(counts: tuple[int, int]) -> float | None:
    return counts[0] / counts[1] if counts[1] else None


def _sdm(*columns: Tensor) -> float | None:
    metric = SDM(sync_on_compute=False)
    metric.update(*columns)
    value = float(metric.compute())
    return value if math.isfinite(value) else None


def _rates(**counts: tuple[int, int]) -> dict[str, Any]:
    return {
        **{name: _ratio(pair) for name, pair in counts.items()},
        "counts": counts,
        "intervals": {name: wilson_interval(*pair) for name, pair in counts.items()},
    }


def _accuracies(clean: Tensor, adversarial: Tensor, labels: Tensor) -> dict[str, tuple[int, int]]:
    return {
        "clean_accuracy": _counts(Accuracy, clean, labels),
        "accuracy": _counts(Accuracy, adversarial, labels),
        "success_rate": _counts(AttackSuccessRate, clean, adversarial, labels),
    }


def _model_scores(
    predicted: dict[str, Tensor],
    labels: Tensor,
    target_classes: Tensor | None,
    ssim: dict[str, Tensor],
    manifest: Manifest,
) -> dict[str, Any]:
    clean, baseline, adversarial = predicted["clean"], predicted["baseline"], predicted["adversarial"]
    counts = _accuracies(clean, adversarial, labels) | {"baseline_accuracy": _counts(Accuracy, baseline, labels)}
    if target_classes is not None:
        counts["targeted_success_rate"] = _counts(TargetedSuccessRate, clean, adversarial, labels, target_classes)
    destroyed = {
        name: _counts(DestructionRate, clean, adversarial, predicted[name], labels)
        for name in manifest["corruptions"]
        if name in predicted
    }
    rates = _rates(**counts)
    rates["counts"]["destruction_rate"] = destroyed
    rates["intervals"]["destruction_rate"] = {name: wilson_interval(*pair) for name, pair in destroyed.items()}
    return {
        **rates,
        "delta_accuracy": _ratio(_counts(DeltaAccuracy, baseline, adversarial, labels)),
        "delta_accuracy_against_clean": _ratio(_counts(DeltaAccuracy, clean, adversarial, labels)),
        "sdm": _sdm(baseline, adversarial, labels, ssim["ssim"], ssim["baseline_ssim"]),
        "sdm_against_clean": _sdm(clean, adversarial, labels, ssim["ssim"]),
        "destruction_rate": {name: _ratio(pair) for name, pair in destroyed.items()},
        "defences": {
            name: _rates(**_accuracies(predicted[defended_clean(name)], predicted[name], labels))
            for name in manifest["defences"]
            if defended_clean(name) in predicted
        },
    }


def mean_rate(hits: Tensor, among: Tensor) -> tuple[float, Tensor]:
    """The mean over models (rows) of their rates, and each image's (column's) contribution to its error."""
    trials = among.sum(1, keepdim=True).double()
    rates = (hits & among).sum(1, keepdim=True) / trials
    return float(rates.mean()), (among * (hits.double() - rates) / trials).mean(0)


def _transfer(models: list[dict[str, Tensor]], labels: Tensor, target_classes: Tensor | None) -> dict[str, Any]:
    """Mean success over the black-box models. They see the same images, so the interval is taken over images."""
    means: dict[str, Any] = {"models": len(models), "success_rate": None, "intervals": {}}
    if not models or not all((model["clean"] == labels).any() for model in models):
        return means
    clean, adversarial = (torch.stack([model[key] for model in models]) for key in ("clean", "adversarial"))
    events = {"success_rate": adversarial != labels}
    if target_classes is not None:
        events["targeted_success_rate"] = adversarial == target_classes
    for name, hits in events.items():
        mean, errors = mean_rate(hits, clean == labels)
        variance, images = float(errors.square().sum()), int((clean == labels).any(0).sum())
        # Wilson's interval at the sample size that gives this variance, which holds up near 0 and 1.
        size = min(mean * (1 - mean) / variance, images * len(models)) if variance > 1e-12 else images
        means[name], means["intervals"][name] = mean, wilson_interval(mean * size, size)
    return means


def _curve(
    records: Sequence[Record],
    manifest: Manifest,
    predictions: dict[str, dict[str, Tensor]],
    labels: Tensor,
    before: Tensor,
) -> list[dict[str, Any]]:
    """The first surrogate's scores at each snapshot and at the end."""
    predicted = predictions[manifest["attack"]["surrogates"][0]]
    points = {int(step): [record["snapshots"][step] for record in records] for step in records[0]["snapshots"]}
    final = zip(records, predicted["adversarial"].tolist(), strict=True)
    points[manifest["attack"]["steps"]] = [(r["quality"]["ssim"], guess) for r, guess in final]
    curve = []
    for step, rows in sorted(points.items()):
        after, adversarial = (torch.tensor(values) for values in zip(*rows, strict=True))
        curve.append(
            {
                "step": step,
                "ssim": float(after.mean()),
                "delta_ssim": float(1 - after.mean() / before.mean()),
                "delta_accuracy": _ratio(_counts(DeltaAccuracy, predicted["baseline"], adversarial, labels)),
                "sdm": _sdm(predicted["baseline"], adversarial, labels, after, before),
                "sdm_against_clean": _sdm(predicted["clean"], adversarial, labels, after),
            }
        )
    return curve
