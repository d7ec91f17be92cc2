"""The torchmetrics. Each keeps sums, so batches and ranks of any size add up exactly."""

from lit_adv.metrics.rates import Accuracy, AttackSuccessRate, DeltaAccuracy, DestructionRate, TargetedSuccessRate
from lit_adv.metrics.sdm import SDM

__all__ = ["SDM", "Accuracy", "AttackSuccessRate", "DeltaAccuracy", "DestructionRate", "TargetedSuccessRate"]
