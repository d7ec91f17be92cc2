"""The decoded samples, and their batches."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lit_adv.core.batch import UNKNOWN, Batch
from lit_adv.core.errors import InputError
from lit_adv.core.pixels import from_levels
from lit_adv.data.classes import Classes
from lit_adv.data.images import Resize, decode
from lit_adv.data.samples import Sample


class SampleSet(Dataset[tuple[int, Tensor | str]]):
    def __init__(self, samples: list[Sample], classes: Classes, size: int, resize: Resize, crop: float) -> None:
        self.samples = samples
        self.classes = classes
        self.size = size
        self._framing = (size, resize, crop)
        files = [sample.file for sample in samples]
        self.labels = classes.indices([sample.label for sample in samples], files)

    @cached_property
    def target_classes(self) -> list[int]:
        """The label file's target classes. Only a targeted attack needs them to be valid."""
        target_classes = self.classes.indices([s.target for s in self.samples], [s.file for s in self.samples])
        for sample, label, target in zip(self.samples, self.labels, target_classes, strict=True):
            if target == label != UNKNOWN:
                raise InputError(f"The target class of {sample.file} is its own label.")
        return target_classes

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[int, Tensor | str]:
        """The index with its image, or with the reason why there is none: one bad file must not end the run."""
        sample = self.samples[index]
        try:
            return index, decode(sample.read(), sample.file, *self._framing)
        except InputError as error:
            return index, str(error)

    def collate(self, items: Sequence[tuple[int, Tensor | str]], targeted: bool = False) -> Batch:
        blank = torch.zeros(3, self.size, self.size, dtype=torch.uint8)
        return Batch(
            images=from_levels(torch.stack([blank if isinstance(image, str) else image for _, image in items])),
            labels=torch.tensor([self.labels[index] for index, _ in items]),
            target_classes=torch.tensor([self.target_classes[index] if targeted else UNKNOWN for index, _ in items]),
            ids=[self.samples[index].id for index, _ in items],
            unreadable={self.samples[index].id: image for index, image in items if isinstance(image, str)},
        )
