"""One-phase attacks on hidden features."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from torch import Tensor

from lit_adv.attacks.transfer.gradient import MIFGSM
from lit_adv.core.errors import InputError
from lit_adv.core.settings import setting
from lit_adv.engine.feature_objectives import DecayedFeatures, DropoutImportance, FeatureDistance, FittedImportance
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.models.layers import KNOWN_LAYERS


class FeatureAttack(MIFGSM):
    """The base of attacks that read a layer of the surrogate."""

    layer: str | list[str] = setting("auto", "A module's name, or one per surrogate. auto takes a middle layer.")

    #: Whether `layer` may be 'all'.
    reads_all_layers: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        if not self.reads_all_layers and "all" in ([self.layer] if isinstance(self.layer, str) else self.layer):
            raise InputError(f"{type(self).__name__} reads one layer, so layer cannot be 'all'.")

    def wanted_layers(self) -> str | list[str]:
        return self.layer


class TAP(FeatureAttack):
    """Distance in every stage's features (Zhou et al. 2018)."""

    layer: str | list[str] = setting("all", "all for every stage. For TAP*, auto or a module's name.")
    feature_weight: float = setting(0.005, "λ, the weight of the feature distance.", low=0)
    smooth_weight: float = setting(0.01, "η, the weight of the box-filtered perturbation.")
    reads_all_layers = True

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(FeatureDistance(self.feature_weight, self.smooth_weight, self.loss)), job)


class FIA(FeatureAttack):
    """Lowers the important features (Wang et al. 2021)."""

    loss: Literal["ce"] = setting("ce", "Has one value, because FIA's loss is on the features.")
    copies: int = setting(30, "Copies that the features' weights are summed over.", low=1)
    drop: float = setting(0.3, "The share of pixels that each copy loses.", low=0, high=1)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(DropoutImportance(self.copies, self.drop)), job)


class BFA(FeatureAttack):
    """FIA with weights from fitted images (Wang et al. 2024)."""

    copies: int = setting(30, "Fitted images that the features' weights are summed over.", low=1)
    distance: float = setting(28.0, "Their L2 distance from the clean image.", low=0)
    known_layers: ClassVar[Mapping[str, str]] = KNOWN_LAYERS | {"resnet50": "layer2.1"}

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(FittedImportance(self.copies, self.distance, self.loss)), job)


class ILPD(FeatureAttack):
    """Intermediate-level perturbation decay (Li et al. 2023)."""

    steps: int = 100
    keep: float = setting(0.1, "The share of the adversarial features that goes on to the head.", low=0, high=1)
    noise: float = setting(0.05, "The σ of the noise on the clean image.", low=0, high=1)
    known_layers: ClassVar[Mapping[str, str]] = KNOWN_LAYERS | {"resnet50": "layer2.3"}

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(DecayedFeatures(self.keep, self.noise, self.loss)), job)
