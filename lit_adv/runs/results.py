"""`results.json`. It is plain dicts in Python too, because users index it. docs/run-folder.md explains the keys."""

from typing import NotRequired

from pydantic import JsonValue
from typing_extensions import TypedDict  # pydantic cannot read typing's before Python 3.12

#: The ends of a 95% interval.
Interval = list[float] | None


class Counts(TypedDict, total=False):
    """Hits and trials."""

    clean_accuracy: list[int]
    accuracy: list[int]
    success_rate: list[int]
    baseline_accuracy: list[int]
    targeted_success_rate: list[int]
    destruction_rate: dict[str, list[int]]


class Intervals(TypedDict, total=False):
    clean_accuracy: Interval
    accuracy: Interval
    success_rate: Interval
    baseline_accuracy: Interval
    targeted_success_rate: Interval
    destruction_rate: dict[str, Interval]


class Rates(TypedDict):
    clean_accuracy: float
    accuracy: float
    success_rate: float | None
    targeted_success_rate: NotRequired[float | None]
    counts: Counts
    intervals: Intervals


class ModelResults(Rates):
    white_box: bool
    random: bool
    weights: str
    digest: str
    #: The fingerprint of a model that holds the user's own code.
    code: str | None
    size: int | list[int] | None
    mean: list[float]
    std: list[float]
    baseline_accuracy: float
    delta_accuracy: float | None
    delta_accuracy_against_clean: float | None
    sdm: float | None
    sdm_against_clean: float | None
    destruction_rate: dict[str, float | None]
    defences: dict[str, Rates]


class Transfer(TypedDict):
    #: How many models the mean is over.
    models: int
    success_rate: float | None
    targeted_success_rate: NotRequired[float | None]
    intervals: Intervals


class QualityResults(TypedDict):
    ssim: float
    baseline_ssim: float
    l2: float
    psnr: float | None
    linf: float
    min_ssim: float
    min_psnr: float | None
    max_l2: float
    lpips: NotRequired[float]
    fid: NotRequired[float | None]


class AttackResults(TypedDict):
    name: str
    variant: str | None
    class_path: str
    surrogates: list[str]
    layers: list[list[str]]
    depth: float
    steps: int
    settings: dict[str, JsonValue]
    changed: list[str]
    weights: dict[str, str]
    recipes: dict[str, int]
    code: str | None
    gradient_precision: list[str]


class DataResults(TypedDict):
    size: int | list[int]
    channels: NotRequired[int]
    resize: str
    crop_fraction: float
    labels: str
    images_digest: str
    labels_digest: str


class CurvePoint(TypedDict):
    step: int
    ssim: float
    delta_ssim: float
    delta_accuracy: float | None
    sdm: float | None
    sdm_against_clean: float | None


class Results(TypedDict):
    format: int
    #: The digest of the `run.json` that this sums up.
    run_digest: str | None
    label: str | None
    images: int
    reused: int
    stalled: int | None
    #: Whether another seed could give other images. None if that is unknown.
    drew: bool | None
    passes_per_image: float
    forward_passes_per_image: float
    work_per_image: float
    seconds_per_image: float
    quality: QualityResults
    models: dict[str, ModelResults]
    transfer: Transfer
    carried_over: list[str]
    notes: list[str]
    attack: AttackResults
    data: DataResults
    weights: dict[str, str]
    versions: dict[str, str]
    #: The networks that measured LPIPS and FID.
    backbones: NotRequired[dict[str, str]]
    curve: NotRequired[list[CurvePoint]]
    feature_shifts: NotRequired[dict[str, float]]


def model_scalars(results: Results) -> dict[str, float]:
    """Every model's defined figures, under the tags that loggers show."""
    found = {"transfer/success_rate": results["transfer"]["success_rate"]}
    for name, model in results["models"].items():
        for key in ("clean_accuracy", "accuracy", "success_rate", "targeted_success_rate", "delta_accuracy", "sdm"):
            found[f"{key}/{name}"] = model.get(key)  # type: ignore[assignment]
        found |= {f"destruction_rate/{name}/{each}": rate for each, rate in model["destruction_rate"].items()}
        found |= {f"defended_accuracy/{name}/{each}": rates["accuracy"] for each, rates in model["defences"].items()}
    return {tag: value for tag, value in found.items() if value is not None}
