"""Finds the shape and the classes on which the data and all the models agree."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError, some
from lit_adv.core.pixels import probe_images
from lit_adv.data.classes import IMAGENET_CLASSES
from lit_adv.data.dataset import SampleSet
from lit_adv.data.module import ImageNetSubset
from lit_adv.data.samples import Shape
from lit_adv.models.classifier import Classifier
from lit_adv.models.heads import as_backbone, fit_head, frozen_features, with_fitted_head
from lit_adv.models.preprocessing import sides

_FITTED_PER_CLASS, _FEWEST_FITTED, _MOST_FITTED = 32, 256, 2048


@dataclass
class Fit:
    dataset: SampleSet
    probe: Tensor
    surrogates: list[Classifier]
    targets: list[Classifier]
    #: The places of the surrogates that still need a head for the data's classes.
    headless: list[int]


def fit_together(
    data: ImageNetSubset, surrogates: Sequence[Classifier], targets: Sequence[Classifier], device: torch.device
) -> Fit:
    def fit(shape: Shape) -> Fit:
        return _fit(data, surrogates, targets, probe_images(shape, device, count=1))

    def smaller() -> tuple[int, int]:
        own = None if data.chosen_size else data.own_size
        assert size
        return own if own and own[0] * own[1] < size[0] * size[1] else size

    declared = next((sides(model.size) for model in surrogates if model.size), None)
    size = data.chosen_size or (data.own_size if data.catalog.is_arrays else None) or declared or data.own_size
    if not size:
        raise InputError("The surrogate declares no input size and the images give none. Set --data.size.")
    channels = data.own_channels if data.catalog.is_arrays else 3
    if channels == 3 and not _is_zero_shot(surrogates[0]):
        probe = probe_images((3, *size), device, count=1)
        channels = _taking(surrogates[0], probe).preprocessing.channels or 3
    try:
        found = fit((channels, *size))
    except InputError:
        # A target that was built for small images may not run on enlarged ones.
        if smaller() == size:
            raise
        found = fit((channels, *smaller()))
    if found.headless:
        # A borrowed surrogate has no say in what the images are.
        with suppress(InputError):
            found = fit((min(channels, data.own_channels), *smaller()))
    return found


def _is_zero_shot(model: Classifier) -> bool:
    return type(model).with_class_names is not Classifier.with_class_names


def _taking(model: Classifier, probe: Tensor) -> Classifier:
    """The model, with images converted between grey and colour if it runs only on the other."""
    try:
        model.traits(probe)
    except InputError:
        if not model.preprocessing.channels:
            converting = model.with_preprocessing(replace(model.preprocessing, channels=4 - probe.shape[1]))
            with suppress(InputError):
                converting.traits(probe)
                return converting
        raise
    return model


def _is_backbone(model: Classifier, probe: Tensor) -> bool:
    return model.traits(probe).plain.reading.kind == "features"


def _fit(data: ImageNetSubset, surrogates: Sequence[Classifier], targets: Sequence[Classifier], probe: Tensor) -> Fit:
    def counts(models: Sequence[Classifier]) -> list[int]:
        fixed = (_taking(model, probe) for model in models if not _is_zero_shot(model))
        return [count for model in fixed if not _is_backbone(model, probe) and (count := model.count_classes(probe))]

    shape = (probe.shape[1], probe.shape[2], probe.shape[3])
    # A target is the user's own model, so it has the data's classes. So has the surrogate with the fewest, if any has.
    outputs = next(iter(counts(targets)), None) or min(counts(surrogates), default=None)
    dataset = data.dataset(shape, outputs)
    if outputs is None and not dataset.classes.are_named and any(map(_is_zero_shot, (*surrogates, *targets))):
        dataset = data.dataset(shape, outputs := IMAGENET_CLASSES)

    def ready(model: Classifier) -> Classifier:
        if _is_zero_shot(model) and not dataset.classes.are_named and outputs != IMAGENET_CLASSES:
            raise InputError(
                f"{model.name} classifies by the names of the classes. List them with --data.classes FILE."
            )
        return _taking(model.with_class_names(dataset.classes.keys), probe)

    fit = Fit(dataset, probe, list(map(ready, surrogates)), list(map(ready, targets)), [])
    wanted = len(dataset.classes.names)
    for model in fit.targets:
        if (count := model.count_classes(probe)) not in (None, wanted):
            raise _mismatch(model, count, fit)
    for index, model in enumerate(fit.surrogates):
        count = 0 if _is_backbone(model, probe) else model.count_classes(probe)
        if count not in (None, wanted):
            # A small model on its own is the one under test, and a new head would hide that it does not fit.
            if count and count < IMAGENET_CLASSES and outputs != wanted:
                raise _mismatch(model, count, fit)
            fit.headless.append(index)
    return fit


def _mismatch(model: Classifier, count: int | None, fit: Fit) -> InputError:
    classes = fit.dataset.classes
    if not classes.are_named:
        fixed = (each for each in (*fit.targets, *fit.surrogates) if not _is_backbone(each, fit.probe))
        other = next(each for each in fixed if each.count_classes(fit.probe) == len(classes.names))
        return InputError(f"{model.name} has {count} outputs, but {other.name} has {len(classes.names)}.")
    return InputError(
        f"The data has {len(classes.names)} classes ({some(classes.names)}), but {model.name} has {count} outputs. "
        "If the images lack some of its classes, list them all in its order with --data.classes FILE. "
        "If these are not classes, use --data.labels predicted."
    )


def with_head(model: Classifier, data: ImageNetSubset, fit: Fit, targeted: bool) -> tuple[Classifier, str]:
    """The surrogate with a head that is fitted to the data alone, and a sentence that says so."""
    names, probe = fit.dataset.classes.names, fit.probe
    present = len({sample.label for sample in data.catalog.samples} - {None})
    examples = fit.dataset.of(data.spread(min(max(_FITTED_PER_CLASS * present, _FEWEST_FITTED), _MOST_FITTED)))
    if present < 2:
        gives = "no classes" if _is_backbone(model, probe) else f"{model.count_classes(probe)} outputs"
        has = f"{fit.targets[0].name} has {len(names)}" if fit.targets else f"the data has {len(names)} classes"
        raise InputError(
            f"{model.name} has {gives}, but {has}. To fit it a head, the images need labels of two or more classes."
        )
    seen = set(examples.labels) - {UNKNOWN}
    if targeted and (absent := [name for index, name in enumerate(names) if index not in seen]):
        raise InputError(
            f"A targeted attack from {model.name} needs images of every class, but {some(absent)} has none."
        )

    def fitted() -> tuple[Classifier, float, int]:
        backbone = as_backbone(model, probe)
        features, labels, digest = [], [], hashlib.sha256()
        for _, batch in examples.readable(range(len(examples))):
            features.append(frozen_features(backbone, batch.images.to(probe.device)))
            labels.append(batch.labels)
            digest.update(batch.images.numpy().tobytes() + batch.labels.numpy().tobytes())
        if not labels or len(torch.cat(labels).unique()) < 2:
            raise InputError(f"Too few of the images can be read to fit a head for {model.name}.")
        head = fit_head(backbone, probe, torch.cat(features), torch.cat(labels), len(names), digest.hexdigest()[:16])
        return with_fitted_head(backbone, head), head.held_out_accuracy, sum(map(len, labels))

    headed, accuracy, count = model.remember(("head", fit.dataset.key), fitted)
    return headed.renamed(model.name), (
        f"{model.name} does not give the data's {len(names)} classes ({some(names)}), so a linear head was fitted "
        f"to its frozen features on {count} labelled images. It gets {accuracy:.0%} right when each is left out."
    )
