"""Whether a target is a surrogate in another form, so that an attack on it is white-box."""

from collections import defaultdict
from copy import copy
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from lit_adv.models.classifier import Classifier
from lit_adv.models.fingerprint import plain_tensor
from lit_adv.models.identity import model_fingerprint, probe_scores, stored_weights
from lit_adv.models.modules import weights_of

_SAMPLE, _LEAST_SAMPLE = 256, 8
#: Relative distances. Rounding weights to bf16 moves them by 0.002, and to int8 by about 0.01.
_SAME_WEIGHTS, _SAME_SCORES = 0.03, 0.1


def is_white_box(model: Classifier, surrogate: Classifier, probe: Tensor) -> bool:
    if model.network is surrogate.network:
        return True
    ours, theirs = (each.remember("weight samples", partial(_samples, each)) for each in (model, surrogate))
    if max(_shared(ours, theirs), _shared(theirs, ours)) > 0.5:
        return True
    # An export folds and renames its weights, or hides them.
    prints = [model_fingerprint(each) for each in (model, surrogate)]
    comparable = ours and theirs and not any(each.own_code or each.unreadable for each in prints)
    return not comparable and _score_alike(model, surrogate, probe)


def _samples(model: Classifier) -> list[tuple[Tensor, int]]:
    """The first values of each weight matrix, with its size. They survive renaming, reordering and splitting."""
    found = {}
    for weight in map(plain_tensor, chain(weights_of(model.network), stored_weights(model.network))):
        if weight.ndim > 1 and weight.is_floating_point():
            first = weight.flatten()[:_SAMPLE].float().cpu().clone()
            # Constants and fixed kernels, which unrelated networks share, have few values.
            if len(first.unique()) >= max(_LEAST_SAMPLE, len(first) // 8):
                found[first.numpy().tobytes()] = first, weight.numel()
    return list(found.values())


def _shared(ours: list[tuple[Tensor, int]], theirs: list[tuple[Tensor, int]]) -> float:
    """The share of our matrices that they have too, by number or by size: a head can outweigh a small backbone."""
    by_length = defaultdict(list)
    for first, _ in theirs:
        by_length[len(first)].append(first)
    stacks = {length: torch.stack(each) for length, each in by_length.items()}
    sizes = [
        size
        for first, size in ours
        if len(first) in stacks and (stacks[len(first)] - first).norm(dim=1).min() < _SAME_WEIGHTS * first.norm()
    ]
    return max(len(sizes) / len(ours), sum(sizes) / sum(size for _, size in ours)) if sizes else 0.0


def _score_alike(model: Classifier, surrogate: Classifier, probe: Tensor) -> bool:
    undefended = copy(surrogate)
    undefended.defences = ()
    ours, theirs = probe_scores(model, probe), probe_scores(undefended, probe)
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return False
    # How the scores move from image to image, because unrelated models may share a favourite class.
    ours, theirs = ours - ours.mean(0), theirs - theirs.mean(0)
    return bool((ours - theirs).norm() < _SAME_SCORES * theirs.norm())
