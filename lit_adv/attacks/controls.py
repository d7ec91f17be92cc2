"""Attacks that optimise nothing."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.pixel import PixelAttack
from lit_adv.core.errors import InputError, some
from lit_adv.core.pixels import from_levels
from lit_adv.core.settings import setting
from lit_adv.data.images import decode, find_images, open_image
from lit_adv.data.layouts import ImageNames
from lit_adv.data.samples import Sample, files_digest
from lit_adv.engine.job import Job
from lit_adv.models.preprocessing import Preprocessing
from lit_adv.models.traits import Offer


class RandomNoise(PixelAttack):
    """Random signs that fill the budget: what any attack has to beat."""

    needs = Offer.PREDICTIONS

    def craft(self, job: Job) -> Tensor:
        signs = job.draws.within(1, *job.images.shape[1:]).sign()
        return (job.images + self.per_pixel(self.eps, job) * signs).clamp(0, 1)


class Precomputed(Attack):
    """Scores adversarial images that another tool made, as they are."""

    folder: str = setting("", "Holds one image per clean image, under the same name and with any suffix.")

    needs = Offer.PREDICTIONS

    def check(self) -> None:
        if not self.folder:
            raise InputError("Precomputed needs --model.folder, the folder of adversarial images.")
        self.folder = str(Path(self.folder).expanduser().absolute())
        self._files = [Sample(*entry) for entry in find_images(Path(self.folder)).items()]
        self._names = ImageNames(self._files)

    def weights(self) -> dict[str, str]:
        return {"folder": files_digest(self._files)}

    def check_inputs(self, ids: Sequence[str], probe: Tensor) -> None:
        super().check_inputs(ids, probe)
        self._matches(ids, probe)

    def _matches(self, ids: Sequence[str], like: Tensor) -> list[Sample]:
        found = {name: self._names.find(f"{name}.png") for name in ids}
        if missing := [name for name, files in found.items() if not files]:
            raise InputError(f"{self.folder} has no image for {some(missing)}.")
        owners: dict[str, str] = {}
        for name, (sample, *others) in found.items():
            if others:
                raise InputError(f"{self.folder} has several images for {name}: {sample.file} and {others[0].file}.")
            if (owner := owners.setdefault(sample.file, name)) != name:
                raise InputError(f"{sample.file} in {self.folder} could belong to {owner} or to {name}.")
            with open_image(sample.read(), sample.file) as image:
                if (image.height, image.width) != like.shape[-2:]:
                    raise InputError(
                        f"{sample.file} is {image.width}×{image.height}, but the clean images are {like.shape[-1]} px. "
                        "Set --data.size to the size that the other tool worked at."
                    )
        return [files[0] for files in found.values()]

    def craft(self, job: Job) -> Tensor:
        images = [decode(sample.read(), sample.file) for sample in self._matches(job.ids, job.images)]
        return Preprocessing(channels=job.images.shape[1])(from_levels(torch.stack(images)).to(job.images))
