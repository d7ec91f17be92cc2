"""FastTransfer with one part left out, for `lit-adv sweep benchmarks/ablation.yaml`."""

from dataclasses import replace

from lit_adv import Classifier, FastTransfer
from lit_adv.engine.estimators import Mean
from lit_adv.engine.loop import Phase
from lit_adv.engine.spaces import Space
from lit_adv.engine.transforms import Chain, Transform


class NoPush(FastTransfer):
    """The clean forward passes that this saves become more steps."""

    def pushes(self, member: Classifier) -> bool:
        return False


class NoViews(FastTransfer):
    def view(self, noise: float) -> Transform:
        return Chain()


class NoSmoothing(FastTransfer):
    def phase(self, space: Space, reach: float, noise: float) -> Phase:
        return replace(super().phase(space, reach, noise), estimator=Mean())


class NoBlur(FastTransfer):
    shaping = replace(FastTransfer.shaping, blur=0)


class HardRelu(FastTransfer):
    shaping = replace(FastTransfer.shaping, softness=0)


class FullBranches(FastTransfer):
    shaping = replace(FastTransfer.shaping, branch_gain=1)


class FullSize(FastTransfer):
    shaping = replace(FastTransfer.shaping, shrink=1)
