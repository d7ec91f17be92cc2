"""The attack in a VAE's latent space."""

from copy import copy
from typing import Literal

from torch import Tensor, nn

from lit_adv.attacks.base import Attack
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.objectives import Classification, Loss
from lit_adv.engine.spaces import Latent
from lit_adv.engine.updates import Adam, Ascent
from lit_adv.models.autoencoder import DEFAULT_VAE


class LatentMagic(Attack):
    """Raises the loss over Stable Diffusion's VAE latent, with no pixel budget (arXiv:2305.12906)."""

    vae: str | nn.Module = setting(DEFAULT_VAE, "An AutoencoderKL or a pipeline: a Hub repository or a folder.")
    steps: int = setting(30, "The number of steps.", low=1)
    lr: float = setting(5e-3, "The learning rate, on the scaled latent.", low=0)
    optimizer: Literal["adam", "ascent"] = setting("adam", "adam gave the paper's figures; ascent is its printed rule.")
    loss: Loss = setting("ce", "Cross-entropy, or the class's raw logit.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.space = Latent(self.vae)

    @property
    def activation_scale(self) -> int:
        return self.space.activation_scale

    def weights(self) -> dict[str, str]:
        return {"vae": self.space.autoencoder.digest}

    def craft(self, job: Job) -> Tensor:
        update = Adam(self.lr, weight_decay=0.01) if self.optimizer == "adam" else Ascent(self.lr)
        return run(Phase(self.steps, copy(self.space), Classification(self.loss), update), job)
