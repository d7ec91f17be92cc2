"""TRAP's multi-form affine warp, and the mirror flip."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from kornia.geometry.transform import warp_affine
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.engine.transforms.base import Transform

AffineForm = Literal["translate", "rotate", "scale", "shear"]


class Affine(Transform):
    """The product of TRAP's Eqs. 5-8 about the image's centre, bilinear and filled with black.

    `shift` is a share of the side, `rotation` and `shear` are degrees, and scales lie within 1 ± `scale`.
    """

    def __init__(
        self,
        forms: Sequence[AffineForm] = get_args(AffineForm),
        shift: float = 0.1,
        rotation: float = 90.0,
        scale: float = 0.5,
        shear: float = 30.0,
    ) -> None:
        self.forms = forms
        self.shift = shift * ("translate" in forms)
        self.rotation = rotation * ("rotate" in forms)
        self.scale = scale * ("scale" in forms)
        self.shear = shear * ("shear" in forms)

    def matrices(self, draws: Draws, height: int, width: int) -> Tensor:
        """One 2×3 matrix per image, from input to output pixels."""
        shift = draws.within(self.shift, 2, 1)
        angle = draws.within(self.rotation).deg2rad()
        rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        scale = torch.diag_embed(1 + draws.within(self.scale, 2))
        shear = torch.diag_embed(draws.within(self.shear, 2).deg2rad().tan()).flip(2) + torch.eye(2).to(scale)
        linear, sides = rotation @ scale @ shear, shift.new_tensor([[width], [height]])
        centre = (sides - 1) / 2
        return torch.cat([linear, centre + shift * sides - (linear * centre.T).sum(2, keepdim=True)], 2)

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[-2:]
        return warp_affine(images, self.matrices(draws, height, width).to(images), (height, width))


class Flip(Transform):
    """Mirror left and right."""

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return images.flip(-1)
