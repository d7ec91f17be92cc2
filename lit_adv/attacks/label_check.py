"""Wrong labels look like a perfect attack, or hide one, so they are looked for before it starts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError
from lit_adv.data.dataset import SampleSet
from lit_adv.data.module import ImageNetSubset
from lit_adv.metrics.rates import wilson_interval
from lit_adv.models.classifier import Classifier

#: How many images are looked at, for as long as the answer is unclear.
STAGES = (8, 32, 128)
REGARDLESS = "To run regardless, use --data.check_labels false."


@dataclass
class Trial:
    """Some clean images of every class, on which the models are tried."""

    data: ImageNetSubset
    dataset: SampleSet
    probe: Tensor

    @cached_property
    def images(self) -> SampleSet:
        return self.dataset.of(self.data.drawn(STAGES))

    @property
    def is_labelled(self) -> bool:
        return self.images.labels[0] != UNKNOWN

    def first(self, count: int) -> range:
        return range(min(count, len(self.images)))

    def answers(self, model: Classifier, indices: Iterable[int], size: tuple[int, int] | None = None) -> dict[int, int]:
        """The model's class for each of these images that can be read."""
        known: dict[int, int] = model.remember(("answers", self.dataset.key, size), dict)
        wanted = list(indices)
        images = self.images.of(self.images.samples, (self.probe.shape[1], *size)) if size else self.images
        with model.in_use():
            for rows, batch in images.readable(index for index in wanted if index not in known):
                known.update(zip(rows, model.predict_clean(batch.images.to(self.probe.device)).tolist(), strict=True))
        return {index: known[index] for index in wanted if index in known}


def _doubtful(trial: Trial, model: Classifier, reference: Classifier | None) -> tuple[list[int], Tensor, Tensor] | None:
    """The images with the model's answers and their labels, unless the two clearly fit."""
    for stage in STAGES:
        answers = trial.answers(model, trial.first(stage))
        known = trial.answers(reference, answers) if reference else trial.images.labels
        predictions, labels = torch.tensor(list(answers.values())), torch.tensor([known[index] for index in answers])
        hits = int((predictions == labels).sum())
        if 2 * hits > len(labels) and _low(hits, len(labels)) > 1 / len(trial.dataset.classes.names) + 0.15:
            return None
    return (list(answers), predictions, labels) if answers else None


def check_chance(trial: Trial, model: Classifier, reference: Classifier | None = None) -> None:
    """Refuse a model that the labels do not fit. A reference's answers stand in for labels."""
    if not (doubt := _doubtful(trial, model, reference)):
        return
    (indices, outputs, labels), classes = doubt, trial.dataset.classes
    if _near_chance(int((outputs == labels).sum()), len(labels), len(classes.names)) and model.count_classes(
        trial.probe
    ):
        batches = trial.images.readable(indices)
        outputs = torch.cat([model.logits(batch.images.to(trial.probe.device)).cpu() for _, batch in batches])
    check_labels(outputs, labels, model.name, classes.base if classes.numbered else None, len(classes.names))


def disagreement(trial: Trial, model: Classifier, surrogate: Classifier) -> list[str]:
    """Without labels, nothing says which of two models is wrong."""
    try:
        check_chance(trial, model, surrogate)
    except InputError:
        return [
            f"{model.name} agrees with {surrogate.name} on hardly any clean image, and there are no labels to say "
            "which is right, so its figures say little."
        ]
    return []


def check_order(trial: Trial, model: Classifier) -> None:
    """Refuse a model that tells the classes apart well, but numbers them otherwise."""
    if not (doubt := _doubtful(trial, model, None)):
        return
    (_, predictions, labels), names = doubt, trial.dataset.classes.names
    usual = {int(label): int(predictions[labels == label].mode().values) for label in labels.unique()}
    hits = int((predictions == labels).sum())
    reordered = int((predictions == torch.tensor([usual[int(label)] for label in labels])).sum())
    moves = {answer - label for label, answer in usual.items()}
    is_order = len(set(usual.values())) == len(usual) > 1 and moves not in ({1}, {-1})
    if is_order and len(labels) >= max(16, 4 * len(usual)) and reordered >= max(2 * hits, 0.8 * len(labels)):
        label, answer = next(pair for pair in usual.items() if pair[0] != pair[1])
        raise InputError(
            f"The classes look out of order: {model.name} agrees with {hits} of {len(labels)} labels, and would with "
            f"{reordered} in another order. It gives the class '{names[label]}' the number {answer}, not {label}. "
            f"List the classes in its order with --data.classes FILE. {REGARDLESS}"
        )


def check_labels(outputs: Tensor, labels: Tensor, model: str, base: int | None, classes: int | None = None) -> None:
    """Refuse labels that are off by one or unrelated.

    Args:
        outputs: Logits, or predicted classes.
        base: The first class number, if classes are numbered.
    """
    count, classes = len(outputs), classes or outputs.shape[1]
    predictions = outputs.argmax(1) if outputs.ndim == 2 else outputs
    hits = int((predictions == labels).sum())
    for shift in () if base is None else (-1, 1):
        shifted = int((predictions == labels + shift).sum())
        # With few classes, a few images land one class away by chance.
        unlikely = (shifted == count and classes**count >= 1000) or (
            shifted >= 3 and _low(shifted, count) > 2 / classes
        )
        if unlikely and shifted > 3 * hits and shifted >= 0.15 * count:
            mended = (base or 0) - shift
            advice = f"Use --data.label_base {mended}." if mended in (0, 1) else "Check the model's offset."
            raise InputError(
                f"The labels look shifted by one: {model} agrees with {hits} of {count} as they are read, "
                f"and with {shifted} after a shift of {shift:+}. {advice} {REGARDLESS}"
            )

    # A weak model still ranks the right class high, which tells it from labels that mean nothing to it.
    # Without ranks, only a narrower bound tells them apart.
    top, slack = (max(1, classes // 10), 0.35) if outputs.ndim == 2 else (1, 0.25)
    near = int((outputs.topk(top).indices == labels[:, None]).sum()) if outputs.ndim == 2 else hits
    ranks_at_chance = 1 - _low(count - near, count) < top / classes + slack * (1 - top / classes)
    if ranks_at_chance and _near_chance(hits, count, classes):
        own = " If the numbers stand for classes of your own, name them with --data.classes FILE."
        raise InputError(
            f"The labels look wrong: {model} agrees with {hits} of {count} clean images, which is near chance. Check "
            f"the label file, the class order and the model's weights.{own * (base is not None)} {REGARDLESS}"
        )


def _near_chance(hits: int, count: int, classes: int) -> bool:
    return _low(hits, count) <= 1 / classes + 0.02


def _low(hits: int, trials: int) -> float:
    return (wilson_interval(hits, trials) or (0.0, 1.0))[0]
