"""The sign-gradient attacks that the others build on."""

from typing import ClassVar, Literal

from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.settings import setting
from lit_adv.engine.estimators import Estimator, Mean
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Classification, Loss, Objective
from lit_adv.engine.spaces import L2Ball, LinfBall, Space
from lit_adv.engine.transforms import Chain, Transform
from lit_adv.engine.updates import Momentum
from lit_adv.errors import InputError

DEFAULT_EPS = 16 / 255


class PixelAttack(Attack):
    """The base of attacks that stay within a ball around the clean image."""

    eps: float = setting(DEFAULT_EPS, "The budget for images in [0, 1], such as 16/255; under l2, the radius.", low=0)
    norm: Literal["linf", "l2"] = setting("linf", "The norm of the budget.")

    def check(self) -> None:
        if self.norm == "l2" and self.eps == DEFAULT_EPS:
            raise InputError(
                "With norm l2, set eps to the L2 radius, such as 10. The default, 16/255, is an L∞ budget."
            )
        self.budget()

    def budget(self, random_start: bool = False) -> Space:
        return (L2Ball if self.norm == "l2" else LinfBall)(self.eps, random_start)

    def per_pixel(self, distance: float, job: Job) -> float:
        """How far a typical pixel moves when the image moves by `distance` in the budget's norm."""
        return self.budget().per_element(distance, job.images)


class FGSM(PixelAttack):
    """One step along the gradient's sign (Goodfellow et al. 2015)."""

    loss: Loss = setting("ce", "Cross-entropy, or the class's raw logit.")

    def craft(self, job: Job) -> Tensor:
        return run(Phase(1, self.budget(), Classification(self.loss), Momentum(self.eps)), job)


class IFGSM(FGSM):
    """Repeated small steps (Kurakin et al. 2017)."""

    steps: int = setting(10, "The number of steps, over all phases.", low=1)
    step_size: float | None = setting(None, "By default eps over the phase's steps.", low=0)

    #: The default step, as a multiple of eps over the phase's steps.
    stride: ClassVar[float] = 1.0

    def check(self) -> None:
        super().check()
        if self.norm == "linf" and (self.step_size or 0) >= 1:
            raise InputError(
                f"step_size is {self.step_size:g}, but images lie in [0, 1]. Write {self.step_size:g}/255."
            )

    def alpha(self, steps: int | None = None) -> float:
        return self.stride * self.eps / (steps or self.steps) if self.step_size is None else self.step_size

    def craft(self, job: Job) -> Tensor:
        return run(Phase(self.steps, self.budget(), Classification(self.loss), Momentum(self.alpha(), 0)), job)


class PGD(IFGSM):
    """I-FGSM from a random start (Madry et al. 2018)."""

    step_size: float | None = setting(None, "By default 2.5 × eps over the steps, enough to cross the ball.", low=0)
    stride = 2.5

    def craft(self, job: Job) -> Tensor:
        space = self.budget(random_start=True)
        return run(Phase(self.steps, space, Classification(self.loss), Momentum(self.alpha(), 0)), job)


class MIFGSM(IFGSM):
    """I-FGSM with momentum (Dong et al. 2018)."""

    momentum: float = setting(1.0, "How much of the earlier gradients each step keeps.", low=0, high=2)

    def phase(
        self,
        objective: Objective | None = None,
        transform: Transform | None = None,
        estimator: Estimator | None = None,
        steps: int | None = None,
    ) -> Phase:
        """The momentum loop under this attack's budget, with any of its parts replaced."""
        return Phase(
            steps or self.steps,
            self.budget(),
            objective or Classification(self.loss),
            Momentum(self.alpha(steps), self.momentum),
            transform or Chain(),
            estimator or Mean(),
        )

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(), job)
