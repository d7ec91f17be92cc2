"""FastTransfer with one part left out, for `lit-adv sweep benchmarks/ablation.yaml`."""

from dataclasses import replace

from lit_adv import FastTransfer
from lit_adv.attacks.transfer.viewed import Plan
from lit_adv.engine.estimators import Mean
from lit_adv.engine.loop import Phase
from lit_adv.engine.spaces import Space
from lit_adv.engine.transforms import Chain, Transform


class NoRivals(FastTransfer):
    rivals = 0


class NoViews(FastTransfer):
    def view(self, plan: Plan, noise: float) -> Transform:
        return Chain()


class NoSmoothing(FastTransfer):
    def phase(self, plan: Plan, space: Space, reach: float, noise: float) -> Phase:
        return replace(super().phase(plan, space, reach, noise), estimator=Mean())


class NoBlur(FastTransfer):
    shaping = replace(FastTransfer.shaping, blur=0)


class HardRelu(FastTransfer):
    shaping = replace(FastTransfer.shaping, softness=0)


class FullBranches(FastTransfer):
    shaping = replace(FastTransfer.shaping, branch_gain=1)
