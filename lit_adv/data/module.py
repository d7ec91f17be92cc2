"""The LightningDataModule."""

import functools
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler

from lit_adv.core.errors import InputError
from lit_adv.data.catalog import PREDICTED, Catalog, Request
from lit_adv.data.class_file import read_class_file
from lit_adv.data.classes import Classes
from lit_adv.data.dataset import Framing, Item, SampleSet
from lit_adv.data.discovery import discover
from lit_adv.data.images import PHOTOS, Resize
from lit_adv.data.items import read_items
from lit_adv.data.samples import Sample, Shape, in_turns
from lit_adv.metrics.quality import SSIM_WINDOW

MAX_SIZE = 4096
_DEFAULT_SIZE = (224, 224)
_SHAPES_READ = 2048


class ImageNetSubset(LightningDataModule):
    """Images and labels in any of the usual layouts.

    Args:
        root: A folder of images, parquet files, an .npz file, or MNIST or CIFAR as torchvision stores them. Without
            it, the built-in photographs are used.
        labels: A label file, a list of images, the column that holds the labels, or 'predicted' for the surrogate's
            own predictions. By default they are looked for.
        label_base: The first class number in the labels, 0 or 1. By default it follows the layout.
        limit: Take a seeded, class-balanced subset of this many images.
        size: The side of the attacked images, or HxW. By default it is the surrogate's; arrays keep their own.
        batch_size: Images per device and batch. By default the attack chooses.
        resize: For images of another size: 'crop' takes the centre, 'squash' the whole image.
        crop_fraction: The share of the largest central crop that 'crop' keeps. ImageNet's protocol is 0.875.
        partial: Use only the images that are both listed and present, where a mismatch would be an error.
        check_labels: Stop if a model does not fit the labels, or fits them better under other preprocessing.
        seed: Chooses the subset.
        num_workers: Decoding processes. By default there are none on a CPU, and up to 8 beside a GPU.
        classes: A file that lists the class names in the model's order, or that list.
        split: Which split to read, where the root holds several. MNIST, CIFAR and .npz files default to 'test'.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        labels: str | os.PathLike[str] | None = None,
        label_base: int | None = None,
        limit: int | None = None,
        size: int | list[int] | tuple[int, int] | str | None = None,
        batch_size: int | None = None,
        resize: Resize = "crop",
        crop_fraction: float = 1.0,
        partial: bool = False,
        check_labels: bool = True,
        seed: int = 0,
        num_workers: int | None = None,
        classes: list[str | int] | str | os.PathLike[str] | None = None,
        split: str | None = None,
    ) -> None:
        super().__init__()
        for name, value, valid, wanted in (
            ("root", type(root).__name__, isinstance(root, str | os.PathLike | None), "a path (see from_dataset)"),
            ("label_base", label_base, label_base in (None, 0, 1), "0 or 1"),
            ("limit", limit, limit is None or limit > 0, "at least 1"),
            ("size", size, size is None or _sides(size), f"a side or HxW, from {SSIM_WINDOW} to {MAX_SIZE}"),
            ("batch_size", batch_size, batch_size is None or batch_size > 0, "at least 1"),
            ("resize", resize, resize in ("crop", "squash"), "crop or squash"),
            ("crop_fraction", crop_fraction, 0 < crop_fraction <= 1, "above 0 and at most 1"),
            ("num_workers", num_workers, (num_workers or 0) >= 0, "at least 0"),
            ("classes", classes, not isinstance(classes, list | tuple) or len(classes) > 1, "two or more names"),
        ):
            if not valid:
                raise InputError(f"--data.{name} must be {wanted}, not {value}.")
        self.root = None if root is None else Path(root).expanduser().absolute()
        self.labels = None if labels is None else os.fspath(labels)
        self.label_base = label_base
        self.limit = limit
        self.size = size
        self.batch_size = batch_size
        self.resize = resize
        self.crop_fraction = crop_fraction
        self.partial = partial
        self.check_labels = check_labels
        self.seed = seed
        self.num_workers = num_workers
        self.classes = Path(classes).expanduser().resolve() if isinstance(classes, str | os.PathLike) else classes
        self.split = split
        #: The Dataset or DataLoader that stands in for a root.
        self.items: object = None
        self._datasets: dict[tuple[Shape, int | None], SampleSet] = {}
        self._served: tuple[SampleSet, int, bool] | None = None

    @classmethod
    def from_dataset(cls, dataset: object, **options: object) -> Self:
        """The images of a torch Dataset or DataLoader, in [0, 1] or in 8 bits. The options are the constructor's."""
        data = cls(None, **options)  # type: ignore[arg-type]
        data.items = dataset
        return data

    @cached_property
    def listed_classes(self) -> list[str]:
        return read_class_file(self.classes) if isinstance(self.classes, Path) else list(map(str, self.classes or ()))

    @cached_property
    def catalog(self) -> Catalog:
        if self.items is not None:
            catalog = read_items(self.items, self.labels)
            for sample in catalog.samples if self.labels == PREDICTED else ():
                sample.label = None
            return catalog
        file = self.classes if isinstance(self.classes, Path) else None
        return discover(Request(self.root or PHOTOS, self.labels, self.split, self.partial, self.listed_classes, file))

    @cached_property
    def _in_turns(self) -> list[Sample]:
        return in_turns(self.catalog.samples, self.seed)

    @cached_property
    def samples(self) -> list[Sample]:
        return self._in_order(self._in_turns[: self.limit]) if self.limit else self.catalog.samples

    def _in_order(self, samples: Sequence[Sample]) -> list[Sample]:
        """As the catalog has them, which is the order in which its files read fastest."""
        chosen = {sample.id for sample in samples}
        return [sample for sample in self.catalog.samples if sample.id in chosen]

    def drawn(self, stages: Sequence[int]) -> list[Sample]:
        """Labelled samples if there are any, whatever the limit. For each stage, that many first ones are balanced."""
        pool = [sample for sample in self._in_turns if sample.label is not None] or self._in_turns
        return [each for span in zip([0, *stages], stages, strict=False) for each in self._in_order(pool[slice(*span)])]

    def spread(self, count: int) -> list[Sample]:
        """Up to so many labelled samples, of all classes alike, whatever the limit and the seed."""
        return self._in_order(in_turns([each for each in self.catalog.samples if each.label is not None], 0)[:count])

    @cached_property
    def digests(self) -> list[str]:
        return [sample.digest(self.catalog.bits_in_use) for sample in self.samples]

    @property
    def chosen_size(self) -> tuple[int, int] | None:
        return None if self.size is None else _sides(self.size)

    def _shapes(self) -> Iterator[Shape]:
        """Of images that no limit or seed chooses, so that raising a limit changes no shape."""
        for sample in self.catalog.samples[:: math.ceil(len(self.catalog.samples) / _SHAPES_READ)]:
            with suppress(InputError):
                yield sample.shape()

    @cached_property
    def own_size(self) -> tuple[int, int] | None:
        """The height and width that the images share, if they can be attacked at that size."""
        sizes = (shape[1:] for shape in self._shapes())
        first = next(sizes, None)
        return _sides(first) if first and all(size == first for size in sizes) else None

    @cached_property
    def own_channels(self) -> int:
        return 1 if all(shape[0] == 1 for shape in self._shapes()) else 3

    def dataset(self, shape: Shape, outputs: int | None = None) -> SampleSet:
        """The images in one shape, with their labels as they are read for models of so many outputs."""
        if (shape, outputs) not in self._datasets:
            base = self.catalog.base if self.label_base is None else self.label_base
            classes = Classes(self.catalog, base, outputs, self.listed_classes)
            framing = Framing(shape, self.resize, self.crop_fraction, self.catalog.bits_in_use)
            self._datasets[shape, outputs] = SampleSet(self.samples, classes, framing)
        return self._datasets[shape, outputs]

    def serve(self, dataset: SampleSet, batch_size: int, targeted: bool) -> None:
        """Make `test_dataloader` give these images, in batches of this size unless the user chose one."""
        self._served = dataset, batch_size, targeted

    def _without_models(self) -> SampleSet:
        channels, size = (self.own_channels, self.own_size) if self.catalog.is_arrays else (3, None)
        return self.dataset((channels, *(self.chosen_size or size or _DEFAULT_SIZE)))

    def settings(self, dataset: SampleSet) -> dict[str, object]:
        """The arguments that select the same images and labels from any working directory."""
        kept = ("limit", "batch_size", "resize", "crop_fraction", "partial", "check_labels", "seed", "num_workers")
        return {
            "root": self.root and str(self.root),
            "labels": self.catalog.labels,
            "label_base": dataset.classes.base,
            "size": dataset.framing.size,
            **{name: getattr(self, name) for name in kept},
            "classes": str(self.classes) if isinstance(self.classes, Path) else self.listed_classes or None,
            "split": self.split,
        }

    def test_dataloader(self) -> DataLoader[Item]:
        trainer = self.trainer
        dataset, batch_size, targeted = self._served or (self._without_models(), 16, False)
        ranks = trainer.world_size if trainer else 1
        beside_gpu = trainer is not None and trainer.strategy.root_device.type != "cpu"
        # A Dataset may hold tensors on the GPU or open files, which no other process can use.
        workers = min(8, (os.cpu_count() or 1) // ranks, len(dataset) // 128) * (beside_gpu and self.items is None)
        return DataLoader(
            dataset,
            batch_size=self.batch_size or batch_size,
            sampler=DistributedSampler(dataset, ranks, trainer.global_rank, False) if trainer and ranks > 1 else None,
            num_workers=workers if self.num_workers is None else self.num_workers,
            collate_fn=functools.partial(dataset.collate, targeted=targeted),
        )


def _sides(size: int | Sequence[int] | str) -> tuple[int, int] | None:
    """The height and width, or None if they are no size that can be attacked."""
    given = re.split("[x×X]", size) if isinstance(size, str) else size if isinstance(size, Sequence) else [size]
    sides = [int(side) if str(side).strip().isdecimal() else 0 for side in given]
    valid = len(sides) in (1, 2) and all(SSIM_WINDOW <= side <= MAX_SIZE for side in sides)
    return (sides[0], sides[-1]) if valid else None
