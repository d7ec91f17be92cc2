"""The decoded samples, and their batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lit_adv.core.batch import UNKNOWN, Batch
from lit_adv.core.errors import InputError
from lit_adv.core.pixels import from_levels
from lit_adv.data.classes import Classes
from lit_adv.data.images import Resize, decode
from lit_adv.data.samples import Sample, Shape

#: An index with its image, or with the reason why there is none: one bad file must not end the run.
Item = tuple[int, Tensor | str]


@dataclass(frozen=True)
class Framing:
    shape: Shape
    resize: Resize
    crop_fraction: float
    bits: Callable[[], int]

    @property
    def size(self) -> int | list[int]:
        """As the setting has it."""
        _, height, width = self.shape
        return height if height == width else [height, width]


class SampleSet(Dataset[Item]):
    def __init__(self, samples: list[Sample], classes: Classes, framing: Framing) -> None:
        self.samples = samples
        self.classes = classes
        self.framing = framing
        #: Stands for the set in what models remember, without keeping it alive.
        self.key = object()
        self.labels = classes.indices([sample.label for sample in samples], [sample.file for sample in samples])

    @cached_property
    def target_classes(self) -> list[int]:
        """The label file's target classes. Only a targeted attack needs them to be valid."""
        target_classes = self.classes.indices([s.target for s in self.samples], [s.file for s in self.samples])
        for sample, label, target in zip(self.samples, self.labels, target_classes, strict=True):
            if target == label != UNKNOWN:
                raise InputError(f"The target class of {sample.file} is its own label.")
        return target_classes

    def of(self, samples: list[Sample], shape: Shape | None = None) -> "SampleSet":
        """Other samples under the same classes, and perhaps in another shape."""
        return SampleSet(samples, self.classes, replace(self.framing, shape=shape or self.framing.shape))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Item:
        sample, framing = self.samples[index], self.framing
        channels, height, width = framing.shape
        options = (height, width), framing.resize, framing.crop_fraction, channels, framing.bits
        try:
            return index, decode(sample.read(), sample.file, *options)
        except InputError as error:
            return index, str(error)

    def collate(self, items: Sequence[Item], targeted: bool = False) -> Batch:
        blank = torch.zeros(self.framing.shape, dtype=torch.uint8)
        return Batch(
            images=from_levels(torch.stack([blank if isinstance(image, str) else image for _, image in items])),
            labels=torch.tensor([self.labels[index] for index, _ in items]),
            target_classes=torch.tensor([self.target_classes[index] if targeted else UNKNOWN for index, _ in items]),
            ids=[self.samples[index].id for index, _ in items],
            unreadable={self.samples[index].id: image for index, image in items if isinstance(image, str)},
        )

    def readable(self, indices: Iterable[int], batch_size: int = 8) -> Iterator[tuple[list[int], Batch]]:
        """Batches of those of the images that decode, with their indices."""
        items = (item for index in indices if not isinstance((item := self[index])[1], str))
        while chunk := list(islice(items, batch_size)):
            yield [index for index, _ in chunk], self.collate(chunk)
