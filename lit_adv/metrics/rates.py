"""Rates over predictions. Each takes class indices or logits, and is NaN where it is undefined."""

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_adv.core.statistics import wilson_interval as wilson_interval


def correct(predictions: Tensor, labels: Tensor) -> Tensor:
    if predictions.isnan().any():
        raise ValueError("The predictions hold a NaN, which would count as a misclassification.")
    classes = predictions.argmax(1) if predictions.ndim == 2 else predictions
    if classes.shape != labels.shape:
        raise ValueError(f"Predictions of shape {tuple(predictions.shape)} do not fit labels of {tuple(labels.shape)}.")
    return classes == labels


class _Ratio(Metric):
    full_state_update = False
    is_differentiable = False
    hits: Tensor
    trials: Tensor

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.add_state("hits", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("trials", torch.tensor(0), dist_reduce_fx="sum")

    def compute(self) -> Tensor:
        return torch.where(self.trials > 0, self.hits / self.trials, torch.nan)


class Proportion(_Ratio):
    def count(self, hit: Tensor, among: Tensor) -> None:
        self.hits = self.hits + (hit & among).sum()
        self.trials = self.trials + among.sum()

    def interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval, over all ranks."""
        with self.sync_context():
            return wilson_interval(int(self.hits), int(self.trials))


class Accuracy(Proportion):
    """The share of images that are classified rightly."""

    def update(self, predictions: Tensor, labels: Tensor) -> None:
        right = correct(predictions, labels)
        self.count(right, torch.ones_like(right))


class AttackSuccessRate(Proportion):
    """Among the images that are right when clean, the share that is wrong after the attack."""

    higher_is_better = True

    def update(self, clean: Tensor, adversarial: Tensor, labels: Tensor) -> None:
        self.count(~correct(adversarial, labels), correct(clean, labels))


class TargetedSuccessRate(Proportion):
    """Among the images that are right when clean, the share that is given its target class after the attack."""

    higher_is_better = True

    def update(self, clean: Tensor, adversarial: Tensor, labels: Tensor, targets: Tensor) -> None:
        self.count(correct(adversarial, targets), correct(clean, labels))


class DestructionRate(Proportion):
    """Among the successful adversarial images, the share that a corruption makes right again."""

    higher_is_better = False

    def update(self, clean: Tensor, adversarial: Tensor, corrupted: Tensor, labels: Tensor) -> None:
        self.count(correct(corrupted, labels), correct(clean, labels) & ~correct(adversarial, labels))


class DeltaAccuracy(_Ratio):
    """ΔAcc = (Acc₀ - Acc) / Acc₀, where Acc₀ is the accuracy on the baseline: clean or reconstructed images."""

    higher_is_better = True

    def update(self, baseline: Tensor, adversarial: Tensor, labels: Tensor) -> None:
        before = correct(baseline, labels).sum()
        self.hits = self.hits + before - correct(adversarial, labels).sum()
        self.trials = self.trials + before
