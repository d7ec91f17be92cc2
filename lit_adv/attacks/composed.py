"""An attack that is put together from the loop's parts."""

from copy import copy

from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Estimator, Mean
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Classification, Objective
from lit_adv.engine.spaces import Ball, Latent, LinfBall, Space
from lit_adv.engine.transforms import Chain, Transform
from lit_adv.engine.updates import Adam, Momentum, Update


class Composed(Attack):
    """One phase, from any parts: the built-in ones by name, or your own by class path."""

    steps: int = setting(10, "The number of steps.", low=1)
    space: Space | None = setting(None, "What is optimised. By default an L∞ ball of 16/255.")
    transforms: list[Transform] | None = setting(None, "Applied in order to each copy.")
    objective: Objective | None = setting(None, "The loss to raise. By default cross-entropy.")
    estimator: Estimator | None = setting(None, "How a step's gradients combine. By default there is one.")
    update: Update | None = setting(None, "By default momentum in steps of eps / steps, or Adam outside a ball.")
    layer: str | list[str] | None = setting(
        None, "The layer that the objective reads. By default, if it reads one, auto."
    )

    def budget(self) -> Space:
        return copy(self.space) or LinfBall()

    def wanted_layers(self) -> str | list[str] | None:
        return self.layer or ("auto" if self.objective and self.objective.reads_features else None)

    def weights(self) -> dict[str, str]:
        return {"vae": self.space.autoencoder.digest} if isinstance(self.space, Latent) else {}

    def craft(self, job: Job) -> Tensor:
        space = self.budget()
        update = Momentum(space.eps / self.steps) if isinstance(space, Ball) else Adam(5e-3)
        # Copies, so that no batch's state outlives it.
        objective, estimator = copy(self.objective) or Classification(), copy(self.estimator) or Mean()
        transform = Chain(self.transforms or ())
        return run(Phase(self.steps, space, objective, copy(self.update) or update, transform, estimator), job)
