"""The sign-gradient attacks that the others build on."""

from typing import ClassVar

from torch import Tensor

from lit_adv.attacks.pixel import PixelAttack
from lit_adv.core.errors import InputError
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Estimator, Mean
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Classification, Loss, Objective
from lit_adv.engine.transforms import Chain, Transform
from lit_adv.engine.updates import Momentum

_LOSS = "J: cross-entropy, or the class's raw logit."


class FGSM(PixelAttack):
    """One step along the gradient's sign (Goodfellow et al. 2015)."""

    loss: Loss = setting("ce", _LOSS)

    def craft(self, job: Job) -> Tensor:
        return run(Phase(1, self.budget(), Classification(self.loss), Momentum(self.eps)), job)


class IterativeAttack(PixelAttack):
    """The base of attacks that take a number of steps of one size."""

    loss: Loss = setting("ce", _LOSS)
    steps: int = setting(10, "T, the number of steps over all phases.", low=1)
    step_size: float | None = setting(None, "α. By default eps over the phase's steps.", low=0)

    #: The default step, as a multiple of eps over the phase's steps.
    step_scale: ClassVar[float] = 1.0

    def check(self) -> None:
        super().check()
        if self.norm == "linf" and (self.step_size or 0) >= 1:
            raise InputError(
                f"step_size is {self.step_size:g}, but images lie in [0, 1]. Write {self.step_size:g}/255."
            )

    def alpha(self, steps: int | None = None) -> float:
        return self.step_scale * self.eps / (steps or self.steps) if self.step_size is None else self.step_size


class IFGSM(IterativeAttack):
    """Repeated small steps (Kurakin et al. 2017)."""

    def craft(self, job: Job) -> Tensor:
        return run(Phase(self.steps, self.budget(), Classification(self.loss), Momentum(self.alpha(), 0)), job)


class PGD(IFGSM):
    """I-FGSM from a random start (Madry et al. 2018)."""

    step_size: float | None = setting(None, "α. By default 2.5 × eps over the steps, which crosses the ball.", low=0)
    step_scale = 2.5

    def craft(self, job: Job) -> Tensor:
        space = self.budget(random_start=True)
        return run(Phase(self.steps, space, Classification(self.loss), Momentum(self.alpha(), 0)), job)


class MIFGSM(IterativeAttack):
    """I-FGSM with momentum (Dong et al. 2018)."""

    momentum: float = setting(1.0, "μ, how much of the earlier gradients each step keeps.", low=0, high=2)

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
