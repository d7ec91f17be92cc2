"""MI-FGSM through transformed views of the image."""

from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor

from lit_adv.attacks.transfer.gradient import MIFGSM
from lit_adv.attacks.transfer.pool import Pool
from lit_adv.core.errors import InputError
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Mean
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.engine.objectives import MeanLogits
from lit_adv.engine.transforms import (
    Affine,
    AffineForm,
    BlockEdits,
    BlockShuffle,
    Chain,
    Halve,
    Mix,
    OperatorChains,
    ResizePad,
    Sometimes,
    Spectrum,
    Transform,
)


class DIMIFGSM(MIFGSM):
    """Random resizing and padding (Xie et al. 2019)."""

    probability: float = setting(0.5, "p, the chance that an image is transformed in a step.", low=0, high=1)
    rate: float = setting(1.1, "The largest enlargement.", low=1, high=4)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(transform=Sometimes(ResizePad(self.rate), self.probability)), job)


class AIMIFGSM(MIFGSM):
    """TRAP's multi-form affine warps on their own (Wang et al. 2021, arXiv:2108.07033)."""

    probability: float = setting(0.9, "p, the chance that an image is warped in a step.", low=0, high=1)
    forms: tuple[AffineForm, ...] = setting(get_args(AffineForm), "The forms that the warp combines.")

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(transform=random_warp(self.forms, self.probability)), job)


def random_warp(forms: Sequence[AffineForm], probability: float) -> Transform:
    return Sometimes(Affine(forms), probability) if forms else Chain()


class SIM(MIFGSM):
    """Copies at halved brightness (Lin et al. 2020)."""

    scales: int = setting(5, "The copies are divided by 1, 2, 4 and so on.", low=1, high=16)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(transform=Halve(self.scales), estimator=Mean(self.scales)), job)


class Admix(SIM):
    """SIM of the image plus a little of another class (Wang et al. 2021)."""

    partners: int = setting(3, "Partner images per step.", low=1)
    share: float = setting(0.2, "η, how much of a partner is added.", low=0, high=1)
    pool: str | None = setting(None, "A folder, of which up to 64 images are partners. By default the built-in ones.")

    def check(self) -> None:
        super().check()
        self._pool = Pool(self.pool, 64)

    def weights(self) -> dict[str, str]:
        return {"pool": self._pool.digest}

    def craft(self, job: Job) -> Tensor:
        pool = self._pool.like(job.images)
        classes = torch.cat([self.members[0].predict_clean(part) for part in pool.split(16)])
        allowed = classes != job.labels[:, None]
        # If the whole pool looks like an image's own class, any partner has to do.
        allowed |= ~allowed.any(1, keepdim=True)
        transform = Chain([Mix(pool, allowed, self.share, self.scales), Halve(self.scales)])
        return run(self.phase(transform=transform, estimator=Mean(self.partners * self.scales)), job)


class SSM(MIFGSM):
    """Randomised spectra (Long et al. 2022)."""

    copies: int = setting(20, "Transformed copies per step.", low=1)
    noise: float = setting(16 / 255, "The σ of the Gaussian noise.", low=0, high=1)
    spread: float = setting(0.5, "ρ: each DCT coefficient is scaled within 1 ± this.", low=0, high=1)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(transform=Spectrum(self.noise, self.spread), estimator=Mean(self.copies)), job)


class SIA(MIFGSM):
    """One edit per block (Wang et al. 2023)."""

    copies: int = setting(20, "Transformed copies per step.", low=1)
    blocks: int = setting(3, "Blocks along each side.", low=1, high=8)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(transform=BlockEdits(self.blocks), estimator=Mean(self.copies)), job)


class BSR(MIFGSM):
    """Shuffled blocks (Wang et al. 2024)."""

    copies: int = setting(20, "N, the transformed copies per step.", low=1)
    blocks: int = setting(3, "n, the blocks along each side.", low=1, high=8)
    rotation: float = setting(24.0, "The largest rotation of a strip, in degrees.", low=0, high=180)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(transform=BlockShuffle(self.blocks, self.rotation), estimator=Mean(self.copies)), job)


class DEM(MIFGSM):
    """Mean logits over resized copies (Zou et al. 2020)."""

    step_size: float | None = setting(None, "By default eps.", low=0)
    rates: tuple[float, ...] = setting((1.14, 1.27, 1.4, 1.53, 1.66), "One copy's largest enlargement each.", 1, 4)

    def check(self) -> None:
        super().check()
        if not self.rates:
            raise InputError("rates is empty.")

    def alpha(self, steps: int | None = None) -> float:
        return super().alpha(steps=1)

    def rows_in_pass(self, images: Tensor) -> int:
        # An image's copies share one backward pass, so fewer images go at a time.
        rows = super().rows_in_pass(images)
        return max(1, (min(rows, len(images)) if images.is_cpu else rows) // len(self.rates))

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(MeanLogits([ResizePad(rate) for rate in self.rates], self.loss)), job)


class OPS(MIFGSM):
    """Operator and perturbation sampling (Guo et al. 2025)."""

    noises: int = setting(10, "Noises per step.", low=1)
    chains: int = setting(20, "Operator chains per noise.", low=1)

    def craft(self, job: Job) -> Tensor:
        radii: Sequence[float] = [halves / 2 * self.per_pixel(self.eps, job) for halves in range(1, 7)]
        estimator = Mean(1 + self.noises * self.chains)
        return run(self.phase(transform=OperatorChains(radii, self.chains), estimator=estimator), job)
