"""TRAP's multi-form affine warp, and the mirror flip."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.core.ahead import constant
from lit_adv.core.draws import Draws
from lit_adv.core.geometry import sample_grid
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
        shear = torch.diag_embed(draws.within(self.shear, 2).deg2rad().tan()).flip(2) + torch.eye(
            2, device=scale.device
        )
        linear, sides = rotation @ scale @ shear, constant(((width,), (height,)), shift.device, shift.dtype)
        centre = (sides - 1) / 2
        return torch.cat([linear, centre + shift * sides - (linear * centre.T).sum(2, keepdim=True)], 2)

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        height, width = images.shape[-2:]

        def sources(draws: Draws) -> Tensor:
            return _inverted(self.matrices(draws, height, width).to(images.dtype), height, width)

        name = self.shift, self.rotation, self.scale, self.shear, height, width, images.dtype
        return sample_grid(images, F.affine_grid(draws.derived(name, 6, sources), [*images.shape], align_corners=False))


def _inverted(matrices: Tensor, height: int, width: int) -> Tensor:
    """From output to input, where the image spans -1 to 1. Written out, because `linalg.inv` waits for the device."""
    a, b, x, c, d, y = matrices.flatten(1).unbind(1)
    left, top = (width - 1) / 2, (height - 1) / 2
    x, y = (a * left + b * top + x - left) * 2 / width, (c * left + d * top + y - top) * 2 / height
    b, c = b * height / width, c * width / height
    return torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1).view(-1, 2, 3) / (a * d - b * c).view(-1, 1, 1)


class Flip(Transform):
    """Mirror left and right."""

    def __call__(self, images: Tensor, draws: Draws) -> Tensor:
        return images.flip(-1)
