"""The LightningDataModule."""

import functools
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from lit_adv.core.errors import InputError
from lit_adv.data.classes import Classes
from lit_adv.data.dataset import SampleSet
from lit_adv.data.images import PHOTOS, Resize
from lit_adv.data.layouts import PREDICTED, Catalog, discover
from lit_adv.data.samples import Sample, balanced_subset
from lit_adv.metrics.quality import SSIM_WINDOW

MAX_SIZE = 4096


class ImageNetSubset(LightningDataModule):
    """Images and labels in any of the usual layouts.

    Args:
        root: A folder of images or of parquet files. Without it, the built-in photographs are used.
        labels: A label file, or 'predicted' for the surrogate's own predictions. By default it is looked for.
        label_base: The first class number in the labels, 0 or 1. By default it follows the layout.
        limit: Take a seeded, class-balanced subset of this many images.
        size: The side of the attacked images. By default it is the surrogate's.
        batch_size: Images per device and batch. By default the attack chooses.
        resize: For images of another size: 'crop' takes the central square, 'squash' the whole image.
        crop_fraction: The share of the shorter side that 'crop' keeps. ImageNet's protocol is 0.875.
        partial: Use only the images that are both listed and present, where a mismatch would be an error.
        check_labels: Stop if the surrogate finds the labels shifted or unrelated.
        seed: Chooses the subset.
        num_workers: Decoding processes. By default there are none on a CPU, and up to 8 beside a GPU.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        labels: str | os.PathLike[str] | None = None,
        label_base: int | None = None,
        limit: int | None = None,
        size: int | None = None,
        batch_size: int | None = None,
        resize: Resize = "crop",
        crop_fraction: float = 1.0,
        partial: bool = False,
        check_labels: bool = True,
        seed: int = 0,
        num_workers: int | None = None,
    ) -> None:
        super().__init__()
        for name, value, valid, wanted in (
            ("label_base", label_base, label_base in (None, 0, 1), "0 or 1"),
            ("limit", limit, limit is None or limit > 0, "at least 1"),
            ("size", size, size is None or SSIM_WINDOW <= size <= MAX_SIZE, f"from {SSIM_WINDOW} to {MAX_SIZE}"),
            ("batch_size", batch_size, batch_size is None or batch_size > 0, "at least 1"),
            ("resize", resize, resize in ("crop", "squash"), "crop or squash"),
            ("crop_fraction", crop_fraction, 0 < crop_fraction <= 1, "above 0 and at most 1"),
            ("num_workers", num_workers, (num_workers or 0) >= 0, "at least 0"),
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
        self._datasets: dict[tuple[int, int | None], SampleSet] = {}
        self._served: tuple[SampleSet, int, bool] | None = None

    @cached_property
    def catalog(self) -> Catalog:
        return discover(self.root or PHOTOS, self.labels, self.partial)

    @cached_property
    def samples(self) -> list[Sample]:
        return balanced_subset(self.catalog.samples, self.limit, self.seed) if self.limit else self.catalog.samples

    @cached_property
    def inspected(self) -> list[tuple[str, tuple[int, int]]]:
        """Each sample's digest and size."""
        return [sample.inspect() for sample in self.samples]

    def own_size(self) -> int | None:
        """The side that all the images share, if it can be attacked."""
        sides = {side for _, size in self.inspected for side in size}
        return min(sides) if len(sides) == 1 and SSIM_WINDOW <= min(sides) <= MAX_SIZE else None

    def dataset(self, size: int, outputs: int | None = None) -> SampleSet:
        """The images at one size, with labels that index so many outputs."""
        if (size, outputs) not in self._datasets:
            base = self.catalog.base if self.label_base is None else self.label_base
            classes = Classes(self.catalog, base, outputs)
            self._datasets[size, outputs] = SampleSet(self.samples, classes, size, self.resize, self.crop_fraction)
        return self._datasets[size, outputs]

    def serve(self, dataset: SampleSet, batch_size: int, targeted: bool) -> None:
        """Make `test_dataloader` give these images, in batches of this size unless the user chose one."""
        self._served = dataset, batch_size, targeted

    def fitted_to(self, model: object, device: object) -> SampleSet:
        return self._served[0] if self._served else self.dataset(self.size or 224)

    def settings(self, dataset: SampleSet) -> dict[str, Any]:
        """The arguments that select the same images and labels from any working directory."""
        kept = ("limit", "batch_size", "resize", "crop_fraction", "partial", "check_labels", "seed", "num_workers")
        origin = self.catalog.origin
        return {
            "root": self.root and str(self.root),
            "labels": {"paths": None, "parquet": None, PREDICTED: self.labels}.get(origin, os.path.abspath(origin)),
            "label_base": dataset.classes.base,
            "size": dataset.size,
            **{name: getattr(self, name) for name in kept},
        }

    def test_dataloader(self) -> DataLoader[tuple[int, Tensor | str]]:
        dataset, batch_size, targeted = self._served or (self.dataset(self.size or 224), 16, False)
        trainer = self.trainer
        ranks = trainer.world_size if trainer else 1
        beside_gpu = trainer is not None and trainer.strategy.root_device.type != "cpu"
        workers = min(8, (os.cpu_count() or 1) // ranks, len(dataset) // 128) if beside_gpu else 0
        return DataLoader(
            dataset,
            batch_size=self.batch_size or batch_size,
            sampler=DistributedSampler(dataset, ranks, trainer.global_rank, False) if trainer and ranks > 1 else None,
            num_workers=workers if self.num_workers is None else self.num_workers,
            collate_fn=functools.partial(dataset.collate, targeted=targeted),
        )
