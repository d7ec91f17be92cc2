"""Fits the data and the models to each other, and checks that they do fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.needs import common_classes
from lit_adv.core.pixels import probe_images
from lit_adv.data.dataset import SampleSet
from lit_adv.data.module import ImageNetSubset
from lit_adv.models.classifier import Classifier


@dataclass
class Task:
    dataset: SampleSet
    #: The target models, each giving the data's classes. The surrogates are `attack.members`.
    targets: list[Classifier]
    #: One image of the attacked shape, on the device.
    probe: Tensor
    #: What was assumed or found, in sentences for the user.
    notes: list[str] = field(default_factory=list)


def bind(attack: Attack, data: ImageNetSubset, targets: Sequence[Classifier], device: torch.device) -> Task:
    """Afterwards `attack.members` give the data's classes too. Binding the same things again costs nothing."""
    dataset = data.fitted_to(attack.members[0], device)
    probe = probe_images((3, dataset.size, dataset.size), device, count=1)
    common_classes([*attack.members, *targets], probe)
    return Task(dataset, list(targets), probe)
