"""Wrong labels look like a perfect attack, so they are looked for before it starts."""

import torch
from torch import Tensor

from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError
from lit_adv.data.dataset import SampleSet
from lit_adv.metrics.rates import wilson_interval
from lit_adv.models.classifier import Classifier

_CHECKED_IMAGES, _CHECK_BATCH = 128, 8
_REGARDLESS = "To run regardless, use --data.check_labels false."


def check_dataset(dataset: SampleSet, model: Classifier, device: torch.device) -> None:
    labelled = [index for index, label in enumerate(dataset.labels) if label != UNKNOWN]
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))[:_CHECKED_IMAGES]
    logits, labels = [], []
    for chunk in order.split(_CHECK_BATCH):
        items = [item for position in chunk if not isinstance((item := dataset[labelled[position]])[1], str)]
        if items:
            batch = dataset.collate(items)
            logits.append(model.logits(batch.images.to(device)).cpu())
            labels.append(batch.labels)
            # Right labels show at once, and need no more images.
            if logits[0].shape[1] >= 100 and (logits[0].argmax(1) == labels[0]).sum() >= 5:
                return
    if logits:
        base = dataset.classes.base if dataset.classes.numbered else None
        check_labels(torch.cat(logits), torch.cat(labels), model.name, base)


def check_labels(logits: Tensor, labels: Tensor, model: str, base: int | None) -> None:
    """Refuse labels that are off by one or unrelated. `base` is the first class number, if classes are numbered."""
    count, classes = logits.shape
    predictions = logits.argmax(1)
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
                f"and with {shifted} after a shift of {shift:+}. {advice} {_REGARDLESS}"
            )

    # A weak model still ranks the right class high, which tells it from labels that mean nothing to it.
    top = max(1, classes // 10)
    near = int((logits.topk(top).indices == labels[:, None]).sum())
    ranks_at_chance = 1 - _low(count - near, count) < top / classes + 0.35 * (1 - top / classes)
    if ranks_at_chance and _low(hits, count) <= 1 / classes + 0.02:
        raise InputError(
            f"The labels look wrong: {model} agrees with {hits} of {count} clean images, which is near chance. Check "
            f"the label file, the class order and the model's weights. {_REGARDLESS}"
        )


def _low(hits: int, trials: int) -> float:
    return (wilson_interval(hits, trials) or (0.0, 1.0))[0]
