"""Objectives on hidden features that need no baseline attack: TAP, FIA, BFA and ILPD."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.nn import functional as F

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast, total, unit_l2
from lit_adv.engine.job import Job
from lit_adv.engine.objectives import Loss, Objective, View, class_loss


def _inverse_root(features: Tensor) -> Tensor:
    return features.abs().rsqrt_().nan_to_num_(posinf=0)


def signed_root(features: Tensor) -> Tensor:
    return features * _inverse_root(features)


class _RootDistance(torch.autograd.Function):
    """‖signed_root(features) − clean‖² per image, with a zero gradient at 0, where the formula's is NaN."""

    @staticmethod
    def forward(ctx: FunctionCtx, features: Tensor, clean: Tensor) -> Tensor:
        inverse = _inverse_root(features)
        gap = (features * inverse).sub_(clean)
        ctx.save_for_backward(inverse.mul_(gap))
        return total(gap.square_())

    @staticmethod
    def backward(ctx: BackwardCFunction, gradient: Tensor) -> tuple[Tensor, None]:
        (slope,) = ctx.saved_tensors
        return slope * broadcast(gradient, slope), None


class FeatureDistance(Objective):
    """TAP: the class loss, the distance between root-scaled features, and the box-filtered perturbation."""

    reads_features = True

    def __init__(self, feature_weight: float = 0.005, smooth_weight: float = 0.01, loss: Loss = "ce") -> None:
        self.feature_weight = feature_weight
        self.smooth_weight = smooth_weight
        self.loss = loss

    def start(self, job: Job) -> None:
        super().start(job)
        self.clean = [signed_root(feature) for feature in job.surrogate.features(job.images)]

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        logits, features = self.job.surrogate.both(view(images))
        gaps = [_RootDistance.apply(*pair) for pair in zip(features, self.clean, strict=True)]
        distance = torch.stack(gaps).sum(0) / len(self.job.surrogate.members)
        smooth = total(F.avg_pool2d(images - self.job.images, 3, stride=1).abs())
        return class_loss(logits, self.job, self.loss) + self.feature_weight * distance + self.smooth_weight * smooth


class WeightedFeatures(Objective):
    """Lower the features that support the label, or raise those that support the target.

    A feature's weight is the class logit's gradient, summed over the images that `probes` yields.
    """

    reads_features = True

    def probes(self, job: Job) -> Iterator[Tensor]:
        raise NotImplementedError

    def start(self, job: Job) -> None:
        super().start(job)
        sums: list[Tensor] = []
        for probe in self.probes(job):
            with torch.enable_grad():
                logits, features = job.surrogate.both(probe, lambda _, feature: feature.requires_grad_())
                found = torch.autograd.grad(class_loss(logits, job, "logit").sum(), features)
            sums = [held + new for held, new in zip(sums, found, strict=True)] if sums else list(found)
        self.weights = [unit_l2(weight) for weight in sums]

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        pairs = zip(self.weights, self.job.surrogate.features(view(images)), strict=True)
        return torch.stack([total(weight * feature) for weight, feature in pairs]).mean(0)


class DropoutImportance(WeightedFeatures):
    """FIA: weights from copies of the clean image with pixels dropped."""

    def __init__(self, copies: int = 30, drop: float = 0.3) -> None:
        self.copies = copies
        self.drop = drop

    def probes(self, job: Job) -> Iterator[Tensor]:
        draws = job.draws.at("dropout")
        for _ in range(self.copies):
            yield job.images * ~draws.chance(self.drop, *job.images.shape[1:])


class FittedImportance(WeightedFeatures):
    """BFA: weights from points at a fixed L2 distance, each up the loss gradient of the one before."""

    def __init__(self, copies: int = 30, distance: float = 28.0, loss: Loss = "ce") -> None:
        self.copies = copies
        self.distance = distance
        self.loss = loss

    def probes(self, job: Job) -> Iterator[Tensor]:
        point = job.images
        for _ in range(self.copies):
            with torch.enable_grad():
                point = point.detach().requires_grad_()
                (gradient,) = torch.autograd.grad(class_loss(job.surrogate.logits(point), job, self.loss).sum(), point)
            point = job.images + self.distance * unit_l2(gradient)
            yield point


class DecayedFeatures(Objective):
    """ILPD: the class loss after the layer's features are pulled towards those of a noisy clean image."""

    reads_features = True
    stateless = True

    def __init__(self, keep: float = 0.1, noise: float = 0.05, loss: Loss = "ce") -> None:
        self.keep = keep
        self.noise = noise
        self.loss = loss

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        surrogate = self.job.surrogate
        clean = surrogate.features(view(self.job.images + self.noise * draws.normal(*images.shape[1:])))
        logits, _ = surrogate.both(view(images), lambda tap, feature: clean[tap].lerp(feature, self.keep))
        return class_loss(logits, self.job, self.loss)
