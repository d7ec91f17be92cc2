"""MI-FGSM with a better estimate of the gradient."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from lit_adv.attacks.transfer.gradient import MIFGSM
from lit_adv.core.errors import InputError
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import ExpectedFlatness, Mean, NormPenalty, Smoothed, VarianceTuning
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.engine.objectives import Classification
from lit_adv.engine.updates import Momentum

_COPIES = "N, the neighbours per step."
_RADIUS = "the neighbourhood's radius as a multiple of eps."


class NIFGSM(MIFGSM):
    """Nesterov's look-ahead (Lin et al. 2020)."""

    def craft(self, job: Job) -> Tensor:
        return run(replace(self.phase(), update=Momentum(self.alpha(), self.momentum, nesterov=True)), job)


class TIMIFGSM(MIFGSM):
    """A smoothed gradient (Dong et al. 2019)."""

    kernel_size: int = setting(15, "The side of the Gaussian, which spans ±3σ.", low=3, high=101)

    def check(self) -> None:
        super().check()
        Smoothed(Mean(), self.kernel_size)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(estimator=Smoothed(Mean(), self.kernel_size)), job)


class VMIFGSM(MIFGSM):
    """Variance tuning (Wang and He 2021)."""

    copies: int = setting(20, _COPIES, low=1)
    radius: float = setting(1.5, f"β, {_RADIUS}", low=0)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(estimator=VarianceTuning(self.copies, self.radius * self.per_pixel(self.eps, job))), job)


class PGN(MIFGSM):
    """A penalty on the gradient's norm (Ge et al. 2023)."""

    copies: int = setting(20, _COPIES, low=1)
    radius: float = setting(3.0, f"ζ, {_RADIUS}", low=0)
    balance: float = setting(0.5, "δ, the weight of the gradient that is taken one step downhill.", low=0, high=1)

    def craft(self, job: Job) -> Tensor:
        radius, step = self.radius * self.per_pixel(self.eps, job), self.per_pixel(self.alpha(), job)
        return run(self.phase(estimator=NormPenalty(self.copies, radius, step, self.balance)), job)


class MEF(MIFGSM):
    """Maximin expected flatness (Qiu et al. 2024)."""

    steps: int = 20
    step_size: float | None = setting(None, "By default 2 × eps over the steps.", low=0)
    momentum: float = 0.5
    copies: int = setting(20, _COPIES, low=1)
    radius: float = setting(2.0, f"γ, {_RADIUS}", low=0)
    push: float = setting(0.15, "How far each neighbour follows its memory, as a multiple of eps.", low=0)
    memory: float = setting(0.9, "How much of that memory each step keeps.", low=0, high=1)
    step_scale = 2.0

    def craft(self, job: Job) -> Tensor:
        eps = self.per_pixel(self.eps, job)
        estimator = ExpectedFlatness(self.copies, self.radius * eps, self.push * eps, self.memory)
        return run(self.phase(estimator=estimator), job)


class SGM(MIFGSM):
    """More gradient through the skip connections (Wu et al. 2020)."""

    gamma: float = setting(0.5, "γ, which scales each residual branch's gradient.", low=0, high=1)

    def check_inputs(self, ids: Sequence[str], probe: Tensor) -> None:
        super().check_inputs(ids, probe)
        if not any(member.anatomy(probe).has_residuals for member in self.members):
            raise InputError(f"SGM needs residual connections, and {self.members[0].name} has none.")

    def craft(self, job: Job) -> Tensor:
        self.check_inputs(job.ids, job.images)
        return run(self.phase(Classification(self.loss, self.gamma)), job)
