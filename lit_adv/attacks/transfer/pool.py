"""The fixed images that an attack mixes in, so that an image's result does not depend on its batch."""

from pathlib import Path

import torch
from torch import Tensor

from lit_adv.core.errors import InputError
from lit_adv.core.pixels import from_levels
from lit_adv.data.images import PHOTOS, decode, find_images
from lit_adv.data.samples import Sample, assign_ids, balanced_subset, files_digest
from lit_adv.models.preprocessing import Preprocessing


class Pool:
    """Up to `most` images of a folder, by default the built-in photographs."""

    def __init__(self, folder: str | None, most: int) -> None:
        samples = [Sample(*entry) for entry in find_images(Path(folder or PHOTOS).expanduser()).items()]
        if not samples:
            raise InputError(f"Found no images in the pool {folder}.")
        assign_ids(samples)
        self._samples = balanced_subset(samples, most, seed=0)
        self._decoded: dict[torch.Size, Tensor] = {}

    @property
    def digest(self) -> str:
        return files_digest(self._samples)

    def like(self, images: Tensor) -> Tensor:
        size = images.shape[-2:]
        if size not in self._decoded:
            squares = torch.stack([decode(sample.read(), sample.file, max(size)) for sample in self._samples])
            self._decoded = {size: from_levels(squares[..., : size[0], : size[1]])}
        return Preprocessing(channels=images.shape[1])(self._decoded[size].to(images))
