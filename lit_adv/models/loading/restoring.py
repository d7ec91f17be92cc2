"""Giving a model a checkpoint's weights, and the mean and std that were saved with them."""

import re
from collections.abc import Collection
from dataclasses import replace

from torch import Tensor, nn

from lit_adv.core.errors import InputError, some
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.checkpoints import Checkpoint

_MEAN = re.compile(r"(?<![a-z])(mean|mu)(?=s?(_[a-z]+)?$)", re.IGNORECASE)
_NOT_OF_IMAGES = re.compile(r"running|loss|acc|reward|target|label|noise|init|latent", re.IGNORECASE)
Statistics = tuple[tuple[float, ...], tuple[float, ...]]


def restore(model: Classifier, checkpoint: Checkpoint, prefix: str, architecture: str) -> Classifier:
    network = model.network
    assert isinstance(network, nn.Module)
    own = {prefix + key for key in network.state_dict()}
    pairs = _stored_statistics(checkpoint)
    outside = {keys: values for keys, values in pairs.items() if keys[0] not in own}
    used = {key for keys in outside for key in keys}
    checkpoint.fill(network, prefix, architecture, used)
    normalises_itself = len(outside) < len(pairs)
    if normalises_itself or "statistics" in checkpoint.options.declared:
        return model
    if unknown := _per_channel_leftovers(checkpoint, prefix, own | used):
        raise InputError(
            f"{checkpoint.path} has {some(unknown)} beside the network, which may be its normalisation. Declare "
            f"that with ':mean=R/G/B:std=R/G/B', or leave it out with ':ignore={unknown[0]}'."
        )
    if not outside:
        return model
    (mean, std), *others = outside.values()
    if any(max(abs(a - b) for a, b in zip(mean + std, m + s, strict=True)) > 1e-4 for m, s in others):
        raise InputError(
            f"{checkpoint.path} stores several means: {some([keys[0] for keys in outside])}. "
            "Declare the right one with ':mean=R/G/B:std=R/G/B'."
        )
    model = model.with_preprocessing(replace(model.preprocessing, mean=mean, std=std))
    # A setting may be one that training never used, so it is still checked against the labels.
    if any(isinstance(checkpoint.entries[key], Tensor) for key in used):
        model.assumed -= {"statistics"}
    return model


def _stored_statistics(checkpoint: Checkpoint) -> dict[tuple[str, str], Statistics]:
    """Each mean that has a std beside it, for images in [0, 1]."""
    found = {}
    for key, value in checkpoint.entries.items():
        if not _MEAN.search(key) or _NOT_OF_IMAGES.search(key) or checkpoint.is_ignored(key):
            continue
        for other in (_MEAN.sub(word, key) for word in ("std", "STD", "sigma", "stddev")):
            mean, std = _per_channel(value), _per_channel(checkpoint.entries.get(other))
            if mean and std and min(std) > 0:
                scale = 255 if max(mean) > 1 else 1
                found[key, other] = tuple(each / scale for each in mean), tuple(each / scale for each in std)
    return found


def _per_channel(value: object) -> tuple[float, ...] | None:
    if isinstance(value, Tensor):
        value = value.flatten().tolist() if value.is_floating_point() and value.numel() <= 3 else None
    values = list(value) if isinstance(value, list | tuple) else [value]
    numbers = [float(each) for each in values if isinstance(each, int | float) and not isinstance(each, bool)]
    return tuple((numbers * 3)[:3]) if len(numbers) == len(values) and len(values) in (1, 3) else None


def _per_channel_leftovers(checkpoint: Checkpoint, prefix: str, placed: Collection[str]) -> list[str]:
    """Tensors shaped to act on an image's channels. Another copy of the network may hold such a one too."""
    inside = tuple(f".{key.removeprefix(prefix)}" for key in placed)
    return [
        key
        for key, value in checkpoint.entries.items()
        if isinstance(value, Tensor) and value.shape in ((3, 1, 1), (1, 3, 1, 1))
        if not (key in placed or key.endswith(inside) or "optim" in key or checkpoint.is_ignored(key))
    ]
