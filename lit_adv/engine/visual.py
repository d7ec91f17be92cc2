"""Spaces whose budget is how the image looks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.gaussian import gaussian
from lit_adv.core.per_image import broadcast, l2_norm, safe_divisor, total, unit_l2
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Latent, PullBack, Space, largest_fitting
from lit_adv.metrics.quality import SSIM_WINDOW, psnr, ssim
from lit_adv.models.autoencoder import DEFAULT_VAE, Autoencoder
from lit_adv.models.precision import full_precision

# SSIM and PSNR are means, so alone they let one spot take the budget and lose its content.
#: The largest change of a pixel, and the RMS change that a neighbourhood is held to, over the RMS that PSNR allows.
PEAK, LOCAL = 3, 1.25
_NEIGHBOURHOOD = 17
# Covers the rounding by which a score in another batch can differ.
_MARGIN = 1e-5
# The length of SSIM's gradient over the attack's, for a latent at its limit. Much more blurs the textures.
_RESTRAINT = 0.8


class VisualBudget(Space):
    """Pixels, such that each image keeps an SSIM of `min_ssim` and a PSNR of `min_psnr`."""

    def __init__(self, min_ssim: float = 0.9, min_psnr: float = 30.0) -> None:
        self.min_ssim = min_ssim
        self.min_psnr = min_psnr
        self.rms = 10 ** (-min_psnr / 20)

    def start(self, job: Job, draws: Draws) -> Tensor:
        _check_size(job.images)
        return super().start(job, draws)

    def steepest(self, gradient: Tensor) -> Tensor:
        return unit_l2(gradient) * math.sqrt(gradient[0].numel())

    def project(self, variable: Tensor) -> Tensor:
        """One Newton step back to the SSIM, and then the bounds on each neighbourhood, the whole and each pixel."""
        similarity, slope = _ssim_and_slope(variable, self.clean)
        lacking = (self.min_ssim - similarity).relu()
        shift = variable - self.clean + slope * broadcast(lacking / safe_divisor(total(slope.square())), slope)
        shift *= (LOCAL * self.rms / _local_rms(shift)).clamp(max=1)
        radius = self.rms * math.sqrt(shift[0].numel())
        shift *= broadcast((radius / safe_divisor(l2_norm(shift))).clamp(max=1), shift)
        return (self.clean + shift.clamp(-PEAK * self.rms, PEAK * self.rms)).clamp(0, 1)

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        def fits(rounded: Tensor) -> Tensor:
            similar = ssim(rounded, clean) >= self.min_ssim + _MARGIN
            return similar & (psnr(rounded, clean) >= self.min_psnr * (1 + _MARGIN))

        with full_precision(clean.device):
            return largest_fitting(images, clean, fits, halvings=7)


class LatentResidual(Space):
    """A VAE's latent z, as the image x + D(z) − D(z₀), which is free of the reconstruction's damage."""

    activation_scale = Latent.activation_scale

    def __init__(self, budget: VisualBudget, autoencoder: Autoencoder) -> None:
        self.budget = budget
        self.autoencoder = autoencoder

    def start(self, job: Job, draws: Draws) -> Tensor:
        self.clean = self.budget.start(job, draws)
        self.dtype = job.surrogate.gradient_dtype(job.images)
        self.origin = self.autoencoder.encode(job.images)
        self.reconstruction = self._decode(self.origin, self.dtype)
        return self.origin

    def _decode(self, latent: Tensor, dtype: torch.dtype) -> Tensor:
        return self.autoencoder.decode(latent, self.clean.shape[1:], dtype)

    def render(self, variable: Tensor) -> tuple[Tensor, PullBack]:
        with torch.enable_grad():
            latent = variable.detach().requires_grad_()
            residual = self._decode(latent, self.dtype) - self.reconstruction
        images = self.budget.project(self.clean + residual.detach())
        wanted = l2_norm(residual.detach())
        self.granted = torch.where(wanted == 0, 1, l2_norm(images - self.clean) / safe_divisor(wanted))
        return images, lambda gradient: torch.autograd.grad(residual, latent, gradient)[0]

    def images(self, variable: Tensor) -> Tensor:
        residual = self._decode(variable, variable.dtype) - self._decode(self.origin, variable.dtype)
        return self.budget.project(self.clean + residual)

    def project(self, variable: Tensor) -> Tensor:
        """Shrink the latent's shift as the budget last shrank the image's."""
        return self.origin.lerp(variable, broadcast(self.granted, variable))

    def round_inside(self, images: Tensor, clean: Tensor) -> Tensor:
        return self.budget.round_inside(images, clean)


class SimilarLatent(Latent):
    """A VAE's latent, such that each image loses at most `max_drop` of its reconstruction's SSIM."""

    def __init__(self, vae: str | nn.Module = DEFAULT_VAE, max_drop: float = 0.05) -> None:
        super().__init__(vae)
        self.max_drop = max_drop

    def start(self, job: Job, draws: Draws) -> Tensor:
        _check_size(job.images)
        latent = super().start(job, draws)
        assert job.reconstruction is not None
        self.reconstruction = job.reconstruction
        self.first = ssim(self.reconstruction, self.clean)
        self.allowed = self.max_drop * self.first.abs()
        return latent

    def render(self, variable: Tensor) -> tuple[Tensor, PullBack]:
        """SSIM's gradient joins the attack's, the more strongly the more of the allowed drop is used."""
        images, pull_back = super().render(variable)
        similarity, slope = _ssim_and_slope(images, self.clean)
        used = (self.first - similarity) / safe_divisor(self.allowed)
        weight, direction = _RESTRAINT * (used - 1).clamp(-2, 1.5).exp(), unit_l2(slope)
        return images, lambda gradient: pull_back(gradient + broadcast(weight * l2_norm(gradient), slope) * direction)

    def within_drop(self, images: Tensor) -> Tensor:
        """The 8-bit images, blended with their reconstructions where they have lost too much."""

        def fits(rounded: Tensor) -> Tensor:
            return ssim(rounded, self.clean) >= self.first - self.allowed + _MARGIN

        return largest_fitting(images, self.reconstruction, fits, halvings=7)


def _check_size(images: Tensor) -> None:
    if min(images.shape[-2:]) < SSIM_WINDOW:
        raise InputError(f"SSIM needs images of at least {SSIM_WINDOW} px a side.")


def _ssim_and_slope(images: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        similarity = ssim(images, clean)
        return similarity.detach(), torch.autograd.grad(similarity.sum(), images)[0]


def _local_rms(shift: Tensor) -> Tensor:
    reach = _NEIGHBOURHOOD // 2
    power = F.pad(shift.square().mean(1, keepdim=True), [reach] * 4, mode="reflect")
    return gaussian(power, _NEIGHBOURHOOD, reach / 2).sqrt()
