"""Our transfer attack in a VAE's latent space."""

from copy import copy

from torch import Tensor, nn

from lit_adv.attacks.transfer.viewed import ViewedAttack
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.engine.visual import SimilarLatent
from lit_adv.models.autoencoder import DEFAULT_VAE

# On the scaled latent. At twice this, subjects begin to turn into something else.
_REACH = 0.09
_NOISE = 12 / 255


class LatentTransfer(ViewedAttack):
    """The most transfer from the VAE's latent, where each image keeps nearly the SSIM of its reconstruction."""

    passes: int = 144
    max_ssim_drop: float = setting(0.05, "How much of the reconstruction's SSIM may be lost.", low=0, high=1)
    vae: str | nn.Module = setting(DEFAULT_VAE, "An AutoencoderKL or a pipeline: a Hub repository or a folder.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.space = SimilarLatent(self.vae, self.max_ssim_drop)

    @property
    def searches_latent(self) -> bool:
        return True

    @property
    def activation_scale(self) -> int:
        return self.space.activation_scale

    def weights(self) -> dict[str, str]:
        return {"vae": self.space.autoencoder.digest}

    def craft(self, job: Job) -> Tensor:
        space = copy(self.space)
        return space.within_drop(run(self.phase(self.plan(job.images), space, _REACH, _NOISE), job))
