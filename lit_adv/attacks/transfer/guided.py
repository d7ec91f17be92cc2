"""Two-phase attacks: a baseline finds a direction in feature space, and a restart follows it."""

from typing import get_args

from torch import Tensor

from lit_adv.attacks.transfer.augmented import random_warp
from lit_adv.attacks.transfer.features import FeatureAttack
from lit_adv.core.errors import InputError
from lit_adv.core.settings import setting
from lit_adv.engine.guides import AlignedShift, Form, GuidedShift, Regression, shifts
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.engine.objectives import Objective
from lit_adv.engine.transforms import AffineForm, Chain, ResizePad, Sometimes, Transform

_BETA = "β, how much of the guide each step keeps."
_GAMMA = "γ, the weight of the shift's length beside its direction."


class TwoPhaseAttack(FeatureAttack):
    """The base of attacks whose image and momentum restart after a baseline phase."""

    baseline_steps: int = setting(4, "How many of the steps the baseline takes.", low=1)

    def check(self) -> None:
        super().check()
        if self.baseline_steps >= self.steps:
            raise InputError(
                f"steps ({self.steps}) is the total, so it must exceed baseline_steps ({self.baseline_steps})."
            )

    def first_phase(self, job: Job, objective: Objective | None = None, transform: Transform | None = None) -> Tensor:
        return run(self.phase(objective, transform, steps=self.baseline_steps), job)

    def follow(self, job: Job, objective: Objective, transform: Transform | None = None) -> Tensor:
        return run(self.phase(objective, transform, steps=self.steps - self.baseline_steps), job)


def _towards(guide: Tensor, job: Job, form: Form, gamma: float, beta: float) -> GuidedShift:
    clean = job.surrogate.features(job.images)
    return GuidedShift(clean, shifts(job.surrogate.features(guide), clean), form, gamma, beta)


class ILA(TwoPhaseAttack):
    """Follows a fixed guide (Huang et al. 2019)."""

    form: Form = setting("cosine", "cosine is TRAP's Eq. 4; projection is the plain inner product, without gamma.")
    gamma: float = setting(0.8, _GAMMA, low=0)

    def craft(self, job: Job) -> Tensor:
        return self.follow(job, _towards(self.first_phase(job), job, self.form, self.gamma, beta=1))


class DGILA(ILA):
    """ILA with TRAP's dynamic guide (Wang et al. 2021, arXiv:2108.07033)."""

    beta: float = setting(0.8, _BETA, low=0, high=1)

    def craft(self, job: Job) -> Tensor:
        return self.follow(job, _towards(self.first_phase(job), job, self.form, self.gamma, self.beta))


class ILAPP(TwoPhaseAttack):
    """A guide regressed from all baseline iterates (Li et al. 2020)."""

    ridge: float | None = setting(None, "λ of the regression. By default it is infinite.", low=1e-6)

    def regressed(self, job: Job, beta: float) -> GuidedShift:
        regression = Regression(job.surrogate.features(job.images), self.loss, self.ridge)
        return GuidedShift(
            regression.clean, regression.guides(self.first_phase(job, regression)), "projection", beta=beta
        )

    def craft(self, job: Job) -> Tensor:
        return self.follow(job, self.regressed(job, beta=1))


class DGILAPP(ILAPP):
    """ILA++ with TRAP's dynamic guide (Wang et al. 2021, arXiv:2108.07033)."""

    beta: float = setting(0.8, _BETA, low=0, high=1)

    def craft(self, job: Job) -> Tensor:
        return self.follow(job, self.regressed(job, self.beta))


class TRAP(TwoPhaseAttack):
    """A dynamic guide under multi-form affine warps (Wang et al. 2021, arXiv:2108.07033)."""

    steps: int = 300
    probability: float = setting(0.9, "p, the chance that an image is warped in a step.", low=0, high=1)
    forms: tuple[AffineForm, ...] = setting(get_args(AffineForm), "The forms that the warp combines.")
    gamma: float = setting(0.8, _GAMMA, low=0)
    beta: float = setting(0.8, _BETA, low=0, high=1)
    aligned: bool = setting(False, "Our variant: warp the clean image and the guide along with the adversarial one.")
    resize_rate: float = setting(1.0, "Above 1, DIM's resize-and-pad follows the warp, as in Fig. 6.", low=1, high=4)

    def warp(self) -> Transform:
        warp = random_warp(self.forms, self.probability)
        return Chain([warp, Sometimes(ResizePad(self.resize_rate), self.probability)]) if self.resize_rate > 1 else warp

    def variant(self) -> str | None:
        return "aligned variant" if self.aligned else None

    def craft(self, job: Job) -> Tensor:
        guide = self.first_phase(job, transform=self.warp())
        if self.aligned:
            return self.follow(job, AlignedShift(guide, self.gamma, self.beta), self.warp())
        return self.follow(job, _towards(guide, job, "cosine", self.gamma, self.beta), self.warp())
