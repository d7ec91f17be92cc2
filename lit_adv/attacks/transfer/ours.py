"""Our two transfer attacks with a budget around the clean image: one on the pixels, and one on how they look."""

from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from lit_adv.attacks.pixel import PixelAttack
from lit_adv.attacks.transfer.viewed import ViewedAttack
from lit_adv.core.per_image import broadcast
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job
from lit_adv.engine.judged import DOUBT, SavedMargin, WhereUnbroken, margin
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.spaces import Space
from lit_adv.engine.tracker import Tracker
from lit_adv.engine.updates import FallingMomentum
from lit_adv.engine.visual import LatentResidual, VisualBudget
from lit_adv.models.autoencoder import DEFAULT_VAE, Autoencoder, load_autoencoder
from lit_adv.models.probing import gradient_steadiness

# ResNet-50 and Inception-v3 stay under 0.3, and the views beat one step on both.
_STEADY = 0.45


class GuardedAttack(ViewedAttack):
    """Adds steps along the true gradient, because views alone can leave the surrogate itself unbroken."""

    recipe = 3

    def white_box_steps(self, images: Tensor, strength: float) -> int:
        """Two or more are a search from the clean image, for where one such step could beat the views."""
        if strength < 1:
            return max(2, self.passes // 5)
        is_steady = any(gradient_steadiness(member, images) > _STEADY for member in self.members)
        return max(2, self.passes // 10) if is_steady else int(self.passes >= 10)

    def search(self, job: Job, space: Space, reach: float, noise: float, radius: float) -> Tensor:
        """The images from the views, or a white-box try where only that fools the surrogate.

        `radius` is the budget's size in pixels.
        """
        plan, budget, best = self.plan(job.images), self.budget(), Tracker(job.images)
        if plan.white_box_steps < 2:
            images = run(self.phase(plan, space, reach, noise), job)
            last_step = Phase(1, budget, SavedMargin(budget), WhereUnbroken(radius / 2), start=images)
            return run(last_step, job) if plan.white_box_steps else images
        # The last step's pass only judges the step before it.
        update = FallingMomentum(radius, plan.white_box_steps - 1)
        run(Phase(plan.white_box_steps, budget, SavedMargin(budget), update, tracker=best), job)
        if not plan.views:
            return best.best
        images = run(self.phase(plan, space, reach, noise), job)
        with torch.no_grad():
            reached = margin(job.surrogate.logits(budget.round_inside(images, job.images)), job)
        rescued = (reached < DOUBT) & (best.loss > reached.clamp(min=-DOUBT))
        return torch.where(broadcast(rescued, images), best.best, images)


class FastTransfer(GuardedAttack, PixelAttack):
    """The most transfer per pass, within eps."""

    def craft(self, job: Job) -> Tensor:
        return self.search(job, self.budget(), self.eps, noise=2 * self.per_pixel(self.eps, job), radius=self.eps)


class SubtleTransfer(GuardedAttack):
    """The most transfer for how the image looks: every result keeps min_ssim and min_psnr."""

    passes: int = 150
    min_ssim: float = setting(0.9, "The lowest SSIM of any saved image against its original.", low=0, high=1)
    min_psnr: float = setting(30.0, "The lowest PSNR of any saved image, in dB.", low=10, high=50)
    space: Literal["pixel", "latent"] = setting("pixel", "What is searched: the pixels, or the VAE's latent residual.")
    vae: str | nn.Module = setting(DEFAULT_VAE, "The AutoencoderKL of the latent space.")

    @property
    def searches_latent(self) -> bool:
        return self.space == "latent"

    @property
    def activation_scale(self) -> int:
        return LatentResidual.activation_scale if self.searches_latent else 1

    @cached_property
    def autoencoder(self) -> Autoencoder:
        return load_autoencoder(self.vae)

    def budget(self) -> VisualBudget:
        return VisualBudget(self.min_ssim, self.min_psnr)

    def weights(self) -> dict[str, str]:
        return {"vae": self.autoencoder.digest} if self.searches_latent else {}

    def craft(self, job: Job) -> Tensor:
        budget = self.budget()
        space, reach = (LatentResidual(budget, self.autoencoder), 2.7) if self.searches_latent else (budget, 1.4)
        return self.search(job, space, reach * budget.rms, noise=2.5 * budget.rms, radius=budget.rms)
