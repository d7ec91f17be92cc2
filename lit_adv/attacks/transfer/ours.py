"""Our own two attacks: one recipe for the gradient, under two kinds of budget."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from lit_adv.attacks.base import Attack
from lit_adv.attacks.pixel import PixelAttack
from lit_adv.core.per_image import broadcast
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Estimator, Mean, Smoothed
from lit_adv.engine.job import Job
from lit_adv.engine.judged import FallingSteps, SavedMargin, margin
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.pushed import PushedLogit
from lit_adv.engine.spaces import Space
from lit_adv.engine.tracker import Tracker
from lit_adv.engine.transforms import Affine, Chain, Dim, Noise, Transform
from lit_adv.engine.updates import Momentum
from lit_adv.engine.visual import LatentResidual, VisualBudget
from lit_adv.models.anatomy import LAST_STAGE_DEPTH, has_attention
from lit_adv.models.autoencoder import DEFAULT_VAE, Autoencoder, load_autoencoder
from lit_adv.models.classifier import Classifier
from lit_adv.models.probing import gradient_steadiness, outlier_share
from lit_adv.models.shaping import Shaping

_LATENT_STEPS = 20
# The side of the images that the recipe was tuned on.
_FULL_SIDE = 224
# ConvNeXt-T has 0.99 of a late stage's energy in a hundredth of its channels; ResNet-50 and Inception-v3 under 0.4.
_MOST_IN_OUTLIERS = 0.7
# ResNet-50 and Inception-v3 stay under 0.3 and ViT-B under 0.6, and the views beat one step on all three.
_STEADY, _STEADY_WITH_ATTENTION = 0.45, 0.7
# A margin this near to zero could have the other sign at full precision.
_DOUBT = 0.1


@dataclass(frozen=True)
class Plan:
    """How the passes are spent on images of one size."""

    #: How much of the views and the backward rules the images can bear: 1 at full size, and less below.
    strength: float
    white_box_steps: int
    views: int
    steps: int


def _is_steady(model: Classifier, images: Tensor) -> bool:
    return gradient_steadiness(model, images) > (_STEADY_WITH_ATTENTION if has_attention(model.network) else _STEADY)


class PushedAttack(Attack):
    """The base of attacks that take a fresh view for each gradient, and set everything else from `passes`."""

    passes: int = setting(50, "The work per image and surrogate. A forward-only pass counts as half.", low=2)

    recipe = 2
    shaping: ClassVar[Shaping] = Shaping(branch_gain=0.75, softness=0.25, blur=0.7, fixed_attention=True, shrink=5 / 7)

    def pushed_layers(self, member: Classifier, images: Tensor) -> list[str]:
        """The push lowers a transformer's transfer, leads away from a target, and is wasted on outlier channels."""
        if self.targeted or has_attention(member.network):
            return []
        late = member.anatomy(images).spaced_stages()[-1:]
        return [layer for layer in late if outlier_share(member, layer, images) < _MOST_IN_OUTLIERS]

    def layers(self, images: Tensor) -> list[list[str]]:
        return [self.pushed_layers(member, images) for member in self.members]

    def plan(self, images: Tensor) -> Plan:
        side = min(*images.shape[2:], *(min(member.traits(images).input_shape[1:]) for member in self.members))
        # Here the true gradient is a good guide, and views alone could do worse than one step along it.
        guarded = side < _FULL_SIDE or any(_is_steady(member, images) for member in self.members)
        white_box_steps = max(2, self.passes // 5) if guarded else 0
        # A view costs a gradient pass, and a forward pass of the clean image as far as any tapped layer.
        cost = 1 + any(self.layers(images)) * LAST_STAGE_DEPTH / 2
        views = max(0, int((self.passes - white_box_steps - guarded / 2) / cost))
        if not views:
            return Plan(0, self.passes, 0, 0)
        return Plan(min(side / _FULL_SIDE, 1), white_box_steps, views, self.steps_for(views))

    def steps_for(self, views: int) -> int:
        return views

    @property
    def planned_steps(self) -> int:
        if self.task is None:
            return self.passes
        plan = self.plan(self.task.probe)
        return plan.white_box_steps + plan.steps

    def view(self, plan: Plan, noise: float) -> Transform:
        # Wilder views transfer better, but only if there are enough of them to average out.
        wildness, strength = min(max(math.log(plan.views / 10, 14), 0), 1), plan.strength
        warp = Affine(
            shift=0.1 * strength,
            rotation=20 * wildness * strength,
            scale=(0.2 + 0.2 * wildness) * strength,
            shear=10 * wildness * strength,
        )
        return Chain([Noise(noise * strength), Dim(1 - 0.6 * strength), warp])

    def phase(self, plan: Plan, space: Space, reach: float, noise: float) -> Phase:
        """`reach` is the budget's size in the space's own norm."""
        shaping, momentum = replace(self.shaping, blur=self.shaping.blur * plan.strength), 1.0
        if self.targeted:
            # A target class needs finer detail, and a shorter memory as that detail forms.
            shaping, momentum, noise = replace(shaping, shrink=1), 0.7, noise / 4
        update = Momentum(reach * min(1.1 / math.sqrt(plan.steps), 1), momentum)
        estimator: Estimator = Mean(plan.views // plan.steps)
        if plan.strength >= 0.5:
            estimator = Smoothed(estimator, kernel_size=5)
        objective = PushedLogit(0.25 * plan.strength, shaping)
        return Phase(plan.steps, space, objective, update, self.view(plan, noise), estimator)

    def search(self, job: Job, space: Space, reach: float, noise: float, radius: float) -> Tensor:
        """The images from the views, or a white-box try where only that fools the surrogate.

        `radius` is the budget's size in pixels.
        """
        plan, budget, best = self.plan(job.images), self.budget(), Tracker(job.images)
        if not plan.white_box_steps:
            return run(self.phase(plan, space, reach, noise), job)
        # The last step's pass only judges the step before it.
        update = FallingSteps(radius, plan.white_box_steps - 1)
        run(Phase(plan.white_box_steps, budget, SavedMargin(budget), update, tracker=best), job)
        if not plan.views:
            return best.best
        images = run(self.phase(plan, space, reach, noise), job)
        with torch.no_grad():
            reached = margin(job.surrogate.logits(budget.round_inside(images, job.images)), job)
        rescued = (reached < _DOUBT) & (best.loss > reached.clamp(min=-_DOUBT))
        return torch.where(broadcast(rescued, images), best.best, images)


class FastTransfer(PushedAttack, PixelAttack):
    """The most transfer per pass, within eps."""

    def craft(self, job: Job) -> Tensor:
        return self.search(job, self.budget(), self.eps, noise=2 * self.per_pixel(self.eps, job), radius=self.eps)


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

    def steps_for(self, views: int) -> int:
        # A step through the decoder costs as much as dozens of views.
        return views if self.space == "pixel" else views // math.ceil(views / _LATENT_STEPS)

    def budget(self) -> VisualBudget:
        return VisualBudget(self.min_ssim, self.min_psnr)

    def weights(self) -> dict[str, str]:
        return {"vae": self.autoencoder.digest} if self.space == "latent" else {}

    def craft(self, job: Job) -> Tensor:
        budget = self.budget()
        space, reach = (budget, 1.4) if self.space == "pixel" else (LatentResidual(budget, self.autoencoder), 5)
        return self.search(job, space, reach * budget.rms, noise=2.5 * budget.rms, radius=budget.rms)
