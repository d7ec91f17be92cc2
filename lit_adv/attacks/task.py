"""Fits the data and the models to each other, and checks that they do fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from lit_adv.attacks.label_check import check_dataset
from lit_adv.attacks.needs import common_classes
from lit_adv.core.batch import UNKNOWN, Batch
from lit_adv.core.errors import InputError
from lit_adv.core.pixels import probe_images
from lit_adv.data.dataset import SampleSet
from lit_adv.data.module import ImageNetSubset
from lit_adv.models.classifier import Classifier
from lit_adv.models.preprocessing import sides

if TYPE_CHECKING:
    from lit_adv.attacks.module import AttackModule


class Input(NamedTuple):
    id: str
    file: str
    digest: str
    label: int
    target: int


class Given(NamedTuple):
    """What a task was made from, before any of it was fitted."""

    surrogates: list[Classifier]
    targets: list[Classifier]
    targeted: bool
    size: object
    device: torch.device


@dataclass(eq=False)
class Task:
    data: ImageNetSubset
    given: Given
    dataset: SampleSet
    #: The models as they take the data's images and give its classes.
    surrogates: list[Classifier]
    targets: list[Classifier]
    #: One image of the attacked shape, on the device.
    probe: Tensor
    #: What was assumed or found, in sentences for the user.
    notes: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int, int]:
        return 3, self.dataset.size, self.dataset.size

    @property
    def class_names(self) -> list[str]:
        return self.dataset.classes.names

    @property
    def ids(self) -> list[str]:
        return [sample.id for sample in self.dataset.samples]

    @cached_property
    def inputs(self) -> list[Input]:
        dataset = self.dataset
        aims = dataset.target_classes if self.given.targeted else [UNKNOWN] * len(dataset)
        rows = zip(dataset.samples, self.data.inspected, dataset.labels, aims, strict=True)
        return [Input(sample.id, sample.file, digest, label, aim) for sample, (digest, _), label, aim in rows]

    @property
    def framing(self) -> dict[str, object]:
        """What decides an input's pixels, besides its file."""
        return {"size": self.dataset.size, "resize": self.data.resize, "crop_fraction": self.data.crop_fraction}

    @property
    def settings(self) -> dict[str, object]:
        """The data's arguments that select the same images and labels from any working directory."""
        return self.data.settings(self.dataset)

    @property
    def repeatable(self) -> bool:
        """Whether `settings` name the data, which they cannot for a Python object."""
        return True

    def batch(self, indices: Iterable[int]) -> Batch:
        return self.dataset.collate([self.dataset[index] for index in indices], self.given.targeted)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        rows = range(len(self.dataset))
        return (self.batch(rows[first : first + batch_size]) for first in rows[::batch_size])


def bind(attack: "AttackModule", data: ImageNetSubset, targets: Sequence[Classifier], device: torch.device) -> Task:
    """Afterwards `attack.members` give the data's classes too. Binding the same things again costs nothing."""
    task = attack.task
    surrogates = task.given.surrogates if task and attack.members is task.surrogates else attack.members
    given = Given(surrogates, list(targets), attack.targeted, data.size, device)
    if not (task and task.data is data and task.given == given):
        task = _new_task(data, given)
    attack.task, attack.members = task, task.surrogates
    data.serve(task.dataset, attack.default_batch_size, attack.targeted)
    return task


def _new_task(data: ImageNetSubset, given: Given) -> Task:
    first = given.surrogates[0]
    size = data.size or first.size or data.own_size()
    if not size:
        raise InputError("The surrogate declares no input size and the images give none. Set --data.size.")
    side = sides(size)[0]
    probe = probe_images((3, side, side), given.device, count=1)
    dataset = data.dataset(side, first.count_classes(probe))
    if data.check_labels and first.count_classes(probe):
        check_dataset(dataset, first, given.device)
    common_classes([*given.surrogates, *given.targets], probe)
    return Task(data, given, dataset, list(given.surrogates), given.targets, probe)
