"""MI-FGSM from a vision transformer, with a changed backward pass."""

import dataclasses

from torch import Tensor

from lit_adv.attacks.transfer.gradient import MIFGSM
from lit_adv.core.errors import InputError
from lit_adv.core.settings import Rule, setting
from lit_adv.engine.job import Job
from lit_adv.engine.loop import run
from lit_adv.engine.token_objectives import PacedPatchOut, PatchOut, TokenGradient, TokenRules
from lit_adv.models.loading import Model
from lit_adv.models.tokens import has_blocks

_PATCHES = "Patches along each side of the image."


class TokenAttack(MIFGSM):
    """The base of attacks whose every surrogate must be a transformer."""

    surrogate: Model | list[Model] = dataclasses.field(
        default="vit_base_patch16_224.augreg2_in21k_ft_in1k",
        kw_only=False,
        metadata={"rule": Rule("The attacked transformer; a list is an ensemble.")},
    )

    def layers(self, images: Tensor) -> list[list[str]]:
        for member in self.members:
            if not has_blocks(member, images):
                raise InputError(
                    f"{type(self).__name__} needs a transformer, such as vit_base_patch16_224, and found no block of "
                    f"attention and MLP in {member.name}. It cannot see into nn.MultiheadAttention or TorchScript."
                )
        return super().layers(images)


class PNA(TokenAttack):
    """Pay no attention, with PatchOut (Wei et al. 2022, arXiv:2109.04176)."""

    patches: int = setting(14, _PATCHES, low=1, high=64)
    keep: float = setting(130 / 196, "The share of the patches that a step perturbs. 1 is no PatchOut.", low=0, high=1)

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(PatchOut(TokenRules(attention=0), self.patches, self.keep, self.loss)), job)


class TGR(TokenAttack):
    """Token gradient regularisation (Zhang et al. 2023, arXiv:2303.15754)."""

    def craft(self, job: Job) -> Tensor:
        return run(self.phase(TokenGradient(TokenRules(attention=0.25, qkv=0.75, mlp=0.5, extremes=0), self.loss)), job)


class ATT(TokenAttack):
    """Adaptive token tuning (Ming et al. 2024)."""

    adaptation: float = setting(0.01, "λ, how far the extreme tokens' factor follows the gradient's spread.", 0, 1)
    patch_out: bool = setting(True, "Leave out more and more patches, the unimportant ones first.")
    patches: int = setting(14, _PATCHES, low=1, high=64)

    def craft(self, job: Job) -> Tensor:
        rules = TokenRules(0.45, 0.7, 0.65, extremes=0.5, adaptation=self.adaptation, attending=10 / 12)
        paced = PacedPatchOut(rules, self.steps, self.patches, self.loss)
        return run(self.phase(paced if self.patch_out else TokenGradient(rules, self.loss)), job)
