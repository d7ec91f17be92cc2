"""Fits the data and the models to each other, and checks that they do fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from lit_adv.attacks.fitting import fit_together, with_head
from lit_adv.attacks.label_check import Trial, check_chance, check_order, disagreement
from lit_adv.attacks.preprocessing_check import assumptions, check_preprocessing
from lit_adv.core.batch import UNKNOWN, Batch
from lit_adv.data.dataset import SampleSet
from lit_adv.data.module import ImageNetSubset
from lit_adv.data.samples import Shape
from lit_adv.models.classifier import Classifier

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
    size: tuple[int, int] | None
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
    model_notes: list[str]

    @property
    def notes(self) -> list[str]:
        """What was assumed or found, in sentences for the user."""
        return list(dict.fromkeys([*self.data.catalog.notes, *self.model_notes]))

    @property
    def shape(self) -> Shape:
        return self.dataset.framing.shape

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
        rows = zip(dataset.samples, self.data.digests, dataset.labels, aims, strict=True)
        return [Input(sample.id, sample.file, digest, label, aim) for sample, digest, label, aim in rows]

    @property
    def framing(self) -> dict[str, object]:
        """What decides an input's pixels, besides its file."""
        framing = self.dataset.framing
        grey = {"channels": 1} if self.shape[0] == 1 else {}
        return {"size": framing.size, "resize": framing.resize, "crop_fraction": framing.crop_fraction, **grey}

    @property
    def settings(self) -> dict[str, object]:
        """The data's arguments that select the same images and labels from any working directory."""
        return self.data.settings(self.dataset)

    @property
    def repeatable(self) -> bool:
        """Whether `settings` name the data, which they cannot for a Python object."""
        return self.data.items is None

    def batch(self, indices: Iterable[int]) -> Batch:
        return self.dataset.collate([self.dataset[index] for index in indices], self.given.targeted)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        rows = range(len(self.dataset))
        return (self.batch(rows[first : first + batch_size]) for first in rows[::batch_size])


def bind(attack: "AttackModule", data: ImageNetSubset, targets: Sequence[Classifier], device: torch.device) -> Task:
    """Afterwards `attack.members` give the data's classes too. Binding the same things again costs nothing."""
    task = attack.task
    surrogates = task.given.surrogates if task and attack.members is task.surrogates else attack.members
    given = Given(surrogates, list(targets), attack.targeted, data.chosen_size, device)
    if not (task and task.data is data and task.given == given):
        task = _new_task(data, given)
    attack.task, attack.members = task, task.surrogates
    data.serve(task.dataset, attack.default_batch_size, attack.targeted)
    return task


def _new_task(data: ImageNetSubset, given: Given) -> Task:
    fit = fit_together(data, given.surrogates, given.targets, given.device)
    dataset, surrogates, notes = fit.dataset, list(fit.surrogates), list[str]()
    for index in fit.headless:
        surrogates[index], note = with_head(surrogates[index], data, fit, given.targeted)
        notes.append(note)
    as_given = [model for index, model in enumerate(surrogates) if index not in fit.headless]
    trial = Trial(data, dataset, fit.probe)
    for model in (*as_given, *fit.targets):
        if data.check_labels and trial.is_labelled:
            check_order(trial, model)
            check_preprocessing(trial, model)
            check_chance(trial, model)
        elif data.check_labels and model in fit.targets:
            notes += disagreement(trial, model, surrogates[0])
    assumed = (assumptions(model, dataset.framing.shape) for model in (*fit.surrogates, *fit.targets) if model.assumed)
    return Task(data, given, dataset, surrogates, fit.targets, fit.probe, [*assumed, *notes])
