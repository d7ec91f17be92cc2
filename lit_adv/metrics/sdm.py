"""Latent Magic's Similarity-Delta Measure."""

import torch
from torch import Tensor

from lit_adv.metrics.rates import DeltaAccuracy

# SSIM is summed in fixed point, which no order of additions and no cast of the module can change.
_UNIT = 2**30


class SDM(DeltaAccuracy):
    """SDM = -log₂(1 - 0.999·ΔAcc) / (ΔS + 1e-7), from dataset totals. It is NaN if ΔS ≤ 0 or Acc₀ = 0.

    `update` takes each image's SSIM against its original. Without `baseline_ssim`, S₀ is 1, as for a pixel attack.
    """

    ssim_before: Tensor
    ssim_after: Tensor

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.add_state("ssim_before", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("ssim_after", torch.tensor(0), dist_reduce_fx="sum")

    def update(  # type: ignore[override]
        self, baseline: Tensor, adversarial: Tensor, labels: Tensor, ssim: Tensor, baseline_ssim: Tensor | None = None
    ) -> None:
        before = torch.ones_like(ssim) if baseline_ssim is None else baseline_ssim
        if not (ssim.shape == before.shape == labels.shape and (ssim + before).isfinite().all()):
            raise ValueError("SDM needs one finite SSIM per image.")
        super().update(baseline, adversarial, labels)
        self.ssim_before = self.ssim_before + (before.float() * _UNIT).round().long().sum()
        self.ssim_after = self.ssim_after + (ssim.float() * _UNIT).round().long().sum()

    def compute(self) -> Tensor:
        delta_ssim = (self.ssim_before - self.ssim_after) / self.ssim_before
        value = -torch.log2(1 - 0.999 * super().compute()) / (delta_ssim + 1e-7)
        return torch.where(delta_ssim > 0, value + 0.0, torch.nan)
