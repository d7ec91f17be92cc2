"""Our own two attacks: one recipe for the gradient, under two kinds of budget."""

import math
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Literal

from torch import Tensor, nn

from lit_adv.attacks.base import Attack
from lit_adv.attacks.pixel import PixelAttack
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Mean, Smoothed
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.pushed import PushedLogit
from lit_adv.engine.spaces import Space
from lit_adv.engine.transforms import Affine, Chain, Dim, Noise, Transform
from lit_adv.engine.updates import Momentum
from lit_adv.engine.visual import LatentResidual, VisualBudget
from lit_adv.models.anatomy import LAST_STAGE_DEPTH, has_attention
from lit_adv.models.autoencoder import DEFAULT_VAE, Autoencoder, load_autoencoder
from lit_adv.models.classifier import Classifier
from lit_adv.models.shaping import Shaping

_LATENT_STEPS = 20


class PushedAttack(Attack):
    """The base of attacks that take a fresh view for each gradient, and set everything else from `passes`."""

    passes: int = setting(50, "The work per image and surrogate. A forward-only pass counts as half.", low=2)

    shaping: ClassVar[Shaping] = Shaping(branch_gain=0.75, softness=0.25, blur=0.7, fixed_attention=True, shrink=5 / 7)

    def pushes(self, member: Classifier) -> bool:
        """The push lowers a transformer's transfer, and leads away from a target."""
        return not (self.targeted or has_attention(member.network))

    @property
    def views(self) -> int:
        """Each costs a gradient pass, and a forward pass of the clean image as far as any tapped layer."""
        tapped = any(map(self.pushes, self.members))
        return int(self.passes / (1 + tapped * LAST_STAGE_DEPTH / 2))

    @property
    def steps(self) -> int:
        return self.views

    def layers(self, images: Tensor) -> list[list[str]]:
        return [member.anatomy(images).spaced_stages()[-1:] if self.pushes(member) else [] for member in self.members]

    def view(self, noise: float) -> Transform:
        # Wilder views transfer better, but only if there are enough of them to average out.
        wildness = min(max(math.log(self.views / 10, 14), 0), 1)
        warp = Affine(rotation=20 * wildness, scale=0.2 + 0.2 * wildness, shear=10 * wildness)
        return Chain([Noise(noise), Dim(), warp])

    def phase(self, space: Space, reach: float, noise: float) -> Phase:
        """`reach` is the budget's size in the space's own norm."""
        shaping, momentum = self.shaping, 1.0
        if self.targeted:
            # A target class needs finer detail, and a shorter memory as that detail forms.
            shaping, momentum, noise = replace(shaping, shrink=1), 0.7, noise / 4
        update = Momentum(reach * min(1.1 / math.sqrt(self.steps), 1), momentum)
        estimator = Smoothed(Mean(self.views // self.steps), kernel_size=5)
        return Phase(self.steps, space, PushedLogit(shaping=shaping), update, self.view(noise), estimator)


class FastTransfer(PushedAttack, PixelAttack):
    """The most transfer per pass, within eps."""

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(self.budget(), self.eps, noise=2 * self.per_pixel(self.eps, job)), job)


class SubtleTransfer(PushedAttack):
    """The most transfer for how the image looks: every result keeps min_ssim and min_psnr."""

    passes: int = 150
    min_ssim: float = setting(0.9, "The lowest SSIM of any saved image against its original.", low=0, high=1)
    min_psnr: float = setting(30.0, "The lowest PSNR of any saved image, in dB.", low=10, high=50)
    space: Literal["pixel", "latent"] = setting("pixel", "What is searched: the pixels, or the VAE's latent residual.")
    vae: str | nn.Module = setting(DEFAULT_VAE, "The AutoencoderKL of the latent space.")

    @property
    def activation_scale(self) -> int:
        return LatentResidual.activation_scale if self.space == "latent" else 1

    @cached_property
    def autoencoder(self) -> Autoencoder:
        return load_autoencoder(self.vae)

    @property
    def steps(self) -> int:
        # A step through the decoder costs as much as dozens of views.
        return self.views if self.space == "pixel" else self.views // math.ceil(self.views / _LATENT_STEPS)

    def budget(self) -> VisualBudget:
        return VisualBudget(self.min_ssim, self.min_psnr)

    def weights(self) -> dict[str, str]:
        return {"vae": self.autoencoder.digest} if self.space == "latent" else {}

    def craft(self, job: Job) -> Tensor:
        budget = self.budget()
        if self.space == "pixel":
            return run(self.phase(budget, 1.4 * budget.rms, noise=2.5 * budget.rms), job)
        return run(self.phase(LatentResidual(budget, self.autoencoder), 5 * budget.rms, noise=2.5 * budget.rms), job)
