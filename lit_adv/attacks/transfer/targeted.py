"""Attacks that were made to reach a target class on other models. Give them `targeted=True` for that."""

from torch import Tensor

from lit_adv.attacks.transfer.gradient import MIFGSM
from lit_adv.attacks.transfer.pool import Pool
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Mean, Smoothed
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.engine.mixup import FeatureMixup
from lit_adv.engine.objectives import Loss
from lit_adv.engine.transforms import Chain, ResizePad
from lit_adv.engine.transforms.scaling import BlockScaling, ColourOrFlip
from lit_adv.models.traits import Offer


class LongAttack(MIFGSM):
    """The base of attacks that take hundreds of large steps along a logit's smoothed gradient."""

    loss: Loss = "logit"
    step_size: float | None = setting(None, "α. By default eps / 8.", low=0)

    def alpha(self, steps: int | None = None) -> float:
        return super().alpha(steps=8)

    def estimator(self) -> Smoothed:
        return Smoothed(Mean(), kernel_size=5)


class CFM(LongAttack):
    """Clean feature mixup (Byun et al. 2023)."""

    steps: int = 300
    probability: float = setting(0.1, "p, the chance that a layer is mixed in a step.", low=0, high=1)
    share: float = setting(0.75, "The largest share of a channel that the clean features take.", low=0, high=1)
    rate: float = setting(1.14, "The largest enlargement.", low=1, high=4)
    pool: str | None = setting(None, "A folder, of which up to 16 images are mixed in. By default the built-in ones.")

    needs = Offer.FEATURES

    def check(self) -> None:
        super().check()
        self._pool = Pool(self.pool, 16)

    def weights(self) -> dict[str, str]:
        return {"pool": self._pool.digest}

    def craft(self, job: Job) -> Tensor:
        mixup = FeatureMixup(self._pool.like(job.images), self.probability, self.share, self.loss)
        return run(self.phase(mixup, ResizePad(self.rate), self.estimator()), job)


class S4ST(LongAttack):
    """Blocks that are scaled in place, after a change of colour or a flip (arXiv:2410.13891)."""

    steps: int = 900
    probability: float = setting(0.9, "The chance that a block is scaled.", low=0, high=1)
    rate: float = setting(1.9, "Blocks are scaled by between 1 / this and this.", low=1, high=4)

    def craft(self, job: Job) -> Tensor:
        view = Chain([ColourOrFlip(), BlockScaling(self.rate, self.probability)])
        return run(self.phase(transform=view, estimator=self.estimator()), job)
